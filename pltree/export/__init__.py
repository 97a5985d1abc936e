"""A model in another form: text, rules, a dict, SQL, pictures, a Python module or ONNX.

`plain.py` writes a model's flat form as lists and dicts. `standalone.py` predicts from those, and `onnx/`
turns them into a graph. The other forms are written from the `regions.py` of a tree's branches.
"""
