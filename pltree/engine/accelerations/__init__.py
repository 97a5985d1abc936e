"""Quicker ways to the counts that `plan.py` scores. `Budget.accelerations` switches each on or off.

bins          counts ranges of values, and opens only those that may hold the best cut
subtraction   gets a node's counts of bins from its parent's and its siblings'
sorted_lists  keeps each feature's rows in order through all depths, once nodes are small

The first two work on the codes of a dataset, which `bin_layout.py` joins into bins and `histograms.py`
counts, by the kernels of `dense_counting.py`. Bins and sorted lists use `category_bounds.py` to leave out the
nominal features that cannot win.
"""
