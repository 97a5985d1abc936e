"""Opening bins until the cuts that may be the best lie between single values."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from pltree.engine.accelerations.bin_layout import BIN, SHUT, VALUE
from pltree.engine.accelerations.bins.bounds import Swept, sweep_bins
from pltree.engine.accelerations.bins.opening import count_codes_in, count_values_in
from pltree.engine.accelerations.cuts import NO_CUT, best_by_node, is_gap_wide_enough
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.splitter import Splitter, in_plan_sizes, keeps_order
from pltree.runtime.kernels import (
    Columns,
    join_rows,
    joined,
    keep_rows,
    larger,
    repeated,
    scattered,
    stable_order,
    successors,
    take_rows,
    true_positions,
)
from pltree.runtime.runs import Runs, batches
from pltree.runtime.threads import in_threads

TO_OPEN = pl.Schema(
    {
        "node": pl.UInt32,  # As in BINNED. There is a row for each bin, in order.
        "feature": pl.UInt32,  # As in BINNED.
        "code": pl.UInt32,  # As in BINNED.
        "extent": pl.Int8,  # CODE or BIN.
        "n": pl.Int64,  # The bin's rows.
        "bin": pl.UInt32,  # Its number among the bins of the counts.
    }
)

_SLACK = 3  # A bin is opened if its bound comes within this many tolerances of the best gain.


class Refinement:
    """Finds the best cuts of one depth from its binned counts, and reads the rows again to open bins."""

    def __init__(
        self, histograms: Histograms, splitter: Splitter, nodes: pl.DataFrame, known: list[pl.DataFrame]
    ) -> None:
        """`nodes` is NODES, and `known` holds the candidates of the nominal features."""
        assert splitter.cut_rule is not None
        self._histograms, self._nodes, self._rule = histograms, nodes, splitter.cut_rule
        self._objective, self._budget = splitter.objective, histograms.rows.dataset.budget
        self._gaps = splitter.gap_by_feature
        self._best = repeated(NO_CUT, nodes.height, pl.Float64)  # Each node's best gain so far.
        self.n_counts = 0  # How many counts of single codes it has made.
        for candidates in [] if self._rule.by_feature else known:
            self._raise_best(candidates["node"], candidates["gain"])

    def cuts(self, counts: pl.DataFrame, shared: pl.DataFrame | None = None) -> Iterator[pl.DataFrame]:
        """The shortlisted CUTS of BINNED counts. Those after the `shared` code belong to another batch."""
        by_bin = Runs.of_equal(counts["node"], counts["feature"], counts["code"])
        if not self._rule.by_feature:
            found, first_counts = self._hopeful_cuts(counts)
            yield found
        else:  # A splitter that compares features needs the number of cuts, so no bin can stay shut.
            first_counts = by_bin.starts.filter(counts["extent"][by_bin.starts] > VALUE)
            tables = Runs.of_equal(counts["node"], counts["feature"])
            is_ready = ~tables.spread(_flags(tables.count, tables.ids[first_counts]))
            ready = counts if first_counts.is_empty() else counts[true_positions(is_ready)]
            best_cuts = partial(self._best_of_each_feature, shared)
            yield from in_threads(best_cuts, in_plan_sizes(ready), self._budget.threads)
            if self._rule.with_range:
                yield _ranges(ready)
        if first_counts.is_empty():
            return
        number = by_bin.ids[first_counts]
        to_open = counts["node", "feature", "code", "extent"][first_counts]
        to_open = to_open.hstack([by_bin.sum(counts["n"])[number].alias("n"), number.alias("bin")])
        limit = self._budget.counts_in_one_run if self._rule.by_feature else self._budget.counts
        for batch in batches(self._most_counts(to_open), limit):
            # A batch also opens the first bin of the next, so that the cut between the two is seen whole.
            opened = self._open(counts, by_bin, to_open[batch.start : batch.stop + 1])
            self.n_counts += opened.height if (opened["extent"] > VALUE).any() else 0
            yield from self.cuts(opened, to_open[batch.stop] if batch.stop < to_open.height else None)

    def _hopeful_cuts(self, counts: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """The best cuts between single values, and the first count of each bin that may hold one as good."""
        slices = in_plan_sizes(counts)
        firsts = Runs.of_sizes(pl.Series([some.height for some in slices])).starts
        hopeful = join_rows(
            list(in_threads(self._hopeful, zip(slices, firsts, strict=True), self._budget.threads))
        )
        node = hopeful["node"]
        self._raise_best(node, hopeful["gain"])
        best, tolerance = self._best[node], self._nodes["tolerance"][node]
        is_final = hopeful.pop("is_final") & (hopeful["gain"] >= best - tolerance)
        opens = hopeful.pop("may_be_cut") & (hopeful.pop("bound") >= best - tolerance * _SLACK)
        first_counts = hopeful.pop("first_count").filter(opens).unique().sort()
        return pl.DataFrame(keep_rows(hopeful, is_final)), first_counts

    def _hopeful(self, slice_and_first: tuple[pl.DataFrame, int]) -> Columns:
        """The bins whose bound reaches the best gain that is known within a slice of the counts."""
        counts, first = slice_and_first
        bounded = bool((counts["extent"] > VALUE).any())
        swept = sweep_bins(counts, self._nodes, self._objective, skips_missing=False, bounded=bounded)
        cuts, is_admissible = swept.cuts, self._is_admissible(counts, swept)
        gain, node = cuts.gain.set(~is_admissible, NO_CUT), cuts.of_node("node")
        best = larger(self._best, best_by_node(self._nodes.height, node, cuts.runs.max(gain)))[node]
        at = true_positions(swept.bound >= cuts.runs.spread(best - cuts.of_node("tolerance") * _SLACK))
        run, first_count = cuts.runs.ids[at], swept.first_count[at]
        least_rows = cuts.of_node("least_rows")[run]
        has_room = (swept.left_n[at] >= least_rows) & ((swept.right_n[at] + swept.n[at]) >= least_rows)
        return _described(counts, swept, at) | {
            "gain": gain[at],
            "is_final": (is_admissible & _is_between_values(counts, swept))[at],
            "may_be_cut": has_room & (counts["extent"][first_count] > VALUE),
            "bound": swept.bound[at],
            "first_count": first_count + first,
        }

    def _best_of_each_feature(self, shared: pl.DataFrame | None, counts: pl.DataFrame) -> pl.DataFrame:
        if (counts["code"] == 0).all():
            return pl.DataFrame()
        swept = sweep_bins(counts, self._nodes, self._objective, skips_missing=True, bounded=False)
        is_own = self._is_admissible(counts, swept) & _is_between_values(counts, swept)
        if shared is not None:
            node, feature, code = (counts[name] != shared[name] for name in ("node", "feature", "code"))
            is_own &= (node | feature | code)[swept.first_count]
        best = swept.cuts.best_of_each_run(is_own)
        del best["run"]
        return pl.DataFrame(_described(counts, swept, best.pop("at")) | best)

    def _is_admissible(self, counts: pl.DataFrame, swept: Swept) -> pl.Series:
        """As in `plan.score_cuts`."""
        cuts, first_count = swept.cuts, swept.first_count
        least_rows = cuts.runs.spread(cuts.of_node("least_rows"))
        is_admissible = (swept.left_n >= least_rows) & (swept.right_n >= least_rows)
        is_admissible &= (counts["code"] > 0)[first_count] & (cuts.gain < float("inf"))
        if self._rule.least_share is not None:
            is_admissible &= cuts.has_least_share(self._rule)
        if self._gaps is not None:
            gap = self._gaps[counts["feature"][first_count]]
            is_admissible &= is_gap_wide_enough(counts["value"][first_count], gap)
        if self._rule.directions is not None:
            direction = self._rule.directions[counts["feature"][first_count]]
            parts_missing = successors(counts["code"][first_count]) == 0
            is_admissible &= keeps_order(direction, *swept.sides(), cuts.gain) | parts_missing
        return is_admissible

    def _raise_best(self, node: pl.Series, gain: pl.Series) -> None:
        self._best = larger(self._best, best_by_node(self._nodes.height, node, gain))

    def _most_counts(self, to_open: pl.DataFrame) -> pl.Series:
        by_code = self._histograms.layout.widest * self._histograms.rows.n_classes
        return to_open["n"].set((to_open["extent"] == BIN) & (to_open["n"] > by_code), by_code)

    def _open(self, counts: pl.DataFrame, by_bin: Runs, batch: pl.DataFrame) -> pl.DataFrame:
        """The counts of the batch's nodes and features, with its widest bins replaced by finer ones."""
        widest = batch["extent"].max()
        opened = batch[true_positions(batch["extent"] == widest)]
        finer = (count_codes_in if widest == BIN else count_values_in)(self._histograms, opened)

        tables = Runs.of_equal(counts["node"], counts["feature"])
        in_batch = tables.ids[by_bin.starts[batch["bin"]]]
        kept = take_rows(
            counts.to_dict() | {"bin": by_bin.ids},
            true_positions(tables.spread(_flags(tables.count, in_batch))),
        )
        is_shut = ~_flags(by_bin.count, batch["bin"])[kept["bin"]] & (kept["extent"] != VALUE)
        kept["extent"] = kept["extent"].set(is_shut, SHUT)
        kept = keep_rows(kept, kept["extent"] != widest)
        order = stable_order(joined([kept.pop("bin"), finer["bin"]]))
        return pl.DataFrame({name: joined([column, finer[name]])[order] for name, column in kept.items()})


