"""C4.5's scores, as steps from the cells of known values to the candidate that each node takes.

A *candidate* is a feature at a node, with its `gain` and `split_information` in bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.engine.criteria import entropy_term
from pltree.engine.lanes import pair
from pltree.engine.sweep import Scorer, is_last, left, right, sweep

SLACK = 1e-6  # Weights, or bits, that differ by less than this are equal.
_BELOW_AVERAGE = 1e-3
_MANY_VALUES = 0.3  # Levels for each unit of training weight.
_LEAST_SIDE_SHARE, _LEAST_SIDE_CAP = 0.1, 25.0

_gain, _ratio, _lane = pl.col("gain"), pl.col("gain_ratio"), pl.col("lane")


@dataclass(frozen=True)
class Scales:
    """How to weigh a cell. The expressions are over any table that has a `node`."""

    scorer: Scorer
    unit: pl.Expr  # The weight that one of `scorer.weight` stands for.
    node_weight: pl.Expr  # With the rows whose value is missing.
    least_weight: float
    n_classes: int


def _bits(share: pl.Expr) -> pl.Expr:
    return entropy_term(share, pl.lit(1.0))


def _unless_noise(gain: pl.Expr, known_weight: pl.Expr) -> pl.Expr:
    return pl.when(gain * known_weight >= SLACK).then(gain).otherwise(0.0)


def _split_information(of_branches: pl.Expr, known_share: pl.Expr) -> pl.Expr:
    """The missing values count as one more branch."""
    return of_branches + _bits((1.0 - known_share).clip(0.0))


def _starts_lane() -> pl.Expr:
    return _lane.ne_missing(_lane.shift())


def level_candidates(cells: pl.LazyFrame, scales: Scales) -> pl.LazyFrame:
    """The nominal features that have two branches of the least weight."""
    share = pl.col("share")
    cells = cells.with_columns(
        lane=pair(), share=pl.col(scales.scorer.weight) * scales.unit / scales.node_weight
    )
    classes = cells.group_by("lane", "label").agg(share.sum()).select("lane", classes=_bits(share))
    level = (is_last("lane") | is_last("code")).shift(fill_value=False).cum_sum()
    return (
        cells.with_columns(cells=_bits(share), level=level)
        .group_by("level")
        .agg(pl.first("lane", "node", "feature"), pl.sum("share", "cells"))
        .with_columns(levels=_bits(share), is_heavy=share * scales.node_weight > scales.least_weight - SLACK)
        .group_by("lane")
        .agg(pl.first("node", "feature"), pl.sum("share", "cells", "levels", "is_heavy"))
        .filter(pl.col("is_heavy") >= 2)
        .join(classes.group_by("lane").sum(), on="lane")
        .select(
            "node",
            "feature",
            gain=_unless_noise(
                pl.col("classes") + pl.col("levels") - pl.col("cells") - _bits(share),
                share * scales.node_weight,
            ),
            split_information=_split_information(pl.col("levels"), share),
        )
    )


def admissible_cuts(
    cells: pl.LazyFrame, scales: Scales, values: Sequence[str], may_cut: pl.Expr
) -> pl.LazyFrame:
    """The cuts with enough weight on each side, and their gain before the correction.

    Cells are in order, and have a `position`. `may_cut` sees the columns `values` from just before a cut,
    and as `next_{name}` from just after it.
    """
    weight = scales.scorer.weight
    known = pl.col("left_weight") + pl.col("right_weight")
    least = (known * (_LEAST_SIDE_SHARE / scales.n_classes)).clip(None, _LEAST_SIDE_CAP)
    following = {
        f"next_{name}": pl.when(~pl.col("ends_lane")).then(pl.col(name).shift(-1)) for name in values
    }
    return (
        sweep(cells.with_columns(lane=pair()), scales.scorer)
        .with_columns(unit=scales.unit, **following)
        .with_columns(left_weight=left(weight) * pl.col("unit"), right_weight=right(weight) * pl.col("unit"))
        .filter(
            pl.min_horizontal("left_weight", "right_weight") + SLACK > least.clip(scales.least_weight),
            may_cut,
        )
        .select(
            *("lane", "node", "feature", "left_weight", "right_weight", *values, *following),
            gain=_unless_noise(_gain * pl.col("cost") * pl.col("unit") / scales.node_weight, known),
        )
    )


def is_near_best() -> pl.Expr:
    return _gain >= _gain.max().over("lane") - SLACK


def contenders(cuts: pl.LazyFrame) -> pl.LazyFrame:
    """Each lane's best cuts. The first of them says how many `cuts` the lane had."""
    counted = cuts.with_columns(cuts=pl.len().over("lane").cast(pl.Int64))
    return counted.filter(is_near_best()).with_columns(pl.col("cuts") * _starts_lane())


def pooled(contenders: pl.LazyFrame) -> pl.LazyFrame:
    """The contenders of lanes that were swept in several pieces."""
    whole = contenders.with_columns(lane=pair()).with_columns(pl.col("cuts").sum().over("lane"))
    return whole.filter(is_near_best())


def cut_candidates(contenders: pl.LazyFrame, scales: Scales) -> pl.LazyFrame:
    """The lowest of each lane's contenders, if its gain survives the correction."""
    return corrected(contenders.filter(_starts_lane()), scales).filter(_gain >= SLACK)


def corrected(cuts: pl.LazyFrame, scales: Scales) -> pl.LazyFrame:
    """Charge each cut the bits that it takes to name one of so many `cuts`."""
    first, second = (pl.col(name) / scales.node_weight for name in ("left_weight", "right_weight"))
    return cuts.with_columns(
        gain=_gain - pl.col("cuts").log(2) / scales.node_weight,
        split_information=_split_information(_bits(first) + _bits(second), first + second),
    ).drop("lane", "cuts")


def gain_ratio(node_weight: pl.Expr) -> pl.Expr:
    information = pl.col("split_information")
    return pl.when(information * node_weight >= SLACK).then(_gain / information).otherwise(0.0)


def many_valued(levels: Sequence[int | None], training_weight: float) -> pl.Series:
    """The features that are left out of the average gain, from their levels: None for an ordered one."""
    many = [count is not None and _MANY_VALUES * training_weight - count <= SLACK for count in levels]
    return pl.Series([each and not all(many) for each in many], dtype=pl.Boolean)


def is_eligible(many_valued: pl.Series, is_valid: pl.Expr | bool = True) -> pl.Expr:
    """A ratio counts only with about the average gain, or a split that parts off a few rows would win."""
    is_averaged = ~pl.lit(many_valued).gather(pl.col("feature")) & is_valid
    average = pl.when(is_averaged).then(_gain).mean().over("node")
    return ((_gain >= average - _BELOW_AVERAGE) & (_ratio > SLACK) & is_valid).fill_null(False)


def winners(eligible: pl.LazyFrame) -> pl.LazyFrame:
    """Each node's first feature of largest ratio."""
    best = eligible.filter(_ratio >= _ratio.max().over("node") - SLACK).sort("node", "feature")
    return best.filter(pl.col("node").ne_missing(pl.col("node").shift()))
