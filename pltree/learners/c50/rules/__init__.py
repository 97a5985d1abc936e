"""A rule set from a C5.0 tree. The path to each node is shortened into a candidate, and some are selected.

conditions.py  a rule's conditions, and the passes that find the rows which meet them
bits.py        the bits that it takes to state a rule
candidates.py  a rule from each node, shortened for as long as that pays
selection.py   the subset that describes the training rows in the fewest bits
building.py    these steps in order
output.py      the table of rules
"""
