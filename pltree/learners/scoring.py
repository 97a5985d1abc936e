"""Every feature's worth as the first split of a tree, as one lazy plan: count, branch, score."""

import math

import polars as pl
import polars.selectors as cs

from pltree.dataset.derived import role_names
from pltree.dataset.repeats import LEAST_REPEATS_OF_COUNTS
from pltree.dataset.roles import ColumnNames, Roles, in_role_types, resolve_roles
from pltree.dataset.task import Task, check_task, task_of
from pltree.engine import plan
from pltree.engine.multiway import score_multiway, with_shares
from pltree.engine.objectives.base import Objective
from pltree.engine.objectives.classes import Entropy
from pltree.engine.objectives.squared_error import SquaredError
from pltree.engine.one_node import OneNode, count_one_node
from pltree.errors import DataError
from pltree.expressions import column, nan_to_null
from pltree.io.buckets import StorageOptions
from pltree.io.opening import Data, open_source, reading
from pltree.learners.cart.splitter import TwoWaySplitter
from pltree.learners.option_names import checking_names
from pltree.measures import IntoExpr, gini_of_weights, ratio_of
from pltree.runtime.fixed_point import ONE

_TIE = 1e-12

_weight, _value, _share, _removed_share = map(pl.col, ("weight", "value", "share", "removed_share"))


@checking_names
def score_features(
    data: Data,
    target: IntoExpr,
    *,
    task: Task | None = None,
    features: ColumnNames | None = None,
    exclude: ColumnNames = (),
    categorical: ColumnNames = (),
    ordinal: ColumnNames = (),
    weight: IntoExpr | None = None,
    storage_options: StorageOptions | None = None,
) -> pl.LazyFrame:
    """One row for each feature, from the highest `score` down. The `task` is chosen as in `pltree.fit`.

    The `score` is the share of the Gini impurity or the variance that the split removes, less what so many
    branches remove by chance. Beside it are the textbook's `conditional_entropy`, `gain`,
    `split_information`, `gain_ratio` and `gini`. In regression `gain` is the fall in variance, and the first
    and the last are null.

    A nominal feature has one branch per category. An ordered one has two, at the cut of largest gain, so
    that a column of distinct numbers does not win by default. Missing values make one more branch.
    Rows with a missing target are left out.
    """
    check_task(task)
    source = open_source(data, storage_options=storage_options)
    lists = {"features": features, "exclude": exclude, "categorical": categorical, "ordinal": ordinal}
    source, names = role_names(source, target, lists | {"weight": weight})
    roles = resolve_roles(source.schema, names)
    is_regression = (task or task_of(source, names)) == "regression"
    rows = in_role_types(source, roles).lazy(roles.columns)
    _check_values(rows, roles, is_regression)
    objective = SquaredError() if is_regression else Entropy(None)
    node = count_one_node(rows, roles, objective)
    branches = with_shares(_branch_at_best_cuts(node, objective), node.summary).cache()
    scores = score_multiway(branches).join(node.summary.select("n_rows", "impurity"), how="cross")
    scores = _as_variances(scores, branches) if is_regression else _with_gini_removed(scores, branches)
    # If the target is shuffled, L branches of n rows remove (L - 1) / (n - 1) of its impurity on average.
    n_cases = pl.col("n_rows") if roles.weight is None else pl.lit(_n_cases(rows, roles, is_regression))
    by_chance = (pl.col("n_branches") - 1) / (n_cases - 1).clip(1)
    return (
        scores.with_columns(score=_removed_share - by_chance)
        .sort(-pl.col("score").round(12), "feature")  # Rounded, so that equal scores stay in column order.
        .select(
            node.feature_name(),
            "conditional_entropy",
            "gain",
            "split_information",
            ratio_of(pl.col("gain"), pl.col("split_information")).alias("gain_ratio"),
            "gini",
            "score",
        )
    )


