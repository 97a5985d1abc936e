"""Codes for classes and for the categories of a nominal feature, and what is checked about them.

Each part first numbers the categories that it holds. Once all are known, the codes are put in sorted order.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping

import polars as pl
import pyarrow.compute as pc

from pltree.dataset.encoding import code_name
from pltree.dataset.near_duplicates import warn_about_twins
from pltree.dataset.ordered.edges import Edges
from pltree.dataset.roles import Roles
from pltree.errors import DataError, LimitError, warn
from pltree.runtime.kernels import joined
from pltree.runtime.keys import unsigned_dtype

MOST_CATEGORIES = 1_000_000
MOST_CLASSES = 65_535
_MANY_NUMBERS = 100


def number_categories(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Codes from 1, with 0 for null, and the category that each stands for. An unused code has none."""
    if isinstance(column.dtype, pl.Categorical):
        labels = column.dtype.categories.to_series()
        place = column.to_physical().cast(unsigned_dtype(len(labels)), wrap_numerical=True)
        used = _distinct(place)
        categories = labels.clear(len(labels)).scatter(used, labels[used])
    else:
        numbers = column.cast(pl.UInt8) if column.dtype == pl.Boolean else column
        distinct = _distinct(numbers).sort()
        categories = distinct.cast(column.dtype)
        if distinct.dtype.is_integer():
            return Edges(distinct, may_be_complete=False).encode(numbers)[0], categories
        place = numbers.bin_intervals(distinct.head(-1), labels=False, right_closed=True)
    return (place.cast(unsigned_dtype(len(categories)), wrap_numerical=True) + 1).fill_null(0), categories


def _distinct(values: pl.Series) -> pl.Series:
    """One-byte integers go to Arrow, which marks them in an array. polars would hash them."""
    is_bytes = values.dtype in (pl.Int8, pl.UInt8)
    return (pl.Series(pc.unique(values.to_arrow())) if is_bytes else values.unique()).drop_nulls()


def renumber(codes: pl.Series, own: pl.Series, categories: pl.Series, first: int) -> pl.Series:
    """From a part's `own` numbering to places in `categories`, counted from `first`."""
    dtype = unsigned_dtype(len(categories) + first)
    places = categories.search_sorted(own, side="left") + first
    return joined([pl.Series([0], dtype=dtype), places.cast(dtype)])[codes]


class Seen:
    """The categories and classes of all parts so far, which may be added from several threads."""

    def __init__(self, roles: Roles) -> None:
        self._target = roles.target
        self._names = {code_name(index): feature.name for index, feature in enumerate(roles.features)}
        self._pieces: dict[str, list[pl.Series]] = defaultdict(list)
        self._lock = threading.Lock()

    def add(self, found: Mapping[str, pl.Series]) -> None:
        with self._lock:
            for column, own in found.items():
                self._pieces[column].append(own)
                if sum(map(len, self._pieces[column])) > (MOST_CLASSES if column == "y" else MOST_CATEGORIES):
                    self._pieces[column] = [self._merged(column)]

    def in_order(self) -> dict[str, pl.Series]:
        return {column: self._merged(column).sort() for column in self._pieces}

    def _merged(self, column: str) -> pl.Series:
        pieces = self._pieces[column]
        merged = pl.concat(pieces).drop_nulls()
        merged = merged if len(pieces) == 1 else merged.unique()
        if column == "y":
            _check_classes(self._target, merged)
        elif len(merged) > MOST_CATEGORIES:
            raise LimitError(
                f"The feature {self._names[column]!r} has more than {MOST_CATEGORIES:,} categories. "
                "Leave it out with exclude=, or group its categories."
            )
        return merged


def _check_classes(name: str, classes: pl.Series) -> None:
    if classes.dtype.is_float() or classes.dtype.is_decimal():
        numbers = classes.cast(pl.Float64)
        if len(broken := classes.filter((numbers != numbers.floor()) | numbers.is_infinite())):
            raise DataError(
                f"The target {name!r} holds numbers such as {broken[0]}, which are no classes. To predict a "
                "number use a regressor, such as CARTRegressor (--algorithm cart-regressor), or else cast "
                "the column to String."
            )
    if len(classes) > MOST_CLASSES:
        raise LimitError(
            f"The target {name!r} has more than {MOST_CLASSES:,} classes. "
            "To predict a number use a regressor, such as CARTRegressor (--algorithm cart-regressor)."
        )


def warn_about_classes(name: str, classes: pl.Series) -> None:
    if classes.dtype.is_numeric() and len(classes) > _MANY_NUMBERS:
        warn(f"The target {name!r} has {len(classes):,} classes. Was regression (CARTRegressor) meant?")
    warn_about_twins(name, classes)
