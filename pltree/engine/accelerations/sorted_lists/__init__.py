"""Sorted lists: the search for small nodes, in which bins would rule little out.

Each feature has a list of the rows in order of node and value. A split keeps that order within each child,
so the lists are sorted once and afterwards only partitioned. A depth then costs one running sum a list, with
nothing hashed or sorted.

The cuts of ordered features are scored here by an eager kernel, the only one beside the plan. It takes its
formulas from `measures.py` and its rules from `admissible.py`. It is kept because every list of a depth has
its nodes at the same positions, which a plan cannot make use of: docs/performance.md has what that earns.

    handover.py    which nodes are finished in this way
    in_memory.py   bringing their rows together in memory
    lists.py       sorting the lists, and keeping them in order from depth to depth
    gains.py       the gain of the cut after each position of a list; class_gains.py has more kinds
    two_classes.py one more kind, which takes logarithms only for the cuts that may be the best
    categories.py  the counts that the lists of nominal features give to the plan
    depth.py       which cuts are admissible, and the candidates that they stand for
    best.py        each node's best cut in any list
    search.py      putting these together at each depth
    drawn.py       the same for a forest, whose nodes each search a few features
"""
