"""Opening bins until the cuts that may be the best lie between single values."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import polars as pl

from pltree.engine import plan
from pltree.engine.accelerations.bin_layout import BIN, SHUT, VALUE
from pltree.engine.accelerations.bins.bounds import SLACK, hopeful_bins
from pltree.engine.accelerations.bins.opening import count_codes_in, count_values_in
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.admissible import NO_CUT
from pltree.engine.splitter import ByCategory, Splitter, best_by_node, in_plan_sizes
from pltree.engine.steps import Steps
from pltree.runtime.kernels import (
    flags,
    frame_of,
    joined,
    keep_rows,
    larger,
    repeated,
    rows_at,
    rows_where,
    stable_order,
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


class Refinement(ABC):
    """Finds the best cuts of one depth from its binned counts, and reads the rows again to open bins."""

    def __init__(self, histograms: Histograms, splitter: Splitter, nodes: pl.DataFrame) -> None:
        self._histograms, self._nodes = histograms, nodes
        self._splitter, self._budget = splitter, histograms.rows.dataset.budget
        self.n_counts = 0  # How many counts of single codes it has made.

    @abstractmethod
    def candidates(self, counts: pl.DataFrame, by_category: ByCategory) -> Iterator[pl.DataFrame]:
        """The shortlisted CUTS of BINNED counts, and the candidates of nominal features."""

    @abstractmethod
    def _steps(self, *, has_missing: bool, may_open: bool) -> Steps:
        """The plan that scores the cuts between bins, and bounds those inside them."""

    @abstractmethod
    def _cuts(self, counts: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The best cuts between single values, and then those inside each bin that may hold one as good."""

    def _scored(self, counts: pl.DataFrame, by_bin: Runs, nodes: pl.DataFrame) -> pl.DataFrame:
        def of_slice(some: pl.DataFrame) -> pl.DataFrame:
            has_missing, may_open = some["value"].has_nulls(), bool((some["extent"] > VALUE).any())
            return plan.collect(
                some.lazy().pipe(self._steps(has_missing=has_missing, may_open=may_open), nodes)
            )

        slices = in_plan_sizes(counts.hstack([by_bin.ids.alias("bin")]))
        return pl.concat(in_threads(of_slice, slices, self._budget.threads), rechunk=True)

    def _cuts_inside(self, counts: pl.DataFrame, by_bin: Runs, bins: pl.Series) -> Iterator[pl.DataFrame]:
        """Open the bins that have these numbers, as many at a time as the budget has room for."""
        if bins.is_empty():
            return
        number = true_positions(flags(by_bin.count, bins))
        to_open = rows_at(counts["node", "feature", "code", "extent"], by_bin.starts[number])
        to_open = to_open.hstack([by_bin.sum(counts["n"])[number].alias("n"), number.alias("bin")])
        for batch in batches(self._most_counts(to_open), self._most_at_once):
            # A batch also opens the first bin of the next, so that the cut between the two is seen whole.
            opened = self._open(counts, by_bin, to_open[batch.start : batch.stop + 1])
            self.n_counts += opened.height if (opened["extent"] > VALUE).any() else 0
            yield from self._cuts(opened)

    @property
    def _most_at_once(self) -> int:
        return self._budget.counts

    def _most_counts(self, to_open: pl.DataFrame) -> pl.Series:
        by_code = self._histograms.layout.widest * self._histograms.rows.n_classes
        return to_open["n"].set((to_open["extent"] == BIN) & (to_open["n"] > by_code), by_code)

    def _open(self, counts: pl.DataFrame, by_bin: Runs, batch: pl.DataFrame) -> pl.DataFrame:
        """The counts of the batch's nodes and features, with its widest bins replaced by finer ones."""
        widest = batch["extent"].max()
        opened = rows_where(batch, batch["extent"] == widest)
        finer = (count_codes_in if widest == BIN else count_values_in)(self._histograms, opened)

        tables = Runs.of_equal(counts["node"], counts["feature"])
        in_batch = tables.ids[by_bin.starts[batch["bin"]]]
        kept = take_rows(
            counts.to_dict() | {"bin": by_bin.ids},
            true_positions(tables.spread(flags(tables.count, in_batch))),
        )
        is_shut = ~flags(by_bin.count, batch["bin"])[kept["bin"]] & (kept["extent"] != VALUE)
        kept["extent"] = kept["extent"].set(is_shut, SHUT)
        kept = keep_rows(kept, kept["extent"] != widest)
        order = stable_order(joined([kept.pop("bin"), finer["bin"]]))
        return frame_of({name: joined([column, finer[name]])[order] for name, column in kept.items()})


class BestOfNodes(Refinement):
    """For a splitter that wants only each node's best cut, whatever its feature."""

    def __init__(self, histograms: Histograms, splitter: Splitter, nodes: pl.DataFrame) -> None:
        super().__init__(histograms, splitter, nodes)
        self._best = repeated(NO_CUT, nodes.height, pl.Float64)  # Each node's best gain so far.

    def candidates(self, counts: pl.DataFrame, by_category: ByCategory) -> Iterator[pl.DataFrame]:
        """The cuts between bins rule out most nominal features, and those that are left may rule out bins."""
        hopeful = self._hopeful_bins(counts, by_bin := runs_of_bins(counts))
        for found in by_category(self._with_known_gain()):
            self._raise_best(found["node"], found["gain"])
            yield found
        yield from self._refined(counts, by_bin, hopeful)

    def _steps(self, *, has_missing: bool, may_open: bool) -> Steps:
        return hopeful_bins(self._splitter, has_missing=has_missing, may_open=may_open)

    def _cuts(self, counts: pl.DataFrame) -> Iterator[pl.DataFrame]:
        by_bin = runs_of_bins(counts)
        return self._refined(counts, by_bin, self._hopeful_bins(counts, by_bin))

    def _refined(self, counts: pl.DataFrame, by_bin: Runs, hopeful: pl.DataFrame) -> Iterator[pl.DataFrame]:
        best, tolerance = self._best[hopeful["node"]], hopeful["tolerance"]
        yield rows_where(
            hopeful[plan.CUTS.names()], hopeful["is_final"] & (hopeful["gain"] >= best - tolerance)
        )
        opens = hopeful["may_be_cut"] & (hopeful["bound"] >= best - tolerance * SLACK)
        yield from self._cuts_inside(counts, by_bin, hopeful["bin"].filter(opens))

    def _with_known_gain(self) -> pl.DataFrame:
        return self._nodes.hstack([self._best.alias("known_gain")])

    def _hopeful_bins(self, counts: pl.DataFrame, by_bin: Runs) -> pl.DataFrame:
        hopeful = self._scored(counts, by_bin, self._with_known_gain())
        self._raise_best(hopeful["node"], hopeful["gain"])
        return hopeful

    def _raise_best(self, node: pl.Series, gain: pl.Series) -> None:
        self._best = larger(self._best, best_by_node(self._nodes.height, node, gain))


def runs_of_bins(counts: pl.DataFrame) -> Runs:
    return Runs.of_equal(counts["node"], counts["feature"], counts["code"])
