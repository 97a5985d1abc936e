"""Gradient boosting. Each *round* adds a tree to each score: one score, or one for each of many classes.

learner.py  the options, and the rounds
losses.py   what each loss predicts for a row, and its gradient and hessian there
fits.py     those predictions for all rows, kept from round to round
sample.py   the rows from which a round's trees choose their splits
trees.py    growing those trees, and giving their nodes Newton steps from all the rows
"""
