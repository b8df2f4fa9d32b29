"""The arithmetic of a prediction, as ONNX operators on doubles.

A graph cannot fail for one row. So where the service would refuse a row, or the graph cannot tell what the service
would make of it, the row is marked, and its output is NaN.
"""
