"""Sweeping counts in bins: the gain of the cut after each bin, and a bound on that of any cut inside it."""

from dataclasses import dataclass

import polars as pl

from pltree.engine.accelerations.cuts import Cuts
from pltree.engine.objectives.base import Bins, Objective, Sums
from pltree.runtime.kernels import Columns, joined, larger, positions, repeated, take_rows, true_positions
from pltree.runtime.runs import Runs


@dataclass(frozen=True)
class Swept:
    """Each column has a value for each bin of each run."""

    cuts: Cuts
    first_count: pl.Series  # Where the bin begins in the counts that were swept.
    missing_branch: pl.Series  # As in CUTS, but by run.
    n: pl.Series
    left_n: pl.Series
    right_n: pl.Series
    bound: pl.Series  # No cut inside the bin or at either of its ends gains more than this.
    bins: Bins

    def sides(self) -> tuple[Sums, Sums]:
        """For a number, or for two classes."""
        counts = self.bins.counts
        amount = self.bins.total(counts["s"] if "s" in counts else counts["w"] * counts["label"])
        left, right = map(Sums, self.bins.sides, self.bins.runs.split_sums(amount))
        return left, right


def sweep_bins(
    counts: pl.DataFrame, nodes: pl.DataFrame, objective: Objective, *, skips_missing: bool, bounded: bool
) -> Swept:
    """`counts` is BINNED, and `nodes` is NODES. Unless `bounded`, the `bound` is just the gain."""
    order, by_run, missing_branch = _arrangement(counts, skips_missing)
    columns: Columns = counts.drop("node", "feature", "extent").to_dict()
    columns = columns if order is None else take_rows(columns, order)
    by_bin = Runs.of_equal(by_run.ids, columns["code"], columns["value"])
    runs = Runs.of_equal(by_run.ids[by_bin.starts])
    first_count = by_bin.starts if order is None else order[by_bin.starts]
    node = counts["node"][first_count[runs.starts]]
    bins = Bins(columns, by_bin, runs, runs.spread(nodes["total_w"][node]))
    costs, node_cost = objective.costs(bins), runs.spread(nodes["node_cost"][node])

    gain = bound = costs.removed / node_cost
    if bounded:
        # Adding rows to a side never lowers its cost, so no cut costs less than the rows outside the bin do.
        outside = costs.whole - runs.previous(costs.left, 0) - costs.right
        closer = objective.most_removed(bins, costs)
        bound = closer.zip_with(closer < outside, outside) / node_cost  # NaN is never the lesser.
        bound = larger(bound, larger(gain, runs.previous(gain, 0)))
    if costs.is_barred is not None:
        gain = gain.set(costs.is_barred, float("nan"))  # As in the plan, such a gain never wins.
    n = bins.total(columns["n"])
    cuts = Cuts(runs, lambda name: nodes[name][node], gain, *bins.sides)
    return Swept(cuts, first_count, missing_branch, n, *runs.split_sums(n), bound, bins)


def _arrangement(counts: pl.DataFrame, skips_missing: bool) -> tuple[pl.Series | None, Runs, pl.Series]:
    """The order to sweep the counts in, if it is not their own; its runs; and their `missing_branch`.

    As in the plan, missing values are either left out, or tried first in one run and last in another.
    """
    tables, is_missing = Runs.of_equal(counts["node"], counts["feature"]), counts["code"] == 0
    if not is_missing.any():
        return None, tables, repeated(None, tables.count, pl.UInt32)
    n_missing = tables.count_true(is_missing)
    if skips_missing:
        sizes = tables.sizes - n_missing
        runs = Runs.of_sizes(sizes.filter(sizes > 0))
        return true_positions(~is_missing), runs, repeated(None, runs.count, pl.UInt32)
    twice = true_positions(n_missing > 0)
    again = tables.select(twice)
    spread, firsts = again.runs.spread, repeated(0, tables.count, pl.UInt32)
    rotated = (again.runs.ranks + spread(n_missing[twice])) % spread(again.runs.sizes) + spread(again.sources)
    return (
        joined([positions(tables.n_rows), rotated]),
        Runs.of_sizes(joined([tables.sizes, again.runs.sizes])),
        joined([firsts.set(n_missing == 0, None), repeated(1, len(twice), pl.UInt32)]),
    )
