"""Everything that needs pyarrow. It is slow to load, so import these modules only when needed."""
