"""C5.0: trees, rule sets, boosting, winnowing and costs. It builds on C4.5's parts.

learner.py      the options, and the order of the steps
builder.py      one tree from weighted rows, by the three files below
splitter.py     its candidates and its choice among them. `grouping/` groups the categories
pruning.py      collapsing, and local pruning with raising and regrowing
finishing.py    global pruning, and tidying the groups
rules/          a rule set from a tree
classifying.py  the training rows sent through a tree, for the two files below
boosting.py     the rows' weights from one trial to the next
winnowing.py    which features to keep
costs.py        what each mistake costs
"""
