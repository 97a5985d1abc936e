"""Bins with bounds: the exact best cut, from counts that lump most values together.

The plan scores the cuts between bins, and the objective bounds the gain of any cut inside a bin. A bin whose
bound falls short of its node's best known gain stays shut. The others are *opened*: their rows are counted
again by code, and the codes that survive that are counted by value. So bins only ever rule cuts out.
"""

from collections.abc import Iterator

import polars as pl

from pltree.engine import plan
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.accelerations.opening import count_codes_in, count_values_in
from pltree.engine.objectives.base import before_bin, in_bin
from pltree.engine.splitter import Splitter, in_plan_sizes
from pltree.engine.sweep import gain
from pltree.runtime.kernels import scattered
from pltree.runtime.keys import pack
from pltree.runtime.runs import batches
from pltree.runtime.threads import in_threads

# The `extent` of a count says how many values it may stand for.
SHUT = -1  # Several, but it is not to be opened: it has been ruled out, or is left to another batch.
VALUE = 0  # One, or the missing ones, or a bin of `max_bins` that may not be cut.
CODE = 1  # Those of one quantile code.
BIN = 2  # Those of several codes.

TO_OPEN = pl.Schema(
    {
        "node": pl.UInt32,  # As in COUNTS. The rows are in order of these first three columns.
        "feature": pl.UInt32,  # As in COUNTS.
        "code": pl.UInt32,  # The code to open, or the last code of the bin.
        "extent": pl.Int8,  # CODE or BIN.
        "n": pl.Int64,  # Its rows.
    }
)

_SLACK = 3  # A bin is opened if its bound comes within this many tolerances of the best gain.

_node, _gain, _extent, _tolerance = pl.col("node"), pl.col("gain"), pl.col("extent"), pl.col("tolerance")


