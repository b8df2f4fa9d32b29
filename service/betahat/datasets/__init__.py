"""Data sets as Parquet files: writing them from an upload, and reading them back as tables.

Only `description` and `files` can be imported without loading Arrow.
"""
