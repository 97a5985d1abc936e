"""An `Objective` says what is summed for each count, what those sums cost, and what a node answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import polars as pl

from pltree.engine.rows import NodeRows, Rows
from pltree.engine.run_expressions import previous
from pltree.engine.steps import Steps
from pltree.measures import Column
from pltree.runtime.kernels import Columns, repeated
from pltree.runtime.runs import Runs

Side = Literal["left", "right"]

SUMMARY = pl.Schema(
    {
        "n_rows": pl.Int64,  # Row i describes node i. A fraction of a row counts as a row here.
        "weight": pl.Float64,  # In the user's unit.
        "impurity": pl.Float64,  # Gini impurity, entropy in bits, variance, or half the Poisson deviance.
        "is_pure": pl.Boolean,  # Whether all its rows have one target.
        "mean": pl.Float64,  # Only where the objective `is_numeric` or `is_variance`: the mean of `y`.
        "spread": pl.Float64,  # With `mean`: the standard deviation or its like, rounded up to be above 0.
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
NO_CLASSES = CLASSES.to_frame()


@dataclass(frozen=True)
class Summary:
    """What has reached each node. A leaf answers with its `mean`, or with the weights of its classes."""

    nodes: pl.DataFrame  # SUMMARY
    classes: pl.DataFrame  # CLASSES. It is empty for a numeric target.


@dataclass(frozen=True)
class Bound:
    """How much cost a cut inside a bin can remove at most, as further columns of a sweep over bins.

    docs/architecture.md shows why each objective's bound is safe.
    """

    bin_sums: Mapping[str, pl.Expr]  # Integers to add up over the counts of a bin, as `bin_` and their name.
    most_removed: Steps  # Adds `most_removed`, which may be infinite, NaN or null in a run's end bins.
    omitted_cost: pl.Expr | float = 0.0  # The bin's part of the term that `Objective.cost` leaves out.
    prepare: Steps = field(default_factory=Steps)  # Adds any columns that `bin_sums` need.
    kept: tuple[str, ...] = ()  # The columns from `prepare` that `most_removed` reads too.


@dataclass(frozen=True)
class Objective(ABC):
    n_classes: int | None  # 1 for a numeric target. None in a plan that has yet to read its rows.

    is_numeric: ClassVar[bool] = False
    has_root_scale: ClassVar[bool] = False  # Whether its rows come as integers: see `RootScale`.
    has_bounds: ClassVar[bool] = True  # Whether it has `bound` and `most_removed_by_categories`.
    node_columns: ClassVar[tuple[str, ...]] = ()  # The columns of NODES that `cost` reads.

    @property
    def is_variance(self) -> bool:
        """Whether cuts rank as they would by the variance of `y`, which one running sum can score."""
        return False

    @abstractmethod
    def summarize(self, rows: Rows) -> Summary: ...

    def labels(self, rows: NodeRows) -> pl.Series:
        """What the rows are counted by, besides their node and value."""
        return repeated(0, rows.runs.n_rows, pl.UInt8) if self.is_numeric else rows.columns["y"]

    def deviation(self, y: Column, mean: Column, spread: Column) -> Column:
        """A row's target on the scale of its node."""
        return (y - mean) / spread

    def scaled_impurity(self, nodes: pl.DataFrame, scale: Columns) -> pl.Series:
        """The impurity of a numeric target, from its SUMMARY, on a scale that may be an ancestor's."""
        ratio = nodes["spread"] / scale["spread"]
        return ratio * ratio

    def moments(self, share: Column, deviation: Column) -> list[tuple[str, Column]]:
        """What a row with a numeric target adds to its count, by name."""
        return []

    def prepare(self) -> Steps:
        """Add to the counts of a sweep any columns that the sums need."""
        return Steps()

    def sums(self) -> dict[str, pl.Expr]:
        """The integers to add up over the counts on each side of a cut, besides `n` and `w`.

        A name that begins with `left_` or `right_` is added up on that side alone.
        """
        return {"s": pl.col("s")}

    def cost(self, side: Side) -> pl.Expr:
        """Weight times impurity on one side of a cut, from that side's sums.

        It may leave out a term that is a plain sum over the rows, since no cut changes the total of that.
        """
        return self.cost_of_sums(pl.col(f"{side}_w"), pl.col(f"{side}_s"))

    def cost_of_sums(self, w: Column, s: Column) -> Column:
        """The same from a weight and a weighted sum, which is all that a numeric target needs."""
        raise NotImplementedError

    def admits(self) -> pl.Expr | bool:
        """Whether both sides of a cut can be answered for."""
        return True

    def charged_categories(self, n_categories: Column, of_node: Callable[[str], Column]) -> Column:
        """For how many of its categories a subset pays the category penalty. `of_node` reads NODES."""
        return n_categories

    def charge_categories(self) -> Steps:
        """Give each subset that number as `n_charged`."""
        return Steps().with_columns(n_charged=self.charged_categories(pl.col("n_categories"), pl.col))

    def bound(self) -> Bound:
        raise NotImplementedError

    def most_removed_by_categories(
        self, counts: pl.DataFrame, categories: Runs, tables: Runs, of_node: Callable[[str], pl.Series]
    ) -> pl.Series:
        """The cost that a branch for each category would remove, which no subset of them can exceed.

        `categories` are runs of the counts, and `tables` are runs of those: one for each node and feature.
        `of_node` gives a column of NODES for each table.
        """
        w, s = counts["w"], counts["s"]
        return self.cost_of_sums(tables.sum(w), tables.sum(s)) - tables.sum(self.cost_of_sums(w, s))


def floats(*names: str) -> list[pl.Expr]:
    return [pl.col(name).cast(pl.Float64) for name in names]


def greater_or_nan(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    """The greater of two bounds. Unlike `max_horizontal`, it does not pass over one that is NaN."""
    return pl.when(other > one).then(other).otherwise(one)


def most_removed_in_band(reach: pl.Expr) -> Steps:
    """Bound a cut that removes a squared sum of deviations times (1 / left weight + 1 / right weight).

    Inside a bin, that sum strays by at most `reach` from the straight line between the bin's ends. What the
    cut removes is convex, so over that band it is largest at one of the ends.
    """
    left_w, right_w = floats("left_w", "right_w")
    ends_run, root, factor, most = (pl.col(name) for name in ("ends_run", "root", "factor", "most"))
    rounded_up = (pl.col("gain").abs() + 1e-13) * pl.col("node_cost") + pl.col("whole_cost").abs() * 1e-13
    return (
        Steps()
        .with_columns(reach=reach, root=rounded_up.sqrt(), factor=(1.0 / left_w + 1.0 / right_w).sqrt())
        .with_columns(
            at_start=previous(root, 0.0, ends_run) + pl.col("reach") * previous(factor, math.inf, ends_run),
            at_end=root + pl.col("reach") * factor,
        )
        .with_columns(most=greater_or_nan(pl.col("at_start"), pl.col("at_end")))
        .with_columns(most_removed=most * most)
    )
