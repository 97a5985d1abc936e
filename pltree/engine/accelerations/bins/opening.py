"""The passes that open bins: they find the rows inside some bins or codes, and count them more finely."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.engine import plan
from pltree.engine.accelerations.bin_layout import VALUE, FeatureBins
from pltree.engine.accelerations.dense_counting import count_all_shards, count_by_node_and_key
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.rows import NodeRows
from pltree.engine.scale import Scale
from pltree.runtime.kernels import (
    cast_unchecked,
    frame_of,
    positions,
    repeated,
    stable_order,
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
    rows, finders = histograms.rows, _finders(histograms, bins, histograms.layout.bins)
    sizes = [bins.height, width, rows.n_classes]
    step = partial(_count_codes, finders, sizes, rows.dataset.budget.threads)
    sums = count_all_shards(rows, step).to_dict()
    which, offset, label = unpack(sums.pop("key"), sizes)
    own_width = histograms.layout.widths[bins["feature"]]
    first_code = (bins["code"] - 1) // own_width * own_width + 1
    counts = histograms.layout.describe_codes(bins["feature"][which], first_code[which] + offset)
    counts |= {"node": bins["node"][which], "bin": bins["bin"][which], "label": label}
    return histograms.scale.with_weight(pl.DataFrame(counts | sums))


def count_values_in(histograms: Histograms, codes: pl.DataFrame) -> pl.DataFrame:
    """The same for the single values inside some codes. One value and class may have several counts."""
    codes, rows = codes[stable_order(codes["feature"])], histograms.rows
    one_each = [FeatureBins(bins.n_codes) for bins in histograms.layout.bins]
    finders, budget = _finders(histograms, codes, one_each), rows.dataset.budget
    found = rows.reduce(partial(_count_values, finders, budget.threads), partial(_gathered, budget.counts))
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
class _Finder:
    """Finds the rows in some bins of one feature."""

    feature: int
    bins: FeatureBins
    nodes: pl.Series  # Those that have such bins.
    bins_by_node: pl.Series  # How many each has.
    first: int  # The number of this feature's first bin among those of all features.
    lookup: Lookup  # From a node's position in `nodes` and a bin, to 1 + the bin's number, or to 0.
    scale: Scale

    def find(self, rows: NodeRows) -> tuple[NodeRows, pl.Series, pl.Series]:
        """The rows, and for each the number of its bin and its code."""
        shard, chosen = rows.table, rows.runs.select(self.nodes)
        assert isinstance(shard, Shard)
        row = chosen.of(rows.columns["row"])
        code = shard.codes(self.feature, row)
        bins = self.bins.of(code)
        dtype = unsigned_dtype(len(self.nodes) * self.bins.count)
        first_key = cast_unchecked(positions(len(self.nodes)), dtype) * self.bins.count
        number = self.lookup[chosen.runs.spread(first_key) + cast_unchecked(bins, dtype)]
        found = true_positions(number > 0)
        runs = Runs(cast_unchecked(found.search_sorted(chosen.runs.offsets, "left"), pl.UInt32))
        source = found + runs.spread(chosen.sources - chosen.runs.starts)
        columns = {name: column[source] for name, column in rows.columns.items()}
        return (
            NodeRows(shard, columns, runs),
            cast_unchecked(number[found], pl.UInt32) + self.first - 1,
            code[found],
        )


def _finders(histograms: Histograms, wanted: pl.DataFrame, bins: list[FeatureBins]) -> list[_Finder]:
    """`wanted` is in order of feature, node and code."""
    dataset, features, finders = histograms.rows.dataset, Runs.of_equal(wanted["feature"]), []
    for first, length in zip(features.starts, features.sizes, strict=True):
        own = wanted.slice(first, length)
        feature, by_node = own["feature"][0], Runs.of_equal(own["node"])
        nodes = own["node"][by_node.starts]
        sizes = [len(nodes), bins[feature].count]
        keys = pack([by_node.ids, bins[feature].of(own["code"])], sizes)
        lookup = Lookup(keys, positions(length) + 1, size=sizes[0] * sizes[1], default=0, uses=dataset.n_rows)
        scale = histograms.scale.only(nodes)
        finders.append(_Finder(feature, bins[feature], nodes, by_node.sizes, first, lookup, scale))
    return finders


def _count_codes(finders: list[_Finder], sizes: list[int], threads: int, rows: NodeRows) -> pl.DataFrame:
    def count(finder: _Finder) -> pl.DataFrame:
        found, number, code = finder.find(rows)
        keys = pack([number, (code - 1) % finder.bins.width, finder.scale.objective.labels(found)], sizes)
        n_keys = finder.bins_by_node.cast(pl.Int64) * (sizes[1] * sizes[2])
        return count_by_node_and_key(keys, finder.scale.row_sums(found), found.runs, n_keys)

    return pl.concat(in_threads(count, finders, threads), rechunk=True)


def _count_values(finders: list[_Finder], threads: int, rows: NodeRows) -> pl.DataFrame:
    """COUNTS whose `node` is the number of the opened code. The caller looks up the real node from it."""

    def count(finder: _Finder) -> pl.DataFrame:
        found, number, _ = finder.find(rows)
        sums, label = finder.scale.row_sums(found), finder.scale.objective.labels(found)
        feature = repeated(finder.feature, len(number), pl.UInt32)
        keys = {
            "node": number,
            "feature": feature,
            "value": found.values(finder.feature),
            "label": label.cast(pl.UInt32),
        }
        # Grouping is skipped when the sampled values are all distinct, since it would not shrink the table.
        if keys["value"].head(_SAMPLE).n_unique() == min(_SAMPLE, len(number)):
            return frame_of(keys | {"n": repeated(1, len(number), pl.Int64)} | sums)
        return plan.count(pl.LazyFrame(keys | sums), sums).collect(engine="in-memory")

    return pl.concat(in_threads(count, finders, threads), rechunk=True)
