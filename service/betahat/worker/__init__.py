"""Running fits and jobs, in a server or in `betahat worker`."""
