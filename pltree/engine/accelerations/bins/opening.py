"""The passes that open bins: they find the rows inside some bins or codes, and count them more finely."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.engine import plan
from pltree.engine.accelerations.bin_layout import VALUE, FeatureBins
from pltree.engine.accelerations.dense_counting import count_all_shards, count_by_node_and_key
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.feature_runs import FeatureRuns
from pltree.engine.rows import NodeRows
from pltree.engine.scale import Scale
from pltree.runtime.kernels import (
    cast_unchecked,
    frame_of,
    joined,
    joined_as,
    positions,
    repeated,
    stable_order,
    sums_before,
    take_rows,
    true_positions,
)
from pltree.runtime.keys import Lookup, pack, unpack, unsigned_dtype
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads

_SAMPLE = 100  # The first values of an opened code, which show whether its values recur.


def count_codes_in(histograms: Histograms, bins: pl.DataFrame) -> pl.DataFrame:
    """BINNED counts of the single codes inside some bins that are TO_OPEN, each with its `bin`."""
    bins, width = bins[stable_order(bins["feature"])], histograms.layout.widest
    rows, finder = histograms.rows, _Finder.of(histograms, bins, histograms.layout.bins)
    own_width = histograms.layout.widths[bins["feature"]]
    first_code = (bins["code"] - 1) // own_width * own_width + 1
    sizes = [bins.height, width, rows.n_classes]
    step = partial(finder.in_shard, partial(_count_codes, first_code, sizes))
    sums = count_all_shards(rows, step).to_dict()
    which, offset, label = unpack(sums.pop("key"), sizes)
    counts = histograms.layout.describe_codes(bins["feature"][which], first_code[which] + offset)
    counts |= {"node": bins["node"][which], "bin": bins["bin"][which], "label": label}
    return histograms.scale.with_weight(pl.DataFrame(counts | sums))


def count_values_in(histograms: Histograms, codes: pl.DataFrame) -> pl.DataFrame:
    """The same for the single values inside some codes. One value and class may have several counts."""
    codes, rows = codes[stable_order(codes["feature"])], histograms.rows
    one_each = [FeatureBins(bins.n_codes) for bins in histograms.layout.bins]
    step = partial(_Finder.of(histograms, codes, one_each).in_shard, _count_values)
    found = rows.reduce(step, partial(_gathered, rows.dataset.budget.counts))
    counts = take_rows(found.drop("feature").rechunk().to_dict(), stable_order(found["value"]))
    which = counts["node"]
    counts |= take_rows(codes["node", "feature", "code", "bin"].to_dict(), which)
    return histograms.scale.with_weight(
        pl.DataFrame(counts | {"extent": repeated(VALUE, len(which), pl.Int8)})
    )


def _gathered(most: int, counts: list[pl.DataFrame]) -> pl.DataFrame:
    """The shards' counts together. Few have the same value, so they are added up only to save memory."""
    return plan.add_up(counts) if sum(map(len, counts)) > most else pl.concat(counts)


@dataclass(frozen=True)
class _Found:
    """The rows in the wanted bins of a few features, with a run for each feature at each node."""

    group: FeatureRuns
    rows: NodeRows
    scale: Scale
    n_bins: pl.Series  # How many bins each run has.
    number: pl.Series  # Of each row's bin, among those that are wanted.
    code: pl.Series


