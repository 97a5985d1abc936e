"""A model as an ONNX graph. These modules need the extra `onnx`, so they are imported only when used.

Every test of a row is made by ONNX's operator `TreeEnsemble`, which also adds up the answers of trees that
predict numbers. Ordinary operators do the rest: they look up probabilities, blend branches and count votes.
"""
