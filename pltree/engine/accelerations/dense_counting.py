"""Counting rows by a small integer key, each kind of count by the quickest call that polars or Arrow has.

Arrow's `mode` and polars' `hist` count into an array, and so need keys that span a short range. `mode` takes
1 ns a row but 130 ns a key, so sparser keys go to `hist`. Neither library can add values into an array, so
rows with sums are brought together by Arrow's counting sort. Neither library's `group_by` is quicker.
"""

from collections.abc import Callable

import polars as pl
import pyarrow.compute as pc

from pltree.engine.rows import NodeRows, Rows
from pltree.runtime.kernels import (
    COUNTING_SORT_KEYS,
    Columns,
    cast_unchecked,
    chained,
    frame_of,
    join_rows,
    joined,
    keep_rows,
    least_and_span,
    positions,
    scattered,
    stable_order,
    take_rows,
    tiled,
    true_positions,
)
from pltree.runtime.runs import Runs, batches

_MODE_KEYS, _MODE_ROWS = 2**15, 2**13  # With more keys or fewer rows than these, `mode` hashes.
# `hist` finds a key's place in floating point, which is exact for far more keys than this.
_HIST_KEYS = 2**22
_ROWS_PER_MODE = 16  # It also ranks the keys by count, which takes as long as sorting this many rows.
_LEAST_ROWS_IN_A_BATCH = 8_000
_SORTED_TOGETHER = 2**16  # Sorting and gathering take half the time on slices that fit the cache.
_KEYS_PER_COUNT = 6  # Counts that are sparser than this are added up by sorting.


def count_by_key(keys: pl.Series, sums: Columns) -> pl.DataFrame:
    """Each `key` that occurs, in no order, with the number `n` of its rows and the totals of `sums`."""
    least, span = least_and_span(keys)
    if not sums and span <= _MODE_KEYS and len(keys) > max(_MODE_ROWS, span * _ROWS_PER_MODE):
        key, n = pc.mode(keys.to_arrow(), n=span).flatten()
        return frame_of({"key": pl.Series(key), "n": pl.Series(n)})
    if not sums and COUNTING_SORT_KEYS < span <= min(_HIST_KEYS, len(keys) * _KEYS_PER_COUNT):
        by_key = (keys - least).hist(bin_count=span, include_category=False, include_breakpoint=False)
        present = true_positions((rows := by_key.to_series()) > 0)
        return frame_of({"key": present.cast(keys.dtype) + least, "n": rows[present].cast(pl.Int64)})
    if span <= COUNTING_SORT_KEYS:
        return sum_by_sorting(keys, sums, keys)
    if not sums:
        return _count_runs(keys.sort(multithreaded=False), {})
    groups = pl.LazyFrame({"key": keys, **sums}).group_by("key")
    return groups.agg(pl.len().cast(pl.Int64).alias("n"), *map(pl.sum, sums)).collect(engine="in-memory")


def sum_by_sorting(keys: pl.Series, sums: Columns, sort_by: pl.Series, n_features: int = 1) -> pl.DataFrame:
    """`count_by_key`, where a stable sort by the small integers `sort_by` brings equal keys together.

    The keys may be those of several features for the same rows, end to end. `sums` has each row once.
    """
    # Fewer slices would not repay adding up their counts. Floats would round differently in slices.
    if is_sliced := len(keys) > 3 * _SORTED_TOGETHER and all(c.dtype.is_integer() for c in sums.values()):
        starts = range(0, len(keys), _SORTED_TOGETHER)
        order = joined(stable_order(sort_by.slice(start, _SORTED_TOGETHER)) + start for start in starts)
    else:
        order = stable_order(sort_by)
    row = order if n_features == 1 else tiled(positions(len(keys) // n_features), n_features)[order]
    counts = _count_runs(keys[order], take_rows(sums, row))
    return _add_up_by_sorting(counts.to_dict()) if is_sliced else counts


def count_by_node_and_key(keys: pl.Series, sums: Columns, nodes: Runs, n_keys: pl.Series) -> pl.DataFrame:
    """`count_by_key`, where each node has the next `n_keys` keys. Plain counts take a few nodes at a time."""
    if sums or len(keys) * _MODE_KEYS < _LEAST_ROWS_IN_A_BATCH * n_keys.sum():
        return count_by_key(keys, sums)
    return pl.concat(
        count_by_key(keys[nodes.offsets[batch.start] : nodes.offsets[batch.stop]], {})
        for batch in batches(n_keys, _MODE_KEYS)
    )


def add_up_by_key(counts: list[pl.DataFrame]) -> pl.DataFrame:
    """Several results of `count_by_key` as one, in order of key. Keys whose `n` comes to 0 are left out."""
    keys, names = chained(each["key"] for each in counts), counts[0].columns[1:]
    least, span = least_and_span(keys)
    if span > _KEYS_PER_COUNT * len(keys) + COUNTING_SORT_KEYS:
        return _add_up_by_sorting(join_rows([each.to_dict() for each in counts]))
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
    counts = rows.reduce(count, add_up_by_key)
    # The counts of a lone shard come back as they were made, which may be in any order.
    return counts if counts["key"].is_sorted() else add_up_by_key([counts])


def _count_runs(keys: pl.Series, sums: Columns) -> pl.DataFrame:
    runs = Runs.of_equal(keys)
    return frame_of({"key": keys[runs.starts], "n": runs.sizes.cast(pl.Int64), **runs.sums(sums)})


def _add_up_by_sorting(counts: Columns) -> pl.DataFrame:
    """Join the counts that have the same key."""
    order = stable_order(keys := counts.pop("key"))
    runs = Runs.of_equal(keys := keys[order])
    sums = {name: runs.sum(column[order]) for name, column in counts.items()}
    return frame_of(keep_rows({"key": keys[runs.starts], **sums}, sums["n"] > 0))
