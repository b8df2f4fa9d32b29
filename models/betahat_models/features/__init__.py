"""From a table's columns to checked features and targets, and from those to a design matrix."""
