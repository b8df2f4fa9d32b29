"""A model as a file that other programs run. Each module imports its library, so import one only when it is needed.

joblib_file      a pickle for `betahat_models`
onnx_file        an ONNX model: its inputs, its metadata, and where it differs from the service
onnx_graph       a model's expression, as ONNX operators
onnx_spellings   the spellings of a level, as the patterns that those match
"""
