"""The fine pass: opening some cells of a counts table into finer ones, a memory's worth at a time.

A cell's `grain` says how much is known of its values.
"""

from collections.abc import Iterator

import polars as pl

from pltree.engine.lanes import pair
from pltree.engine.level import Level
from pltree.engine.tally import places

SHUT = -1  # Several values, and not to be opened: ruled out, or in another batch.
VALUE = 0  # One value, or the missing ones, or a bin that may not be cut.
CODE = 1  # One code, which may stand for several values.
BIN = 2  # Several codes.

_grain = pl.col("grain")


def part_by_grain(level: Level, cells: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The cells of lanes that are as fine as they can be, and the others, with their `grain`."""
    if _has_raw(level).max() == VALUE and (max(level.widths) == 1 or not level.is_large.any()):
        return cells, cells.clear()
    is_coarse = _lane_grain(level, cells) > VALUE
    return cells.filter(~is_coarse), with_grain(level, cells.filter(is_coarse))


def with_grain(level: Level, cells: pl.DataFrame) -> pl.DataFrame:
    return cells.with_columns(grain=_lane_grain(level, cells) * (cells["code"] > 0).cast(pl.Int8))


def _lane_grain(level: Level, cells: pl.DataFrame) -> pl.Series:
    in_small = _has_raw(level)
    in_large = pl.Series([BIN], dtype=pl.Int8).zip_with(pl.Series(level.widths) > 1, in_small)
    first = level.is_large.cast(pl.UInt32) * len(in_small)
    return pl.concat([in_small, in_large], rechunk=True)[first[cells["node"]] + cells["feature"]]


def _has_raw(level: Level) -> pl.Series:
    return pl.Series(
        [CODE if codes.grain == "raw" else VALUE for codes in level.encoding.columns], dtype=pl.Int8
    )


def batches(level: Level, live: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Runs of `live` (feature, node, code, grain, n) whose finer cells fit the budget.

    Each run ends with the first of the next, so that the cut between them is seen with both its sides.
    """
    most_in_bin = max(level.widths) * level.encoding.n_classes
    cells = live["n"].zip_with(live["grain"] == CODE, live["n"].clip(None, most_in_bin))
    for start, length in runs_within(cells, level.budget.cells):
        yield live.slice(start, length + 1)


def runs_within(sizes: pl.Series, limit: int) -> list[tuple[int, int]]:
    """(start, length) of runs whose sizes add up to about `limit`, with one item at least in each."""
    if sizes.sum() <= limit:
        return [(0, len(sizes))] if len(sizes) else []
    run = (sizes.cast(pl.Int64).cum_sum() - sizes) // limit
    starts = places(len(sizes)).filter(run.ne_missing(run.shift())).to_list()
    return [(start, end - start) for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True)]


def open_cells(level: Level, cells: pl.DataFrame, batch: pl.DataFrame) -> pl.DataFrame:
    """The cells of the batch's features and nodes, with the coarsest of the batch replaced by finer ones."""
    coarsest = batch["grain"].max()
    opened = batch.filter(_grain == coarsest)
    if coarsest == BIN:
        finer = level.counter.count_codes(opened, level.widths)
        finer = finer.with_columns(grain=_has_raw(level)[finer["feature"]])
    else:
        finer = level.counter.count_values(opened).with_columns(grain=pl.lit(VALUE, pl.Int8))

    key = (pl.col("feature").cast(pl.UInt64) * level.nodes.height + pl.col("node")) * 2**17 + pl.col("code")
    wanted = batch.select(pair().alias("pair"), key.alias("key"))
    in_batch = key.is_in(wanted["key"].implode())
    kept = (
        cells.lazy()
        .filter(pair().is_in(wanted["pair"].unique().implode()))
        .with_columns(grain=pl.when(in_batch | (_grain == VALUE)).then(_grain).otherwise(SHUT))
        .filter(_grain != coarsest)
        .collect(engine="in-memory")
    )
    # Nulls in a key, or several chunks, would each double the time of the sort.
    order = [key, pl.col("value").fill_null(0)] if "value" in finer.columns else [key]
    return pl.concat([kept, finer], how="diagonal").rechunk().sort(order)
