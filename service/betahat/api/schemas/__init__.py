"""Pydantic schemas of every request and answer."""
