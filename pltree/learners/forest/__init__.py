"""Random forests: CART's trees, each from its own weights for the rows and with features drawn at each node.

learner.py     the options, and growing the trees
bootstrap.py   each tree's weights
out_of_bag.py  the score on the rows that a tree did not learn from
"""
