"""Quicker ways to the splits that `plan.py` defines. `Budget.accelerations` switches each on or off.

dense_counting  counts small integer keys in an array, where `group_by` would hash them
subtraction     gets a node's counts from its parent's and its siblings'
bins            counts ranges of values, and opens only those that may hold the best cut
sorted_lists    keeps each feature's rows in order through all depths, once nodes are small

The first three work on the codes of a dataset, which `histograms.py` counts for them. The last two share
`cuts.py` and `ordered_categories.py`.
"""