@dataclass(frozen=True)
class _Finder:
    """Finds the rows in some bins. Its columns have a row for each *pair* of a feature and a node."""

    bins: list[FeatureBins]
    feature: pl.Series
    node: pl.Series
    wanted: Runs  # The numbers of each pair's bins.
    first_key: pl.Series
    lookup: Lookup  # From `first_key` plus a bin, to 1 + the bin's place in its pair, or to 0.
    scale: Scale
    threads: int

    @classmethod
    def of(cls, histograms: Histograms, wanted: pl.DataFrame, bins: list[FeatureBins]) -> "_Finder":
        """`wanted` is in order of feature, node and code."""
        dataset, pairs = histograms.rows.dataset, Runs.of_equal(wanted["feature"], wanted["node"])
        feature, node = wanted["feature"][pairs.starts], wanted["node"][pairs.starts]
        first_keys = sums_before(pl.Series([each.count for each in bins], dtype=pl.UInt64)[feature])
        size, by_feature = first_keys[-1], Runs.of_equal(wanted["feature"])
        first_key = cast_unchecked(first_keys.head(-1), unsigned_dtype(size))
        own = [
            bins[wanted["feature"][start]].of(wanted["code"].slice(start, length))
            for start, length in zip(by_feature.starts, by_feature.sizes, strict=True)
        ]
        keys = pairs.spread(first_key) + joined_as(own, first_key.dtype)
        uses = dataset.n_rows * by_feature.count
        lookup = Lookup(keys, pairs.ranks + 1, size=size, default=0, uses=uses)
        scale, threads = histograms.scale.only(node), dataset.budget.threads
        return cls(bins, feature, node, pairs, first_key, lookup, scale, threads)

    def in_shard(self, count: Callable[[_Found], pl.DataFrame], rows: NodeRows) -> pl.DataFrame:
        groups = FeatureRuns.in_groups(rows.runs, self.feature, self.node)
        counts = in_threads(lambda group: count(self._find(rows, group)), groups, self.threads)
        return pl.concat(counts, rechunk=True)

    def _find(self, rows: NodeRows, group: FeatureRuns) -> _Found:
        shard, chosen = rows.table, group.chosen
        assert isinstance(shard, Shard)
        codes = group.of_each_feature(shard.codes, chosen.of(rows.columns["row"]))
        bins = [self.bins[feature].of(own) for feature, own in zip(group.features, codes, strict=True)]
        first_key = chosen.runs.spread(self.first_key[group.pairs])
        place = self.lookup[first_key + joined_as(bins, first_key.dtype)]
        found = true_positions(place > 0)
        runs = chosen.runs.keeping(found)
        source = found + runs.spread(chosen.sources - chosen.runs.starts)
        code = joined_as(codes, unsigned_dtype(max(self.bins[each].n_codes for each in group.features)))
        return _Found(
            group,
            NodeRows(shard, take_rows(rows.columns, source), runs),
            self.scale.only(positions(len(self.node))[group.pairs]),
            self.wanted.sizes[group.pairs],
            runs.spread(self.wanted.starts[group.pairs]) + cast_unchecked(place[found], pl.UInt32) - 1,
            cast_unchecked(code[found], pl.UInt32),
        )


def _count_codes(first_code: pl.Series, sizes: list[int], found: _Found) -> pl.DataFrame:
    rows, number = found.rows, found.number
    keys = pack([number, found.code - first_code[number], found.scale.objective.labels(rows)], sizes)
    n_keys = found.n_bins.cast(pl.Int64) * (sizes[1] * sizes[2])
    return count_by_node_and_key(keys, found.scale.row_sums(rows), rows.runs, n_keys)


def _count_values(found: _Found) -> pl.DataFrame:
    """COUNTS whose `node` is the number of the opened code. The caller looks up its node and feature."""
    rows, number = found.rows, found.number
    sums = found.scale.row_sums(rows)
    values = found.group.of_each_feature(rows.table.values, rows.columns["row"], rows.runs)
    keys = {
        "node": number,
        "feature": repeated(0, len(number), pl.UInt32),  # It only fills the place that `plan.count` expects.
        "value": joined(values),
        "label": found.scale.objective.labels(rows).cast(pl.UInt32),
    }
    # Grouping is skipped when the sampled values are all distinct, since it would not shrink the table.
    if all(own.head(_SAMPLE).n_unique() == min(_SAMPLE, len(own)) for own in values):
        return frame_of(keys | {"n": repeated(1, len(number), pl.Int64)} | sums)
    return plan.count(pl.LazyFrame(keys | sums), sums).collect(engine="in-memory")
