"""Steps that are taken for every row at every level, each by the quickest call that polars or Arrow has."""

import polars as pl
import pyarrow.compute as pc

BEYOND_ARROW = (pl.Int128, pl.UInt128)

_WORTH_ARROW = 200_000  # Fewer rows repay neither the trip nor the memory that a second allocator holds.


def gather(values: pl.Series, places: pl.Series) -> pl.Series:
    """`values[places]`, for places that are **known to be in range**.

    polars widens the places and checks each, which takes longer than the gather.
    """
    if len(places) < _WORTH_ARROW or values.n_chunks() > 1 or not is_plain_number(values.dtype):
        return values[places]
    return pl.Series(values.name, pc.take(values.to_arrow(), places.to_arrow(), boundscheck=False))


def is_plain_number(dtype: pl.DataType) -> bool:
    """Whether polars and Arrow can share a column of this type as it is."""
    return (dtype.is_integer() or dtype.is_float()) and dtype not in BEYOND_ARROW


def halved(numbers: pl.Series, times: int) -> pl.Series:
    """polars has no shift, and its division takes three times as long."""
    places = pl.Series([times], dtype=numbers.dtype).to_arrow()[0]  # pa.scalar would import pandas.
    return pl.Series(numbers.name, pc.shift_right(numbers.to_arrow(), places))


def one_more_where(numbers: pl.Series, mask: pl.Series) -> pl.Series:
    """Several times quicker than adding the mask, which must first be unpacked from bits."""
    return (numbers + 1).zip_with(mask, numbers)
