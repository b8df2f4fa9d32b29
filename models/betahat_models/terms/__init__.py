"""From features to the columns of a design matrix, and from those to scores."""
