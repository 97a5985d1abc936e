"""`fit_bins`: the bins of a scorecard, as a tree of one split for each feature.

learner.py    counting each feature's values, and writing its bins as a tree
partition.py  the best way to join neighbouring values into a few bins
"""
