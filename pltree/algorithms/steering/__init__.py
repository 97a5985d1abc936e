"""Trees whose splits, or some of them, are given: `refit`, `split` and `fit(start=...)`.

changes.py     `refit` and `split`
tally.py       the sums of the rows at each node, from one streaming pass
recounting.py  a tree with the counts and answers of a tally
forcing.py     a split at a threshold or a list of categories that the user gives
places.py      that threshold or list, as the node table has it
start.py       growing on from a tree's leaves
"""
