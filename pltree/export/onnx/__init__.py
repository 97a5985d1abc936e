"""A model as an ONNX graph. These modules need the extra `onnx`, so they are imported only when used.

ONNX's own tree operators give 32-bit answers or are thinly supported, and cannot stop at an inner node or
blend. So the graph is made of ordinary operators on doubles, which serve every kind of model alike.
"""
