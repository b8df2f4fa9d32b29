"""Fitting and measuring on rows that do not fit in memory. They are read again, a part at a time, on each pass."""
