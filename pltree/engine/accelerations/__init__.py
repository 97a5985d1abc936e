"""Quicker ways to the counts that `plan.py` scores. `Budget.accelerations` switches each on or off.

dense_counting  counts small integer keys in an array, where `group_by` would hash them
subtraction     gets a node's counts from its parent's and its siblings'
bins            counts ranges of values, and opens only those that may hold the best cut
sorted_lists    keeps each feature's rows in order through all depths, once nodes are small

The first three work on the codes of a dataset, which `bin_layout.py` joins into bins and `histograms.py`
counts. The last two use `category_bounds.py` to leave out the nominal features that cannot win.
"""
