"""Sums over the batches of one pass, in memory that grows with their keys and not with the rows."""

from collections.abc import Iterable, Sequence

import polars as pl

from pltree.analysis.observations import Batch
from pltree.nodes.model import Model
from pltree.nodes.predict import leaf_id

MERGE_ROWS, MERGE_PARTS = 2**18, 256  # With fewer rows and parts than these, adding up can wait.

COUNTS = {"n_rows": pl.len().cast(pl.Int64), "weight": pl.col("weight").sum()}


class Totals:
    """The sum of every other column by `keys`, over all the frames that are added."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._parts: list[pl.DataFrame] = []

    def add(self, part: pl.DataFrame) -> None:
        self._parts.append(part)
        merged, *waiting = map(len, self._parts)
        if sum(waiting) > max(merged, MERGE_ROWS) or len(waiting) > MERGE_PARTS:
            self._parts = [self.total()]

    def total(self) -> pl.DataFrame:
        return pl.concat(self._parts).group_by(self._keys).sum()


def rest(whole: pl.Expr, part: pl.Expr) -> pl.Expr:
    """`whole - part`, or exactly 0 if they differ only by rounding."""
    return (whole - part) * (part < whole * (1 - 1e-12))


def count_ends(tree: Model, batches: Iterable[Batch]) -> pl.DataFrame:
    """`n_rows` and `weight` by `actual` class and by the `node` at which rows end. There must be a batch."""
    totals, node = Totals(["node", "actual"]), leaf_id(tree).alias("node")
    for batch in batches:
        totals.add(batch.outcomes.hstack(batch.rows.select(node)).group_by("node", "actual").agg(**COUNTS))
    return totals.total()
