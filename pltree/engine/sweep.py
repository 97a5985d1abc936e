"""Scoring every cut of every lane at once.

A *lane* is one node's cells for one feature in some order, and a cut is a place between two of its
*positions*. Cells come in that order, with columns `lane` and `position` that change where those do.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import polars as pl


def left(name: str) -> pl.Expr:
    return pl.col(f"left_{name}")


def right(name: str) -> pl.Expr:
    return pl.col(f"right_{name}")


def within(name: str) -> pl.Expr:
    """The sum in the position just before a cut. `sweep` gives it on request."""
    return pl.col(f"within_{name}")


def before(column: pl.Expr, at_start: float) -> pl.Expr:
    """A value at the previous cut of the same lane."""
    return pl.when(pl.col("ends_lane").shift(fill_value=True)).then(at_start).otherwise(column.shift())


def is_last(run: str) -> pl.Expr:
    return pl.col(run).ne_missing(pl.col(run).shift(-1))


def running_sum(column: pl.Expr, run: str) -> tuple[pl.Expr, pl.Expr]:
    """From a whole column's cumulative sum: the sum so far in each run of rows, and the sum to come.

    `run` numbers the runs from 0, and `ends_{run}` marks their last rows. The cumulative sum may wrap round,
    but differences of it are exact all the same. This is many times quicker than `cum_sum().over(run)`.
    """
    at_end = column.filter(pl.col(f"ends_{run}"))
    return column - at_end.shift(fill_value=0).gather(pl.col(run)), at_end.gather(pl.col(run)) - column


@dataclass(frozen=True)
class Scorer(ABC):
    """Turns cells into integer sums, and the sums on one side of a cut into that side's cost."""

    weight: str  # The column that holds a cell's weight: `w`, or `n` when all rows weigh 1.

    @abstractmethod
    def sums(self, cells: pl.LazyFrame) -> tuple[pl.LazyFrame, dict[str, pl.Expr]]:
        """The cells, prepared, and what to add up along a lane besides rows and weight."""

    @abstractmethod
    def cost(self, side: str) -> pl.Expr:
        """Weight times impurity on the "left" or the "right" of a cut."""

    def least_cost(self) -> pl.Expr:
        """A cost that no cut inside a position can go below, or null if none is closer than `sweep` gives."""
        return pl.lit(None, pl.Float64)


def sweep(cells: pl.LazyFrame, scorer: Scorer, *, bounds: bool = False) -> pl.LazyFrame:
    """The last cell of each position, with the cut that follows it. After a lane's last, nothing is right.

    `cost` is the whole lane's, and `gain` the share of it that the cut removes. No cut inside the position
    can gain more than `bound`, because adding rows to a side never lowers its cost.
    """
    cells, sums = scorer.sums(cells.with_columns(lane=pl.col("lane").rle_id(), ends_lane=is_last("lane")))
    sums = {"n": pl.col("n"), scorer.weight: pl.col(scorer.weight), **sums}
    sides = {
        f"{side}_{name}": column
        for name in sums
        for side, column in zip(("left", "right"), running_sum(pl.col(name), "lane"), strict=True)
    }
    cuts = (
        cells.with_columns(**{name: column.cum_sum() for name, column in sums.items()})
        .filter(pl.col("ends_lane") | is_last("position"))
        .with_columns(**sides)
        .with_columns(left_cost=scorer.cost("left"), right_cost=scorer.cost("right").fill_nan(0.0))
        .with_columns(cost=left("cost").filter(pl.col("ends_lane")).gather(pl.col("lane")))
        .with_columns(gain=share_removed(left("cost") + right("cost")))
    )
    if not bounds:
        return cuts
    return cuts.with_columns(
        bound=share_removed(before(left("cost"), 0.0) + right("cost")),
        **{f"within_{name}": left(name) - before(left(name), 0) for name in sums},
    )


def with_closer_bound(cuts: pl.LazyFrame, scorer: Scorer) -> pl.LazyFrame:
    """Costs more than `bound`, so it is worked out only where that one has not ruled a position out."""
    least = pl.col("least_cost")
    closer = pl.when(least.is_not_null()).then(share_removed(least))
    return cuts.with_columns(least_cost=scorer.least_cost()).with_columns(
        bound=pl.min_horizontal("bound", closer)
    )


def share_removed(cost_after: pl.Expr) -> pl.Expr:
    return pl.when(pl.col("cost") > 0).then(1.0 - cost_after / pl.col("cost")).otherwise(0.0)
