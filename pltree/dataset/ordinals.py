"""Every ordered type as integers in the same order, so that one column holds any feature exactly."""

import math
import struct

import polars as pl

_MAGNITUDE = 2**63 - 1


def physical(column: pl.Series) -> pl.Series:
    """The numbers behind an ordered column, with null for NaN."""
    if not column.dtype.is_float():
        return column.to_physical()
    column = column.cast(pl.Float32) if column.dtype == pl.Float16 else column
    return column.fill_nan(None) if column.is_nan().any() else column


def needs_128_bits(dtype: pl.DataType) -> bool:
    return dtype.is_decimal() or dtype in (pl.UInt64, pl.Int128, pl.UInt128)


def to_ordinals(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A float's bits rise with its size, so giving them its sign puts them in order. Both zeros become 0."""
    if values.dtype.is_float():
        bits = values.cast(pl.Float64).reinterpret(dtype=pl.Int64)
        values = bits.zip_with(bits >= 0, 0 - (bits & _MAGNITUDE))
    return values.cast(dtype)


def to_floats(ordinals: pl.Expr) -> pl.Expr:
    """The values of a float feature, back from their ordinals."""
    return ordinals.abs().cast(pl.Int64).reinterpret(dtype=pl.Float64) * ordinals.sign().cast(pl.Float64)


def cut_between(dtype: pl.DataType, below: int, above: int | None) -> str:
    """As exact text, a number in [below, above): the midpoint if there is one, and otherwise `below`."""
    above = below if above is None else above
    if dtype.is_float():
        low, high = _to_float(below), _to_float(above)
        middle = (low + high) / 2
        return repr(middle if math.isfinite(middle) and middle < high else low)
    places = (dtype.scale if isinstance(dtype, pl.Decimal) else 0) + 1
    whole, fraction = divmod(abs(below + above) * 5, 10**places)
    return f"{'-' if below + above < 0 else ''}{whole}.{fraction:0{places}}".rstrip("0").rstrip(".")


def _to_float(ordinal: int) -> float:
    size: float = struct.unpack("<d", struct.pack("<q", abs(ordinal)))[0]
    return -size if ordinal < 0 else size
