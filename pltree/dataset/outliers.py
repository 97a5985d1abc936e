"""Noticing a few extreme targets, which decide any model that is sized or stepped by its total loss."""

from functools import partial
from typing import cast

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.ordered.binning import sampled_rows
from pltree.errors import warn
from pltree.runtime.kernels import joined

_SAMPLE_ROWS = 10_000
_FAR = 20  # A value is extreme if it lies more than this many median distances from the median.
# Extreme values get a warning if they make more than a share of the squared distances. The share is lower
# if they are in only a few rows.
_FEW_ROWS, _SHARE_OF_FEW, _SHARE_OF_MANY = 10, 0.7, 0.98


def warn_about_outliers(dataset: Dataset, target: str) -> None:
    """Warn of extreme targets, since only the user knows whether they are mistakes or what matters most.

    The medians are those of the distinct values, so neither many zeros nor a frequent code can set them.
    """
    if dataset.encoding.classes is not None:
        return
    values = joined(dataset.shards.collect(partial(_sample, _SAMPLE_ROWS / dataset.n_rows))).unique()
    middle = cast(float, values.median())
    if not (usual := cast(float, (values - middle).abs().median())):
        return
    n_far, of_far, of_all = (
        pl.concat(dataset.shards.collect(partial(_squares, middle, usual * _FAR))).sum().row(0)
    )
    if of_far > of_all * (_SHARE_OF_FEW if n_far <= _FEW_ROWS else _SHARE_OF_MANY):
        warn(
            f"A few extreme values make most of the variance of the target {target!r}, and so decide the "
            "model, which may miss what the other rows show. Check those values, clip them, or fit the "
            "logarithm."
        )


def _sample(share: float, shard: Shard) -> pl.Series:
    return shard.targets()[sampled_rows(share, shard)]


def _squares(middle: float, far: float, shard: Shard) -> pl.DataFrame:
    distance = (shard.targets() - middle).abs()
    squares, is_far = distance * distance * shard.weights(), distance > far
    return pl.DataFrame({"n": is_far.sum(), "of_far": squares.filter(is_far).sum(), "of_all": squares.sum()})
