"""Formats that are text: CSV, JSON and JSON Lines."""
