"""Counting rows by a small integer key, each kind of count by the quickest call that polars or Arrow has.

Arrow's `mode` and polars' `hist` count into an array, and so need keys that span a short range. `mode` takes
1 ns a row but 130 ns a key, so sparser keys go to `hist`. Neither library can add values into an array, so
sums of integers go to Arrow's `group_by`, which takes half the time of polars' or of a counting sort.
"""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pltree.engine.rows import NodeRows, Rows
from pltree.runtime.kernels import (
    COUNTING_SORT_KEYS,
    Columns,
    cast_unchecked,
    chained,
    frame_of,
    is_plain_number,
    joined,
    keep_rows,
    least_and_span,
    scattered,
    stable_order,
    true_positions,
)
from pltree.runtime.runs import Runs, batches

_MODE_KEYS, _MODE_ROWS = 2**15, 2**13  # With more keys or fewer rows than these, `mode` hashes.
# `hist` finds a key's place in floating point, which is exact for far more keys than this.
_HIST_KEYS = 2**22
_ROWS_PER_MODE = 16  # It also ranks the keys by count, which takes as long as sorting this many rows.
_LEAST_ROWS_IN_A_BATCH = 8_000
_KEYS_PER_COUNT = 6  # Counts that are sparser than this are added up by sorting.


def count_by_key(keys: pl.Series, sums: Columns, *, is_dense: bool = True) -> pl.DataFrame:
    """Each `key` that occurs, in no order, with the number `n` of its rows and the totals of `sums`."""
    if is_dense and len(keys):
        if sums and is_plain_number(keys.dtype) and all(each.dtype.is_integer() for each in sums.values()):
            return _sum_in_arrow(keys, sums)
        least, span = least_and_span(keys)
        if not sums and span <= _MODE_KEYS and len(keys) >= max(_MODE_ROWS, span * _ROWS_PER_MODE):
            key, n = pc.mode(keys.to_arrow(), n=span).flatten()
            return frame_of({"key": pl.Series(key), "n": pl.Series(n)})
        if not sums and COUNTING_SORT_KEYS < span <= min(_HIST_KEYS, len(keys) * _KEYS_PER_COUNT):
            by_key = (keys - least).hist(bin_count=span, include_category=False, include_breakpoint=False)
            present = true_positions((rows := by_key.to_series()) > 0)
            return frame_of({"key": present.cast(keys.dtype) + least, "n": rows[present].cast(pl.Int64)})
        if span <= COUNTING_SORT_KEYS or not sums:
            return _count_by_sorting(keys, sums, span)
    groups = pl.LazyFrame({"key": keys, **sums}).group_by("key")
    return groups.agg(pl.len().cast(pl.Int64).alias("n"), *map(pl.sum, sums)).collect(engine="in-memory")


def count_by_node_and_key(
    keys: pl.Series, sums: Columns, nodes: Runs, n_keys: pl.Series, *, is_dense: bool
) -> Iterator[pl.DataFrame]:
    """The same, where each node has the next `n_keys` keys. Plain counts are made a few nodes at a time."""
    if sums or not is_dense or len(keys) * _MODE_KEYS < _LEAST_ROWS_IN_A_BATCH * n_keys.sum():
        yield count_by_key(keys, sums, is_dense=is_dense)
        return
    for batch in batches(n_keys, _MODE_KEYS):
        yield count_by_key(keys[nodes.offsets[batch.start] : nodes.offsets[batch.stop]], {})


def add_up(counts: list[pl.DataFrame], *, is_dense: bool) -> pl.DataFrame:
    """Several results of `count_by_key` as one, in order of key. Keys whose `n` comes to 0 are left out."""
    if not is_dense:
        totals = pl.concat(counts).lazy().group_by("key").sum().filter(pl.col("n") > 0)
        return totals.sort("key").collect(engine="in-memory")
    keys, names = chained(each["key"] for each in counts), counts[0].columns[1:]
    least, span = least_and_span(keys)
    if span > _KEYS_PER_COUNT * len(keys) + COUNTING_SORT_KEYS:
        order = stable_order(keys := keys.rechunk())
        runs = Runs.of_equal(keys := keys[order])
        sums = {name: runs.sum(joined(each[name] for each in counts)[order]) for name in names}
        return frame_of(keep_rows({"key": keys[runs.starts], **sums}, sums["n"] > 0))
    places = [cast_unchecked(each["key"].rechunk() - least, pl.UInt32) for each in counts]

    def total(name: str) -> pl.Series:
        by_key = scattered(span, places[0], counts[0][name], 0)
        for at, each in zip(places[1:], counts[1:], strict=True):
            by_key.scatter(at, by_key[at] + each[name])
        return by_key

    present = true_positions((n := total("n")) > 0)
    sums = {name: total(name)[present] for name in names[1:]}
    return frame_of({"key": present.cast(keys.dtype) + least, "n": n[present], **sums})


def count_all_shards(rows: Rows, count: Callable[[NodeRows], pl.DataFrame]) -> pl.DataFrame:
    """What `count` gives for each shard, added up and in order of key."""
    combine = partial(add_up, is_dense=rows.accelerates("dense_counting"))
    counts = rows.reduce(count, combine)
    # The counts of a lone shard come back as they were made, which may be in any order.
    return counts if counts["key"].is_sorted() else combine([counts])


def _sum_in_arrow(keys: pl.Series, sums: Columns) -> pl.DataFrame:
    columns = {"key": keys, **sums}
    chunks = [
        pa.chunked_array([chunk.to_arrow() for chunk in each.get_chunks()]) for each in columns.values()
    ]
    groups = pa.Table.from_arrays(chunks, list(columns)).group_by("key", use_threads=False)
    totals = groups.aggregate([([], "count_all"), *((name, "sum") for name in sums)])
    named = zip(["key", "n", *sums], totals.columns, strict=True)
    return frame_of({name: pl.Series(column.combine_chunks()) for name, column in named})


def _count_by_sorting(keys: pl.Series, sums: Columns, span: int) -> pl.DataFrame:
    """Floats are summed in this way too: adjacent values are added in pairs, which loses fewer digits."""
    if span <= COUNTING_SORT_KEYS:
        order = stable_order(keys)
        keys, sums = keys[order], {name: column[order] for name, column in sums.items()}
    else:
        keys = keys.sort(multithreaded=False)
    runs = Runs.of_equal(keys)
    totals = {name: runs.sum(column) for name, column in sums.items()}
    return frame_of({"key": keys[runs.starts], "n": runs.sizes.cast(pl.Int64), **totals})
