"""Half the Poisson deviance, for a target that is a count or a rate.

A row's target is measured as its ratio to the node's mean. Each count has `s`, the weighted sum of those
ratios, and `q`, that of their deviance from 1. The cost of some rows is their `q` less the deviance of their
own mean ratio, so what a cut removes depends on `w` and `s` alone.

A side whose targets are all 0 would predict 0, under which any other value is infinitely unlikely. Such a cut
is not admissible.
"""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial, reduce

import polars as pl

from pltree.engine.objectives.averages import Averages
from pltree.engine.objectives.base import NO_CLASSES, Bins, CutCosts, Objective, Side, Summary, Sums
from pltree.engine.rows import NodeRows, Rows
from pltree.measures import Column, deviance_of_ratio, poisson_deviance
from pltree.runtime.kernels import Columns, frame_of, larger, power_of_two_above

_Q_UNIT = 1024.0  # The mean deviance is below the log of the largest ratio, so in this unit it is below 1.
_STEP = 2.0**-60  # One step of fixed point.


@dataclass(frozen=True)
class Poisson(Objective):
    n_classes: int | None = 1

    is_numeric = True

    @property
    def is_variance(self) -> bool:
        return False

    def summarize(self, rows: Rows) -> Summary:
        averages = Averages.over(rows)
        summary = averages.summary()
        # A positive target may be too light to show in the mean, which must not then be 0.
        mean = larger(summary["mean"], (averages.most - averages.least) * averages.rounding_error)
        at_ends = (poisson_deviance(end, mean) for end in (averages.least, averages.most))
        unit = power_of_two_above(larger(*at_ends))
        deviance = averages.of(partial(_deviances, mean, unit)).clip(0.0)
        spread = ((deviance + averages.rounding_error) * unit).sqrt()
        own = {"mean": mean, "impurity": deviance * unit, "spread": spread}
        return Summary(frame_of(summary | own), NO_CLASSES)

    def deviation(self, y: Column, mean: Column, spread: Column) -> Column:
        return y / (mean + sys.float_info.min)

    def scaled_impurity(self, nodes: pl.DataFrame, scale: Columns) -> pl.Series:
        return nodes["impurity"] / (scale["mean"] + sys.float_info.min) + _STEP

    def moments(self, share: Column, deviation: Column) -> list[tuple[str, Column]]:
        """Both are rounded up: `s` so that it is 0 only for targets of 0, and `q` for the bounds."""
        q = share * deviance_of_ratio(deviation) / _Q_UNIT + _STEP
        return [("s", self.first_moment(share, deviation)), ("q", q)]

    def first_moment(self, share: Column, ratio: Column) -> Column:
        return share * ratio + ratio.sign() * _STEP

    def left_sums(self) -> dict[str, pl.Expr]:
        return {"s": pl.col("s"), "q": pl.col("q")}

    def cost(self, side: Side) -> pl.Expr:
        """NaN for a side that is not admissible, since a gain of NaN never wins."""
        w, s, q = (pl.col(f"{side}_{name}") for name in "wsq")
        return pl.when(s > 0).then(_cost(w, s, q)).otherwise(math.nan)

    def removed(self, left: Sums, right: Sums) -> pl.Series:
        removed = (
            deviance_of_mean(*left)
            + deviance_of_mean(*right)
            - deviance_of_mean(left.w + right.w, left.s + right.s)
        )
        return removed.set((left.s == 0) | (right.s == 0), -math.inf)

    def costs(self, bins: Bins) -> CutCosts:
        s, q = (bins.total(bins.counts[name]) for name in "sq")
        left_s, right_s = bins.runs.split_sums(s)
        sides = map(_cost, bins.sides, (left_s, right_s), bins.runs.split_sums(q))
        costs = CutCosts.of(bins, *sides, s=s, q=q, left_s=left_s, right_s=right_s)
        return replace(costs, is_barred=(left_s == 0) | (right_s == 0))

    def most_removed(self, bins: Bins, costs: CutCosts) -> pl.Series:
        """What a cut removes is convex in the left side's `w` and `s`, so it peaks at a corner of their band.

        The band's reach is that of Pinsker's inequality. A corner with a negative sum gives NaN.
        """
        (left_w, right_w), kept = bins.sides, costs.kept
        left_s, right_s, s = kept["left_s"], kept["right_s"], kept["s"].cast(pl.Float64)
        # Rounded up: each row's `w` and `s` are out by up to a step, and each logarithm by its last bits.
        n = bins.total(bins.counts["n"]).cast(pl.Float64)
        cost = _cost(bins.w, kept["s"], kept["q"]).abs() + n * _Q_UNIT + (s + bins.w) * 1e-14
        by_pinsker = (s * cost / 2).sqrt()
        reach = by_pinsker.zip_with(by_pinsker < s, s)
        ends = [
            (left_w, left_s, right_w, right_s),
            (left_w - bins.w, left_s - kept["s"], right_w + bins.w, right_s + kept["s"]),
        ]
        corners = (
            deviance_of_mean(one_w, one_s + moved) + deviance_of_mean(other_w, other_s - moved)
            for one_w, one_s, other_w, other_s in ends
            for moved in (reach, 0.0 - reach)
        )
        return reduce(larger, corners) - deviance_of_mean(left_w + right_w, left_s + right_s)


def deviance_of_mean(w: Column, s: Column) -> Column:
    """The weight of some rows times the deviance of their mean ratio."""
    weight = w.cast(pl.Float64)
    return weight * deviance_of_ratio(s.cast(pl.Float64) / weight)


def _cost(w: Column, s: Column, q: Column) -> Column:
    return q.cast(pl.Float64) * _Q_UNIT - deviance_of_mean(w, s)


def _deviances(mean: pl.Series, unit: pl.Series, rows: NodeRows) -> list[pl.Series]:
    return [poisson_deviance(rows.columns["y"], rows.runs.spread(mean)) / rows.runs.spread(unit)]
