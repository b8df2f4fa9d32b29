"""Judging a model on rows that it has not seen, and choosing its penalty and splines by that."""
