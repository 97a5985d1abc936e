"""Half the Poisson deviance, for a target that is a count or a rate.

A row's target is measured as its ratio to the node's mean. Each count has `s`, the weighted sum of those
ratios, and `q`, that of their deviance from 1. The cost of some rows is their `q` less the deviance of their
own mean ratio, so what a cut removes depends on `w` and `s` alone.

A side whose targets are all 0 would predict 0, under which any other value is infinitely unlikely. Such a cut
is not admissible.
"""

import sys
from dataclasses import dataclass
from functools import partial, reduce

import polars as pl

from pltree.engine.objectives.averages import Averages
from pltree.engine.objectives.base import NO_CLASSES, Bound, Objective, Summary, floats, greater_or_nan
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.steps import Steps
from pltree.measures import Column, deviance_of_ratio, poisson_deviance
from pltree.runtime.kernels import Columns, frame_of, larger, power_of_two_above

_Q_UNIT = 1024.0  # The mean deviance is below the log of the largest ratio, so in this unit it is below 1.
_STEP = 2.0**-60  # One step of fixed point.


@dataclass(frozen=True)
class Poisson(Objective):
    n_classes: int | None = 1

    is_numeric = True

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

    def cost_of_sums(self, w: Column, s: Column) -> Column:
        """The sum `q` is left out."""
        return deviance_of_mean(w, s) * -1.0

    def admits(self) -> pl.Expr:
        return both_have_events(pl.col("left_s"), pl.col("right_s"))

    def bound(self) -> Bound:
        """What a cut removes is convex in the left side's `w` and `s`, so it peaks at a corner of their band.

        The band's reach is that of Pinsker's inequality. A corner with a negative sum gives NaN.
        """
        (n, w, s, q), reach = floats("bin_n", "bin_w", "bin_s", "bin_q"), pl.col("reach")
        # Rounded up: each row's `w` and `s` are out by up to a step, and each logarithm by its last bits.
        cost = (q * _Q_UNIT - deviance_of_mean(w, s)).abs() + n * _Q_UNIT + (s + w) * 1e-14
        left_w, left_s, right_w, right_s, own_w, own_s = (
            pl.col(f"{side}_{name}") for side in ("left", "right", "bin") for name in "ws"
        )
        ends = [
            (left_w, left_s, right_w, right_s),
            (left_w - own_w, left_s - own_s, right_w + own_w, right_s + own_s),
        ]
        corners = [
            deviance_of_mean(one_w, one_s + moved) + deviance_of_mean(other_w, other_s - moved)
            for one_w, one_s, other_w, other_s in ends
            for moved in (reach, -reach)
        ]
        named = {f"corner{index}": corner for index, corner in enumerate(corners)}
        steps = (
            Steps()
            .with_columns(reach=pl.min_horizontal((s * cost / 2).sqrt(), s))
            .with_columns(**named)
            .with_columns(most_removed=reduce(greater_or_nan, map(pl.col, named)) + pl.col("whole_cost"))
        )
        return Bound({name: pl.col(name) for name in "nwsq"}, steps, omitted_cost=q * _Q_UNIT)


def both_have_events(left_s: Column, right_s: Column) -> Column:
    return (left_s > 0) & (right_s > 0)


def deviance_of_mean(w: Column, s: Column) -> Column:
    """The weight of some rows times the deviance of their mean ratio."""
    weight = w.cast(pl.Float64)
    return weight * deviance_of_ratio(s.cast(pl.Float64) / weight)


def _deviances(mean: pl.Series, unit: pl.Series, rows: NodeRows) -> list[pl.Series]:
    return [poisson_deviance(rows.columns["y"], rows.runs.spread(mean)) / rows.runs.spread(unit)]