def _described(counts: pl.DataFrame, swept: Swept, at: pl.Series) -> Columns:
    """CUTS, but for their gain, after some bins."""
    own, following = swept.first_count[at], successors(swept.first_count)[at]
    return {
        **take_rows(counts["node", "feature", "value"].to_dict(), own),
        "next_value": counts["value"][following].set(counts["code"][following] == 0, None),
        "missing_branch": swept.missing_branch[swept.cuts.runs.ids[at]],
    }


def _ranges(counts: pl.DataFrame) -> pl.DataFrame:
    """The RANGE of the single values among some counts. Other batches may have more of a feature's."""
    single = counts["node", "feature", "value"].filter((counts["extent"] == VALUE) & (counts["code"] > 0))
    tables, value = Runs.of_equal(single["node"], single["feature"]), single.drop_in_place("value")
    no_gain = repeated(None, tables.count, pl.Float64)
    return single[tables.starts].with_columns(
        gain=no_gain, lowest=value[tables.starts], highest=value[tables.ends - 1]
    )


def _is_between_values(counts: pl.DataFrame, swept: Swept) -> pl.Series:
    is_value = (counts["extent"] == VALUE)[swept.first_count]
    return is_value & successors(is_value)


def _flags(size: int, at: pl.Series) -> pl.Series:
    return scattered(size, at, repeated(1, len(at), pl.UInt8), 0) > 0
