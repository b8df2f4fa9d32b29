"""The Open Inference Protocol over REST, with the binary tensor extension.

routes       its paths and their handlers
request      from a body to checked tensors, and from those to rows
tensors      one tensor's data, as JSON or as bytes
response     from an answer to its tensors
compression  the content codings, which Triton's clients use
"""
