"""Codes for classes and for the categories of a nominal feature, and what is checked about them.

Each part first numbers the categories that it holds. Once all are known, the codes are put in sorted order.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping

import polars as pl
import pyarrow.compute as pc

from pltree.dataset.encoding import code_name
from pltree.dataset.near_duplicates import warn_about_near_duplicates
from pltree.dataset.ordered.edges import Edges
from pltree.dataset.ordinals import physical
from pltree.dataset.roles import Roles
from pltree.dataset.unicode_forms import merged_forms
from pltree.errors import DataError, LimitError, warn
from pltree.runtime.kernels import joined
from pltree.runtime.keys import unsigned_dtype

MOST_CATEGORIES = 1_000_000
MOST_CLASSES = 65_535
_MANY_NUMBERS = 100  # A target of numbers with more classes than this gets a warning.

# By column, each label that is only another Unicode form of a label, and the label that replaces it.
Respellings = dict[str, dict[str, str]]


def number_categories(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return codes from 1, with 0 for null, and the category of each code, which is null if it is unused."""
    if not isinstance(column.dtype, pl.Categorical):
        numbers = column.cast(pl.UInt8) if column.dtype == pl.Boolean else column
        distinct = _distinct(numbers).sort()
        codes, _ = Edges(physical(distinct), may_be_complete=False).encode(physical(numbers))
        return codes, distinct.cast(column.dtype)
    labels = column.dtype.categories.to_series()
    place = column.to_physical().cast(unsigned_dtype(len(labels)), wrap_numerical=True)
    used = _distinct(place)
    return (place + 1).fill_null(0), labels.clear(len(labels)).scatter(used, labels[used])


def _distinct(values: pl.Series) -> pl.Series:
    """List the distinct values. Arrow marks one-byte integers in an array, where polars would hash them."""
    is_bytes = values.dtype in (pl.Int8, pl.UInt8)
    return (pl.Series(pc.unique(values.to_arrow())) if is_bytes else values.unique()).drop_nulls()


def renumber(codes: pl.Series, own: pl.Series, categories: pl.Series, first: int) -> pl.Series:
    """Change codes from a part's `own` numbering to places in `categories`, counted from `first`."""
    dtype = unsigned_dtype(len(categories) + first)
    places = categories.search_sorted(own, side="left") + first
    return joined([pl.Series([0], dtype=dtype), places.cast(dtype)])[codes]


class CategoryCollector:
    """Collects the categories and classes of the parts, from several threads, and refuses too many."""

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
                    self._pieces[column] = [self._union(column)]

    def merge(self, known: Mapping[str, pl.Series]) -> tuple[dict[str, pl.Series], Respellings]:
        """Sort each column's labels, and keep one Unicode form of each.

        A label that the data has in one form keeps it, so that a predicted class equals the data's own.
        A label that is `known` from earlier batches never gives way to another, since their counts go by it.
        """
        by_column, respellings = {}, {}
        for column in self._pieces:
            labels = self._union(column).sort()
            forms = merged_forms(labels.to_list()) if labels.dtype == pl.String else {}
            if forms and forms.keys().isdisjoint(known.get(column, ())):
                labels, respellings[column] = labels.filter(~labels.is_in(list(forms))), forms
            by_column[column] = labels
        return by_column, respellings

    def _union(self, column: str) -> pl.Series:
        # Even one part may repeat a label, since all the times within a second have the same one.
        merged = pl.concat(self._pieces[column]).drop_nulls().unique()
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
    warn_about_near_duplicates(name, classes)
