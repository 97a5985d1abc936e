"""Gradient boosting. Each *round* adds a tree to each score: one score, or one for each of many classes.

learner.py     the options, and how many rounds are kept
rounds.py      the steps of one round
losses.py      what each loss predicts for a row, and its gradient and hessian there
predictions.py those predictions for all rows, kept from round to round
sample.py      the rows from which a round's trees choose their splits
trees.py       what the engine needs in order to grow them
coded_tree.py  finding each row's leaf
leaves.py      the sums of all the rows at each leaf, and each row's new prediction
quantiles.py   the quantile of the residuals at each leaf
validation.py  the loss of the user's own validation rows
resuming.py    going on from an earlier model
room.py        refusing a model that would not fit in memory
members.py     each tree's steps, and its node table
"""
