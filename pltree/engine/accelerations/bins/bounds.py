"""The plan's sweep, on counts in bins.

A bound on the gain of any cut inside a bin is one more column of it.
"""

import polars as pl

from pltree.engine import plan
from pltree.engine.accelerations.bin_layout import VALUE
from pltree.engine.admissible import NO_CUT, has_enough_rows
from pltree.engine.objectives.base import greater_or_nan
from pltree.engine.run_expressions import previous
from pltree.engine.splitter import Splitter, built_once
from pltree.engine.steps import Steps
from pltree.engine.sweep import gain

SLACK = 3  # A bin is opened if its bound comes within this many tolerances of the best gain.

_gain, _extent, _ends_run = pl.col("gain"), pl.col("extent"), pl.col("ends_run")
_is_between_values = (_extent == VALUE) & (_extent.shift(-1, fill_value=VALUE) == VALUE)


def bound_cuts(splitter: Splitter, *, has_missing: bool) -> Steps:
    """`plan.score_cuts`, and a `bound` on the gain of any cut inside a bin or at either of its ends."""
    bound = splitter.objective.bound()
    # Adding rows to a side never lowers its cost, so no cut costs less than the rows outside the bin do.
    outside = previous(pl.col("left_cost"), 0.0, _ends_run) + pl.col("right_cost") - bound.omitted_cost
    loose, close = pl.col("loose_bound"), pl.col("most_removed") / pl.col("node_cost")
    at_ends = greater_or_nan(_gain, pl.col("gain_before"))
    return (
        plan.score_cuts(splitter, has_missing=has_missing, kept=["extent", "bin"], bound=bound)
        .then(bound.most_removed)
        .with_columns(loose_bound=gain(outside), bound=close, gain_before=previous(_gain, 0.0, _ends_run))
        # NaN is never the lesser, so where the objective has no bound of its own, the loose one holds.
        .with_columns(bound=pl.when(pl.col("bound") < loose).then("bound").otherwise(loose), at_ends=at_ends)
        .with_columns(bound=greater_or_nan(pl.col("bound"), pl.col("at_ends")))
    )


@built_once
def hopeful_bins(splitter: Splitter, *, has_missing: bool, may_open: bool) -> Steps:
    """The bins whose bound reaches the best gain of their node, which is at least its `known_gain`.

    They are CUTS with their `bin` and its `bound`. Each says whether its cut `is_final`, that is, admissible
    and between single values, and whether the bin `may_be_cut` inside.
    """
    best = pl.max_horizontal("known_gain", _gain.max().over("node"))
    left_n, right_n = pl.col("left_n"), pl.col("right_n")
    with_own_rows = left_n + right_n - previous(left_n, 0, _ends_run)
    return (
        _with_bounds(splitter, has_missing=has_missing, may_open=may_open)
        .with_nodes("known_gain")
        .select(
            *(name for name in plan.CUTS if name != "gain"),
            *("bin", "bound", "known_gain", "tolerance"),
            gain=pl.when("is_admissible").then(_gain).otherwise(NO_CUT),
            is_final=pl.col("is_admissible") & _is_between_values,
            may_be_cut=(_extent > VALUE) & has_enough_rows(left_n, with_own_rows, pl.col("least_rows")),
        )
        .filter(pl.col("bound") >= best - pl.col("tolerance") * SLACK)
    )


@built_once
def bounded_bins(splitter: Splitter, *, has_missing: bool, may_open: bool) -> Steps:
    """Every bin as in `hopeful_bins`, for a splitter that wants the best cut of each feature.

    A bin is worth opening if its bound reaches the `hope` of its feature, or if it `is_at_end`, where a cut
    may leave too little weight on one side.
    """
    left_w, right_w, least_w = pl.col("left_w"), pl.col("right_w"), pl.col("least_w")
    before = previous(left_w, 0, _ends_run)
    best_between_bins = _gain.max().over(pl.col("run").set_sorted())
    return (
        _with_bounds(splitter, has_missing=has_missing, may_open=may_open)
        .with_nodes("impurity")
        .with_columns(gain=pl.when("is_admissible").then(_gain).otherwise(NO_CUT))
        .select(
            *plan.CUTS,
            *("left_share", "right_share", "bin", "bound", "tolerance"),
            hope=pl.max_horizontal(
                best_between_bins - pl.col("tolerance") * 2, splitter.least_gain(pl.lit(1))
            ),
            is_final=pl.col("is_admissible") & _is_between_values,
            is_value=_extent == VALUE,
            may_be_cut=_extent > VALUE,
            is_at_end=(before <= least_w) | (right_w <= least_w),
            has_enough_up_to=left_w > least_w,
            has_enough_from=left_w + right_w - before > least_w,
        )
    )


def _with_bounds(splitter: Splitter, *, has_missing: bool, may_open: bool) -> Steps:
    """Where no bin may be opened, a cut's own gain will do as its bound."""
    if may_open:
        return bound_cuts(splitter, has_missing=has_missing)
    return plan.score_cuts(splitter, has_missing=has_missing, kept=["extent", "bin"]).with_columns(
        bound=_gain
    )
