"""C5.0: trees, rule sets, boosting, winnowing and costs. It builds on C4.5's parts.

learner.py      the options, and the order of the steps
builder.py      one tree from weighted rows, by the five files below
splitter.py     its candidates and its choice among them. `grouping/` groups the categories
collapsing.py   removing the tests that save no errors, while the tree grows
pruning.py      local pruning, with raising and regrowing
finishing.py    global pruning
tidying.py      listing all the categories of each branch, and merging like leaves
rules/          a rule set from a tree
classifying.py  the training rows sent through a tree, for the two files below
boosting.py     the rows' weights from one trial to the next
members.py      each trial's model, and where it waits
winnowing.py    which features to keep
costs.py        what each mistake costs
"""
