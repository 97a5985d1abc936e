"""The orders in which a node's cells are swept. Each order of one feature is a *variant*."""

import polars as pl

from pltree.engine.sweep import is_last, running_sum

# The variants of an ordered feature, in the order that they win ties.
MISSING_RIGHT, MISSING_LEFT, NONE_MISSING = 0, 1, 2
MOST_LEVELS_FOR_SUBSETS = 10

_code, _variant = pl.col("code"), pl.col("variant")


def pair() -> pl.Expr:
    """One integer for a feature at a node."""
    return pl.col("feature").cast(pl.UInt64) * 2**32 + pl.col("node")


def ordered_lanes(cells: pl.LazyFrame, position: pl.Expr, *, any_missing: bool) -> pl.LazyFrame:
    """Cells come with the missing values first. Where there are any, a second lane has them last."""
    cells = cells.with_columns(lane=pair(), position=position, variant=pl.lit(NONE_MISSING, pl.UInt32))
    if not any_missing:
        return cells
    lane = pl.col("lane")
    has_missing = (_code == 0).filter(lane.ne_missing(lane.shift())).gather(lane.rle_id())
    cells = cells.with_columns(variant=_variant - has_missing)
    missing_last = (
        cells.filter(_variant == MISSING_LEFT)
        .with_columns(lane=lane + 2**62, variant=pl.lit(MISSING_RIGHT, pl.UInt32))
        .sort(lane.rle_id() * 2 + (_code == 0), maintain_order=True)
    )
    return pl.concat([cells, missing_last], rechunk=True)


def nominal_variants(cells: pl.LazyFrame) -> pl.LazyFrame:
    """Beyond two classes: every subset of a few levels as a bit mask, or else an order for each class."""
    levels = pl.col("levels")
    every_subset = pl.int_ranges(
        1, pl.lit(2).pow(levels.clip(1, MOST_LEVELS_FOR_SUBSETS) - 1), dtype=pl.UInt32
    )
    return (
        cells.with_row_index("start")
        .group_by("feature", "node", maintain_order=True)
        .agg(
            pl.first("start"),
            length=pl.len(),
            levels=_code.n_unique(),
            has_missing=_code.first() == 0,
            variant=pl.col("label").unique(),
        )
        .filter(levels > 1)
        .with_columns(
            variant=pl.when(levels <= MOST_LEVELS_FOR_SUBSETS).then(every_subset).otherwise(_variant)
        )
        .explode("variant")
    )


def nominal_lanes(cells: pl.LazyFrame, weight: str, *, regression: bool) -> pl.LazyFrame:
    """Levels by mean target, or by share of the second class. The best subset is a cut of that order."""
    cells = cells.with_columns(lane=pair().rle_id(), variant=pl.lit(1, pl.UInt32))
    amount = pl.col("s") if regression else pl.col(weight) * (pl.col("label") == _variant)
    return _by_rank(_rank_levels(cells, amount, weight), pl.col("level"))


def variant_lanes(cells: pl.LazyFrame, variants: pl.LazyFrame, weight: str) -> pl.LazyFrame:
    """A lane for each of `nominal_variants`. One for a subset has just two positions: in it, and out."""
    lanes = variants.select("feature", "node", "levels", "has_missing", "variant").with_row_index("lane")
    cells = lanes.join(cells, on=["feature", "node"], maintain_order="left_right")
    cells = _rank_levels(cells, pl.col(weight) * (pl.col("label") == _variant), weight)
    level, levels, lane = pl.col("level"), pl.col("levels"), pl.col("lane")
    first_level = level.filter(lane.ne_missing(lane.shift())).gather(lane)
    place = (level - first_level + levels - pl.col("has_missing")) % levels
    bit = pl.lit(2, pl.UInt32).pow(place.clip(0, MOST_LEVELS_FOR_SUBSETS))
    is_out, is_subset = (_variant & bit) == 0, levels <= MOST_LEVELS_FOR_SUBSETS
    cells = cells.with_columns(rank=pl.when(is_subset).then(is_out.cast(pl.Float64)).otherwise("rank"))
    return _by_rank(cells, pl.when(is_subset).then(pl.col("rank").cast(pl.UInt32)).otherwise(level))


def _rank_levels(cells: pl.LazyFrame, amount: pl.Expr, weight: str) -> pl.LazyFrame:
    def level_total(name: str) -> pl.Expr:
        so_far, to_come = running_sum(pl.col(name), "level")
        return (so_far + to_come).cast(pl.Float64)

    return (
        cells.with_columns(
            level=(pl.col("lane").cast(pl.UInt64) * 2**32 + _code).rle_id(),
            ends_level=is_last("lane") | is_last("code"),
            amounts=amount.cum_sum(),
            weights=pl.col(weight).cum_sum(),
        )
        # Rounded, so that equal shares stay in level order whatever the weights' last bits.
        .with_columns(rank=(level_total("amounts") / level_total("weights")).round(12))
        .drop("ends_level", "amounts", "weights")
    )


def _by_rank(cells: pl.LazyFrame, position: pl.Expr) -> pl.LazyFrame:
    return cells.sort("lane", "rank", _code == 0, maintain_order=True).with_columns(position=position)
