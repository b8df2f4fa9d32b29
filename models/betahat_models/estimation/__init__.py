"""From one set of training rows to coefficients, with their standard errors where they have any."""
