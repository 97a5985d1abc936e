"""Reduced-error pruning (Quinlan, 1987)."""

from collections.abc import Iterator

import polars as pl

from pltree.edit.collapse import cheapest_subtree
from pltree.edit.tally import check_poisson_target
from pltree.errors import DataError
from pltree.expressions import look_up
from pltree.io.source import Source
from pltree.measures import poisson_deviance
from pltree.model.batches import Batch, batches_of
from pltree.model.counting import Tally, count_at_nodes
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.model.training import unit_of_extreme_target
from pltree.runtime.kernels import scattered

_weight, _actual, _predicted = pl.col("weight"), pl.col("actual"), pl.col("predicted")


def prune_reduced_error(tree: NodeTable, source: Source, *, weight: str | None = None) -> NodeTable:
    """From the bottom up, make a leaf of each node at which that does not raise the error on the rows.

    A row that C4.5 sends down several branches counts at each leaf with the fraction that arrives.
    """
    unit = unit_of_extreme_target([tree])

    def batches() -> Iterator[Batch]:
        for batch in batches_of(tree, source, weight, labelled=True):
            check_poisson_target(batch.outcomes["actual"], tree.info)
            yield batch if unit is None else Batch(batch.rows, batch.outcomes.with_columns(_actual / unit))

    counts = count_at_nodes(tree, batches(), Tally(tree.info.impurity))
    if counts.ending.is_empty():
        raise DataError("The validation data has no row with a target and a weight above zero.")
    as_leaf = _errors(tree, counts.reaching(), unit)
    if not as_leaf.is_finite().all():
        raise DataError(f"The target {tree.info.target!r} has values too large to square. Leave them out.")
    # A row that stops at a node gets that node's answer either way. One that is divided there does not.
    as_split = as_leaf * 0 if tree.blends else _errors(tree, counts.ending, unit)
    return cheapest_subtree(tree, as_leaf.to_list(), as_split.to_list())


def _errors(tree: NodeTable, tally: pl.DataFrame, unit: float | None) -> pl.Series:
    """For each node, the loss of its rows in a tally under its own answer."""
    predicted = tree.nodes["prediction"][tally["node"]]
    tally = tally.with_columns(predicted=predicted if unit is None else predicted / unit)
    errors = tally.group_by("node").agg(error=(_weight * _mean_loss(tree.info)).sum())
    return scattered(tree.nodes.height, errors["node"], errors["error"], 0.0)


def _mean_loss(info: ModelInfo) -> pl.Expr:
    """Give the mean loss of a tally's rows, with each mistake counting as it did in the fit.

    If all mistakes counted alike, the leaves that catch a rare class would all be pruned.
    """
    if info.classes is None:
        mean = pl.col("mean")
        return pl.col("impurity") + (
            poisson_deviance(mean, _predicted) if info.impurity == "poisson" else (mean - _predicted) ** 2
        )
    actual, predicted = (
        each.replace_strict(info.classes, range(len(info.classes)), default=None)
        for each in (_actual, _predicted)
    )
    if info.costs is not None:
        costs = pl.Series([cost for own in info.costs for cost in own])
        return look_up(costs, predicted * len(info.classes) + actual).fill_null(1.0)
    factor = (
        1.0 if info.class_factors is None else look_up(pl.Series(info.class_factors), actual).fill_null(1.0)
    )
    return _actual.ne_missing(_predicted).cast(pl.Float64) * factor
