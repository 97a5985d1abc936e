"""The rows of each fold, as `fit_pruned` deals them."""

import polars as pl

import pltree
from pltree.dataset.fold_assignment import FoldAssignment
from pltree.tuning.cross_validation import open_cross_validation


def dealt(data, target, count, learner=None, fit_options=None, **how):
    """The training and held-out frames of each fold."""
    assignment, learner = FoldAssignment(**how), learner or pltree.CART()
    with open_cross_validation(
        pltree.fit_pruned, learner, data, target, assignment, fit_options or {}
    ) as validation:
        folds = assignment.assign(validation.load(learner), count)
        pairs = [(folds.training(fold), folds.held_out(fold)) for fold in range(folds.count)]
        columns = [name for name in data.columns if name in validation.rows.roles.columns]
        return [
            [pl.concat(validation.rows.only(folds.dataset, side).batches(columns)) for side in pair]
            for pair in pairs
        ]
