"""What a fit tells its user: metrics, the coefficient table, warnings, and a summary in text."""
