"""Assigning the rows of a dataset to folds by their keys: each key to one fold, or in order of time.

A row's fold does not depend on the shards, so it is the same in memory, on disk and on a worker.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Choice, Dataset, Shard
from pltree.errors import DataError
from pltree.runtime.kernels import inverse
from pltree.runtime.random import hash64

MOST_GROUPS = 20_000  # More groups than this are pooled at random into this many before folds are assigned.

_SAMPLED_TIMES = 1_000_000

_level, _n_rows = pl.col("level"), pl.col("n_rows")


@dataclass(frozen=True)
class Folds:
    dataset: Dataset  # Each row's `key` is its fold.
    count: int
    is_in_time: bool = False  # If so, the earliest rows are in fold -1, and no tree learns from later folds.

    def training(self, fold: int) -> Choice:
        return partial(operator.gt if self.is_in_time else operator.ne, fold)

    def held_out(self, fold: int) -> Choice:
        return partial(operator.eq, fold)


def folds_by_key(dataset: Dataset, count: int, *, stratify: bool, seed: int) -> Folds:
    """Assign the rows to `count` folds, or to one fold for each group if that is fewer.

    Rows that share a key are a *group*, and stay together.

    A group's *level* is its rarest class or its largest number, and groups of like level are a *stratum*.
    From the highest stratum down, each group goes to the fold that has the fewest rows of its stratum.
    """
    rarity = None
    if stratify and dataset.encoding.classes is not None:
        rarity = inverse(dataset.class_sizes().arg_sort(descending=True))
    group_of = partial(_group_of, seed, None)
    if dataset.shards.reduce(_distinct_keys, _union_of_keys).len() > MOST_GROUPS:
        group_of = partial(_group_of, seed, MOST_GROUPS)
    groups = dataset.shards.reduce(partial(_count_groups, group_of, stratify, rarity), _add_up_groups)
    count, groups = min(count, groups.height), groups.sort("group")
    if stratify and rarity is None:  # Each run of `count` groups in order of their number is a stratum.
        groups = groups.with_columns(
            level=-((_level.rank("ordinal", descending=True) - 1) // count).cast(pl.Int64)
        )
    in_order = groups.with_row_index("place").sort(
        -_level.cast(pl.Int64), -pl.col("n_at_level"), -_n_rows, "group"
    )
    folds, in_all = [0] * groups.height, [0] * count
    in_stratum: dict[int, list[int]] = defaultdict(lambda: [0] * count)
    for place, level, n_at_level, n_rows in in_order.select("place", "level", "n_at_level", "n_rows").rows():
        own = in_stratum[level]
        fold = folds[place] = min(zip(own, in_all, range(count), strict=True))[-1]
        own[fold] += n_at_level
        in_all[fold] += n_rows
    listed = partial(_fold_of_group, group_of, groups["group"], pl.Series(folds, dtype=_fold_dtype(count)))
    return Folds(dataset.with_keys(listed), count if count > 1 else 0)


def _fold_dtype(count: int) -> type[pl.DataType]:
    return pl.Int8 if count < 128 else pl.Int32


def _distinct_keys(shard: Shard) -> pl.Series:
    return _union_of_keys([shard.row_keys()])


def _union_of_keys(keys: list[pl.Series]) -> pl.Series:
    """Merge lists of keys, but keep only enough to show whether they are more than MOST_GROUPS."""
    return pl.concat(keys).unique().head(MOST_GROUPS + 1)


def _group_of(seed: int, pools: int | None, shard: Shard) -> pl.Series:
    groups = hash64(shard.row_keys(), seed)
    return groups if pools is None else groups % pools


def _count_groups(
    group_of: Callable[[Shard], pl.Series], stratify: bool, rarity: pl.Series | None, shard: Shard
) -> pl.DataFrame:
    level = pl.lit(0) if not stratify else shard.targets() if rarity is None else rarity[shard.targets()]
    one = pl.lit(1, pl.Int64)
    rows = group_of(shard).to_frame("group").with_columns(level=level, n_at_level=one, n_rows=one)
    return _add_up_groups([rows])


def _add_up_groups(groups: list[pl.DataFrame]) -> pl.DataFrame:
    n_at_level = pl.col("n_at_level").filter(_level == _level.max()).sum()
    return pl.concat(groups).group_by("group").agg(_level.max(), n_at_level, _n_rows.sum())


def _fold_of_group(
    group_of: Callable[[Shard], pl.Series], groups: pl.Series, folds: pl.Series, shard: Shard
) -> pl.Series:
    return group_of(shard).replace_strict(groups, folds)


def folds_by_time(dataset: Dataset, count: int, name: str) -> Folds:
    """Cut the rows into `count` + 1 periods of about equal size. Rows of one time (key) stay together."""
    times = pl.concat(
        dataset.shards.collect(partial(_sample_times, -(-dataset.n_rows // _SAMPLED_TIMES), name))
    ).sort()
    ends = times.gather((pl.int_range(1, count + 1, eager=True) * len(times) - 1) // (count + 1))
    earlier = times.filter(times < times[-1])
    if earlier.is_empty():
        raise DataError(f"The time {name!r} is the same in all rows, so none is later than the others.")
    ends = ends.clip(upper_bound=earlier[-1]).unique().sort()
    return Folds(dataset.with_keys(partial(_fold_of_time, ends)), len(ends), is_in_time=True)


def _sample_times(step: int, name: str, shard: Shard) -> pl.Series:
    times = shard.row_keys()
    if times.has_nulls():
        raise DataError(f"The time {name!r} is missing in some rows. Fill it in, or filter those rows out.")
    return times.gather_every(step, -shard.first_row % step)


def _fold_of_time(ends: pl.Series, shard: Shard) -> pl.Series:
    return ends.search_sorted(shard.row_keys(), "left").cast(_fold_dtype(len(ends))) - 1
