"""What a branch means: its bounds as exact numbers in a column of any type, and the rows that take it."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

import polars as pl

from pltree.dataset.columns import Dtypes, labels
from pltree.dataset.feature import Feature
from pltree.dataset.unicode_forms import forms_of
from pltree.expressions import column, is_missing, is_text
from pltree.model.planning import with_dtypes

TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
WHOLE_DOUBLES = 2**53  # Every integer up to here is a double.


def exact_bound(text: str, dtype: pl.DataType) -> Fraction | float:
    """A bound of a feature of this type, with no rounding: a float for a float feature or an infinity."""
    return float(text) if dtype.is_float() or "inf" in text else Fraction(Decimal(text))


def nanoseconds_in(dtype: pl.DataType) -> int:
    """The length of one tick of a temporal type, which is what its physical integers count."""
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return 10**9 // TICKS_PER_SECOND[dtype.time_unit]
    return 86_400 * 10**9 if dtype == pl.Date else 1


def label_ticks(labels: pl.Series, dtype: pl.DataType) -> list[int]:
    """The physical values of a temporal type that have these labels."""
    if isinstance(dtype, pl.Duration):
        return [int(_seconds(label) * TICKS_PER_SECOND[dtype.time_unit]) for label in labels]
    if isinstance(dtype, pl.Datetime):
        values = labels.str.to_datetime(
            "%F %T%.f%:z" if dtype.time_zone else "%F %T%.f", time_unit=dtype.time_unit
        )
    else:
        values = labels.str.to_date("%F") if dtype == pl.Date else labels.str.to_time("%T%.f")
    return values.to_physical().to_list()


def values_of_labels(texts: Sequence[str], dtype: pl.DataType) -> pl.Series:
    """The values of a nominal feature that have these labels. Text stays String.

    >>> values_of_labels(["true"], pl.Boolean()).to_list(), values_of_labels(["7"], pl.Int8()).to_list()
    ([True], [7])
    """
    given = pl.Series(texts, dtype=pl.String)
    if dtype.is_temporal():
        return pl.Series(label_ticks(given, dtype), dtype=pl.Int64).cast(dtype)
    return given if is_text(dtype) else given == "true" if dtype == pl.Boolean else given.cast(dtype)


def _seconds(duration: str) -> Fraction:
    """The seconds in a duration that is written as in ISO 8601.

    >>> float(_seconds("-P1DT1M4.5S"))
    -86464.5
    """
    units = {"D": 86_400, "H": 3_600, "M": 60, "S": 1}
    parts = (Fraction(number) * units[unit] for number, unit in re.findall(r"([\d.]+)([DHMS])", duration))
    return sum(parts, Fraction()) * (-1 if duration.startswith("-") else 1)


def _widest_dtype(dtype: pl.DataType) -> pl.DataType:
    if dtype.is_float() or dtype == pl.Null:
        return pl.Float64()
    return pl.UInt128() if dtype == pl.UInt128 else pl.Int128()


def cut_point(text: str, trained: pl.DataType, found: pl.DataType) -> int | float | None:
    """The largest value of a `found` column that is <= the bound, as a double or in the column's own unit.

    `text` is the bound, and `trained` the type that the feature was fitted with. The result is None if every
    value of the type is above the bound.
    """
    bound = exact_bound(text, trained)
    if _widest_dtype(found).is_float():
        # The double 19.98 stands for the decimal 19.98, though it is a little larger.
        nearest = float(bound)
        too_large = not -WHOLE_DOUBLES <= bound <= WHOLE_DOUBLES and nearest > bound
        return math.nextafter(nearest, -math.inf) if too_large else nearest
    if -WHOLE_DOUBLES < bound < WHOLE_DOUBLES:
        bound = Fraction(Decimal(text))
    if isinstance(found, pl.Decimal):
        bound *= 10**found.scale
    if isinstance(found, pl.Datetime | pl.Duration) and isinstance(trained, pl.Datetime | pl.Duration):
        bound *= Fraction(TICKS_PER_SECOND[found.time_unit], TICKS_PER_SECOND[trained.time_unit])
    least, most = (0, 2**128 - 1) if found == pl.UInt128 else (-(2**127), 2**127 - 1)
    return None if bound < least else math.floor(min(bound, most))


def as_numbers(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """An ordered column as plain numbers of its own width, with null where it is missing."""
    values = values.to_physical().cast(number_dtype(dtype))
    return values.fill_nan(None) if dtype.is_float() else values


def number_dtype(dtype: pl.DataType) -> pl.DataType:
    if dtype in (pl.Float16, pl.Null):
        return pl.Float32()
    return pl.Series(dtype=dtype).to_physical().dtype


def cut_points(texts: pl.Series, trained: pl.DataType, found: pl.DataType) -> pl.Series:
    """The `cut_point` of each bound, in the type that `as_numbers` gives a `found` column.

    It is null where every value of that type is above the bound.
    """
    cuts = texts.cast(pl.Float64)
    same_unit = (trained == found or not found.is_temporal()) and not (
        trained.is_decimal() or found.is_decimal()
    )
    if not (trained.is_float() and found.is_float()):
        if same_unit and (cuts.abs() < WHOLE_DOUBLES // 2).all():  # Doubles hold these bounds, halves too.
            cuts = cuts if _widest_dtype(found).is_float() else cuts.floor().cast(pl.Int128)
        else:
            distinct = texts.unique()
            exact = pl.Series(
                [cut_point(text, trained, found) for text in distinct], dtype=_widest_dtype(found)
            )
            cuts = exact.gather(texts.cast(pl.Enum(distinct)).to_physical())
    dtype = number_dtype(found)
    if dtype == pl.Float32:
        return _round_down_to_float32(cuts)
    if dtype == cuts.dtype:
        return cuts
    most = pl.Series([0], dtype=dtype).upper_bound().item()
    return cuts.clip(upper_bound=min(most, 2**127 - 1)).cast(dtype, strict=False)


def _round_down_to_float32(doubles: pl.Series) -> pl.Series:
    nearest = doubles.cast(pl.Float32)
    bits = nearest.reinterpret(dtype=pl.Int32)
    previous = bits + (bits < 0).cast(pl.Int32) * 2 - 1  # The bits count away from zero on both sides.
    return previous.reinterpret(dtype=pl.Float32).zip_with(nearest.cast(pl.Float64) > doubles, nearest)


def at_most(values: pl.Expr, cuts: pl.Series, place: int) -> pl.Expr:
    """Whether `values`, from `as_numbers`, are <= the cut point at `place`. A missing value gives null."""
    # No value is at or below a null cut. `values != values` says so, and keeps the nulls.
    return values != values if cuts[place] is None else values <= pl.lit(cuts[place], cuts.dtype)


def takes_branch(
    feature: Feature,
    lower: str | None,
    upper: str | None,
    categories: Sequence[str] | None,
    takes_missing: bool,
) -> pl.Expr:
    """True for the rows that a branch names, and never null. A category that it does not list is False."""

    def build(dtypes: Dtypes) -> pl.Expr:
        values, found = column(feature.name), dtypes[feature.name]

        def up_to(bound: str) -> pl.Expr:
            return at_most(as_numbers(values, found), cut_points(pl.Series([bound]), feature.dtype, found), 0)

        if categories is None:
            inside = pl.lit(True) if upper is None else up_to(upper)
            inside = inside if lower is None else inside & ~up_to(lower)
        elif categories:
            listed = pl.lit([*categories, *forms_of(feature, categories)], pl.List(pl.String))
            inside = labels(values, found, feature.dtype).is_in(listed).fill_null(False)
        else:
            inside = pl.lit(False)
        return pl.when(is_missing(values, found)).then(takes_missing).otherwise(inside).alias(feature.name)

    return with_dtypes([feature], build)
