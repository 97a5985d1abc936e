"""A new tree from a fitted one: pruned, shrunk, counted on other rows, split further, or grown on.

collapse.py         making leaves of inner nodes, which is how all pruning ends
cost_complexity.py  which nodes those are, like loss_pruning.py and reduced_error.py. They share risk.py
shrinking.py        `tree.shrink`
refit.py            `tree.refit`: the same splits, with the counts of other rows from tally.py
split.py            `tree.split`
forced_split.py     a split where the user says. split_points.py reads what they said
start.py            growing on from a tree's leaves
"""
