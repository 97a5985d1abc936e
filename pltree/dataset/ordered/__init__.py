"""Codes for ordered features. `Edges.encode` turns values into codes, however the edges were chosen.

edges.py      `Edges`, and the fine edges of an exact fit, whose cuts may still fall inside a code
sampling.py   the sample for those edges, which is drawn before the rows are read
bin_edges.py  the coarse edges of `max_bins`, inside which no cut falls
binning.py    the sample for those edges, and recoding a dataset with them
grid.py       a quick search for each value's place among the edges
"""
