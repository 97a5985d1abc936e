"""Every ordered type as *ordinals*: integers in the same order, so that one column holds any feature exactly.

An integer, a decimal or a time is the integer behind it. For a float, the bits of its absolute value are
read as an integer, which is then given the float's sign. So 0.0 and -0.0 both become 0.
"""

from decimal import Decimal

import polars as pl

from pltree.measures import Column
from pltree.runtime.kernels import cast_unchecked, float_bits, repeated

_SIGN_BIT = pl.Series([-(2**63)])


def physical(column: pl.Series) -> pl.Series:
    """The numbers behind an ordered column, with null for NaN."""
    if not column.dtype.is_float():
        return column.to_physical()
    column = column.cast(pl.Float32) if column.dtype == pl.Float16 else column
    return column.fill_nan(None) if column.is_nan().any() else column


def ordinal_dtype(dtypes: list[pl.DataType]) -> pl.DataType:
    """The integer type that can hold the ordinals of all these types."""
    is_wide = any(dtype.is_decimal() or dtype in (pl.UInt64, pl.Int128, pl.UInt128) for dtype in dtypes)
    return pl.Int128() if is_wide else pl.Int64()


def to_ordinals(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The ordinals of `physical` values.

    >>> to_ordinals(pl.Series([-5e-324, -0.0, 0.0, 5e-324]), pl.Int64()).to_list()
    [-1, 0, 0, 1]
    """
    if values.dtype.is_float():
        bits = float_bits(values.cast(pl.Float64))
        values = bits.zip_with(bits >= 0, _SIGN_BIT - bits)
    return values.cast(dtype) if values.dtype == pl.UInt128 else cast_unchecked(values, dtype)


def ordinals(column: pl.Expr, found: pl.DataType, dtype: pl.DataType) -> pl.Expr:
    """The ordinals of a user's column in a plan, with null for NaN."""
    if not found.is_float():
        return column.to_physical().cast(dtype)
    real = column.cast(pl.Float64).fill_nan(None)
    return (real.abs().reinterpret(dtype=pl.Int64) * real.sign().cast(pl.Int64)).cast(dtype)


def to_floats(ordinals: Column) -> Column:
    """The values of a float feature, back from their ordinals."""
    return ordinals.abs().cast(pl.Int64).reinterpret(dtype=pl.Float64) * ordinals.sign().cast(pl.Float64)


def floats_of_ordinals(ordinals: pl.Series) -> pl.Series:
    """Do what `to_floats` does, but eagerly, which takes a third of the time on long columns.

    >>> floats_of_ordinals(to_ordinals(pl.Series([-2.5, 0.0, 1e300]), pl.Int64())).to_list()
    [-2.5, 0.0, 1e+300]
    """
    signed = cast_unchecked(ordinals, pl.Int64)
    return signed.zip_with(signed >= 0, _SIGN_BIT - signed).reinterpret(dtype=pl.Float64)


def just_below(values: pl.Series) -> pl.Series:
    """The next lower number of the same type, for `physical` values that have one.

    >>> just_below(pl.Series([0.0, 1.0, -1.0])).to_list(), just_below(pl.Series([7])).to_list()
    ([-5e-324, 0.9999999999999999, -1.0000000000000002], [6])
    """
    if not values.dtype.is_float():
        return values - repeated(1, 1, values.dtype)
    sign_bit = _SIGN_BIT if values.dtype == pl.Float64 else pl.Series([-(2**31)], dtype=pl.Int32)
    bits = values.reinterpret(dtype=sign_bit.dtype)
    below = bits.zip_with(bits >= 0, sign_bit - bits) - 1
    return below.zip_with(below >= 0, sign_bit - below).reinterpret(dtype=values.dtype)


def from_ordinals(ordinals: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The values of a feature of any ordered type, back from their ordinals."""
    if isinstance(dtype, pl.Decimal):
        unit = pl.lit(Decimal(1).scaleb(-dtype.scale), dtype)
        return (ordinals.cast(pl.Decimal(38, 0)) * unit).cast(dtype)
    if dtype.is_float():
        return to_floats(ordinals).cast(dtype)
    return ordinals.cast(pl.Series(dtype=dtype).to_physical().dtype).cast(dtype)


def midpoint(below: pl.Expr, above: pl.Expr) -> pl.Expr:
    """The float halfway between two others, or the lower one where that overflows or rounds to the upper."""
    middle = (below + above) / 2
    return pl.when(middle.is_finite() & (middle < above)).then(middle).otherwise(below)
