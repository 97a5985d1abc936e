"""`pltree.fit`: a CART tree whose task, size and shrinkage are chosen on held-out rows."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.fold_assignment import FoldAssignment
from pltree.dataset.folds import Folds
from pltree.dataset.outliers import warn_about_outliers
from pltree.dataset.roles import ColumnNames
from pltree.dataset.task import Task, check_task, task_of
from pltree.edit.cost_complexity import prune_cost_complexity
from pltree.edit.shrinking import shrink
from pltree.errors import LimitError, OptionError
from pltree.io.opening import Data
from pltree.learners.base import TreeLearner
from pltree.learners.cart.learner import CART, CARTRegressor
from pltree.learners.monotonic import Monotonic
from pltree.measures import IntoExpr
from pltree.model.answers import with_plain_answers
from pltree.model.batches import validation_batches
from pltree.model.class_weights import ClassWeight
from pltree.model.info import Validation
from pltree.model.nodes import NodeTable
from pltree.models import Tree
from pltree.tuning.cross_validation import (
    CrossValidation,
    Curves,
    last_within,
    open_cross_validation,
    outline_of,
)
from pltree.tuning.held_out import HeldOut
from pltree.tuning.metrics import Metric
from pltree.tuning.steps import list_steps

_FOLDS = 5
# Further folds would change little once so many rows have been held out, and the tree beats its root on them
# by so many standard errors. A rare class or a small segment may need all the folds for that.
_ENOUGH_HELD_OUT, _CLEAR_STANDARD_ERRORS = 15_000, 10
_LEAF_ROWS, _MOST_LEAVES = 20, 5_000
_STRENGTHS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
# The best of many subtrees often beats the root by chance, so it must do so by this many standard errors.
_SLACK_OF_ROOT = 2.0
_BYTES_PER_PROBABILITY = 50


def fit(
    data: Data,
    target: IntoExpr,
    *,
    task: Task | None = None,
    max_depth: int | None = None,
    max_leaf_nodes: int | None = None,
    min_samples_leaf: int | float | None = None,
    monotonic: Monotonic | None = None,
    class_weight: ClassWeight | None = None,
    validation: Data | None = None,
    groups: ColumnNames | None = None,
    time: str | None = None,
    seed: int = 0,
    **fit_options: Any,
) -> Tree:
    """A readable tree with good probabilities, with nothing to tune. Print it to see what was chosen.

    Args:
        task: "classification" or "regression". By default, the target's type and values decide.
        max_leaf_nodes: The most leaves, for a tree that is to fit a page.
        min_samples_leaf: Like `monotonic` and `class_weight`, as in `CART`.
        validation: Rows that choose the size and the shrinkage in place of held-out ones, and train nothing.
        groups: Names or a selector. Rows that agree in these columns are held out together.
        time: A column. The tree is then validated on rows later than those that it learnt from.
        fit_options: Those of a learner's `fit`, such as `exclude`, `weight`, `by` and `memory_limit`.
    """
    check_task(task)
    options: dict[str, Any] = {
        "max_depth": max_depth,
        "max_leaf_nodes": max_leaf_nodes,
        "monotonic": monotonic,
    }
    options |= {} if min_samples_leaf is None else {"min_samples_leaf": min_samples_leaf}
    if class_weight is not None and task == "regression":
        raise OptionError("class_weight is for classes, and the task is regression. Give weight= instead.")
    of_classes, assignment = (
        CART(**options, class_weight=class_weight),
        FoldAssignment(None, groups, time, seed),
    )
    with open_cross_validation(
        fit, of_classes, data, target, assignment, fit_options, validation=validation
    ) as opened:
        is_regression = class_weight is None and (task or task_of(opened.rows, opened.names)) == "regression"
        learner = CARTRegressor(**options) if is_regression else of_classes
        dataset = opened.load(learner)
        warn_about_outliers(dataset, opened.names.target)
        learner = replace(learner, **_size_limits(dataset.n_rows, is_regression) | options)
        if validation is None:
            folds = assignment.assign(dataset, _FOLDS)
            grown, choice = _chosen_by_folds(opened, learner, folds, assignment)
        else:
            grown, choice = _chosen_by_validation(opened, learner, dataset, assignment)
    pruned = prune_cost_complexity(grown.unpacked(), choice.alpha)
    _check_room_to_shrink(pruned, dataset.budget.tree_bytes)
    return Tree(shrink(with_plain_answers(pruned), choice.strength).with_info(validation=choice.validation))


def _size_limits(n_rows: int, is_regression: bool) -> dict[str, Any]:
    """The least sizes of a leaf and of a node that is split, for a table of `n_rows`.

    Splits of smaller nodes are nearly always pruned away, and would take most of the time to grow. Leaves
    stay small in any table, so that a small segment can be cut from a large node. A small table of classes
    may follow exact rules, which need small nodes. For a number, those would chase its outliers.

    >>> [tuple(_size_limits(n_rows, False).values()) for n_rows in (500, 10_000, 250_000, 10_000_000)]
    [(1, 2), (10, 20), (20, 200), (20, 4000)]
    """
    rows = math.isqrt(n_rows) // 5
    half = max(1, rows if is_regression else min(rows, n_rows // 1000), n_rows // _MOST_LEAVES)
    return {"min_samples_leaf": min(half, _LEAF_ROWS), "min_samples_split": 2 * half}


def _chosen_by_validation(
    opened: CrossValidation, learner: TreeLearner, dataset: Dataset, assignment: FoldAssignment
) -> tuple[NodeTable, "_Choice"]:
    """The tree of all the rows, and how the user's validation rows would have it pruned and shrunk."""
    assert opened.validation is not None
    roles = opened.rows.roles.with_only(dataset.encoding.names)
    source = opened.validation(roles)
    [grown] = opened.grow_packed(learner, dataset, [None], without=["proba"])
    outline = outline_of(grown)
    batches = partial(validation_batches, source=source, weight=roles.weight)
    rows = opened.summed(grown, batches, outline, shrinks=True)
    return grown, _choose(outline, list_steps(outline)["tried"], [rows], assignment)


