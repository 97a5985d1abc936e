"""The gain of the cut after each position of a block of lists. This is `sweep.py`, for single rows.

All lists of a depth have their nodes at the same positions. Whatever depends on the position alone is
therefore worked out once, and shared by all blocks of one size.
"""

from abc import ABC, abstractmethod
from functools import partial

import polars as pl

from pltree.engine.accelerations.cuts import NO_CUT, Cuts
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes
from pltree.engine.fixed_point import ONE, Scale, to_fixed_point, weight_in_fixed_point
from pltree.engine.objectives.classes import ONE_BIT, Classes, Entropy
from pltree.engine.objectives.poisson import Poisson, of_mean
from pltree.engine.splitter import CutRule
from pltree.measures import entropy_cost, x_log_x
from pltree.runtime.kernels import (
    cast_unchecked,
    cumulative_sum,
    inverse,
    least_and_span,
    positions,
    repeated,
    stable_order,
    sums_before,
    tiled,
)
from pltree.runtime.runs import Runs


class Gains(ABC):
    def __init__(
        self, open_nodes: OpenNodes, scale: Scale, for_plan: pl.DataFrame, skips_missing: bool
    ) -> None:
        self.open_nodes, self.scale, self._for_plan = open_nodes, scale, for_plan
        self._skips_missing = skips_missing
        self._shared: dict[tuple[str, int], tuple[pl.Series, ...]] = {}
        rows = open_nodes.rows
        self.share = None if scale.is_plain_count and not scale.objective.is_variance else scale.shares(rows)
        self.w = None if self.share is None else weight_in_fixed_point(self.share)

    @abstractmethod
    def sweep(self, block: Block) -> Cuts: ...

    def cuts(self, n_lists: int, gain: pl.Series, left_w: pl.Series, right_w: pl.Series) -> Cuts:
        return Cuts(
            self.open_nodes.runs(n_lists), partial(self.by_run, n_lists=n_lists), gain, left_w, right_w
        )

    def by_run(self, name: str, n_lists: int) -> pl.Series:
        """A column of NODES for each run of a block."""
        return tiled(self._for_plan[name][self.open_nodes.nodes], n_lists)

    def by_position(self, name: str, n_lists: int) -> pl.Series:
        if (name, n_lists) not in self._shared:
            self._shared[name, n_lists] = (self.open_nodes.runs(n_lists).spread(self.by_run(name, n_lists)),)
        return self._shared[name, n_lists][0]

    def weights(self, block: Block) -> pl.Series:
        """Of the rows in a block, where they differ. A missing value that is skipped weighs nothing."""
        assert self.w is not None
        w = self.w[block.entries]
        return w.set(block.ranks == 0, 0) if self._skips_missing and block.has_missing else w

    def rows_on_each_side(self, n_lists: int) -> tuple[pl.Series, ...]:
        if ("rows", n_lists) not in self._shared:
            runs = self.open_nodes.runs(n_lists)
            left = runs.ranks + 1
            self._shared["rows", n_lists] = left, runs.spread(runs.sizes) - left
        return self._shared["rows", n_lists]


class VarianceGains(Gains):
    """With deviations that sum to 0 in each node, a cut removes left_sum ** 2 * (1 / left_w + 1 / right_w).

    That is what `squared_error` gives for the whole less its two sides, but it takes one running sum.
    """

    def __init__(
        self, open_nodes: OpenNodes, scale: Scale, for_plan: pl.DataFrame, skips_missing: bool
    ) -> None:
        super().__init__(open_nodes, scale, for_plan, skips_missing)
        rows = open_nodes.rows
        assert self.share is not None
        s = to_fixed_point(self.share * scale.deviations(rows))
        # The mean was rounded, which matters where it is far larger than the spread.
        self.s = s - cast_unchecked(
            self.share * rows.runs.spread(rows.runs.sum(s).cast(pl.Float64)), pl.Int64
        )
        self._left_over = rows.runs.sum(self.s)[open_nodes.nodes]

    def sweep(self, block: Block) -> Cuts:
        n_lists, runs = block.n_lists, self.open_nodes.runs(block.n_lists)
        if ("variance", n_lists) not in self._shared:
            left_over = tiled(self._left_over, n_lists)
            shared = [runs.spread(sums_before(left_over).slice(0, runs.count))]
            if not self.scale.is_weighted:
                left, right = (n.cast(pl.Float64) for n in self.rows_on_each_side(n_lists))
                shared += [left, right, (left + right) * variance_factor(left, right) / ONE]
            self._shared["variance", n_lists] = tuple(shared)
        before_run, *unweighted = self._shared["variance", n_lists]
        if unweighted:
            left_w, right_w, factor = unweighted
        else:
            left_w, right_w = (w.cast(pl.Float64) for w in runs.split_sums(self.weights(block)))
            factor = variance_factor(left_w, right_w)
        left_sum = (cumulative_sum(self.s[block.entries]) - before_run).cast(pl.Float64)
        return self.cuts(n_lists, left_sum * left_sum * factor, left_w, right_w)


