"""Numbers as integers, so that a sum is the same to the last bit in whatever order it is taken.

A number that is a share of a known whole is one Int64. Any other is two, its *halves*: its first bits after
the point, and the next as many.
"""

import math

import polars as pl

from pltree.measures import Column
from pltree.runtime.kernels import Columns, cast_unchecked
from pltree.runtime.runs import Runs

ONE = 2.0**60  # What a whole is in fixed point. A sum of shares then has three bits to spare.
EXACT_ONE = 2**80  # What `exact_sum` gives for 1.

_FINE_ONE = ONE * ONE
_HALF, _EXACT_HALF = math.sqrt(ONE), math.sqrt(EXACT_ONE)  # The number of steps that each half has.
_LARGEST_EXACT = 2.0**22
HALVES_ERROR = 1 / ONE  # The most that `sum_in_halves` loses of each number.


def to_fixed_point(share: Column) -> Column:
    """A share between -1 and 1 as an integer. The cast is strict, so NaN is an error and never becomes 0.

    >>> to_fixed_point(pl.Series([-0.25, 1.0])).to_list() == [-(2**58), 2**60]
    True
    """
    return (share * ONE).cast(pl.Int64)


def weight_in_fixed_point(share: Column) -> Column:
    """Convert a share of the weight, rounding up so that no side of a cut can weigh 0 and score 0 / 0."""
    return to_fixed_point(share) + 1


def truncated(scaled: pl.Series, dtype: pl.DataType | type[pl.DataType] = pl.Int64) -> pl.Series:
    """Convert finite numbers that the caller has already scaled to integers. Nothing is checked."""
    return cast_unchecked(scaled, dtype)


def to_fine_point(share: pl.Expr) -> pl.Expr:
    """Convert a share to twice the usual bits, so that even a tiny one keeps all its digits."""
    return (share * _FINE_ONE).cast(pl.Int128)


def from_fine_point(total: pl.Expr) -> pl.Expr:
    return total.cast(pl.Float64) / _FINE_ONE


def sum_in_halves(runs: Runs, numbers: pl.Series) -> Columns:
    """Each run's sum of numbers below 2 in size, as two integers that add up across shards."""
    high, low = _halves(numbers, _HALF)
    return runs.sums({"high": high, "low": low})


def from_halves(sums: Columns) -> pl.Series:
    return (sums["high"].cast(pl.Float64) + sums["low"].cast(pl.Float64) / _HALF) / _HALF


def exact_sum(numbers: pl.Series) -> int:
    """Add numbers up in units of 1 / EXACT_ONE. They should be about 1, and are capped at a few millions.

    >>> exact_sum(pl.Series([0.1] * 10)) / exact_sum(pl.Series([1.0]))
    1.0
    """
    high, low = _halves(numbers.clip(-_LARGEST_EXACT, _LARGEST_EXACT), _EXACT_HALF)
    return int(high.cast(pl.Int128).sum()) * int(_EXACT_HALF) + int(low.cast(pl.Int128).sum())


def _halves(numbers: pl.Series, steps: float) -> tuple[pl.Series, pl.Series]:
    high = truncated(scaled := numbers * steps)
    return high, truncated((scaled - high.cast(pl.Float64)) * steps)
