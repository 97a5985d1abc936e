"""`pltree.fit`: a CART tree whose task, size and shrinkage are chosen on held-out rows."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import polars as pl

from pltree.algorithms.base import TreeLearner
from pltree.algorithms.cart.learner import CART, CARTRegressor
from pltree.algorithms.options import refusal
from pltree.dataset.dataset import Choice, Dataset
from pltree.dataset.roles import ColumnNames
from pltree.errors import warn
from pltree.nodes.columns import column
from pltree.nodes.model import Model, Validation
from pltree.pruning.collapse import collapse
from pltree.pruning.cost_complexity import prune_cost_complexity
from pltree.pruning.shrinkage import shrink
from pltree.selection.counting_in import with_held_out_rows
from pltree.selection.folds import Dealing
from pltree.selection.held_out import HeldOut
from pltree.selection.metrics import Metric
from pltree.selection.steps import list_steps
from pltree.selection.trials import Curves, Trials, last_within, open_trials, unit_of_weight
from pltree.sources.opening import Data
from pltree.tree import Tree

Task = Literal["classification", "regression"]

_MOST_CLASSES = 20  # A target of whole numbers with more values than this is taken for an amount.
_FOLDS = 5
_ENOUGH_HELD_OUT = 15_000  # Once so many rows have been held out, further folds would change little.
_LARGE_ROWS = 1_000_000  # Beyond this, the tree that was validated is kept, and no second one is grown.
_LARGE_FOLDS, _LARGE_HELD_OUT = 10, 250_000  # Such a table holds out a tenth, or so many rows if fewer.
_LEAST_TRAINING_SHARE = 0.85
_MOST_LEAVES = 1_000
_STRENGTHS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
# The best of many subtrees often beats the root by chance, so it must do so by this many standard errors.
_SLACK_OF_ROOT = 2.0
_OUTLIER_SHARE, _ROWS_TO_TELL_OUTLIERS = 0.7, 100


def fit(
    data: Data,
    target: str,
    *,
    task: Task | None = None,
    max_depth: int | None = None,
    max_leaf_nodes: int | None = None,
    groups: ColumnNames | None = None,
    time: str | None = None,
    seed: int = 0,
    **fit_options: Any,
) -> Tree:
    """A readable tree with good probabilities, with nothing to tune. Print it to see what was chosen.

    Args:
        task: By default, a numeric target that has a fraction, or more than 20 values, means "regression".
        max_leaf_nodes: The most leaves, for a tree that is to fit a page.
        groups: Names or a selector. Rows that agree in these columns are held out together.
        time: A column. The tree is then validated on rows later than those that it learnt from.
        fit_options: Those of a learner's `fit`, such as `exclude`, `weight` and `memory_limit`.
    """
    if task not in (None, "classification", "regression"):
        raise refusal("task", task, "None, 'classification' or 'regression'")
    limits: dict[str, Any] = {
        "max_depth": max_depth,
        "max_leaf_nodes": max_leaf_nodes,
        "category_penalty": 1.0,
    }
    dealing = Dealing(time is None, groups, time, seed, most_ranked=_LARGE_ROWS)
    with open_trials(CART(**limits), data, target, dealing, fit_options) as trials:
        is_regression = _is_an_amount(trials) if task is None else task == "regression"
        learner = CARTRegressor(**limits) if is_regression else CART(**limits)
        dataset = trials.load(learner)
        learner = replace(learner, min_samples_leaf=_least_rows(dataset.n_rows, is_regression))
        grown, held_out = _grow_and_hold_out(trials, learner, dataset)
    return Tree(_pruned_and_shrunk(grown, held_out, dealing))


def _is_an_amount(trials: Trials) -> bool:
    rows = trials.rows
    if trials.is_target_categorical or not rows.roles.target_dtype.is_numeric():
        return False
    seen: set[float] = set()
    for part in rows.read(y=column(rows.roles.target).unique().head(_MOST_CLASSES + 1)):
        seen |= set(part["y"])
        if len(seen) > _MOST_CLASSES or any(float(value) % 1 for value in seen):
            return True
    return False


def _least_rows(n_rows: int, is_regression: bool) -> int:
    """Smaller leaves than these are nearly always pruned away, and take most of the time to grow.

    A small table of classes may follow exact rules, which need small leaves. For a number, those would only
    close in on its outliers.

    >>> [_least_rows(n_rows, False) for n_rows in (500, 10_000, 250_000, 10_000_000)], _least_rows(500, True)
    ([1, 10, 100, 10000], 4)
    """
    by_root, by_share = math.isqrt(n_rows) // 5, n_rows // _MOST_LEAVES
    if n_rows > _LARGE_ROWS:
        return by_share
    return max(1, by_root if is_regression else min(by_root, by_share))


def _grow_and_hold_out(trials: Trials, learner: TreeLearner, dataset: Dataset) -> tuple[Model, list[HeldOut]]:
    """The tree to be pruned, and some folds' trees with their held-out rows."""
    n_rows = dataset.n_rows
    is_large = n_rows > _LARGE_ROWS
    folds = trials.deal(dataset, max(_LARGE_FOLDS, n_rows // _LARGE_HELD_OUT) if is_large else _FOLDS)
    n_tested = min(folds.count, math.ceil(folds.count * _ENOUGH_HELD_OUT / n_rows))
    # The last folds are taken, since where folds go by time those learn from the most rows.
    tested = range(folds.count - (1 if is_large else n_tested), folds.count)
    choices: list[Choice | None] = list(map(folds.training, tested))
    if not is_large:
        *models, grown = trials.grow(learner, dataset, [*choices, None])
    else:
        [grown] = models = list(trials.grow(learner, dataset, choices))
        if grown.nodes["n_rows"][0] < _LEAST_TRAINING_SHARE * n_rows:  # There are only a few groups or times.
            [grown] = trials.grow(learner, dataset, [None])
    return grown, [
        trials.hold_out(model, folds, fold, grown) for fold, model in zip(tested, models, strict=True)
    ]


def _pruned_and_shrunk(grown: Model, held_out: list[HeldOut], dealing: Dealing) -> Model:
    """The smallest subtree within a paired standard error of the best, at the strength that suits it."""
    alphas, metric = list_steps(grown)["tried"], Metric.of(grown, "brier")
    plain = Curves.of(held_out, alphas, dealing)
    curves = {strength: plain.with_answers(partial(shrink, strength=strength)) for strength in _STRENGTHS}
    losses = {strength: each.losses(metric) for strength, each in curves.items()}

    def best_strength(at: pl.Expr) -> float:
        """The weakest, among those that are equal but for rounding."""
        loss = at.fill_null(0).round_sig_figs(10)
        return min(_STRENGTHS, key=lambda strength: losses[strength].select(loss).item())

    strength = best_strength(pl.col("error").min())
    errors = losses[strength]["error"]
    spread = curves[strength].differences(metric, last_within(errors))["standard_error"]
    step = last_within(errors, pl.concat([spread.head(-1), spread.tail(1) * _SLACK_OF_ROOT]))
    strength = best_strength(pl.col("error").get(step))
    loss, standard_error = losses[strength].row(step)

    lacks_held_out_rows = any(grown is each.model for each in held_out)
    if lacks_held_out_rows:
        whole = with_held_out_rows(held_out[0], unit_of_weight(grown))
        model = collapse(whole, (plain.spans[0]["first"] <= step).to_list())
    else:
        model = prune_cost_complexity(grown, alphas[step])
    model = shrink(model, strength)
    if loss is None:  # A single row cannot be validated.
        return model
    n_rows = sum(int(each.ends["n_rows"].sum()) for each in held_out)
    validation = Validation(metric.name, loss, standard_error, errors[-1], n_rows)
    if metric.name == "squared_error" and n_rows >= _ROWS_TO_TELL_OUTLIERS:
        _warn_about_outliers(model, *losses[strength].row(-1))
    return replace(model, info=replace(model.info, validation=validation))


def _warn_about_outliers(model: Model, variance: float, standard_error: float) -> None:
    """The variance's standard error is about the part of it that the most extreme row makes."""
    if standard_error > variance * (_OUTLIER_SHARE if model.nodes.height > 1 else _OUTLIER_SHARE / 2):
        warn(
            f"A few extreme values make most of the variance of the target {model.info.target!r}, and so "
            "decide the tree, which may miss what the other rows show. "
            "Check those values, clip them, or fit the logarithm."
        )
