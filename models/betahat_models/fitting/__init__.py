"""From rows to a finished model: folds, tuning, inference and the report."""
