"""What a model keeps for its plots: totals over groups of rows, and never a row. Predicting imports none of it."""
