"""The best cut of each feature, for a splitter that compares one feature with another, as C4.5 does.

A *table* is the counts of one feature at one node. Its bins are opened in up to two rounds, because a cut
between two bins shows only what may be hoped for: the values on its two sides may be too close to cut apart.

1. Open the bins that may reach that hope, and the bins at both ends, where the admissible cuts begin.
2. If a bin that was left shut may still tie with the best cut found, start again from that cut's gain.
"""

from collections.abc import Iterator

import polars as pl

from pltree.engine import plan
from pltree.engine.accelerations.bins.bounds import bounded_bins
from pltree.engine.accelerations.bins.cut_counting import UNCOUNTED, piece_ends
from pltree.engine.accelerations.bins.refinement import Refinement, runs_of_bins
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.admissible import NO_CUT
from pltree.engine.splitter import ByCategory, Splitter, in_plan_sizes
from pltree.engine.steps import Steps, with_nodes
from pltree.runtime.kernels import rows_where
from pltree.runtime.threads import in_threads

_ROUNDING = 3e-10  # A bound may be too low by so much, as a share of the node's cost.
_TABLE = "node", "feature"

_gain, _bound, _value, _tolerance = pl.col("gain"), pl.col("bound"), pl.col("value"), pl.col("tolerance")
_is_final, _is_shut = pl.col("is_final"), pl.col("may_be_cut") & ~pl.col("opens")

# What the scored bins of one opening show of each table, and how the findings of several openings combine.
_FINDINGS = {
    "best": (_gain.filter(_is_final).max(), pl.max),
    "most_in_shut": (_bound.filter(_is_shut).max(), pl.max),
    "fewest_cuts": (_is_final.sum().cast(pl.Int64), pl.max),
    "first": (_value.filter("is_value", "has_enough_up_to").min(), pl.min),
    "last": (_value.filter("is_value", "has_enough_from").max(), pl.max),
    "lowest": (_value.filter("is_value").min(), pl.min),
    "highest": (_value.filter("is_value").max(), pl.max),
}


class BestOfFeatures(Refinement):
    def __init__(self, histograms: Histograms, splitter: Splitter, nodes: pl.DataFrame) -> None:
        super().__init__(histograms, splitter, nodes)
        self._findings: list[pl.DataFrame] = []
        self._second_round: pl.DataFrame | None = None  # The `bar` that a bin of each table must then reach.

    def candidates(self, counts: pl.DataFrame, by_category: ByCategory) -> Iterator[pl.DataFrame]:
        """The cuts of features in quantile codes are UNCOUNTED. The others have a count for each value."""
        yield from by_category(self._nodes)
        features = self._histograms.layout.encoding.features
        in_quantiles = pl.Series([codes.kind == "quantile" for codes in features])[counts["feature"]]
        slices = in_plan_sizes(rows_where(counts, ~in_quantiles))
        plans = (plan.by_value(some.lazy(), self._nodes, self._splitter) for some in slices)
        yield from in_threads(plan.collect, plans, self._budget.threads)
        if in_quantiles.any():
            yield self._uncounted_cuts(rows_where(counts, in_quantiles))

    def _uncounted_cuts(self, counts: pl.DataFrame) -> pl.DataFrame:
        cuts, tables = list(self._cuts(counts)), self._tables()
        may_win = pl.max_horizontal("best", "most_in_shut") >= pl.col("least_gain") - _ROUNDING
        bar = pl.max_horizontal("best", "least_gain") - _tolerance - _ROUNDING
        again = tables.filter(may_win, pl.col("most_in_shut") >= bar).select(*_TABLE, bar=bar)
        if again.height:
            self._second_round = again
            cuts += self._cuts(counts.join(again, on=_TABLE, how="semi", maintain_order="left").rechunk())
            tables = self._tables()
        return plan.collect(
            pl.concat(cuts)
            .lazy()
            .join(tables.lazy().filter(pl.col("best") >= pl.col("least_gain") - _ROUNDING), on=_TABLE)
            .filter(_gain >= pl.col("best") - _tolerance)
            .join(piece_ends(counts, self._budget), on=_TABLE, how="left")
            .select(*plan.CUTS, "left_share", "right_share", *plan.RANGE, *UNCOUNTED)
        )

    def _tables(self) -> pl.DataFrame:
        """The findings so far, with the `least_gain` that a table's best cut needs in order to matter."""
        found = pl.concat(self._findings).lazy().group_by(_TABLE)
        return plan.collect(
            found.agg(combined(name) for name, (_, combined) in _FINDINGS.items())
            .pipe(with_nodes, self._nodes, ["tolerance", "impurity", "node_weight"])
            .with_columns(least_gain=self._splitter.least_gain(pl.col("fewest_cuts").clip(1)))
        )

    def _steps(self, *, has_missing: bool, may_open: bool) -> Steps:
        return bounded_bins(self._splitter, has_missing=has_missing, may_open=may_open)

    def _cuts(self, counts: pl.DataFrame) -> Iterator[pl.DataFrame]:
        bins = self._scored(counts, by_bin := runs_of_bins(counts), self._nodes).lazy()
        if self._second_round is None:
            opens = (_bound >= pl.col("hope")) | pl.col("is_at_end")
        else:
            bins, opens = bins.join(self._second_round.lazy(), on=_TABLE), _bound >= pl.col("bar")
        bins = plan.collect(bins.with_columns(opens=opens & pl.col("may_be_cut"))).lazy()
        findings = bins.group_by(_TABLE).agg(**{name: found for name, (found, _) in _FINDINGS.items()})
        is_near_best = (
            _gain >= pl.when(_is_final).then(_gain).otherwise(NO_CUT).max().over(_TABLE) - _tolerance
        )
        cuts = bins.filter(_is_final & is_near_best).select(*plan.CUTS, "left_share", "right_share")
        self._findings.append(plan.collect(findings))
        yield plan.collect(cuts)
        yield from self._cuts_inside(counts, by_bin, plan.collect(bins.filter("opens").select("bin"))["bin"])

    @property
    def _most_at_once(self) -> int:
        return self._budget.counts_in_one_run
