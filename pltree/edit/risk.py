"""What the kinds of pruning share: the risk of a node, when two scores tie, and a valid alpha."""

from numbers import Real

import polars as pl

from pltree.errors import DataError, OptionError
from pltree.model.nodes import NodeTable
from pltree.model.training import unit_of_extreme_target

TIE = 1e-10
KEPT = "is_kept"  # While a tree that grew from a start is pruned, this column marks the start's splits.


def risk() -> pl.Expr:
    """R(t) over the node table: a node's impurity times its share of the training weight."""
    weight = pl.col("weight")
    return pl.when(weight > 0).then(weight / weight.first() * pl.col("impurity")).otherwise(0.0)


def with_splits(model: NodeTable) -> pl.DataFrame:
    """The nodes with their `risk`, the part of it that their split `removed`, and its `n_categories`.

    Missing counts as a category where it was seen. A cut has 0, and at a leaf both columns are null.
    """
    nodes = model.nodes.with_columns(risk=risk())
    children = nodes.group_by(node_id="parent_id").agg(
        below=pl.sum("risk"), n_listed=pl.col("categories").list.len().sum().cast(pl.Int64)
    )
    nominal = pl.Series([feature.name for feature in model.info.features if feature.nominal], dtype=pl.String)
    saw_missing = pl.col("saw_missing").fill_null(False) if "saw_missing" in nodes.columns else pl.lit(False)
    return nodes.join(children, on="node_id", how="left", maintain_order="left").with_columns(
        removed=pl.col("risk") - pl.col("below"),
        n_categories=(pl.col("n_listed") + saw_missing) * pl.col("feature").is_in(nominal.implode()),
    )


def equalize_ties(score: pl.Expr) -> pl.Expr:
    """Make scores that differ only by rounding equal, so that the order of the rows decides nothing."""
    rising = score.sort()
    distinct = rising.filter((rising > rising.shift() * (1 + TIE)).fill_null(True))
    return distinct.gather(distinct.search_sorted(score, side="right") - 1)


def checked_alpha(alpha: float) -> float:
    if isinstance(alpha, bool) or not isinstance(alpha, Real) or not float(alpha) >= 0:
        raise OptionError(f"alpha is the cost of a leaf and must be a number from 0 up, not {alpha!r}.")
    return float(alpha)


def check_risks(model: NodeTable) -> None:
    """Refuse a tree whose squared errors do not fit in a float.

    An alpha is in the square of the target's unit, so no rescaling here could stand in for the user's.
    """
    if unit_of_extreme_target([model]) is not None:
        raise DataError(
            f"The target {model.info.target!r} is too large or too small for its errors to be squared. "
            "Rescale it and fit again."
        )
