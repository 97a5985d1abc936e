"""C4.5's answer for a row that no branch takes: a part of the row goes down every branch.

The row's class shares are those of the leaves that its parts reach, weighted by the parts. C5.0 then draws
them towards the root's, as if the leaves held one more row. It chooses the class before that, so its class is
now and then not the most probable one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from pltree.model.likeliest import Decision
from pltree.model.routing.walk import Walk
from pltree.runtime.fixed_point import from_fine_point, to_fine_point
from pltree.runtime.kernels import frame_of, joined, positions, scattered
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs
from pltree.runtime.totals import Totals

_SHARES_AT_ONCE = 2**20

# A function from the `share` of each `row` and `class_id` to each row's answer.
OfShares = Callable[[pl.DataFrame], pl.Series]


@dataclass(frozen=True)
class Blend:
    """What is needed of one tree in order to answer for the rows that it divides."""

    fractions: pl.DataFrame  # How each node divides a row, with the columns of FRACTIONS.
    shares: pl.DataFrame  # The `share` of each `class_id` at each `node`. With a `prior`, its `weight` too.
    n_classes: int
    decision: Decision
    prior: pl.DataFrame | None = None  # For C5.0: each `class_id` that has rows, and its share at the `root`.
    root_weight: float = 1.0  # With a `prior`, the unit in which weights are summed in fixed point.

    def probabilities(self, shares: pl.DataFrame) -> pl.DataFrame:
        """The shares of some rows, drawn towards the `prior` if there is one."""
        if self.prior is None:
            return shares
        # Weights are added in a fixed order, so that equal rows round alike.
        shares = shares.sort("row", "class_id")
        rows = Runs.of_equal(shares["row"])
        every = Runs.of_one_size(rows.count, self.prior.height)
        size = every.spread(rows.sum(shares["weight"]))
        place = self.prior["class_id"].search_sorted(shares["class_id"], "left")
        share = scattered(every.n_rows, every.starts[rows.ids] + place, shares["share"], 0.0)
        drawn = (size * share + self.prior["root"][every.ranks]) / (size + 1)
        return frame_of(
            {
                "row": every.spread(shares["row"][rows.starts]),
                "class_id": self.prior["class_id"][every.ranks],
                "share": drawn,
            }
        )

    def answers(
        self, walk: Walk, rows: Matrix, row: pl.Series, node: pl.Series, answer: OfShares
    ) -> pl.Series:
        """The `answer` for each `row`, which is divided at its `node`. `row` must rise and not be empty."""
        step = max(1, _SHARES_AT_ONCE // self.n_classes)
        slices = (slice(start, start + step) for start in range(0, len(row), step))
        return joined(answer(self._shares_of(walk, rows, row[some], node[some])) for some in slices)

    def _shares_of(self, walk: Walk, rows: Matrix, row: pl.Series, node: pl.Series) -> pl.DataFrame:
        """The `share` of each `class_id` for each `row`, which in the result is a position in `row`.

        The sums are in fixed point, so that equal rows get equal shares in any batch.
        """
        units = {"share": 1.0} | ({} if self.prior is None else {"weight": self.root_weight})
        # polars would divide a long column by multiplying with the reciprocal, and a single row by dividing.
        amounts = [to_fine_point(pl.col(name) * (1 / unit) * pl.col("part")) for name, unit in units.items()]
        sums = Totals.by("row", "class_id")
        for visits in walk.visits(rows, row, node, self.fractions):
            sums.add(visits.filter("ends").join(self.shares, on="node").select("row", "class_id", *amounts))
        floats = (from_fine_point(pl.col(name)) * unit for name, unit in units.items())
        return sums.total().with_columns(*floats, row=pl.lit(row).search_sorted(pl.col("row")))


def with_changes(answers: pl.Series, at: pl.Series, others: pl.Series) -> pl.Series:
    """`answers.scatter(at, others)`, which polars does not have for structs."""
    place = positions(len(answers)).clone().scatter(at, positions(len(at)) + len(answers))
    return joined([answers, others.cast(answers.dtype)])[place]
