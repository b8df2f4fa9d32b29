"""Metrics and calibration on labelled rows, from sums that merge."""
