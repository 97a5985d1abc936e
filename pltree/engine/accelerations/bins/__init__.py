"""Bins with bounds: the exact best cut, from counts that lump most values together.

The cuts between bins are scored, and the objective bounds the gain of any cut inside a bin. A bin whose bound
falls short of its node's best known gain stays shut. The others are *opened*: their rows are counted again by
code, and the codes that survive that are counted by value. So bins only ever rule cuts out.

    refinement.py    choosing the bins to open, until only cuts between single values are left
    by_feature.py    the same for C4.5 and C5.0, which want the best cut of every feature
    cut_counting.py  the number of cuts that those two charge a feature for
    bounds.py        the plan's steps on bins, with the bound on the cuts inside each as one more column
    opening.py       the passes over the rows that count the insides of bins
"""
