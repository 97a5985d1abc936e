"""Weights and targets as whole numbers of *ticks*, so that every sum in the search is exact.

A node's weight is 2**60 ticks, and its target is measured from its mean in standard deviations. Integer sums
do not depend on the order of rows or shards, and subtracting a sibling from its parent loses nothing.
"""

from dataclasses import dataclass

import polars as pl

from pltree.runtime.kernels import gather
from pltree.runtime.shards import Columns

NODE_TICKS = 2.0**60
_MOST_SHRINKAGE = 256  # A child may keep its parent's ruler while that costs it no more than 8 bits.
_LEAST_VARIANCE = 1e-300


@dataclass(frozen=True)
class Rulers:
    """For each node: the weight that counts as NODE_TICKS, and the centre and unit of a numeric target."""

    frame: pl.DataFrame
    weighted: bool
    regression: bool

    @classmethod
    def fitted(cls, nodes: pl.DataFrame, weighted: bool) -> "Rulers":
        columns = {"weight": nodes["weight"]}
        if regression := "mean" in nodes.columns:
            columns |= {"centre": nodes["mean"], "unit": nodes["impurity"].clip(_LEAST_VARIANCE).sqrt()}
        return cls(pl.DataFrame(columns), weighted, regression)

    @property
    def has_ticks(self) -> bool:
        """Whether there is more to a cell than its number of rows."""
        return self.weighted or self.regression

    def suit(self, parent: pl.Series, nodes: pl.DataFrame) -> pl.Series:
        """Whether each node can be measured precisely with the ruler of its parent."""
        ruler = self.frame[parent]
        share = nodes["weight"] / ruler["weight"]
        if self.regression:
            share = share * (nodes["impurity"] / ruler["unit"] / ruler["unit"]).clip(None, 1.0)
        return (share * _MOST_SHRINKAGE >= 1) | (not self.has_ticks)

    def inherited(self, previous: "Rulers", parent: pl.Series, where: pl.Series) -> "Rulers":
        kept = {ruler.name: ruler[parent].zip_with(where, self.frame[ruler.name]) for ruler in previous.frame}
        return Rulers(pl.DataFrame(kept), self.weighted, self.regression)

    def measure(self, rows: Columns) -> Columns:
        """What a row adds to its cell besides 1: weight `w`, and for regression sum `s` and squares `q`."""
        if not self.has_ticks:
            return {}
        node, ticks = rows["node"], {}
        if self.weighted:
            weight = rows["w"] / gather(self.frame["weight"], node) * NODE_TICKS
            ticks["w"] = _whole(weight) + 1  # No row weighs nothing.
        else:
            weight = gather(self.ticks_per_row().cast(pl.Float64), node)
        if self.regression:
            deviation = (rows["y"] - gather(self.frame["centre"], node)) / gather(self.frame["unit"], node)
            moment = weight * deviation
            ticks |= {"s": _whole(moment), "q": _whole(moment * deviation)}
        return ticks

    def ticks_per_row(self) -> pl.Series:
        return _whole(NODE_TICKS / self.frame["weight"].clip(1.0))

    def real_weight(self) -> pl.Expr:
        """The weight of a cell in the user's own unit."""
        if not self.weighted:
            return pl.col("n").cast(pl.Float64)
        return pl.col("w") / NODE_TICKS * pl.lit(self.frame["weight"]).gather(pl.col("node"))


def _whole(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.Int64, wrap_numerical=True)
