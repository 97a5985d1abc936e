"""Counting the rows of some nodes by code, or by *bin*: a range of neighbouring codes.

This stands behind `plan.count`. Node, bin and class are packed into one small key for each feature, which is
far quicker to group by than the plan's four columns. The bins of all features are numbered in one sequence,
and a bin's number there is its *place*.

Bins and codes are two steps of evenly spaced quantiles. Opening a bin then needs no raw values, and long
tails do no harm: closer edges in the tails opened no fewer rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.engine.accelerations.dense_counting import count_all_shards, count_by_key, count_by_node_and_key
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.scale import Scale
from pltree.engine.splitter import CutRule
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    joined,
    or_else,
    positions,
    repeated,
    take_rows,
    tiled,
)
from pltree.runtime.keys import unpack, unsigned_dtype
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads

HISTOGRAMS = pl.Schema(
    {
        "key": pl.UInt64,  # The node, the place and the class, packed. The rows are in this order.
        "n": pl.Int64,  # As in COUNTS. The sums of `Scale.row_sums` follow.
    }
)
# These are COUNTS, in order, with two more columns. Their `value` is that of `code`, and 0 if missing.
BINNED = pl.Schema(
    {
        "code": pl.UInt32,  # The last code of the bin. It is 0 for the missing values.
        "extent": pl.Int8,  # How many values the count may stand for: one of the following.
    }
)
SHUT = -1  # Several, but it is not to be opened: it has been ruled out, or is left to another batch.
VALUE = 0  # One, or the missing ones, or a bin of `max_bins` that may not be cut.
CODE = 1  # Those of one quantile code.
BIN = 2  # Those of several codes.

_FEW_ROWS = 16_000  # With no more, counting a feature costs less than the calls that it takes.
_VALUES_TOGETHER = 100_000
_LEAST_BINS, _ROWS_PER_BIN = 32, 1_500  # In a short table, more bins would cost more than they rule out.


def n_bins(n_codes: int, width: int) -> int:
    return -(-(n_codes - 1) // width) + 1


def bin_of(codes: pl.Series, n_codes: int, width: int) -> pl.Series:
    """Rounds up, so that code 0, the missing values, has a bin to itself.

    >>> bin_of(pl.Series([0, 1, 4, 5, 255], dtype=pl.UInt8), 256, 4).to_list()
    [0, 1, 1, 2, 64]
    """
    if width == 1:
        return codes
    return (cast_unchecked(codes, unsigned_dtype(n_codes + width)) + (width - 1)) // width


@dataclass(frozen=True)
class Histograms:
    rows: Rows
    scale: Scale
    features: list[int]  # Those that are counted here. The plan counts the others by value.
    widths: list[int]  # For every feature, the number of codes in a bin.

    @classmethod
    def of(cls, rows: Rows, scale: Scale, rule: CutRule | None) -> "Histograms":
        every, has_bins = rows.dataset.encoding.features, rows.accelerates("bins")
        is_wanted = has_bins or rows.accelerates("dense_counting") or rows.accelerates("subtraction")
        features = [
            i for i, codes in enumerate(every) if is_wanted and (has_bins or codes.kind != "quantile")
        ]
        # Where each feature's cuts must all be counted, wide bins could rule nothing out.
        is_wide = has_bins and rule is not None and not rule.by_feature
        most_bins = min(rows.dataset.budget.bins, max(_LEAST_BINS, rows.dataset.n_rows // _ROWS_PER_BIN))
        widths = [
            _width(codes.count, most_bins) if is_wide and codes.kind != "category" else 1 for codes in every
        ]
        return cls(rows, scale, features, widths)

    @cached_property
    def n_bins(self) -> list[int]:
        return list(map(n_bins, self.rows.dataset.encoding.n_codes, self.widths))

    def most_counts(self, n_rows: pl.Series) -> pl.Series:
        """For nodes of so many rows, how many rows their counts can have at most."""
        by_bins = sum(self.n_bins[feature] for feature in self.features) * self.rows.n_classes
        return (n_rows * len(self.features)).clip(None, by_bins)

    def most_counts_by_feature(self, n_rows: int, n_nodes: int) -> pl.Series:
        return pl.Series([min(n_rows, n_nodes * self.n_bins[f] * self.rows.n_classes) for f in self.features])

    @cached_property
    def places(self) -> Runs:
        """The places of each feature."""
        return Runs.of_sizes(pl.Series(self.n_bins))

    @property
    def keys_per_node(self) -> int:
        return self.places.n_rows * self.rows.n_classes

    @property
    def is_dense(self) -> bool:
        return self.rows.accelerates("dense_counting")

    def count(self, nodes: pl.Series, features: Sequence[int]) -> pl.DataFrame:
        """HISTOGRAMS."""
        count = partial(self._step(nodes).in_shard, features, self.rows.dataset.budget.threads)
        return count_all_shards(self.rows, count)

    def count_drawn(self, drawn: pl.DataFrame) -> pl.DataFrame:
        """The same for the features that are DRAWN at each node."""
        by_feature = drawn.partition_by("feature")
        steps = [partial(self._step(own["node"]).in_shard, [own["feature"][0]], 1) for own in by_feature]
        return count_all_shards(self.rows, partial(_in_steps, steps, self.rows.dataset.budget.threads))

    def _step(self, nodes: pl.Series) -> "_Count":
        first_keys = (self.places.starts.cast(pl.UInt64) * self.rows.n_classes).to_list()
        return _Count(
            nodes,
            self.scale.only(nodes),
            self.widths,
            self.n_bins,
            first_keys,
            self.keys_per_node,
            self.is_dense,
        )

    def binned(self, histograms: pl.DataFrame) -> pl.DataFrame:
        """BINNED, from HISTOGRAMS."""
        sums = histograms.to_dict()
        node, place, label = unpack(
            sums.pop("key"), [self.rows.n_nodes, self.places.n_rows, self.rows.n_classes]
        )
        counts = {"node": node, **self._of_places(place), "label": label, **sums}
        return self.scale.with_weight(pl.DataFrame(counts))

    def described(self, feature: pl.Series, code: pl.Series) -> Columns:
        """The columns of BINNED that tell single codes."""
        encoding = self.rows.dataset.encoding
        extents = pl.Series(
            [CODE if c.kind == "quantile" else VALUE for c in encoding.features], dtype=pl.Int8
        )
        value, extent = encoding.value_of(feature, code), extents[feature].set(code == 0, VALUE)
        return {"feature": feature, "code": code, "value": or_else(value, 0), "extent": extent}

    def _of_places(self, place: pl.Series) -> Columns:
        """The same for bins. Each is described once, unless that is more work than describing each count."""
        if len(place) > self.places.n_rows:
            return take_rows(self._of_places(positions(self.places.n_rows)), place)
        feature = cast_unchecked(self.places.ends.search_sorted(place, "right"), pl.UInt32)
        width = pl.Series(self.widths, dtype=pl.UInt32)[feature]
        code = (place - self.places.starts[feature]) * width
        last = self.rows.dataset.encoding.n_codes[feature] - 1
        columns = self.described(feature, code.zip_with(code < last, last))
        return columns | {"extent": columns["extent"].set((width > 1) & (code > 0), BIN)}


@dataclass(frozen=True)
class _Count:
    """What a shard needs in order to count, which may have to be sent to a worker."""

    nodes: pl.Series
    scale: Scale
    widths: list[int]
    n_bins: list[int]
    first_keys: list[int]  # Of each feature, among the keys of one node.
    keys_per_node: int
    is_dense: bool

    def in_shard(self, features: Sequence[int], threads: int, rows: NodeRows) -> pl.DataFrame:
        rows = rows.only(self.nodes)
        shard, runs, objective = rows.table, rows.runs, self.scale.objective
        assert isinstance(shard, Shard) and objective.n_classes is not None
        sums, n_classes = self.scale.row_sums(rows), objective.n_classes
        row = rows.columns["row"]
        if len(row) <= _FEW_ROWS:
            step = _VALUES_TOGETHER // max(1, len(row))
            groups = [features[start : start + step] for start in range(0, len(features), step)]
            return pl.concat(in_threads(partial(self._together, rows, sums), groups, threads), rechunk=True)
        is_every_row = runs.count == 1 and len(row) == shard.height and row.is_sorted()
        node_keys = self.nodes.cast(pl.UInt64) * self.keys_per_node

        @lru_cache(maxsize=2)
        def node_and_class(per_node: int) -> pl.Series:
            dtype = unsigned_dtype(runs.count * per_node)
            first_keys = runs.spread(cast_unchecked(positions(runs.count), dtype) * per_node)
            return first_keys + cast_unchecked(objective.labels(rows), dtype) if n_classes > 1 else first_keys

        def keys_of_node(feature: int) -> int:
            """Rounded up, so that features with about as many bins can share `node_and_class`."""
            return n_classes << (self.n_bins[feature] - 1).bit_length()

        def count(feature: int) -> pl.DataFrame:
            """Counts by a short key of the feature's own, and then turns that into the key of HISTOGRAMS."""
            per_node = keys_of_node(feature)
            rest = node_and_class(per_node)
            bins = cast_unchecked(self._bins(shard, feature, None if is_every_row else row), rest.dtype)
            keys = (bins * n_classes if n_classes > 1 else bins) + rest
            n_keys = repeated(per_node, runs.count, pl.Int64)
            counts = pl.concat(count_by_node_and_key(keys, sums, runs, n_keys, is_dense=self.is_dense))
            slot, own = unpack(counts["key"].rechunk(), [runs.count, per_node])
            return counts.replace_column(0, ((node_keys + self.first_keys[feature])[slot] + own).alias("key"))

        return pl.concat(in_threads(count, sorted(features, key=keys_of_node), threads), rechunk=True)

    def _together(self, rows: NodeRows, sums: Columns, features: Sequence[int]) -> pl.DataFrame:
        """Counts several features in one step, by the key of HISTOGRAMS itself."""
        shard, objective, times = rows.table, self.scale.objective, len(features)
        assert isinstance(shard, Shard) and objective.n_classes is not None
        bins = joined(self._bins(shard, each, rows.columns["row"]).cast(pl.UInt64) for each in features)
        first_keys = pl.Series([self.first_keys[each] for each in features], dtype=pl.UInt64)
        of_row = rows.runs.spread(self.nodes.cast(pl.UInt64) * self.keys_per_node) + objective.labels(rows)
        of_feature = Runs.of_one_size(times, rows.runs.n_rows).spread(first_keys)
        keys = tiled(of_row, times) + of_feature + bins * objective.n_classes
        return count_by_key(keys, {name: tiled(c, times) for name, c in sums.items()}, is_dense=self.is_dense)

    def _bins(self, shard: Shard, feature: int, row: pl.Series | None) -> pl.Series:
        return bin_of(shard.codes(feature, row), shard.encoding.features[feature].count, self.widths[feature])


def _in_steps(steps: list[partial[pl.DataFrame]], threads: int, rows: NodeRows) -> pl.DataFrame:
    return pl.concat(in_threads(lambda step: step(rows), steps, threads), rechunk=True)


def _width(n_codes: int, most_bins: int) -> int:
    """The least power of two that joins the codes of present values into no more than `most_bins`."""
    return 1 << (-(-(n_codes - 1) // most_bins) - 1).bit_length()
