"""Work that is too slow for the event loop runs in child processes."""
