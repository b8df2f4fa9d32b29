"""Whether probabilities are true: measuring that, saying how sure it is, and repairing them."""
