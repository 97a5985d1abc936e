"""An `Objective` says what is summed for each count, what those sums cost, and what a node answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import polars as pl

from pltree.engine.rows import NodeRows, Rows
from pltree.measures import Column
from pltree.runtime.kernels import repeated

Side = Literal["left", "right"]

SUMMARY = pl.Schema(
    {
        "n_rows": pl.Int64,  # Row i describes node i. A fraction of a row counts as a row here.
        "weight": pl.Float64,  # In the user's unit.
        "impurity": pl.Float64,  # Gini impurity, entropy in bits, or variance.
        "is_pure": pl.Boolean,  # Whether all its rows have one target.
        "mean": pl.Float64,  # Only where the objective `is_variance`: the mean of `y`.
        "spread": pl.Float64,  # With `mean`: the standard deviation, rounded up so that it is never 0.
        "top_weight": pl.Float64,  # Only where there is no `mean`: the weight of the heaviest class.
    }
)
CLASSES = pl.Schema(
    {
        "node": pl.UInt32,  # There is a row for each class present at each node, in order.
        "label": pl.UInt32,  # The class.
        "n": pl.Int64,  # Its rows.
        "weight": pl.Float64,  # Their weight, in the user's unit.
    }
)


@dataclass(frozen=True)
class Summary:
    """What has reached each node. A leaf answers with its `mean`, or with the weights of its classes."""

    nodes: pl.DataFrame  # SUMMARY
    classes: pl.DataFrame  # CLASSES. It is empty for a numeric target.


@dataclass(frozen=True)
class Objective(ABC):
    n_classes: int | None  # 1 for a numeric target. None in a plan that has yet to read its rows.

    is_numeric: ClassVar[bool] = False

    @property
    def is_variance(self) -> bool:
        """Whether cuts rank as they would by the variance of `y`, which one running sum can score."""
        return self.is_numeric

    @abstractmethod
    def summarize(self, rows: Rows) -> Summary: ...

    def labels(self, rows: NodeRows) -> pl.Series:
        """What the rows are counted by, besides their node and value."""
        return repeated(0, rows.runs.n_rows, pl.UInt8) if self.is_numeric else rows.columns["y"]

    def moments(self, share: Column, deviation: Column) -> list[tuple[str, Column]]:
        """What a row with a numeric target adds to its count, by name."""
        return []

    def prepare(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        """Add to the counts of a sweep any columns that the sums need."""
        return counts

    @abstractmethod
    def left_sums(self) -> dict[str, pl.Expr]:
        """The integers to add up over the counts to the left of a cut, besides `n` and `w`."""

    def right_sums(self) -> dict[str, pl.Expr]:
        return self.left_sums()

    @abstractmethod
    def cost(self, side: Side) -> pl.Expr:
        """Weight times impurity on one side of a cut, from that side's sums."""

    def bound_sums(self) -> dict[str, pl.Expr]:
        """Further integers that `most_gain` needs to have summed over each bin."""
        return {}

    @abstractmethod
    def most_gain(self) -> pl.Expr:
        """No cut inside a bin removes more cost than this. It may be null or NaN in a run's end bins.

        It reads the row of a sweep that ends the bin. docs/architecture.md shows why each bound is safe.
        """


def before_bin(column: pl.Expr) -> pl.Expr:
    """A left-hand sum or cost at the previous cut of the same run, which is where a bin starts."""
    return pl.when(pl.col("ends_run").shift(fill_value=True)).then(0).otherwise(column.shift())


def in_bin(name: str) -> pl.Expr:
    """A sum over one bin."""
    return (pl.col(f"left_{name}") - before_bin(pl.col(f"left_{name}"))).cast(pl.Float64)


def most_gain_in_band(reach: pl.Expr) -> pl.Expr:
    """For a gain that is a squared sum of deviations times (1 / left weight + 1 / right weight).

    Inside a bin, that sum strays by at most `reach` from the straight line between the bin's ends. The gain
    is convex, so over that band it is largest at one of the ends.
    """
    whole = pl.col("whole_cost")
    removed = (whole - pl.col("left_cost") - pl.col("right_cost")).abs() + 1e-13 * whole  # Rounded up.
    factor = 1.0 / pl.col("left_w") + 1.0 / pl.col("right_w")
    at_end = removed.sqrt() + reach * factor.sqrt()
    at_start = removed.sqrt().shift() + reach * factor.sqrt().shift()
    is_inner = ~pl.col("ends_run") & ~pl.col("ends_run").shift(fill_value=True)
    return pl.when(is_inner).then(pl.max_horizontal(at_start, at_end) ** 2)
