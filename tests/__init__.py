"""A regular package, so that it is found before the `tests` that some installed libraries ship."""