def variance_factor(left_w: pl.Series, right_w: pl.Series) -> pl.Series:
    """What turns a squared sum of deviations into a share of the node's cost, which is ONE."""
    return (left_w + right_w) / (left_w * right_w * ONE)


class PoissonGains(Gains):
    """As in `Poisson.removed`, with the whole node's part worked out once."""

    def __init__(
        self, open_nodes: OpenNodes, scale: Scale, for_plan: pl.DataFrame, skips_missing: bool
    ) -> None:
        super().__init__(open_nodes, scale, for_plan, skips_missing)
        rows = open_nodes.rows
        assert self.share is not None and self.w is not None and isinstance(scale.objective, Poisson)
        self.s = to_fixed_point(scale.objective.first_moment(self.share, scale.deviations(rows)))
        self._of_whole = of_mean(rows.runs.sum(self.w), rows.runs.sum(self.s))[open_nodes.nodes]

    def sweep(self, block: Block) -> Cuts:
        n_lists, runs = block.n_lists, self.open_nodes.runs(block.n_lists)
        if ("poisson", n_lists) not in self._shared:
            sides = () if self.scale.is_weighted else runs.split_sums(self.weights(block))
            self._shared["poisson", n_lists] = runs.spread(tiled(self._of_whole, n_lists)), *sides
        of_whole, *unweighted = self._shared["poisson", n_lists]
        left_w, right_w = unweighted or runs.split_sums(self.weights(block))
        left_s, right_s = runs.split_sums(self.s[block.entries])
        removed = of_mean(left_w, left_s) + of_mean(right_w, right_s) - of_whole
        gain = (removed / self.by_position("node_cost", n_lists)).set((left_s == 0) | (right_s == 0), NO_CUT)
        return self.cuts(n_lists, gain, left_w, right_w)


class ClassGains(Gains):
    """As in `Classes.prepare`, each row changes the term of its own class as it crosses the cut."""

    @property
    def objective(self) -> Classes:
        assert isinstance(self.scale.objective, Classes)
        return self.scale.objective

    def sweep(self, block: Block) -> Cuts:
        n_lists, labels = block.n_lists, self.open_nodes.rows.columns["y"][block.entries]
        by_class = stable_order(labels)
        if self.scale.is_weighted:
            parts = self.parts(self.weights(block), labels, by_class, n_lists)
        else:  # In order of class, all such blocks have the same counts at the same positions.
            if ("classes", n_lists) not in self._shared:
                ones = repeated(1, len(labels), pl.Int64)
                self._shared["classes", n_lists] = self.parts(ones, labels, by_class, n_lists)
            parts = self._shared["classes", n_lists]
        left_w, right_w, *_ = parts
        return self.cuts(n_lists, self.gain(parts, inverse(by_class), n_lists), left_w, right_w)

    def parts(
        self, w: pl.Series, labels: pl.Series, by_class: pl.Series, n_lists: int
    ) -> tuple[pl.Series, ...]:
        """The weight on each side of each cut; and by class, each row's change to each side's terms."""
        runs, total = self.open_nodes.runs(n_lists), self.by_position("total_w", n_lists)
        classes = Runs.of_equal(labels[by_class], runs.ids[by_class])
        return *runs.split_sums(w), *self.objective.changes_in_runs(w[by_class], classes, total[by_class])

    def gain(self, parts: tuple[pl.Series, ...], back: pl.Series, n_lists: int) -> pl.Series:
        """`back` takes what is in order of class to the order of the lists."""
        runs, total = self.open_nodes.runs(n_lists), self.by_position("total_w", n_lists)
        left_w, right_w, left_change, right_change = parts
        left = self.objective.cost_of_terms(left_w, runs.sum_so_far(left_change[back]), total)
        right = self.objective.cost_of_terms(right_w, runs.sum_to_come(right_change[back]), total)
        return (runs.spread(left[runs.ends - 1]) - left - right) / self.by_position("node_cost", n_lists)


