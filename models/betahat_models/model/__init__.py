"""A fitted model: its predictor, its answers and its artifact. It imports no solver."""
