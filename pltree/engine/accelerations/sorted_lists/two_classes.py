"""Each feature's best cut by the entropy of two classes, with logarithms for only a few of its cuts.

If a class has the share p in a node and q on one side of a cut, that side gains its weight times the
divergence of q from p. The divergence is (q - p) ** 2 times a factor that lies between two bounds, which
depend on p alone. So a cut's gain is within those bounds of the squared error that it removes, which is
cheap to find, and a cut that removes too little of that cannot be the best.

It rounds by a share of the node's weight, and not of its cost. That suits the tolerance of C4.5 and C5.0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.engine.accelerations.sorted_lists.gains import Cuts, Gains
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes
from pltree.engine.admissible import NO_CUT
from pltree.engine.scale import Scale
from pltree.measures import entropy_cost, x_log_x
from pltree.runtime.kernels import cast_unchecked, cumulative_sum, one_past_largest, positions, true_positions

_FOR_ROUNDING = 0.999


def divergence_factors(share: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The least and the most bits of divergence from this share, for each unit of (q - share) ** 2.

    The least is at q = 1 - share (Ordentlich and Weinberger, 2005). The factor is convex in q, so the most is
    at an end: where the lighter class vanishes.

    >>> [round(each.item(), 3) for each in divergence_factors(pl.Series([0.5]))]
    [2.885, 4.0]
    """
    light = share.zip_with(share < 0.5, 1.0 - share).clip(1e-12, 0.49999)
    return ((1.0 - light) / light).log(2) / (1.0 - 2 * light), -(1.0 - light).log(2) / (light * light)


@dataclass(frozen=True)
class _ScreenedCuts(Cuts):
    """Its `gain` is the squared error that a cut removes, divided by the weight of its run."""

    cost: Callable[[pl.Series, pl.Series], pl.Series]  # Of a weight, with so much of it in class 1.
    left_ones: pl.Series  # The weight of class 1 on the left of each cut.
    ones: pl.Series  # The same for each whole run.
    whole_cost: pl.Series
    least_share: pl.Series  # A cut that ties with its run's best has this share of the most `gain`,
    slack: pl.Series  # less this.

    def near_best(self, is_admissible: pl.Series) -> tuple[pl.Series, pl.Series]:
        removed = self.gain.set(~is_admissible, NO_CUT)
        floor = self.runs.max(removed) * self.least_share - self.slack
        at = true_positions(is_admissible & (removed >= self.runs.spread(floor)))
        runs, left_ones = self.runs.keeping(at), self.left_ones[at]
        left, right = (
            self.cost(self.left_w[at], left_ones),
            self.cost(self.right_w[at], runs.spread(self.ones) - left_ones),
        )
        gain = (runs.spread(self.whole_cost) - left - right) / runs.spread(self.of_node("node_cost"))
        ties = true_positions(gain >= runs.spread(runs.max(gain) - self.of_node("tolerance")))
        return at[ties], gain[ties]


class TwoClassGains(Gains):
    def __init__(
        self, open_nodes: OpenNodes, scale: Scale, for_plan: pl.DataFrame, skips_missing: bool
    ) -> None:
        super().__init__(open_nodes, scale, for_plan, skips_missing)
        self._labels = open_nodes.rows.columns["y"]
        self._terms = None
        if self.w is None:  # Plain counts look their x log x up.
            self._terms = x_log_x(positions(one_past_largest(open_nodes.runs(1).sizes)).cast(pl.Float64))

    def sweep(self, block: Block) -> Cuts:
        n_lists, runs = block.n_lists, self.open_nodes.runs(block.n_lists)
        if self.w is None:
            left_w, right_w = self.rows_on_each_side(n_lists)
            so_far = cumulative_sum(cast_unchecked(self._labels[block.entries], pl.UInt32))
        else:
            left_w, right_w = runs.split_sums(w := self.weights(block))
            so_far = cumulative_sum(w * cast_unchecked(self._labels[block.entries], pl.Int64), may_wrap=True)

        def of_runs() -> tuple[pl.Series, ...]:
            up_to_end, weight = so_far[runs.ends - 1], left_w[runs.ends - 1]
            ones = up_to_end - (before := up_to_end.shift(fill_value=0))
            least, most = divergence_factors(share := (ones / weight).fill_nan(0.0))
            slack = self.by_run("tolerance", n_lists) * self.by_run("node_cost", n_lists) * 2 / most / weight
            screen = ones, self._cost(weight, ones), least / most * _FOR_ROUNDING, slack
            return runs.spread(before), runs.spread(share), *screen

        def of_sides() -> tuple[pl.Series, ...]:
            left = cast_unchecked(left_w, pl.Float64)
            return left * share, left * cast_unchecked(right_w, pl.Float64)

        before, share, *screen = self.shared("runs", block, of_runs)
        expected, product = self.shared("sides", block, of_sides) if self.w is None else of_sides()
        left_ones = so_far - before
        excess = cast_unchecked(left_ones, pl.Float64) - expected
        of_node = partial(self.by_run, n_lists=n_lists)
        removed = excess * excess / product
        return _ScreenedCuts(runs, of_node, removed, left_w, right_w, self._cost, left_ones, *screen)

    def _cost(self, weight: pl.Series, ones: pl.Series) -> pl.Series:
        if (terms := self._terms) is not None:
            return terms[weight] - terms[weight - ones] - terms[ones]
        whole, zeros, ones = (cast_unchecked(each, pl.Float64) for each in (weight, weight - ones, ones))
        return entropy_cost(whole, x_log_x(zeros) + x_log_x(ones))