class EntropyGains(ClassGains):
    """Entropy's cost is linear in the terms, so one running sum serves both sides.

    It returns to 0 at the end of each run. A cut removes that sum, less the same for the sides' own weights.
    """

    def parts(
        self, w: pl.Series, labels: pl.Series, by_class: pl.Series, n_lists: int
    ) -> tuple[pl.Series, ...]:
        runs, total = self.open_nodes.runs(n_lists), self.by_position("total_w", n_lists)
        left_w, right_w, left_change, right_change = super().parts(w, labels, by_class, n_lists)
        of_left = self.objective.term(left_w, total)
        of_sides = of_left + self.objective.term(right_w, total) - runs.spread(of_left[runs.ends - 1])
        unit = self.by_run("total_w", n_lists) / self.by_run("node_cost", n_lists) / ONE_BIT
        return left_w, right_w, left_change - right_change, of_sides, runs.spread(unit)

    def gain(self, parts: tuple[pl.Series, ...], back: pl.Series, n_lists: int) -> pl.Series:
        *_, crossing, of_sides, unit = parts
        return (cumulative_sum(crossing[back]) - of_sides) * unit


class TwoCountsGains(Gains):
    """Entropy for plain counts of two classes: one running count, and a table of x log x, with no sorting.

    It rounds by a share of the node's rows, and not of its cost. That suits the tolerance of C4.5 and C5.0.
    """

    def __init__(
        self, open_nodes: OpenNodes, scale: Scale, for_plan: pl.DataFrame, skips_missing: bool
    ) -> None:
        super().__init__(open_nodes, scale, for_plan, skips_missing)
        rows = open_nodes.rows
        self._ones = cast_unchecked(rows.runs.sum(rows.columns["y"])[open_nodes.nodes], pl.UInt32)
        self._terms = x_log_x(positions(sum(least_and_span(open_nodes.runs(1).sizes))).cast(pl.Float64))

    def sweep(self, block: Block) -> Cuts:
        n_lists, terms = block.n_lists, self._terms
        if ("counts", n_lists) not in self._shared:
            runs, ones = self.open_nodes.runs(n_lists), tiled(self._ones, n_lists)
            sides = self.rows_on_each_side(n_lists)
            cost = entropy_cost(runs.sizes.cast(pl.Float64), terms[ones] + terms[runs.sizes - ones])
            by_run = sums_before(ones).slice(0, runs.count), ones, 1.0 / self.by_run("node_cost", n_lists)
            of_sides = runs.spread(cost) - terms[sides[0]] - terms[sides[1]]
            self._shared["counts", n_lists] = *sides, of_sides, *map(runs.spread, by_run)
        left, right, of_sides, before_run, ones, unit = self._shared["counts", n_lists]
        labels = cast_unchecked(self.open_nodes.rows.columns["y"][block.entries], pl.UInt32)
        left_ones = cumulative_sum(labels) - before_run
        right_ones = ones - left_ones
        of_classes = (
            terms[left_ones] + terms[left - left_ones] + terms[right_ones] + terms[right - right_ones]
        )
        return self.cuts(n_lists, (of_sides + of_classes) * unit, left, right)


def gains_for(scale: Scale, rule: CutRule) -> type[Gains]:
    objective = scale.objective
    if (
        isinstance(objective, Entropy)
        and objective.n_classes == 2
        and scale.is_plain_count
        and rule.by_feature
    ):
        return TwoCountsGains
    if isinstance(objective, Poisson):
        return PoissonGains
    if objective.is_variance:
        return VarianceGains
    return EntropyGains if isinstance(objective, Entropy) else ClassGains
