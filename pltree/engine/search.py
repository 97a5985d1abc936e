"""Running the plan on the rows of one depth, with the accelerations that stand behind its steps.

Rows are counted shard by shard and the counts are added up, so the same search serves memory, disk and a
cluster. Where the counts would not fit the budget, a few nodes or features are searched at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.engine import plan
from pltree.engine.accelerations.bin_layout import BinLayout
from pltree.engine.accelerations.bins.by_feature import BestOfFeatures
from pltree.engine.accelerations.bins.cut_counting import UNCOUNTED, with_counted_cuts
from pltree.engine.accelerations.bins.refinement import BestOfNodes
from pltree.engine.accelerations.category_bounds import hopeful_categories
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.accelerations.subtraction import Subtraction
from pltree.engine.category_penalty import LAST_RESORT
from pltree.engine.feature_sampling import DRAWN
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.scale import Scale
from pltree.engine.splitter import SPLITS, Splits, Splitter, in_plan_sizes
from pltree.runtime.kernels import frame_of, rows_where, true_positions
from pltree.runtime.threads import in_threads


class Search:
    """Finds the splits of one depth after another, by the plain plan.

    A subclass finds the same candidates sooner, and may keep what helps with the next depth.
    """

    def __init__(self, splitter: Splitter) -> None:
        self.splitter = splitter
        self.counts_per_node = 0.0  # How many counts of bins and codes it scored at the last depth.
        # DRAWN, if only some features are to be searched at each node.
        self.drawn: pl.DataFrame | None = None

    def best_splits(self, rows: Rows, nodes: pl.DataFrame) -> Splits:
        """`nodes` has the SUMMARY and the state of every node of the depth, and whether it `is_open`."""
        scale = self.scale(rows, nodes)
        for_plan = scale.for_plan(nodes, self.splitter.reads_state)
        search = self.candidates if self.splitter.sampler is None else self._drawn_candidates
        found = [frame for frame in search(rows, nodes, scale, for_plan) if frame.height]
        if not found:
            return Splits(SPLITS.to_frame())
        candidates = pl.concat(
            [self.splitter.no_candidates(rows.dataset.encoding.value_dtype), *found], how="diagonal"
        )
        if set(UNCOUNTED) <= set(candidates.columns):
            candidates = with_counted_cuts(candidates, rows, self.splitter, for_plan, nodes["n_rows"])
        return self.splitter.splits(plan.collect(self.splitter.best(candidates.lazy(), for_plan)))

    def _drawn_candidates(
        self, rows: Rows, nodes: pl.DataFrame, scale: Scale, for_plan: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """The candidates of each node's drawn features. A node that gets none tries its other features."""
        sampler, seeds, has_none = self.splitter.sampler, nodes["seed"], nodes["is_open"].clone()
        assert sampler is not None
        for draw in sampler.drawn, sampler.undrawn:
            if has_none.any():
                self.drawn = draw(true_positions(has_none), seeds)
                searched = frame_of(nodes.to_dict() | {"is_open": has_none.clone()})
                for found in filter(
                    len, map(_without_last_resorts, self.candidates(rows, searched, scale, for_plan))
                ):
                    has_none.scatter(found["node"], False)
                    yield found.hstack(
                        [sampler.priorities(seeds[found["node"]], found["feature"]).alias("priority")]
                    )

    def scale(self, rows: Rows, nodes: pl.DataFrame) -> Scale:
        return Scale.of(nodes, self.splitter.objective, rows.is_weighted)

    def candidates(
        self, rows: Rows, nodes: pl.DataFrame, scale: Scale, for_plan: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """Some of the plan's candidates, among which is each that `best` would choose from them all."""
        searched, features = true_positions(nodes["is_open"]), range(len(self.splitter.is_nominal))
        counts = rows.reduce(partial(_count_values, searched, features, scale.only(searched)), plan.add_up)
        counts = counts if self.drawn is None else counts.join(self.drawn, on=DRAWN.names(), how="semi")
        self.counts_per_node = counts.height / len(searched)
        yield plan.collect(plan.candidates(scale.with_weight(counts).lazy(), for_plan, self.splitter))

    def follow(self, parent: pl.Series, branch: pl.Series) -> None:
        """Called after routing, with the parent and the branch of each node of the next depth."""

    def make_room(self) -> None:
        """Free what has no share of the budget, since some subtrees are about to be grown in memory."""


class Counting(Search):
    """The search for large nodes: it counts the rows of each shard by bin, and scores the counts."""

    def __init__(self, splitter: Splitter, dataset: Dataset) -> None:
        super().__init__(splitter)
        self._layout = BinLayout.of(dataset, splitter.cut_rule, has_bounds=splitter.objective.has_bounds)
        self._subtraction, self._n_counts = Subtraction(), 0

    def scale(self, rows: Rows, nodes: pl.DataFrame) -> Scale:
        return self._subtraction.prepare(nodes, super().scale(rows, nodes))

    def follow(self, parent: pl.Series, branch: pl.Series) -> None:
        self._subtraction.follow(parent)

    def candidates(
        self, rows: Rows, nodes: pl.DataFrame, scale: Scale, for_plan: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        histograms, open_nodes = Histograms(rows, scale, self._layout), true_positions(nodes["is_open"])
        self._n_counts = 0
        for counts in self._counts(histograms, nodes, open_nodes):
            yield from self._candidates_of(histograms.binned(counts), histograms, for_plan)
        self.counts_per_node = self._n_counts / len(open_nodes)

    def _counts(
        self, histograms: Histograms, nodes: pl.DataFrame, open_nodes: pl.Series
    ) -> Iterable[pl.DataFrame]:
        """The HISTOGRAMS of the open nodes, as many at a time as fit the budget."""
        if self.drawn is not None:
            return map(histograms.count_drawn, histograms.drawn_that_fit(self.drawn, nodes["n_rows"]))
        groups = histograms.groups_that_fit(open_nodes, nodes["n_rows"][open_nodes])
        if len(groups) == 1 and histograms.rows.accelerates("subtraction"):
            return [self._subtraction.count(histograms, nodes)]
        return starmap(histograms.count, groups)

    def _candidates_of(
        self, counts: pl.DataFrame, histograms: Histograms, nodes: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """The candidates of BINNED counts."""
        splitter, threads = self.splitter, histograms.rows.dataset.budget.threads
        self._n_counts += counts.height
        is_nominal = splitter.is_nominal[counts["feature"]]
        nominal, ordered = rows_where(counts, is_nominal), rows_where(counts, ~is_nominal)
        by_category = partial(category_candidates, nominal, splitter=splitter, threads=threads)
        if ordered.is_empty():
            yield from by_category(nodes)
        elif splitter.objective.has_bounds:
            assert splitter.cut_rule is not None
            refinement = (BestOfFeatures if splitter.cut_rule.by_feature else BestOfNodes)(
                histograms, splitter, nodes
            )
            yield from refinement.candidates(ordered, by_category)
            self._n_counts += refinement.n_counts
        else:
            steps = plan.cuts(splitter, has_missing=ordered["value"].has_nulls())
            plans = [some.lazy().pipe(steps, nodes) for some in in_plan_sizes(ordered)]
            plans += splitter.category_plans(nominal, nodes) if nominal.height else []
            yield from in_threads(plan.collect, plans, threads)


def _without_last_resorts(candidates: pl.DataFrame) -> pl.DataFrame:
    """A forest's node has other features to try, and its tree need not fit every row."""
    return rows_where(candidates, candidates["gain"] > LAST_RESORT / 2) if candidates.height else candidates


def category_candidates(
    counts: pl.DataFrame, nodes: pl.DataFrame, splitter: Splitter, threads: int
) -> Iterator[pl.DataFrame]:
    """The shortlisted candidates of nominal features, from their COUNTS. `nodes` may have what is KNOWN."""
    if "known_gain" in nodes.columns and counts.height:
        counts = hopeful_categories(counts, nodes, splitter)
    return in_threads(plan.collect, splitter.category_plans(counts, nodes) if counts.height else [], threads)


def _count_values(nodes: pl.Series, features: Sequence[int], scale: Scale, rows: NodeRows) -> pl.DataFrame:
    rows = rows.only(nodes)
    sums = scale.row_sums(rows)
    kept = {"node": rows.runs.spread(nodes), "label": scale.objective.labels(rows).cast(pl.UInt32), **sums}
    wide = pl.LazyFrame(kept | {str(feature): rows.values(feature) for feature in features})
    return wide.pipe(plan.one_row_for_each_value, features, kept).pipe(plan.count, sums).collect()
