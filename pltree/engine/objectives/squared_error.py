"""Squared error. Each count has `s`, the sum of its rows' deviations, and `q`, the sum of their squares."""

from dataclasses import dataclass

import polars as pl

from pltree.engine.objectives.averages import Averages
from pltree.engine.objectives.base import (
    NO_CLASSES,
    Bins,
    CutCosts,
    Objective,
    Side,
    Summary,
    Sums,
    most_removed_in_band,
    squared_error_removed,
)
from pltree.engine.rows import Rows
from pltree.measures import Column, squared_error
from pltree.runtime.kernels import frame_of


@dataclass(frozen=True)
class SquaredError(Objective):
    n_classes: int | None = 1

    is_numeric = True

    def summarize(self, rows: Rows) -> Summary:
        averages = Averages.over(rows)
        summary, unit = averages.summary(), averages.unit
        variance = averages.of_power(summary["mean"], 2)
        own = {
            "impurity": variance * unit * unit,
            "spread": (variance + averages.rounding_error).sqrt() * unit,
        }
        return Summary(frame_of(summary | own), NO_CLASSES)

    def moments(self, share: Column, deviation: Column) -> list[tuple[str, Column]]:
        first = share * deviation
        return [("s", first), ("q", first * deviation)]

    def left_sums(self) -> dict[str, pl.Expr]:
        return {"s": pl.col("s"), "q": pl.col("q")}

    def cost(self, side: Side) -> pl.Expr:
        return squared_error(*(pl.col(f"{side}_{name}").cast(pl.Float64) for name in "wsq"))

    def removed(self, left: Sums, right: Sums) -> pl.Series:
        return squared_error_removed(left, right)

    def costs(self, bins: Bins) -> CutCosts:
        s, q = (bins.total(bins.counts[name]) for name in "sq")
        sides = zip(bins.sides, bins.runs.split_sums(s), bins.runs.split_sums(q), strict=True)
        left, right = (squared_error(*(each.cast(pl.Float64) for each in side)) for side in sides)
        return CutCosts.of(bins, left, right, s=s, q=q)

    def most_removed(self, bins: Bins, costs: CutCosts) -> pl.Series:
        """The reach is that of the Cauchy-Schwarz inequality."""
        sums = bins.total(bins.counts["n"]), bins.w, costs.kept["s"], costs.kept["q"]
        n, w, s, q = (each.cast(pl.Float64) for each in sums)
        cost = squared_error(w, s, q).abs() + n + q * 1e-13  # Each row's sums were rounded, by less than 1.
        return most_removed_in_band(bins, costs, (w * cost).sqrt() / 2)
