"""One feature's codes or values over a whole dataset, each with its rows `n` and their `weight`."""

from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.runtime.kernels import frame_of


def count_codes(dataset: Dataset, feature: int) -> pl.DataFrame:
    """Count the rows of each `code` in order, without those where the feature is missing."""
    return dataset.shards.reduce(partial(_count, feature, None), _add_up).sort("code")


def count_values(dataset: Dataset, feature: int, codes: pl.Series) -> pl.DataFrame:
    """Count the rows of each raw `value` within some codes. All the values might not fit in memory."""
    return dataset.shards.reduce(partial(_count, feature, codes), _add_up)


def _count(feature: int, codes: pl.Series | None, shard: Shard) -> pl.DataFrame:
    rows, code = frame_of({"code": shard.codes(feature), "weight": shard.weights()}), pl.col("code")
    if codes is not None:
        rows = rows.with_columns(value=shard.physical(feature)).filter(code.is_in(codes.implode()))
    counts = rows.group_by(pl.exclude("weight")).agg(pl.sum("weight"), n=pl.len().cast(pl.Int64))
    return counts.filter(code > 0)


def _add_up(counts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(counts).group_by(pl.exclude("weight", "n")).sum()
