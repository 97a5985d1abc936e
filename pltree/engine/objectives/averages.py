"""Weighted means over each node's rows, for the summary of a numeric target.

They are the same to the last bit whatever the order of the rows and their division into shards. Their sums
are taken over integers, on a scale that is fixed beforehand by the node's least and greatest target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import mul

import polars as pl

from pltree.engine.rows import NodeRows, Rows
from pltree.runtime.fixed_point import HALVES_ERROR, from_halves, sum_in_halves
from pltree.runtime.kernels import Columns, power_of_two_above

Factors = Callable[[NodeRows], list[pl.Series]]  # For each row, numbers whose product is at most 1 in size.


@dataclass(frozen=True)
class Averages:
    """Each column has a value for each node."""

    rows: Rows
    n_rows: pl.Series
    least: pl.Series  # Of the target.
    most: pl.Series
    weight_unit: pl.Series | None

    @classmethod
    def over(cls, rows: Rows) -> "Averages":
        ranges = rows.reduce(_ranges, _widest)
        # Halved, since the power of two above the largest float would be infinite.
        weight_unit = power_of_two_above(ranges["heaviest"] / 2) if rows.is_weighted else None
        return cls(rows, ranges["n_rows"], ranges["least"], ranges["most"], weight_unit)

    @cached_property
    def unit(self) -> pl.Series:
        """A power of two that the target's range is within."""
        return power_of_two_above(self.most - self.least)

    @property
    def rounding_error(self) -> pl.Series:
        """The largest error that rounding the rows to integers can cause in an average."""
        return self.n_rows.cast(pl.Float64) * HALVES_ERROR / self._weight

    def of(self, factors: Factors) -> pl.Series:
        return self._sum(factors) / self._weight

    def of_power(self, origin: pl.Series, power: int) -> pl.Series:
        """The average of ((y - origin) / unit) ** power."""
        return self.of(partial(_deviations, origin, self.unit, power))

    def summary(self) -> Columns:
        """The columns of SUMMARY that do not depend on the impurity."""
        return {
            "n_rows": self.n_rows,
            "weight": self._weight if self.weight_unit is None else self._weight * self.weight_unit,
            "is_pure": self.most == self.least,
            "mean": self.least + self.of_power(self.least, 1) * self.unit,
        }

    @cached_property
    def _weight(self) -> pl.Series:
        return self.n_rows.cast(pl.Float64) if self.weight_unit is None else self._sum(None)

    def _sum(self, factors: Factors | None) -> pl.Series:
        total = self.rows.reduce(partial(_sum_of_products, factors, self.weight_unit), _added)
        return from_halves(total)


def _ranges(rows: NodeRows) -> Columns:
    """A node that has no rows in this shard gets nulls."""
    runs, y = rows.runs, rows.columns["y"]
    ranges = {"n_rows": runs.sizes.cast(pl.Int64), "least": runs.min(y), "most": runs.max(y)}
    return ranges | ({"heaviest": runs.max(rows.columns["w"])} if "w" in rows.columns else {})


def _widest(ranges: list[Columns]) -> Columns:
    ways: dict[str, Callable[[pl.DataFrame], pl.Series]] = {
        "n_rows": pl.DataFrame.sum_horizontal,
        "least": pl.DataFrame.min_horizontal,
        "most": pl.DataFrame.max_horizontal,
        "heaviest": pl.DataFrame.max_horizontal,
    }
    return {
        name: ways[name](pl.DataFrame({str(i): r[name] for i, r in enumerate(ranges)})) for name in ranges[0]
    }


def _deviations(origin: pl.Series, unit: pl.Series, power: int, rows: NodeRows) -> list[pl.Series]:
    return [(rows.columns["y"] - rows.runs.spread(origin)) / rows.runs.spread(unit)] * power


def _sum_of_products(of_rows: Factors | None, weight_unit: pl.Series | None, rows: NodeRows) -> Columns:
    """Each node's weighted sum, as a `high` and a `low` half."""
    runs, factors = rows.runs, [] if of_rows is None else of_rows(rows)
    if weight_unit is not None:
        factors.append(rows.columns["w"] / runs.spread(weight_unit))
    return sum_in_halves(runs, reduce(mul, reversed(factors)))


def _added(sums: list[Columns]) -> Columns:
    """One shard's sums fit in 64 bits, but those of billions of rows would not."""
    return {name: sum((each[name] for each in sums[1:]), sums[0][name].cast(pl.Int128)) for name in sums[0]}
