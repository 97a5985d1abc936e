"""Small expressions that every layer needs and polars lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import polars as pl
import polars.selectors as cs

Term = TypeVar("Term")


def column(name: str) -> pl.Expr:
    """A user's column, even one called `*`."""
    return cs.by_name(name).as_expr()


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_missing(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return values.is_nan().fill_null(True) if dtype.is_float() else values.is_null()


def look_up(table: pl.Series, place: pl.Expr) -> pl.Expr:
    """`table[place]` for each row.

    polars does not count `gather` as elementwise: no filter is pushed past it, and it fails in `agg`.
    """
    return pl.lit(table).implode().list.get(place.cast(pl.Int64, wrap_numerical=True), null_on_oob=True)


def struct_of(fields: Mapping[str, pl.Expr]) -> pl.Expr:
    return pl.struct(field.alias(name) for name, field in fields.items())


def in_pairs(combine: Callable[[Term, Term], Term], terms: Sequence[Term]) -> Term:
    """`reduce`, but shallow however many terms there are. A sum is faster so than by `sum_horizontal`.

    >>> in_pairs(lambda one, other: f"({one}{other})", "abcde")
    '((ab)(c(de)))'
    """
    half = len(terms) // 2
    return combine(in_pairs(combine, terms[:half]), in_pairs(combine, terms[half:])) if half else terms[0]


def nan_to_null(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return values.fill_nan(None) if dtype.is_float() else values
