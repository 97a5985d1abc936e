"""The two things a pass does with integer keys: counting rows by them, and looking them up."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import cast

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pltree.dataset.binning import code_dtype
from pltree.runtime.kernels import gather
from pltree.runtime.shards import Columns

CACHED_GROUPS = 2**11  # A group_by slows down with more.
_ALWAYS_DENSE = 2**16
# Arrow's `mode` counts in an array up to this size, given this many rows. Past either it hashes.
_MODE_KEYS, _MODE_ROWS = 2**15, 2**13
_ROWS_PER_MODE = 20  # It also ranks the keys by count, which takes as long as counting this many rows.
_NO_ROWS = pl.Series([0], dtype=pl.UInt32)
_WORTH_STREAMING = 20_000
_WORTH_ARROW = 250_000  # Its group_by is the quicker, but takes half a second and 60 MB to start.


def key_dtype(size: int) -> pl.DataType:
    return pl.UInt32() if size < 2**32 else pl.UInt64()


def narrow_key_dtype(size: int) -> pl.DataType:
    """For keys that are worked out for every row, where fewer bytes save time."""
    return pl.UInt16() if size < 2**16 else key_dtype(size)


def tally(keys: pl.Series, size: int, sums: Mapping[str, pl.Series], is_roomy: bool = False) -> pl.DataFrame:
    """Count the rows of each key below `size`, and add up `sums`, by the quickest means. See `add_up`."""
    if sums:
        return _sum_by_key(keys.cast(key_dtype(size)), sums, is_roomy)
    if size <= _MODE_KEYS and len(keys) >= max(_MODE_ROWS, size * _ROWS_PER_MODE):
        key, n = map(pl.Series, pc.mode(keys.to_arrow(), n=size).flatten())
        return pl.DataFrame(
            {"n": _NO_ROWS.new_from_index(0, size).scatter(key, n.cast(pl.UInt32, wrap_numerical=True))}
        )
    if size <= len(keys):
        # A histogram indexes an array where a group_by would hash. The two extra keys fix its range.
        padded = (keys + 1).append(pl.Series([0, size], dtype=keys.dtype))
        counts = padded.hist(bin_count=size, include_category=False, include_breakpoint=False)
        n = counts.to_series()
        return pl.DataFrame({"n": n.scatter(0, n[0] - 1).scatter(size - 1, n[size - 1] - 1)})
    runs = keys.cast(key_dtype(size)).sort(multithreaded=False).rle().struct.unnest()
    return pl.DataFrame({"key": runs["value"].set_sorted(), "n": runs["len"].cast(pl.Int64)})


def _sum_by_key(keys: pl.Series, sums: Mapping[str, pl.Series], is_roomy: bool) -> pl.DataFrame:
    if len(keys) < _WORTH_ARROW or not is_roomy:
        groups = pl.LazyFrame({"key": keys, **sums}).group_by("key")
        counted = groups.agg(pl.len().cast(pl.Int64).alias("n"), *map(pl.sum, sums))
        return counted.collect(engine="streaming" if len(keys) > _WORTH_STREAMING else "in-memory")
    columns = {"key": keys.cast(pl.UInt64), **sums}  # Arrow hashes whole words fastest.
    rows = pa.table({name: column.to_arrow() for name, column in columns.items()})
    wanted = [([], "count_all"), *((name, "sum") for name in sums)]
    table = rows.group_by("key", use_threads=False).aggregate(wanted)
    key, *totals = map(pl.Series, ["key", "n", *sums], table.columns)
    return pl.DataFrame([key.cast(keys.dtype, wrap_numerical=True), *totals])


def clustered(rows: Columns, by: str) -> Columns:
    """With like rows side by side, a group_by has only a few groups in use at a time."""
    order = pl.Series(pc.array_sort_indices(rows[by].to_arrow())).cast(pl.UInt32, wrap_numerical=True)
    return {name: gather(column, order) for name, column in rows.items()}


class Total:
    """The sum of shards' tallies. One with no `key` column is dense: its row i is key i."""

    def __init__(self, size: int) -> None:
        self._dtype = key_dtype(size)
        self._dense: pl.Series | None = None
        self._sparse: list[pl.DataFrame] = []

    def add(self, counts: pl.DataFrame) -> None:
        if "key" not in counts.columns:
            n = counts["n"].cast(pl.Int64)  # 32 bits hold a shard's counts, but not their sum.
            self._dense = n if self._dense is None else self._dense + n
            return
        self._sparse.append(counts)
        if sum(map(len, self._sparse)) > 4 * max(len(self._sparse[0]), 1000):
            self._sparse = [_merge(self._sparse)]

    def result(self) -> pl.DataFrame:
        """One row for each key that occurs, in the order of the keys."""
        pieces = self._sparse
        if self._dense is not None:
            keys = pl.int_range(len(self._dense), dtype=pl.UInt32, eager=True).cast(self._dtype)
            occurs = self._dense > 0
            pieces = [
                *pieces,
                pl.DataFrame({"key": keys.filter(occurs).set_sorted(), "n": self._dense.filter(occurs)}),
            ]
        counts = _merge(pieces)
        return counts if counts["key"].flags["SORTED_ASC"] else counts.sort("key")


def add_up(tallies: Iterable[pl.DataFrame], size: int) -> pl.DataFrame:
    total = Total(size)
    for counts in tallies:
        total.add(counts)
    return total.result()


def _merge(tallies: list[pl.DataFrame]) -> pl.DataFrame:
    return tallies[0] if len(tallies) == 1 else pl.concat(tallies).group_by("key").sum()


def unpack(keys: pl.Series, *sizes: int | pl.Series) -> list[pl.Series]:
    """The digits of keys that were packed with these sizes, most significant first. That one has no size."""
    digits = []
    for size in reversed(sizes):
        higher = keys // size
        digits.append(keys - higher * size)
        keys = higher
    return [digit.cast(pl.UInt32, wrap_numerical=True) for digit in (keys, *reversed(digits))]


class Lookup:
    """A map from keys below `size` to small numbers: an array if that repays `uses`, or else a hash table."""

    def __init__(self, keys: pl.Series, values: pl.Series, *, size: int, default: int, uses: int) -> None:
        dtype = code_dtype(max(default, cast(int, values.max() or 0)))
        self._keys, self._values, self._default = keys.cast(key_dtype(size)), values.cast(dtype), default
        self._size, self._is_dense = size, size <= min(max(_ALWAYS_DENSE, 4 * uses), 2**22)

    @cached_property
    def _array(self) -> pl.Series:
        """Made at first use, so that only the keys and values travel to a worker."""
        defaults = pl.Series([self._default], dtype=self._values.dtype).new_from_index(0, self._size)
        return defaults.scatter(self._keys, self._values)

    def __getitem__(self, keys: pl.Series) -> pl.Series:
        if self._is_dense:
            return gather(self._array, keys)
        return keys.cast(self._keys.dtype).replace_strict(
            self._keys, self._values, default=self._default, return_dtype=self._values.dtype
        )


def per_node(n_nodes: int, nodes: pl.Series, values: pl.Series, default: float | None) -> pl.Series:
    """A column to gather from by node. It has one more place, for the rows that have reached a leaf."""
    return pl.Series([default], dtype=values.dtype).new_from_index(0, n_nodes + 1).scatter(nodes, values)


def places(count: int) -> pl.Series:
    return pl.int_range(count, dtype=pl.UInt32, eager=True)
