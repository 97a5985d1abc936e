"""Squared error. Each count has `s`, the sum of its rows' deviations, and `q`, the sum of their squares.

A node's mean and variance are the same to the last bit whatever the order of its rows and their division into
shards. Their sums are taken over integers, on a scale that is fixed beforehand by the node's least and
greatest target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.engine.objectives.base import (
    CLASSES,
    Bins,
    Costs,
    Objective,
    Side,
    Summary,
    Sums,
    most_removed_in_band,
    squared_error_removed,
)
from pltree.engine.rows import NodeRows, Rows
from pltree.measures import Column, squared_error
from pltree.runtime.kernels import Columns, cast_unchecked, frame_of, power_of_two_above

_HALF = 2.0**30  # A number below 2 in size is summed as two integers of this many steps each.
_NO_CLASSES = CLASSES.to_frame()


@dataclass(frozen=True)
class SquaredError(Objective):
    n_classes: int | None = 1

    is_numeric = True

    def summarize(self, rows: Rows) -> Summary:
        ranges = rows.reduce(_ranges, _widest)
        least, n_rows = ranges["least"], ranges["n_rows"]
        unit = power_of_two_above(ranges["most"] - least)
        # Halved, since the power of two above the largest float would be infinite.
        weight_unit = power_of_two_above(ranges["heaviest"] / 2) if rows.is_weighted else None

        def sums(origin: pl.Series, power: int) -> pl.Series:
            total = rows.reduce(partial(_sum_of_powers, origin, unit, weight_unit, power), _added)
            return (total["high"].cast(pl.Float64) + total["low"].cast(pl.Float64) / _HALF) / _HALF

        weight = n_rows.cast(pl.Float64) if weight_unit is None else sums(least, 0)
        mean = least + sums(least, 1) / weight * unit
        variance = sums(mean, 2) / weight
        cut_off = n_rows.cast(pl.Float64) / (_HALF * _HALF) / weight  # The most that the integers lost.
        summary = {
            "n_rows": n_rows,
            "weight": weight if weight_unit is None else weight * weight_unit,
            "impurity": variance * unit * unit,
            "is_pure": ranges["most"] == least,
            "mean": mean,
            "spread": (variance + cut_off).sqrt() * unit,
        }
        return Summary(frame_of(summary), _NO_CLASSES)

    def moments(self, share: Column, deviation: Column) -> list[tuple[str, Column]]:
        first = share * deviation
        return [("s", first), ("q", first * deviation)]

    def left_sums(self) -> dict[str, pl.Expr]:
        return {"s": pl.col("s"), "q": pl.col("q")}

    def cost(self, side: Side) -> pl.Expr:
        return squared_error(*(pl.col(f"{side}_{name}").cast(pl.Float64) for name in "wsq"))

    def removed(self, left: Sums, right: Sums) -> pl.Series:
        return squared_error_removed(left, right)

    def costs(self, bins: Bins) -> Costs:
        s, q = (bins.total(bins.counts[name]) for name in "sq")
        sides = zip(bins.sides, bins.runs.split_sums(s), bins.runs.split_sums(q), strict=True)
        left, right = (squared_error(*(each.cast(pl.Float64) for each in side)) for side in sides)
        return Costs.of(bins, left, right, s=s, q=q)

    def most_removed(self, bins: Bins, costs: Costs) -> pl.Series:
        """The reach is that of the Cauchy-Schwarz inequality."""
        sums = bins.total(bins.counts["n"]), bins.w, costs.kept["s"], costs.kept["q"]
        n, w, s, q = (each.cast(pl.Float64) for each in sums)
        cost = squared_error(w, s, q).abs() + n + q * 1e-13  # Each row's sums were rounded, by less than 1.
        return most_removed_in_band(bins, costs, (w * cost).sqrt() / 2)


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


def _sum_of_powers(
    origin: pl.Series, unit: pl.Series, weight_unit: pl.Series | None, power: int, rows: NodeRows
) -> Columns:
    """Each node's weighted sum of (y - origin) ** power, in its units, as a `high` and a `low` half."""
    runs, factors = rows.runs, []
    if power:
        factors = [(rows.columns["y"] - runs.spread(origin)) / runs.spread(unit)] * power
    if weight_unit is not None:
        factors.append(rows.columns["w"] / runs.spread(weight_unit))
    steps = factors.pop() * _HALF
    for factor in factors:
        steps *= factor
    high = cast_unchecked(steps, pl.Int64)
    low = cast_unchecked((steps - high.cast(pl.Float64)) * _HALF, pl.Int64)
    return {"high": runs.sum(high), "low": runs.sum(low)}


def _added(sums: list[Columns]) -> Columns:
    """One shard's sums fit in 64 bits, but those of billions of rows would not."""
    return {name: sum((each[name] for each in sums[1:]), sums[0][name].cast(pl.Int128)) for name in sums[0]}
