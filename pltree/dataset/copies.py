"""Keys that only the copies of a row share, so that a row that is held out is never judged by its own copy.

Natural repeats get a key each, or a model would be judged only on cases that it never saw.
"""

from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.repeats import Repeats
from pltree.runtime.kernels import inverse, joined, positions
from pltree.runtime.random import hash64

# Up to this many rows, a row's own key comes from its place after a sort, so the order of the data does not
# matter. In a longer table it comes from the row's position.
ORDER_FREE_ROWS = 2**20

# A row is a natural repeat if it makes more than this share of its class, and more than this many rows.
_COMMON_SHARE, _COMMON_ROWS = 0.1, 20
_ROWS_AT_ONCE = 100_000

_key, _n = pl.col("key"), pl.col("n")


@dataclass(frozen=True)
class KeyedRows:
    dataset: Dataset  # Each row has a random `key`, which only its copies share.
    n_keys: float  # About how many distinct keys there are.
    is_doubtful: bool = False  # Whether repeats were taken for natural, though they could well be copies.

    @classmethod
    def of(cls, dataset: Dataset) -> "KeyedRows":
        repeats, n_rows = Repeats.of(dataset), dataset.n_rows
        dataset = repeats.dataset
        if repeats.are_by_chance(repeats.n_distinct):
            return cls(_with_own_keys(dataset, None), n_rows)
        if repeats.are_the_rule():
            return cls(_with_own_keys(dataset, None), n_rows, is_doubtful=not repeats.are_by_chance(n_rows))
        if len(common := _common_rows(dataset)):
            dataset = _with_own_keys(dataset, common)
        return cls(dataset, repeats.n_distinct if repeats.are_found else n_rows)


def _common_rows(dataset: Dataset) -> pl.Series:
    """The keys of the rows that make over a tenth of their class.

    A row cannot do that in the whole table unless it does in some slice, so only those are counted.
    """
    candidates = joined(dataset.shards.collect(_candidate_keys))
    counts = (
        pl.concat(dataset.shards.collect(partial(_count_keys, candidates))).group_by("key", "label").sum()
    )
    least_rows = pl.lit(dataset.class_sizes()).gather("label") * _COMMON_SHARE
    return counts.filter(_n > least_rows, _n > _COMMON_ROWS)["key"]


def _candidate_keys(shard: Shard) -> pl.Series:
    is_common = _n > _n.sum().over("label") * _COMMON_SHARE
    slices = _keys_and_labels(shard).iter_slices(_ROWS_AT_ONCE)
    return joined(
        [
            shard.row_keys().clear(),
            *(_count_by_key_and_label(rows).filter(is_common)["key"] for rows in slices),
        ]
    )


def _count_keys(keys: pl.Series, shard: Shard) -> pl.DataFrame:
    return _count_by_key_and_label(_keys_and_labels(shard).filter(_key.is_in(keys.implode())))


def _keys_and_labels(shard: Shard) -> pl.DataFrame:
    return pl.DataFrame({"key": shard.row_keys(), "label": shard.labels()})


def _count_by_key_and_label(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("key", "label").agg(n=pl.len().cast(pl.Int64))


def _with_own_keys(dataset: Dataset, keys: pl.Series | None) -> Dataset:
    """Give a key of its own to each row that has one of these `keys`, or to every row if that is None."""
    places = None
    if dataset.n_rows <= ORDER_FREE_ROWS:  # Rows that are equal can swap their places with no effect.
        order = positions(dataset.n_rows)
        for column in [Shard.weights] * dataset.is_weighted + [Shard.targets, Shard.row_keys]:
            order = order[joined(dataset.shards.collect(column))[order].arg_sort()]
        places = inverse(order)
    return dataset.with_keys(partial(_own_keys, keys, places))


def _own_keys(shared: pl.Series | None, places: pl.Series | None, shard: Shard) -> pl.Series:
    keys = shard.row_keys()
    own = hash64(shard.row_numbers() if places is None else places.slice(shard.first_row, shard.height))
    return own if shared is None else own.zip_with(keys.is_in(shared.implode()), keys)
