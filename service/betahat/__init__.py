"""The betahat service. Its interface is HTTP and the `betahat` command; no Python name here is public."""

__version__ = "0.1.0"
