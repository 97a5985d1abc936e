"""A model in another form: text, rules, a dict, SQL, pictures, a Python module or ONNX.

`plain.py` writes a model's flat form as lists and dicts. `standalone.py` predicts from those, and `onnx/`
turns them into a graph. Rules, the dict and SQL are written from `regions.py`, which gives the exact set of
values that takes each branch. Text and pictures show the node table's rounded `condition`.
"""
