"""What a node table says of its training rows, with `class_weight` undone and in a unit that floats hold."""

import math
import sys
from collections.abc import Sequence

import polars as pl

from pltree.model.nodes import NodeTable


def lacks_factors(model: NodeTable) -> bool:
    """Whether `class_weight` cannot be undone, as with "balanced" in a file that lacks the factors."""
    return model.info.class_factors is None and model.info.traits.class_weight is not None


def training_counts(model: NodeTable) -> pl.DataFrame:
    """The `weight` of each `actual` class at each `node`."""
    info, listed = model.info, model.nodes.select("class_counts", node="node_id")
    counts = listed.explode("class_counts", empty_as_null=False).unnest("class_counts")
    weight = pl.col("weight")
    if info.classes is not None and info.class_factors is not None:
        weight /= pl.col("label").replace_strict(info.classes, info.class_factors)
    return counts.select("node", weight, actual="label")


def training_share(model: NodeTable, *, by_weight: bool) -> pl.Series:
    """Each node's share of the root's weight, or of its rows. It is null where that cannot be told."""
    nodes, (n_rows, total) = model.nodes, model.nodes["n_rows", "weight"].row(0)
    if not by_weight and n_rows:
        if nodes["n_rows"].filter(nodes["is_leaf"]).sum() <= n_rows:
            return nodes["n_rows"] / int(n_rows)
        # C4.5 counts a divided row whole in each branch, so only the weights tell its parts.
        if model.info.weight is not None or not math.isclose(total, n_rows):
            return pl.repeat(None, len(nodes), dtype=pl.Float64, eager=True)
    if model.info.class_factors is None:
        weight = model.nodes["n_rows" if lacks_factors(model) else "weight"].cast(pl.Float64)
    else:
        totals = training_counts(model).group_by("node").agg(pl.sum("weight"))
        weight = pl.zeros(len(model.nodes), eager=True).scatter(totals["node"], totals["weight"])
    return weight / float(weight[0])


def has_spread(model: NodeTable) -> bool:
    """Whether a regression's `impurity` tells how its rows vary. Other libraries do not keep that."""
    return not model.info.is_imported and unit_of_extreme_target([model]) is None


def unit_of_extreme_target(trees: Sequence[NodeTable]) -> float | None:
    """The largest mean in size, if the target's squares do not fit in a float. Otherwise None.

    For a target near 1e200 every variance and gain in the node table is infinite, and near 1e-200 it is 0.
    The means are still right, so what can be worked out from those is done in this unit.
    """
    if trees[0].info.impurity != "squared_error":
        return None
    nodes = pl.concat(tree.nodes["mean", "impurity", "gain"] for tree in trees)
    largest, variance, overflows = nodes.select(
        pl.col("mean").abs().max(),
        pl.max("impurity"),
        overflows=pl.any_horizontal(pl.col("impurity", "gain").is_infinite().any()),
    ).row(0)
    underflows = variance < sys.float_info.min and nodes["mean"].n_unique() > 1
    return largest if largest and (overflows or underflows) else None
