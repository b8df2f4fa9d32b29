"""What the service does, with no HTTP in it. Each operation takes the `Service` first."""
