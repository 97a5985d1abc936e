"""Counting the rows of some nodes by code, or by *bin*: a range of neighbouring codes.

This stands behind `plan.count`. Node, bin and class are packed into one small key for each feature, which is
far quicker to group by than the plan's four columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.engine.accelerations.bin_layout import BinLayout, FeatureBins
from pltree.engine.accelerations.dense_counting import (
    add_up_by_key,
    count_all_shards,
    count_by_key,
    count_by_node_and_key,
    sum_by_sorting,
)
from pltree.engine.feature_runs import VALUES_TOGETHER, FeatureRuns
from pltree.engine.rows import CodeMatrix, NodeRows, Rows
from pltree.engine.scale import Scale
from pltree.runtime.kernels import (
    COUNTING_SORT_KEYS,
    Columns,
    cast_unchecked,
    frame_of,
    joined,
    joined_as,
    one_past_largest,
    positions,
    repeated,
    stable_order,
    tiled,
)
from pltree.runtime.keys import unpack, unsigned_dtype
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs, batches
from pltree.runtime.threads import in_threads

HISTOGRAMS = pl.Schema(
    {
        "key": pl.UInt64,  # The node, the place and the class, packed. The rows are in this order.
        "n": pl.Int64,  # As in COUNTS. The sums of `Scale.row_sums` follow.
    }
)

_FEW_ROWS = 16_000  # With no more, counting a feature costs less than the calls that it takes.
_WORTH_THREADS = 60_000  # With fewer rows, each call is over before another thread has woken.


@dataclass(frozen=True)
class Histograms:
    rows: Rows
    scale: Scale
    layout: BinLayout

    def groups_that_fit(self, nodes: pl.Series, n_rows: pl.Series) -> list[tuple[pl.Series, range]]:
        """Nodes of `n_rows` each, and the features to count at them, such that the counts fit the budget.

        The features are divided only where one node is too large.
        """
        features, limit, groups = self.features, self.rows.dataset.budget.counts, []
        for batch in batches((n_rows * len(features)).clip(None, self.keys_per_node), limit):
            per_bin, in_batch = len(nodes[batch]) * self.n_classes, int(n_rows[batch].sum())
            sizes = pl.Series([min(in_batch, n_bins * per_bin) for n_bins in self.layout.n_bins])
            groups += [(nodes[batch], features[some]) for some in batches(sizes, limit)]
        return groups

    def drawn_that_fit(self, drawn: pl.DataFrame, n_rows: pl.Series) -> list[pl.DataFrame]:
        """Divide DRAWN so that the counts of each piece fit the budget. `n_rows` is given for every node."""
        n_keys = self.layout.places.sizes.cast(pl.Int64)[drawn["feature"]] * self.n_classes
        sizes = n_rows[drawn["node"]].clip(None, n_keys)
        return [drawn[some] for some in batches(sizes, self.rows.dataset.budget.counts)]

    @property
    def features(self) -> range:
        return range(len(self.layout.bins))

    @property
    def n_classes(self) -> int:
        """Boosting counts by no class, even where its dataset has some."""
        return self.scale.objective.n_classes or 1

    @property
    def keys_per_node(self) -> int:
        return self.layout.places.n_rows * self.n_classes

    def count(self, nodes: pl.Series, features: Sequence[int], *, in_order: bool = True) -> pl.DataFrame:
        """HISTOGRAMS. Unless they are wanted `in_order`, they may come in any."""
        count = partial(self._step(nodes).in_shard, features, self.rows.dataset.budget.threads)
        return count_all_shards(self.rows, count) if in_order else self.rows.reduce(count, add_up_by_key)

    def count_drawn(self, drawn: pl.DataFrame) -> pl.DataFrame:
        """HISTOGRAMS of the features that are DRAWN at each node."""
        by_node, order = Runs.of_equal(drawn["node"]), stable_order(drawn["feature"])
        step = self._step(drawn["node"][by_node.starts]).drawn_in_shard
        threads = self.rows.dataset.budget.threads
        return count_all_shards(
            self.rows, partial(step, drawn["feature"][order], by_node.ids[order], threads)
        )

    def _step(self, nodes: pl.Series) -> "_Count":
        first_keys = (self.layout.places.offsets.cast(pl.UInt64) * self.n_classes).to_list()
        return _Count(nodes, self.scale.only(nodes), self.layout.bins, first_keys)

    def binned(self, histograms: pl.DataFrame) -> pl.DataFrame:
        """BINNED, from HISTOGRAMS."""
        sums = histograms.to_dict()
        node, place, label = unpack(
            sums.pop("key"), [self.rows.n_nodes, self.layout.places.n_rows, self.n_classes]
        )
        counts = {"node": node, **self.layout.describe_places(place), "label": label, **sums}
        return self.scale.with_weight(frame_of(counts))


@dataclass(frozen=True)
class _Count:
    """What a shard needs in order to count, which may have to be sent to a worker."""

    nodes: pl.Series
    scale: Scale
    bins: list[FeatureBins]
    first_keys: list[int]  # Of each feature, among the keys of one node, and then their number.

    def in_shard(self, features: Sequence[int], threads: int, rows: NodeRows) -> pl.DataFrame:
        rows = rows.only(self.nodes)
        shard, runs, objective = rows.table, rows.runs, self.scale.objective
        assert objective.n_classes is not None
        sums, n_classes, row = self.scale.row_sums(rows), objective.n_classes, rows.columns["row"]
        if sums or len(row) <= _FEW_ROWS:
            return self._in_groups(rows, sums, features, threads)
        is_every_row = runs.count == 1 and len(row) == shard.height and row.is_sorted()
        node_keys = self.nodes.cast(pl.UInt64) * self.first_keys[-1]

        @lru_cache(maxsize=2)
        def node_and_class(per_node: int) -> pl.Series:
            dtype = unsigned_dtype(runs.count * per_node)
            first_keys = runs.spread(cast_unchecked(positions(runs.count), dtype) * per_node)
            return first_keys + cast_unchecked(objective.labels(rows), dtype) if n_classes > 1 else first_keys

        def keys_of_node(feature: int) -> int:
            """Rounded up, so that features with about as many bins can share `node_and_class`."""
            return n_classes << (self.bins[feature].count - 1).bit_length()

        def count(feature: int) -> pl.DataFrame:
            """Counts by a short key of the feature's own, and then turns that into the key of HISTOGRAMS."""
            per_node = keys_of_node(feature)
            rest = node_and_class(per_node)
            bins = cast_unchecked(self._bins(shard, feature, None if is_every_row else row), rest.dtype)
            keys = (bins * n_classes if n_classes > 1 else bins) + rest
            n_keys = repeated(per_node, runs.count, pl.Int64)
            counts = count_by_node_and_key(keys, {}, runs, n_keys)
            slot, own = unpack(counts["key"].rechunk(), [runs.count, per_node])
            return counts.replace_column(0, ((node_keys + self.first_keys[feature])[slot] + own).alias("key"))

        return pl.concat(in_threads(count, sorted(features, key=keys_of_node), threads), rechunk=True)

    def drawn_in_shard(
        self, feature: pl.Series, node: pl.Series, threads: int, rows: NodeRows
    ) -> pl.DataFrame:
        """Count each `feature` at the `node` beside it, which is a position in `nodes`."""
        rows, objective = rows.only(self.nodes), self.scale.objective
        sums, n_classes = self.scale.row_sums(rows), objective.n_classes or 1
        dtype = unsigned_dtype(one_past_largest(self.nodes) * self.first_keys[-1])
        of_node = cast_unchecked(self.nodes, dtype)[node] * self.first_keys[-1]
        first_key = of_node + pl.Series(self.first_keys[:-1], dtype=dtype)[feature]

        def count(group: FeatureRuns) -> pl.DataFrame:
            chosen, n_keys = group.chosen, max(self._n_keys([each]) for each in group.features)
            bins = group.of_each_feature(partial(self._bins, rows.table), chosen.of(rows.columns["row"]))
            own = joined_as(bins, unsigned_dtype(n_keys))
            if n_classes > 1:
                own = own * n_classes + cast_unchecked(chosen.of(objective.labels(rows)), own.dtype)
            keys = chosen.runs.spread(first_key[group.pairs]) + cast_unchecked(own, dtype)
            of_rows = {name: chosen.of(column) for name, column in sums.items()}
            if sums and n_keys <= COUNTING_SORT_KEYS:
                counts = sum_by_sorting(keys, of_rows, own)
            else:
                counts = count_by_key(keys, of_rows)
            return counts.replace_column(0, cast_unchecked(counts["key"], pl.UInt64))

        groups = FeatureRuns.in_groups(rows.runs, feature, node)
        return pl.concat(in_threads(count, groups, threads), rechunk=True)

    def _in_groups(
        self, rows: NodeRows, sums: Columns, features: Sequence[int], threads: int
    ) -> pl.DataFrame:
        """The way to count rows that have sums, or that are too few to repay the calls for each feature."""
        per_node, n_rows = self.first_keys[-1], rows.runs.n_rows
        dtype = unsigned_dtype(one_past_largest(self.nodes) * per_node)
        of_node = rows.runs.spread(cast_unchecked(self.nodes, dtype) * per_node)
        groups = self._groups(features, n_rows, has_sums=bool(sums))
        count = partial(self._together, rows, sums, of_node)
        return pl.concat(in_threads(count, groups, threads if n_rows > _WORTH_THREADS else 1), rechunk=True)

    def _groups(self, features: Sequence[int], n_rows: int, *, has_sums: bool) -> list[Sequence[int]]:
        """Features to count together. With sums, their keys are to be few enough for a counting sort."""
        # Each feature is charged at least this many keys, so that a group has about VALUES_TOGETHER values.
        share = COUNTING_SORT_KEYS * n_rows // VALUES_TOGETHER + 1
        sizes = [max(share, self._n_keys([feature])) if has_sums else share for feature in features]
        return [features[some] for some in batches(pl.Series(sizes), COUNTING_SORT_KEYS)]

    def _n_keys(self, features: Sequence[int]) -> int:
        return self.first_keys[features[-1] + 1] - self.first_keys[features[0]]

    def _together(
        self, rows: NodeRows, sums: Columns, of_node: pl.Series, features: Sequence[int]
    ) -> pl.DataFrame:
        """Count several features in one step. `of_node` has the first key of each row's node."""
        objective, row, times = self.scale.objective, rows.columns["row"], len(features)
        n_classes, first_key = objective.n_classes or 1, self.first_keys[features[0]]
        dtype = unsigned_dtype(max(self._n_keys(features) - 1, n_classes))
        labels = cast_unchecked(objective.labels(rows), dtype) if n_classes > 1 else None

        def keys_of(feature: int) -> pl.Series:
            bins = cast_unchecked(self._bins(rows.table, feature, row), dtype)
            own = bins if labels is None else bins * n_classes + labels
            return own if feature == features[0] else own + (self.first_keys[feature] - first_key)

        within_node = joined(map(keys_of, features))
        keys = tiled(of_node, times) + cast_unchecked(within_node, of_node.dtype)
        if sums and self._n_keys(features) <= COUNTING_SORT_KEYS:
            # The rows are in order of node, so a stable sort by the rest of the key groups equal keys.
            counts = sum_by_sorting(keys, sums, within_node, times)
        else:
            counts = count_by_key(keys, {k: tiled(c, times) for k, c in sums.items()})
        return counts.replace_column(0, cast_unchecked(counts["key"], pl.UInt64) + first_key)

    def _bins(self, shard: Shard | Matrix, feature: int, row: pl.Series | None) -> pl.Series:
        assert isinstance(shard, Shard | CodeMatrix)
        return self.bins[feature].of(shard.codes(feature, row))
