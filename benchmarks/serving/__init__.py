"""Serving speed beside tuned MLServer, and beside bare FastAPI with NumPy as the floor. It needs Linux and wrk."""

from benchmarks.serving.measurements import MEASUREMENTS, rows

__all__ = ["MEASUREMENTS", "rows"]
