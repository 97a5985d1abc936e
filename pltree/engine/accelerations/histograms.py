"""Counting the rows of some nodes by code, or by *bin*: a range of neighbouring codes.

This stands behind `plan.count`. Node, bin and class are packed into one small key for each feature, which is
far quicker to group by than the plan's four columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.engine.accelerations.dense_counting import add_up, count_by_node_and_key
from pltree.engine.fixed_point import Scale
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.splitter import CutRule
from pltree.runtime.kernels import cast_unchecked, positions, repeated
from pltree.runtime.keys import pack, unpack, unsigned_dtype
from pltree.runtime.threads import in_threads

HISTOGRAMS = pl.Schema(
    {
        "node": pl.UInt32,  # As in COUNTS.
        "feature": pl.UInt32,  # As in COUNTS.
        "bin": pl.UInt32,  # 0 for the missing values. It is the code itself where bins are one code wide.
        "label": pl.UInt32,  # As in COUNTS.
        "n": pl.Int64,  # As in COUNTS. The sums of `Scale.row_sums` follow.
    }
)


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
        widths = [
            _width(codes.count, rows.dataset.budget.bins) if is_wide and codes.kind != "category" else 1
            for codes in every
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

    def count(self, nodes: pl.Series, features: Sequence[int]) -> pl.DataFrame:
        """HISTOGRAMS, in no order."""
        n_classes, budget = self.rows.n_classes, self.rows.dataset.budget
        stride = len(nodes) * max(self.n_bins) * n_classes
        step = _Count(
            nodes,
            self.scale.only(nodes),
            self.widths,
            self.n_bins,
            stride,
            self.rows.accelerates("dense_counting"),
        )
        counts = self.rows.reduce(partial(step.in_shard, features, budget.threads), add_up)
        feature, key = counts["key"] // stride, counts.drop_in_place("key") % stride
        bins = pl.Series(self.n_bins, dtype=pl.UInt32)[feature]
        slot, bin_, label = unpack(key, [len(nodes), bins, n_classes])
        keys = {
            "node": nodes[slot],
            "feature": cast_unchecked(feature, pl.UInt32),
            "bin": bin_,
            "label": label,
        }
        return pl.DataFrame(keys | counts.to_dict())

    def key_of(self, counts: pl.DataFrame) -> pl.Series:
        """One integer that puts HISTOGRAMS in order."""
        return pack([counts[name] for name in ("node", "feature", "bin", "label")], self.key_sizes)

    @property
    def key_sizes(self) -> list[int]:
        return [self.rows.n_nodes, len(self.widths), max(self.n_bins), self.rows.n_classes]

    def for_plan(self, counts: pl.DataFrame) -> pl.DataFrame:
        """As COUNTS, in order, where a bin goes by its last `code` and by that code's value."""
        counts = counts[self.key_of(counts).arg_sort()]
        encoding, feature = self.rows.dataset.encoding, counts["feature"]
        code = counts.drop_in_place("bin") * pl.Series(self.widths, dtype=pl.UInt32)[feature]
        last = (encoding.n_codes - 1)[feature]
        code = code.zip_with(code < last, last)
        return self.scale.with_weight(counts.with_columns(code=code, value=encoding.value_of(feature, code)))


@dataclass(frozen=True)
class _Count:
    nodes: pl.Series
    scale: Scale
    widths: list[int]
    n_bins: list[int]
    stride: int  # Each feature has this many keys.
    is_dense: bool

    def in_shard(self, features: Sequence[int], threads: int, rows: NodeRows) -> pl.DataFrame:
        rows = rows.only(self.nodes)
        shard, runs, objective = rows.table, rows.runs, self.scale.objective
        assert isinstance(shard, Shard) and objective.n_classes is not None
        sums, n_classes = self.scale.row_sums(rows), objective.n_classes
        labels = objective.labels(rows)

        def count(feature: int) -> pl.DataFrame:
            per_node = self.n_bins[feature] * n_classes
            dtype = unsigned_dtype(runs.count * per_node)
            codes = shard.codes(feature, rows.columns["row"])
            bins = bin_of(codes, shard.encoding.features[feature].count, self.widths[feature])
            keys = cast_unchecked(bins, dtype)
            if n_classes > 1:
                keys = keys * n_classes + cast_unchecked(labels, dtype)
            if runs.count > 1:
                keys += runs.spread(cast_unchecked(positions(runs.count), dtype) * per_node)
            n_keys = repeated(per_node, runs.count, pl.Int64)
            counts = pl.concat(count_by_node_and_key(keys, sums, runs, n_keys, is_dense=self.is_dense))
            return counts.replace_column(0, cast_unchecked(counts["key"], pl.UInt64) + feature * self.stride)

        return pl.concat(in_threads(count, features, threads), rechunk=True)


def _width(n_codes: int, most_bins: int) -> int:
    """The least power of two that joins the codes of present values into no more than `most_bins`."""
    return 1 << (-(-(n_codes - 1) // most_bins) - 1).bit_length()
