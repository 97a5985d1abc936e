"""C5.0's grouping of a nominal feature's categories, for all features at all nodes together.

A *table* is the counts of one feature at one node. Its categories start apart. Those with like class shares
are joined, and then two groups at a time, always those that lose the least information. Each partition on the
way is charged the bits that it takes to name it, and the one with the best gain ratio is the candidate.

    candidates.py  from counts to each table's best partition
    alike.py       joining the categories that have like shares
    merging.py     merging two groups at a time
    one_table.py   the same in plain Python, for the last few tables
    penalty.py     the bits that name a partition
"""
