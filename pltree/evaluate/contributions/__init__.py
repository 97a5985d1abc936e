"""Exact path-dependent SHAP values (Lundberg and others, 2020).

With only some features known, a row is divided at each test of another feature as the training weight was,
and its answer is the mean over the leaves that it reaches. A feature's contribution is its Shapley value
in that game. `paths.py` lists what each leaf's path asks of each feature, `shapley.py` turns that into
values, and `frames.py` is the step in a query.
"""
