"""The fault run: `python -m benchmarks.faults`. It needs Linux."""
