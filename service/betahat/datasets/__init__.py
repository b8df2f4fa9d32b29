"""Data sets as Parquet files: writing them from an upload, and reading them back as tables.

description    what the database keeps of one: its fields, its segments and its profile
files          opening, hashing, publishing and removing files, in a directory or on S3
roots          finding Parquet files that the operator lets users register
upload_schema  the names and forms that an upload's columns must take
storage_types  the Arrow array in which a column is stored, and the column that is read back
writing        gathering rows into segments, a file each
importing      an upload to segments; `registering` does it in place
reading        segments to tables
profiling      each column's type, range and commonest levels
exporting      downloads

Only `description`, `files` and `roots` can be imported without loading Arrow.
"""