def _chosen_by_folds(
    validation: CrossValidation, learner: TreeLearner, folds: Folds, assignment: FoldAssignment
) -> tuple[NodeTable, "_Choice"]:
    """The tree of all the rows, and how some or all of the folds would have it pruned and shrunk."""
    # The last folds come first, since where folds go by time those learn from the most rows.
    n_later = max(0, folds.count - math.ceil(folds.count * _ENOUGH_HELD_OUT / folds.dataset.n_rows))
    first, later = range(n_later, folds.count), range(n_later)
    grow = partial(validation.grow_packed, learner, folds.dataset, without=["proba"])

    def hold_out(model: NodeTable, fold: int) -> HeldOut:
        return validation.hold_out(model, folds, fold, outline, shrinks=True)

    *models, grown = grow([*map(folds.training, first), None])
    outline = outline_of(grown)
    alphas, summed = list_steps(outline)["tried"], list(map(hold_out, models, first))
    choice = _choose(outline, alphas, summed, assignment)
    if later and not choice.is_clear:
        summed += map(hold_out, grow([*map(folds.training, later)]), later)
        choice = _choose(outline, alphas, summed, assignment)
    return grown, choice


class _Choice(NamedTuple):
    alpha: float
    strength: float
    validation: Validation | None
    is_clear: bool  # Whether the best subtree beats the root so clearly that more folds are needless.


def _choose(
    grown: NodeTable, alphas: pl.Series, summed: list[HeldOut], assignment: FoldAssignment
) -> _Choice:
    """The smallest subtree within a paired standard error of the best, at the strength that suits it."""
    metric = Metric.of(grown, "brier")
    plain = Curves.of(summed, alphas, assignment)
    losses = {strength: plain.shrunk(strength).losses(metric) for strength in _STRENGTHS}

    def best_strength(at: pl.Expr) -> float:
        """The strength of least loss `at` some step. The weakest wins if they differ only by rounding."""
        loss = at.fill_null(0).round_sig_figs(10)
        return min(_STRENGTHS, key=lambda strength: losses[strength].select(loss).item())

    strength = best_strength(pl.col("error").min())
    errors = losses[strength]["error"]
    excess, spread = plain.shrunk(strength).losses(metric, baseline=last_within(errors)).fill_null(0)
    step = last_within(errors, pl.concat([spread.head(-1), spread.tail(1) * _SLACK_OF_ROOT]))
    strength = best_strength(pl.col("error").get(step))
    loss, standard_error = losses[strength].row(step)

    n_rows = sum(int(each.ends["n_rows"].sum()) for each in summed)
    # A single row cannot be validated, and has no loss.
    validation = None if loss is None else Validation(metric.name, loss, standard_error, errors[-1], n_rows)
    return _Choice(alphas[step], strength, validation, excess[-1] > _CLEAR_STANDARD_ERRORS * spread[-1])


def _check_room_to_shrink(tree: NodeTable, room: float) -> None:
    n_nodes, n_classes = tree.nodes.height, 0 if tree.info.classes is None else len(tree.info.classes)
    if (size := n_nodes * n_classes * _BYTES_PER_PROBABILITY) > room:
        raise LimitError(
            f"The best tree has {n_nodes:,} nodes, each with a probability for each of {n_classes:,} "
            "classes. Set max_leaf_nodes, or raise memory_limit= (--memory-limit) by "
            f"{math.ceil((size - room) / 1e6):,} MB."
        )
