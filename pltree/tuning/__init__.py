"""Cross-validation: choosing the size of a tree, and out-of-fold predictions (`cross_predict.py`).

`fit` and `fit_pruned` grow a tree on each fold (`cross_validation.py`) and sum the fold's held-out rows by
the node at which they end (`held_out.py`). Those sums give the loss (`metrics.py`) of every pruned subtree
(`steps.py`), so no subtree is ever built in order to be scored.
"""
