"""Every feature's worth as the first split of a tree, as one lazy plan: count, branch, score."""

import polars as pl

from pltree.algorithms.cart.splitter import TwoWaySplitter
from pltree.buckets import StorageOptions
from pltree.dataset.roles import ColumnNames, RoleNames, Roles, in_role_types, resolve_roles
from pltree.engine import plan
from pltree.engine.multiway import score_multiway, with_shares
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import OneNode, count_one_node
from pltree.errors import DataError
from pltree.measures import nan_to_null, ratio_of
from pltree.nodes.columns import column
from pltree.sources.opening import Data, open_source, reading

_TIE = 1e-12

_weight, _value = pl.col("weight"), pl.col("value")


def score_features(
    data: Data,
    target: str,
    *,
    features: ColumnNames | None = None,
    exclude: ColumnNames = (),
    categorical: ColumnNames = (),
    ordinal: ColumnNames = (),
    weight: str | None = None,
    storage_options: StorageOptions | None = None,
) -> pl.LazyFrame:
    """One row per feature: `conditional_entropy`, `gain`, `split_information`, `gain_ratio` and `gini`.

    A nominal feature has one branch per category. An ordered one has two, at the cut of largest gain, so
    that a column of distinct numbers does not win by default. Missing values make one more branch.
    Rows with a missing target are left out.
    """
    source = open_source(data, storage_options=storage_options)
    names = RoleNames(target, features, exclude, categorical, ordinal, weight)
    roles = resolve_roles(source.schema, names.with_categories_of(source))
    rows = in_role_types(source, roles).lazy(roles.columns)
    _check_values(rows, roles)
    node = count_one_node(rows, roles, Entropy(None))
    scores = score_multiway(with_shares(_branch_at_best_cuts(node), node.summary)).sort("feature")
    return scores.select(
        node.feature_name(),
        "conditional_entropy",
        "gain",
        "split_information",
        ratio_of(pl.col("gain"), pl.col("split_information")).alias("gain_ratio"),
        "gini",
    )


def _check_values(rows: pl.LazyFrame, roles: Roles) -> None:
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
    if roles.target_dtype.is_float():
        message = (
            f"The target {roles.target!r} holds fractions, but these measures need classes. Bin it first."
        )
        faults[message] = (pl.col("label") != pl.col("label").floor()).any()
    if faults:
        with reading():
            found = rows.select(fault.alias(str(i)) for i, fault in enumerate(faults.values())).collect()
        for message, is_found in zip(faults, found.row(0), strict=True):
            if is_found:
                raise DataError(message)


def _branch_at_best_cuts(node: OneNode) -> pl.LazyFrame:
    """The counts with each ordered value replaced by its side of its feature's best cut."""
    is_nominal = pl.lit(node.is_nominal).gather(pl.col("feature"))
    nodes = node.summary.with_columns(least_rows=1, tolerance=_TIE / pl.col("impurity"))
    known = node.counts.filter(~is_nominal).drop_nulls("value").sort(plan.KEYS)
    best = (
        plan.score_cuts(known, nodes, TwoWaySplitter(Entropy(None), node.is_nominal))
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
        .agg(pl.sum("w"))
    )
