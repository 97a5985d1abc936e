"""The rows of each fold, as `fit_pruned` deals them."""

import polars as pl

import pltree
from pltree.tuning.folds import FoldAssignment
from pltree.tuning.trials import open_trials


def dealt(data, target, count, learner=None, fit_options=None, **how):
    """The training and held-out frames of each fold."""
    dealing, learner = FoldAssignment(**how), learner or pltree.CART()
    with open_trials(pltree.fit_pruned, learner, data, target, dealing, fit_options or {}) as trials:
        folds = dealing.assign(trials.load(learner), count)
        pairs = [(folds.training(fold), folds.held_out(fold)) for fold in range(folds.count)]
        columns = [name for name in data.columns if name in trials.rows.roles.columns]
        return [
            [pl.concat(trials.rows.only(folds.dataset, side).batches(columns)) for side in pair]
            for pair in pairs
        ]
