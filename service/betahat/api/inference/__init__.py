"""The messages of the Open Inference Protocol over REST, with the binary tensor extension."""
