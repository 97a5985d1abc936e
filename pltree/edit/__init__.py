"""A new tree from a fitted one: pruned, shrunk, counted on other rows, split further, or grown on.

collapse.py         making leaves of inner nodes, which is how all pruning ends
cost_complexity.py  choosing those nodes by the weakest links
loss_pruning.py     choosing them by entropy and a cost for each leaf
reduced_error.py    choosing them by the errors on other rows
risk.py             a node's risk and the rule for ties, which the kinds of pruning share
shrinking.py        `tree.shrink`
refit.py            `tree.refit`: the same splits, with the counts of other rows from tally.py
split.py            `tree.split`
forced_split.py     a split at the point that the user gives, which split_points.py reads
start.py            growing on from a tree's leaves
"""
