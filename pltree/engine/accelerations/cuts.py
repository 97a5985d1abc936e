"""The plan's rules for cuts, for the accelerations that sweep eagerly.

Bins and lists do so because the plan costs about 15 ms to make and 300 ns a count, and a depth would need
four.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from pltree.dataset.encoding import Codes, Encoding
from pltree.dataset.ordinals import floats_of_ordinals
from pltree.engine.splitter import CutRule
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    or_else,
    scattered,
    stable_order,
    successors,
    true_positions,
)
from pltree.runtime.runs import Runs

NO_CUT = -1.0  # The gain of a position after which there is no admissible cut.


@dataclass(frozen=True)
class Cuts:
    """The cut after each position of some runs. At the end of a run the gain is meaningless."""

    runs: Runs
    of_node: Callable[[str], pl.Series]  # A column of NODES, with a value for each run.
    gain: pl.Series
    left_w: pl.Series
    right_w: pl.Series

    def has_least_share(self, rule: CutRule) -> pl.Series:
        assert rule.least_share is not None
        total = self.of_node("total_w")
        least = rule.least_share(self.left_w[self.runs.ends - 1] / total, self.of_node)
        least_w = self.runs.spread(cast_unchecked(least * total, self.left_w.dtype))
        return (self.left_w > least_w) & (self.right_w > least_w)

    def best_of_each_run(self, is_admissible: pl.Series) -> Columns:
        """The position `at`, `run`, `gain` and CUTS_BY_FEATURE of the cuts that tie with their run's best."""
        runs, gain = self.runs, self.gain.set(~is_admissible, NO_CUT)
        at = true_positions(is_admissible & (gain >= runs.spread(runs.max(gain) - self.of_node("tolerance"))))
        run = runs.ids[at]
        total, ties = self.of_node("total_w")[run], Runs.of_equal(run)
        n_cuts = runs.count_true(is_admissible)[run].cast(pl.Int64)
        return {
            "at": at,
            "run": run,
            "gain": gain[at],
            "left_share": self.left_w[at] / total,
            "right_share": self.right_w[at] / total,
            "n_cuts": n_cuts.set(ties.ranks > 0, 0),
        }


def n_sweeps(codes: Codes, *, skips_missing: bool = False) -> int:
    """How often a feature is swept: once, or twice if its missing values are tried on each side of a cut."""
    return 2 if codes.has_missing and codes.kind != "category" and not skips_missing else 1


def list_sweeps(encoding: Encoding, *, skips_missing: bool = False) -> list[tuple[int, int]]:
    """The feature of each sweep, and 1 if the sweep has the missing values last, or 0 if first."""
    return [
        (feature, missing_last)
        for feature, codes in enumerate(encoding.features)
        for missing_last in range(n_sweeps(codes, skips_missing=skips_missing))
    ]


def best_by_node(n_nodes: int, node: pl.Series, gain: pl.Series) -> pl.Series:
    """The greatest gain of each node, or NO_CUT."""
    order = stable_order(node)
    nodes = Runs.of_equal(node := node[order])
    return scattered(n_nodes, node[nodes.starts], nodes.max(gain[order]), NO_CUT)


def is_gap_wide_enough(ordinals: pl.Series, gap: pl.Series) -> pl.Series:
    """Whether each float lies more than its `gap` below the next. Where that is null, any gap will do."""
    values = floats_of_ordinals(ordinals)
    is_too_close = values + gap >= successors(values)
    return ~or_else(is_too_close, False)
