"""The search of gradient boosting, whose many small trees cannot repay the other accelerations' calls.

Its features are in final bins, and a `value` is a code. So no bin is ever opened, and the sums of all bins of
a few nodes fit in one array, from which a sibling's are subtracted in one step.

    histograms.py  summing the rows into that array
    cuts.py        the best splits that it allows
    search.py      putting these together at each depth
"""
