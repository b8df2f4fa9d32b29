"""From a source of rows to blocks of features, in memory or on disk."""
