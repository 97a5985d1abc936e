"""The gain of the cut after each position of a block of lists. This is `sweep.py`, for single rows.

All lists of a depth have their nodes at the same positions. Whatever depends on the position alone is
therefore worked out once, and shared by all blocks of one size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import polars as pl

from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes
from pltree.engine.admissible import NO_CUT, CutRule, has_enough_weight
from pltree.engine.objectives.poisson import Poisson, both_have_events, deviance_of_mean
from pltree.engine.scale import Scale
from pltree.measures import squared_error
from pltree.runtime.fixed_point import ONE, to_fixed_point, weight_in_fixed_point
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    cumulative_sum,
    repeated,
    sums_before,
    tiled,
    true_positions,
)
from pltree.runtime.runs import Runs


@dataclass(frozen=True)
class Cuts:
    """The cut after each position of some runs. At the end of a run the gain is meaningless."""

    runs: Runs
    of_node: Callable[[str], pl.Series]  # A column of NODES, with a value for each run.
    gain: pl.Series
    left_w: pl.Series
    right_w: pl.Series

    def near_best(self, is_admissible: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The positions of the cuts that tie with their run's best, and their gains."""
        runs, gain = self.runs, self.gain.set(~is_admissible, NO_CUT)
        at = true_positions(is_admissible & (gain >= runs.spread(runs.max(gain) - self.of_node("tolerance"))))
        return at, gain[at]

    def best_of_each_run(self, is_admissible: pl.Series) -> Columns:
        """The position `at`, `run`, `gain` and CUTS_BY_FEATURE of the cuts that tie with their run's best."""
        runs, (at, gain) = self.runs, self.near_best(is_admissible)
        run = runs.ids[at]
        total, ties = self.of_node("total_w")[run], Runs.of_equal(run)
        n_cuts = runs.count_true(is_admissible)[run].cast(pl.Int64)
        return {
            "at": at,
            "run": run,
            "gain": gain,
            "left_share": self.left_w[at] / total,
            "right_share": self.right_w[at] / total,
            "n_cuts": n_cuts.set(ties.ranks > 0, 0),
        }


class Gains(ABC):
    """Scores the blocks of one depth. Each kind of objective has a subclass with its own `sweep`."""

    def __init__(
        self, open_nodes: OpenNodes, scale: Scale, for_plan: pl.DataFrame, skips_missing: bool
    ) -> None:
        self.open_nodes, self.scale, self._for_plan = open_nodes, scale, for_plan
        self._skips_missing = skips_missing
        self._shared: dict[tuple[str, int], tuple[pl.Series, ...]] = {}
        rows = open_nodes.rows
        self.share = None if scale.is_plain_count and not scale.objective.is_variance else scale.shares(rows)
        self.w = None if self.share is None else weight_in_fixed_point(self.share)

    def at(self, open_nodes: OpenNodes) -> Self:
        """For other nodes of the same rows. What was worked out for each row is shared."""
        other = copy(self)
        other.open_nodes, other._shared = open_nodes, {}
        return other

    @abstractmethod
    def sweep(self, block: Block) -> Cuts: ...

    def cuts(self, n_lists: int, gain: pl.Series, left_w: pl.Series, right_w: pl.Series) -> Cuts:
        return Cuts(
            self.open_nodes.runs(n_lists), partial(self.by_run, n_lists=n_lists), gain, left_w, right_w
        )

    def shared(
        self, name: str, block: Block, make: Callable[[], tuple[pl.Series, ...]]
    ) -> tuple[pl.Series, ...]:
        """Keep what depends only on the runs' sums, which are their nodes' unless some values are skipped."""
        if self._skips_missing and block.has_missing:
            return make()
        if (name, block.n_lists) not in self._shared:
            self._shared[name, block.n_lists] = make()
        return self._shared[name, block.n_lists]

    def has_least_share(self, block: Block, cuts: Cuts, rule: CutRule) -> pl.Series:
        def least() -> tuple[pl.Series]:
            by_run = rule.least_weight(cuts.left_w[cuts.runs.ends - 1], cuts.of_node)
            return (cuts.runs.spread(cast_unchecked(by_run, cuts.left_w.dtype)),)

        def has_enough() -> tuple[pl.Series]:
            return (has_enough_weight(cuts.left_w, cuts.right_w, *self.shared("least", block, least)),)

        return (has_enough() if self.scale.is_weighted else self.shared("enough", block, has_enough))[0]

    def by_run(self, name: str, n_lists: int) -> pl.Series:
        """A column of NODES for each run of a block."""
        if (f"{name} by run", n_lists) not in self._shared:
            self._shared[f"{name} by run", n_lists] = (self.of_each_run(self._for_plan[name], n_lists),)
        return self._shared[f"{name} by run", n_lists][0]

    def of_each_run(self, by_node: pl.Series, n_lists: int) -> pl.Series:
        return tiled(by_node[self.open_nodes.nodes], n_lists)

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
        self._left_over = rows.runs.sum(self.s)

    def sweep(self, block: Block) -> Cuts:
        n_lists, runs = block.n_lists, self.open_nodes.runs(block.n_lists)
        if ("variance", n_lists) not in self._shared:
            left_over = self.of_each_run(self._left_over, n_lists)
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
    one = repeated(1.0, 1, pl.Float64)
    return (squared_error(left_w, one, 0.0) + squared_error(right_w, one, 0.0)) * (-1 / ONE)


class PoissonGains(Gains):
    """What `Poisson.cost` gives for the whole less its two sides, with the whole's part worked out once."""

    def __init__(
        self, open_nodes: OpenNodes, scale: Scale, for_plan: pl.DataFrame, skips_missing: bool
    ) -> None:
        super().__init__(open_nodes, scale, for_plan, skips_missing)
        rows = open_nodes.rows
        assert self.share is not None and self.w is not None and isinstance(scale.objective, Poisson)
        self.s = to_fixed_point(scale.objective.first_moment(self.share, scale.deviations(rows)))
        self._of_whole = deviance_of_mean(rows.runs.sum(self.w), rows.runs.sum(self.s))

    def sweep(self, block: Block) -> Cuts:
        n_lists, runs = block.n_lists, self.open_nodes.runs(block.n_lists)
        if ("poisson", n_lists) not in self._shared:
            sides = () if self.scale.is_weighted else runs.split_sums(self.weights(block))
            self._shared["poisson", n_lists] = runs.spread(self.of_each_run(self._of_whole, n_lists)), *sides
        of_whole, *unweighted = self._shared["poisson", n_lists]
        left_w, right_w = unweighted or runs.split_sums(self.weights(block))
        left_s, right_s = runs.split_sums(self.s[block.entries])
        removed = deviance_of_mean(left_w, left_s) + deviance_of_mean(right_w, right_s) - of_whole
        gain = (removed / self.by_position("node_cost", n_lists)).set(
            ~both_have_events(left_s, right_s), NO_CUT
        )
        return self.cuts(n_lists, gain, left_w, right_w)
