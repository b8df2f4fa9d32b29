"""A model as a file that other programs run. Each module imports its library, so import one only when it is needed."""
