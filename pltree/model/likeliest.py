"""The one rule by which a model chooses a class.

The class with the largest share wins. Shares that differ by no more than `tie` are equal, so that rounding
decides nothing. The `favoured` class wins any tie that it is in, and otherwise the first class does. Where
mistakes have `costs`, the first class of the least expected cost wins instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import polars as pl

from pltree.runtime.kernels import larger, repeated
from pltree.runtime.runs import Runs

Costs = tuple[tuple[float, ...], ...]  # By the position of the predicted class, and then of the actual one.

ROUNDING = 1e-12  # The relative error that sums of floats may have.
BLENDED_TIE = 1e-6  # C4.5 and C5.0 add up fractions of rows, and take shares this close as equal.


@dataclass(frozen=True)
class Decision:
    """That rule with its settings, and a method for each shape in which shares come.

    Only `of_table` heeds the `costs`. For the other methods they must be None.
    """

    tie: float = ROUNDING
    favoured: int = 0
    costs: Costs | None = None

    def precedence(self, n_classes: int) -> list[int]:
        """The classes in the order that decides a tie."""
        return list(dict.fromkeys([self.favoured, *range(n_classes)]))

    def of_table(self, shares: pl.DataFrame) -> pl.Series:
        """The winning `class_id` of each `row` in order, from a table of `row`, `class_id` and `share`.

        >>> shares = pl.DataFrame({"row": [0, 0, 1, 1], "class_id": [0, 1, 0, 1], "share": [1, 1, 2, 1]})
        >>> Decision().of_table(shares).to_list(), Decision(favoured=1).of_table(shares).to_list()
        ([0, 0], [1, 0])
        """
        if self.costs is not None:
            return cheapest(self.expected_costs(shares).join(shares, on=["row", "class_id"], how="semi"))
        shares = shares.sort("row", pl.col("class_id") != self.favoured, "class_id")
        return shares["class_id"][self.of_runs(Runs.of_equal(shares["row"]), shares["share"])]

    def of_runs(self, runs: Runs, weights: pl.Series) -> pl.Series:
        """The place of each run's winner among `weights`, which are in order of precedence."""
        return first_of_largest(runs, weights, runs.sum(weights) * self.tie)

    def of_columns(self, shares: Sequence[pl.Series]) -> pl.Series:
        """The position of each row's winning class, from a column of shares for each class."""
        *others, last = self.precedence(len(shares))
        least, winner = reduce(larger, shares) - self.tie, repeated(last, len(shares[0]), pl.UInt32)
        for class_id in reversed(others):
            winner = winner.set(shares[class_id] >= least, class_id)
        return winner

    def with_winner(self, votes: pl.Expr, names: Mapping[int, str]) -> pl.Expr:
        """Add the field `winner` to a struct of votes. `names` has the field of each class that may win."""
        order = sorted(names, key=lambda class_id: class_id != self.favoured)
        least = pl.max_horizontal(map(pl.field, names.values())) - self.tie
        winner = pl.coalesce(pl.when(pl.field(names[k]) >= pl.field("least")).then(k) for k in order)
        return votes.struct.with_fields(least=least).struct.with_fields(winner=winner)

    def expected_costs(self, shares: pl.DataFrame) -> pl.DataFrame:
        """The `cost` of predicting each `class_id` for each `row`."""
        listed = pl.DataFrame(
            [(k, actual, cost) for k, own in enumerate(self.costs or ()) for actual, cost in enumerate(own)],
            {"class_id": pl.UInt32, "actual": pl.UInt32, "cost": pl.Float64},
            orient="row",
        )
        by_actual = shares.select("row", "share", actual="class_id").join(listed, on="actual")
        return by_actual.group_by("row", "class_id").agg(cost=(pl.col("cost") * pl.col("share")).sum())


def cheapest(costs: pl.DataFrame) -> pl.Series:
    """For each `row` in order, the first `class_id` of the least `cost`."""
    costs = costs.sort("row", "class_id")
    rows = Runs.of_equal(costs["row"])
    return costs["class_id"][first_of_largest(rows, -costs["cost"], rows.min(costs["cost"]) * BLENDED_TIE)]


def first_of_largest(runs: Runs, amounts: pl.Series, slack: pl.Series | float) -> pl.Series:
    """The place of each run's first amount that is within `slack` of its largest."""
    return runs.first_true(amounts >= runs.spread(runs.max(amounts) - slack))
