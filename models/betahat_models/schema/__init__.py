"""From a table's columns to typed features, true values and weights."""
