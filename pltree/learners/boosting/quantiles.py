"""The exact quantile of the residuals at each leaf, without bringing the residuals together.

Each pass counts the rows by the next few bits of their residual, among those whose earlier bits agree with
the quantile's. It ends when one value is left at every leaf, as a rule after three passes.
"""

from collections.abc import Callable
from functools import partial

import polars as pl

from pltree.dataset.ordinals import floats_of_ordinals, to_ordinals
from pltree.runtime.fixed_point import truncated
from pltree.runtime.kernels import frame_of, keep_rows, repeated

# Counts some rows, given each one's leaf, residual and weight. The weights are below 2.
Count = Callable[[pl.Series, pl.Series, pl.Series], pl.DataFrame]

_BITS_LEFT = (48, 36, 24, 12, 0)  # After each pass.
_UNIT_OF_WEIGHT = 2.0**30  # Weights are added up as integers, so that their order changes nothing.

_w, _leaf = pl.col("w"), pl.col("leaf")


def leaf_quantiles(count_all: Callable[[Count], pl.DataFrame], n_nodes: int, quantile: float) -> pl.Series:
    """The least residual at or below which that share of a leaf's weight lies. It is 0 where no row ends.

    `count_all` applies a `Count` to all the rows, and gives what `add_up` makes of the results.
    """
    least, most = (repeated(end, n_nodes, pl.Int64) for end in (-(2**63), 2**63 - 1))
    wanted = None  # How much more weight must be passed at each leaf.
    for bits in _BITS_LEFT:
        counts = count_all(partial(_count, least, most, bits)).sort("leaf", "least")
        if wanted is None:
            totals = counts.group_by("leaf").agg((_w.sum() * quantile * (1 - 1e-12)).ceil().cast(pl.Int64))
            wanted = repeated(0, n_nodes, pl.Int64).scatter(totals["leaf"], totals["w"])
        rest = pl.lit(wanted).gather(_leaf) - (_w.cum_sum().over(_leaf) - _w)
        found = counts.with_columns(rest=rest).filter(pl.col("rest").is_between(1, _w))
        least, most, wanted = (
            repeated(0, n_nodes, pl.Int64).scatter(found["leaf"], found[name])
            for name in ("least", "most", "rest")
        )
        if least.equals(most):
            break
    return floats_of_ordinals(least)


def add_up(counts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(counts).group_by("leaf", "prefix").agg(_w.sum(), pl.min("least"), pl.max("most"))


def _count(
    least: pl.Series, most: pl.Series, bits: int, leaf: pl.Series, residual: pl.Series, weight: pl.Series
) -> pl.DataFrame:
    value, leaf = to_ordinals(residual, pl.Int64()), leaf.cast(pl.UInt32)
    rows = keep_rows(
        {"leaf": leaf, "least": value, "w": weight}, (value >= least[leaf]) & (value <= most[leaf])
    )
    rows |= {
        "most": rows["least"],
        "prefix": rows["least"] // 2**bits,
        "w": truncated(rows["w"] * _UNIT_OF_WEIGHT) + 1,
    }
    return add_up([frame_of(rows)])
