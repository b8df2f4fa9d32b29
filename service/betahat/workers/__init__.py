"""Work that is too slow for the event loop: child processes, jobs and the Dask cluster."""
