"""Squared error. Each count has `s`, the sum of its rows' deviations, and `q`, the sum of their squares."""

from dataclasses import dataclass

import polars as pl

from pltree.engine.objectives.averages import Averages
from pltree.engine.objectives.base import (
    NO_CLASSES,
    Bound,
    Objective,
    Summary,
    floats,
    most_removed_in_band,
)
from pltree.engine.rows import Rows
from pltree.measures import Column, squared_error
from pltree.runtime.kernels import frame_of


@dataclass(frozen=True)
class SquaredError(Objective):
    n_classes: int | None = 1

    is_numeric = True

    @property
    def is_variance(self) -> bool:
        return True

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

    def cost_of_sums(self, w: Column, s: Column) -> Column:
        """The sum of squares is left out."""
        return squared_error(w.cast(pl.Float64), s.cast(pl.Float64), 0.0)

    def bound(self) -> Bound:
        """The reach is that of the Cauchy-Schwarz inequality."""
        n, w, s, q = floats("bin_n", "bin_w", "bin_s", "bin_q")
        cost = squared_error(w, s, q).abs() + n + q * 1e-13  # Each row's sums were rounded, by less than 1.
        sums = {name: pl.col(name) for name in "nwsq"}
        return Bound(sums, most_removed_in_band((w * cost).sqrt() / 2), omitted_cost=q)
