"""Codes for classes and for the levels of a nominal feature, and what is checked about them.

Each shard first numbers the levels that it holds. Once all are known, the codes are put in sorted order.
"""

import unicodedata

import polars as pl
import pyarrow.compute as pc

from pltree.dataset.binning import Bins, code_dtype
from pltree.errors import DataError, LimitError, warn
from pltree.runtime.kernels import gather

MOST_LEVELS = 1_000_000
MOST_CLASSES = 65_535


def number_levels(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Codes from 1, with 0 for null, and the level that each stands for. An unused code stands for null."""
    if isinstance(column.dtype, pl.Categorical):
        labels = column.dtype.categories.to_series()
        place = column.to_physical().cast(code_dtype(len(labels)), wrap_numerical=True)
        used = _distinct(place)
        levels = labels.clear(len(labels)).scatter(used, labels[used])
    else:
        numbers = column.cast(pl.UInt8) if column.dtype == pl.Boolean else column
        distinct = _distinct(numbers).sort()
        levels = distinct.cast(column.dtype)
        if distinct.dtype.is_integer():
            return Bins(distinct, may_be_complete=False).encode(numbers)[0], levels
        place = numbers.bin_intervals(distinct.head(-1), labels=False, right_closed=True)
    return (place.cast(code_dtype(len(levels)), wrap_numerical=True) + 1).fill_null(0), levels


def _distinct(values: pl.Series) -> pl.Series:
    """Arrow ticks bytes off in an array, where polars would hash them."""
    is_bytes = values.dtype in (pl.Int8, pl.UInt8)
    return (pl.Series(pc.unique(values.to_arrow())) if is_bytes else values.unique()).drop_nulls()


def renumber(codes: pl.Series, own: pl.Series, levels: pl.Series, first: int) -> pl.Series:
    """From a shard's `own` numbering to places in `levels`, counted from `first`."""
    dtype = code_dtype(len(levels) + first)
    places = levels.search_sorted(own, side="left") + first
    return gather(pl.concat([pl.Series([0], dtype=dtype), places.cast(dtype)], rechunk=True), codes)


def merge_levels(known: pl.Series | None, found: pl.Series) -> pl.Series:
    found = found.drop_nulls()
    return found if known is None else pl.concat([known, found]).unique()


def check_levels(name: str, levels: pl.Series) -> None:
    if len(levels) > MOST_LEVELS:
        raise LimitError(
            f"The feature {name!r} has more than {MOST_LEVELS:,} levels. "
            "Leave it out with features=, or group its levels."
        )


def check_classes(name: str, classes: pl.Series) -> None:
    if classes.dtype.is_float() or classes.dtype.is_decimal():
        numbers = classes.cast(pl.Float64)
        if len(broken := classes.filter((numbers != numbers.floor()) | numbers.is_infinite())):
            raise DataError(
                f"The target {name!r} holds numbers such as {broken[0]}, which are no classes. To predict a "
                "number use CARTRegressor (--algorithm cart-regressor), or else cast the column to String."
            )
    if len(classes) > MOST_CLASSES:
        raise LimitError(
            f"The target {name!r} has more than {MOST_CLASSES:,} classes. "
            "To predict a number use CARTRegressor (--algorithm cart-regressor)."
        )


def warn_about_classes(name: str, classes: pl.Series) -> None:
    if len(classes) > (100 if classes.dtype.is_numeric() else 1000):
        warn(f"The target {name!r} has {len(classes):,} classes. Was regression (CARTRegressor) meant?")
    _warn_about_twins(name, classes)


def warn_about_levels(name: str, levels: pl.Series, rows: int) -> None:
    if rows >= 100 and len(levels) >= 0.9 * rows:
        warn(
            f"The feature {name!r} has {len(levels):,} levels in {rows:,} rows, as an ID would. "
            "Splits on it will not hold for new rows: leave it out with features=."
        )
    else:
        _warn_about_twins(name, levels)


def _warn_about_twins(name: str, labels: pl.Series) -> None:
    seen: dict[str, str] = {}
    for label in labels.to_list() if labels.dtype == pl.String else []:
        if (twin := seen.setdefault(unicodedata.normalize("NFKC", label).strip().casefold(), label)) != label:
            warn(
                f"The column {name!r} has labels that differ only in case or surrounding spaces, or in how "
                f"Unicode spells them, such as {twin!a} and {label!a}. They count as different labels."
            )
            return