def separate(counts: pl.DataFrame, histograms: Histograms) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The counts of the features that were counted by single values, and those of the others."""
    extents = pl.Series([BIN], dtype=pl.Int8).zip_with(
        pl.Series(histograms.widths) > 1, _code_extents(histograms)
    )
    extent = extents[counts["feature"]]
    coarse = counts.with_columns(extent=extent.set(counts["code"] == 0, VALUE)).filter(extent > VALUE)
    return counts.filter(extent == VALUE), coarse


def with_bounds(counts: pl.LazyFrame, nodes: pl.LazyFrame, splitter: Splitter) -> pl.LazyFrame:
    """`plan.score_cuts`, with a `bound` on the gain of any cut inside each bin or at either of its ends."""
    objective = splitter.objective
    # Adding rows to a side never lowers its cost, so no cut costs less than the rows outside the bin do.
    outside = gain(before_bin(pl.col("left_cost")) + pl.col("right_cost"))
    closer = (objective.most_gain() / pl.col("node_cost")).fill_nan(None)
    return (
        plan.score_cuts(counts, nodes, splitter, objective.bound_sums())
        .with_columns(bound=pl.min_horizontal(outside, closer))
        .with_columns(bound=pl.max_horizontal("bound", _gain, before_bin(_gain)))
    )


class Refinement:
    """Opens bins until the cuts that may be the best lie between single values."""

    def __init__(
        self, histograms: Histograms, splitter: Splitter, nodes: pl.DataFrame, known: list[pl.DataFrame]
    ) -> None:
        """`known` holds the candidates of the other features."""
        assert splitter.cut_rule is not None
        self._histograms, self._splitter, self._nodes, self._rule = (
            histograms,
            splitter,
            nodes,
            splitter.cut_rule,
        )
        self._budget = histograms.rows.dataset.budget
        self._best = pl.Series([-1.0]).new_from_index(0, nodes.height)
        self._raise_best([] if self._rule.by_feature else known)

    def cuts(self, counts: pl.DataFrame, is_own: pl.Expr | None = None) -> Iterator[pl.DataFrame]:
        """The shortlisted CUTS of counts with an `extent`. Only those that pass `is_own` are given."""
        is_own = pl.lit(True) if is_own is None else is_own
        if self._rule.by_feature:
            found, to_open = self._every_cut(counts, is_own)
        else:
            found, to_open = self._hopeful_cuts(counts)
        yield from found
        groups = batches(self._most_counts(to_open), self._budget.counts)
        for batch in groups:
            # Each batch also opens the first of the next, so that the cut between them is seen from both
            # sides.
            is_in_batch = is_own
            if batch is not groups[-1]:
                shared = to_open.row(batch.stop, named=True)
                is_in_batch &= pl.any_horizontal(
                    pl.col(name) != shared[name] for name in ("node", "feature", "code")
                )
            yield from self.cuts(self._open(counts, to_open[batch.start : batch.stop + 1]), is_in_batch)

    def _hopeful_cuts(self, counts: pl.DataFrame) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        best = pl.lit(self._best).gather(_node)
        known_gain = pl.when("is_admissible").then(_gain)
        may_be_cut = (pl.col("left_n") >= pl.col("least_rows")) & (
            pl.col("right_n") + pl.col("n") >= pl.col("least_rows")
        )

        def score(some: pl.DataFrame) -> pl.DataFrame:
            return (
                with_bounds(some.lazy(), self._nodes.lazy(), self._splitter)
                .with_columns(gain=known_gain, n=in_bin("n").cast(pl.Int64), is_final=_is_between_values())
                .filter(
                    pl.col("bound") >= pl.max_horizontal(best, _gain.max().over("node")) - _SLACK * _tolerance
                )
                .select(
                    *plan.CUTS, "code", "extent", "n", "bound", "tolerance", "is_final", may_be_cut=may_be_cut
                )
                .collect(engine="in-memory")
            )

        scored = list(in_threads(score, in_plan_sizes(counts), self._budget.threads))
        self._raise_best(scored)
        hopeful, best = pl.concat(scored), pl.lit(self._best).gather(_node)
        final = hopeful.filter("is_final", _gain >= best - _tolerance).select(plan.CUTS.names())
        to_open = hopeful.filter("may_be_cut", _extent > VALUE, pl.col("bound") >= best - _SLACK * _tolerance)
        return [final], to_open.select(TO_OPEN.names()).unique().sort("node", "feature", "code")

    def _every_cut(self, counts: pl.DataFrame, is_own: pl.Expr) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        """A splitter that compares features needs the number of cuts, so no bin can stay shut."""
        to_open = counts.filter(_extent > VALUE).group_by(
            "node", "feature", "code", "extent", maintain_order=True
        )
        if (counts["extent"] > VALUE).any():
            return [], to_open.agg(pl.sum("n"))

        def score(some: pl.DataFrame) -> pl.DataFrame:
            cuts = plan.score_cuts(some.lazy(), self._nodes.lazy(), self._splitter)
            cuts = cuts.with_columns(is_final=_is_between_values()).filter(
                "is_admissible", "is_final", is_own
            )
            return plan.shortlist_cuts(cuts, self._rule).collect(engine="in-memory")

        return list(in_threads(score, in_plan_sizes(counts), self._budget.threads)), TO_OPEN.to_frame()

    def _raise_best(self, candidates: list[pl.DataFrame]) -> None:
        if candidates:
            gains = pl.concat(each.select("node", "gain") for each in candidates).drop_nans().drop_nulls()
            tops = gains.group_by("node").max()
            top = scattered(len(self._best), tops["node"], tops["gain"], -1.0)
            self._best = top.zip_with(top > self._best, self._best)

    def _most_counts(self, to_open: pl.DataFrame) -> pl.Series:
        by_code = max(self._histograms.widths) * self._histograms.rows.n_classes
        return to_open["n"].zip_with(to_open["extent"] == CODE, to_open["n"].clip(None, by_code))

    def _open(self, counts: pl.DataFrame, batch: pl.DataFrame) -> pl.DataFrame:
        """The counts of the batch's nodes and features, with its widest bins replaced by finer ones."""
        histograms, widest = self._histograms, batch["extent"].max()
        opened = batch.filter(extent=widest)
        if widest == BIN:
            finer = count_codes_in(histograms, opened)
            finer = finer.with_columns(extent=_code_extents(histograms)[finer["feature"]])
        else:
            finer = count_values_in(histograms, opened).with_columns(extent=pl.lit(VALUE, pl.Int8))
        sizes = [
            self._nodes.height,
            len(histograms.widths),
            max(histograms.rows.dataset.encoding.n_codes),
        ]

        def key(frame: pl.DataFrame, digits: int) -> pl.Series:
            return pack([frame[name] for name in ("node", "feature", "code")[:digits]], sizes[:digits])

        counts = counts.filter(key(counts, 2).is_in(key(batch, 2).unique().implode()))
        is_in_batch = key(counts, 3).is_in(key(batch, 3).implode())
        extent = counts["extent"].set(~is_in_batch & (counts["extent"] != VALUE), SHUT)
        kept = counts.with_columns(extent=extent).filter(extent != widest)
        both = pl.concat([kept, histograms.scale.with_weight(finer).select(kept.columns)], rechunk=True)
        if widest == BIN:
            return both[key(both, 3).arg_sort()]
        return both.sort(key(both, 3), pl.col("value").fill_null(0))


def _is_between_values() -> pl.Expr:
    return (_extent == VALUE) & (_extent.shift(-1) == VALUE)


def _code_extents(histograms: Histograms) -> pl.Series:
    features = histograms.rows.dataset.encoding.features
    return pl.Series([CODE if codes.kind == "quantile" else VALUE for codes in features], dtype=pl.Int8)