def _n_cases(rows: pl.LazyFrame, roles: Roles, is_regression: bool) -> float:
    """Count how many rows of equal weight would be as open to chance as these weighted ones.

    The count is infinite for a table of counts, where each row stands for many cases.
    """
    assert roles.weight is not None
    cell = pl.struct(cs.by_name([feature.name for feature in roles.features])).hash()
    label = nan_to_null(column(roles.target), roles.target_dtype)
    rows = rows.select(cell=cell, label=label, weight=column(roles.weight).cast(pl.Float64))
    share, n_repeats = _weight / _weight.max(), pl.len() - pl.n_unique("cell")
    is_counts = pl.struct("cell", "label").is_unique().all() & (
        n_repeats >= LEAST_REPEATS_OF_COUNTS * pl.len()
    )
    n_cases = (
        pl.when(is_counts & (not is_regression)).then(math.inf).otherwise(share.sum() ** 2 / share.dot(share))
    )
    with reading():
        return float(
            rows.drop_nulls()
            .filter(_weight > 0)
            .select(n_cases.fill_nan(1.0).fill_null(1.0))
            .collect()
            .item()
        )


def _with_gini_removed(scores: pl.LazyFrame, branches: pl.LazyFrame) -> pl.LazyFrame:
    classes = branches.filter(feature=0).group_by("label").agg(_share.sum())
    scores = scores.join(classes.select(before=gini_of_weights(_share)), how="cross")
    return scores.with_columns(removed_share=ratio_of(pl.col("before") - pl.col("gini"), pl.col("before")))


def _as_variances(scores: pl.LazyFrame, branches: pl.LazyFrame) -> pl.LazyFrame:
    """Add the scores of a regression. A branch's `s` sums its deviations, in standard deviations."""
    between = branches.group_by("feature").agg(removed_share=((pl.col("s") / ONE) ** 2 / _share).sum())
    nothing = pl.lit(None, pl.Float64)
    return scores.join(between, on="feature").with_columns(
        gain=_removed_share * pl.col("impurity"), conditional_entropy=nothing, gini=nothing
    )


def _check_values(rows: pl.LazyFrame, roles: Roles, is_regression: bool) -> None:
    """Read the weights and a float target now: a lazy plan could not say what is wrong with them."""
    weight = pl.lit(1.0) if roles.weight is None else column(roles.weight).cast(pl.Float64)
    rows = rows.select(label=nan_to_null(column(roles.target), roles.target_dtype), weight=weight).drop_nulls(
        "label"
    )
    faults = {}
    if roles.weight is not None:
        message = (
            f"The weight {roles.weight!r} must be finite, 0 or more and present in every row, and not all 0."
        )
        faults[message] = (~_weight.is_finite() | (_weight < 0)).fill_null(True).any() | (_weight.max() == 0)
    label = pl.col("label")
    if roles.target_dtype.is_float() and is_regression:
        faults[f"The target {roles.target!r} holds an infinite value. Filter such rows out."] = (
            label.is_infinite().any()
        )
    elif roles.target_dtype.is_float():
        message = f"The target {roles.target!r} holds fractions, which are no classes. Leave out task=."
        faults[message] = (label != label.floor()).any()
    if faults:
        with reading():
            found = rows.select(fault.alias(str(i)) for i, fault in enumerate(faults.values())).collect()
        for message, is_found in zip(faults, found.row(0), strict=True):
            if is_found:
                raise DataError(message)


def _branch_at_best_cuts(node: OneNode, objective: Objective) -> pl.LazyFrame:
    """Replace each ordered value in the counts with the side of its feature's best cut that it is on."""
    is_nominal = pl.lit(node.is_nominal).gather(pl.col("feature"))
    nodes = node.summary.with_columns(
        least_rows=1, tolerance=_TIE if objective.is_numeric else _TIE / pl.col("impurity")
    )
    known = node.counts.filter(~is_nominal).drop_nulls("value").sort(plan.KEYS)
    best = (
        known.pipe(plan.score_cuts(TwoWaySplitter(objective, node.is_nominal), has_missing=False), nodes)
        .filter("is_admissible")
        .filter(plan.is_near_best(pl.col("feature")))
        .group_by("feature")
        .agg(cut=_value.min())
    )
    side = (_value > pl.col("cut").fill_null(_value)).cast(node.value_dtype) + 1
    return (
        node.counts.join(best, on="feature", how="left")
        .with_columns(value=pl.when(is_nominal).then(_value).otherwise(side))
        .group_by(plan.KEYS)
        .agg(pl.sum("w", "^s$"))
    )
