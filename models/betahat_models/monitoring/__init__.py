"""Watching a model in use: whether its rows still look like training's, and its probabilities still come true."""
