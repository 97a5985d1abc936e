"""Choosing how far to prune by cross-validation (Breiman, Friedman, Olshen and Stone, 1984)."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import polars as pl

from pltree.dataset.fold_assignment import FoldAssignment
from pltree.dataset.outliers import warn_about_outliers
from pltree.dataset.roles import ColumnNames
from pltree.edit.cost_complexity import prune_cost_complexity
from pltree.errors import OptionError, is_whole, refusal
from pltree.io.opening import Data
from pltree.learners.base import Learner, TreeLearner
from pltree.learners.ensembles import EnsembleLearner
from pltree.measures import IntoExpr
from pltree.model.info import OF_NUMBERS
from pltree.models import Tree
from pltree.tuning.cross_validation import Curves, last_within, open_cross_validation, outline_of
from pltree.tuning.metrics import Metric, MetricName
from pltree.tuning.steps import list_steps

PruningRule = Literal["one_se", "min", "paired_se"]

# The default rule refuses a subtree that loses so many standard errors and so much of the gain.
_CLEAR_STANDARD_ERRORS = 2
_MUCH_OF_THE_GAIN = 1 / 3


@dataclass(frozen=True, eq=False)
class Selection:
    """The pruned `tree`, and a `table` of the subtrees that it was chosen from, the largest first.

    Each row has the `alpha` from which that subtree is the best, its `n_leaves`, and its cross-validated
    `error` with the `standard_error`.
    """

    tree: Tree
    table: pl.DataFrame


def fit_pruned(
    learner: Learner[Any],
    data: Data,
    target: IntoExpr,
    *,
    folds: int = 5,
    rule: PruningRule | None = None,
    seed: int = 0,
    metric: MetricName | None = None,
    stratify: bool | None = None,
    groups: ColumnNames | None = None,
    time: str | None = None,
    **fit_options: Any,
) -> Selection:
    """Fit a tree and prune it by cost-complexity, as far as cross-validation says.

    Args:
        rule: "min" takes the subtree of least loss, and "one_se" the smallest within one standard error of
            that. "paired_se" takes the standard error of each row's difference in loss from the least.
            The default is "one_se", stopped short of a subtree that clearly loses much of the gain.
        metric: For classes "brier", which is the default, "error" or "log_loss". A regression tree is
            judged by its own criterion.
        stratify: Whether each fold gets its share of each class, or of each range of a numeric target. By
            default it does, unless `time` is given.
        groups: Names or a selector. Rows that agree in these columns are kept in one fold.
        time: A column. Each fold is then tested on rows later than those that its tree learnt from.
        fit_options: Those of `learner.fit`. The data is read and encoded once for all the trees.
    """
    learner = _checked(learner, folds, rule, metric)
    assignment = FoldAssignment(stratify, groups, time, seed)
    with open_cross_validation(fit_pruned, learner, data, target, assignment, fit_options) as validation:
        assigned = assignment.assign(validation.load(learner), int(folds))
        warn_about_outliers(assigned.dataset, validation.names.target)
        models = validation.grow_packed(
            learner, assigned.dataset, [None, *map(assigned.training, range(assigned.count))]
        )
        grown = next(models)
        steps = list_steps(outline := outline_of(grown))
        held_out = (
            validation.hold_out(model, assigned, fold, outline, shrinks=False)
            for fold, model in enumerate(models)
        )
        curves, scoring = Curves.of(held_out, steps["tried"], assignment), Metric.of(outline, metric)
        losses = curves.losses(scoring)
        least = last_within(losses["error"])
        if rule == "paired_se":
            losses = losses.with_columns(curves.losses(scoring, baseline=least)["standard_error"])
            chosen = last_within(losses["error"], losses["standard_error"])
        else:
            chosen = least if rule == "min" else last_within(losses["error"], losses["standard_error"][least])
        if rule is None and chosen > least:
            chosen = _last_without_clear_loss(curves.losses(scoring, baseline=least), least, chosen)
    return Selection(
        Tree(prune_cost_complexity(grown.unpacked(), steps["tried"][chosen])),
        steps.select("alpha", "n_leaves").hstack(losses),
    )


def _checked(learner: object, folds: int, rule: str | None, metric: str | None) -> TreeLearner:
    if isinstance(learner, Learner) and not isinstance(learner, TreeLearner):
        is_ensemble = isinstance(learner, EnsembleLearner)
        reason = "makes many trees, not one to prune" if is_ensemble else "chooses the size of its own model"
        raise OptionError(f"{type(learner).__name__} {reason}, so use its fit() and no cross-validation.")
    if not isinstance(learner, TreeLearner):
        raise OptionError(f"fit_pruned takes a learner such as pltree.CART() first, not {learner!r:.80}.")
    if not is_whole(folds) or folds < 2:
        raise refusal("folds", folds, "a whole number from 2 up")
    if rule not in (None, *get_args(PruningRule)):
        raise refusal("rule", rule, "None, 'one_se', 'min' or 'paired_se'")
    if (criterion := learner._impurity()) in OF_NUMBERS:
        if metric not in (None, criterion):
            raise refusal("metric", metric, f"None or {criterion!r} for a regression tree of that criterion")
    elif metric not in (None, "error", "brier", "log_loss"):
        raise refusal("metric", metric, "None, 'error', 'brier' or 'log_loss' for classes")
    return learner


def _last_without_clear_loss(differences: pl.DataFrame, least: int, chosen: int) -> int:
    """The last step up to `chosen` that is not both clearly and much worse than the best.

    Where a class is rare or the signal faint, the standard error of a loss can exceed all that a tree gains.
    """
    lost = pl.col("error")
    is_worse = (lost > _CLEAR_STANDARD_ERRORS * pl.col("standard_error")) & (
        lost > _MUCH_OF_THE_GAIN * lost.last()
    )
    steps = differences.select((~is_worse).arg_true()).to_series()
    return max([least, *steps.filter(steps <= chosen)])
