"""Random numbers that depend only on a seed and on what they are drawn for, such as a row's number.

So they are the same however the rows are divided among threads, shards or workers.
"""

from functools import cache
from random import Random

import polars as pl

from pltree.runtime.kernels import cast_unchecked, repeated

RANGE = 2**32  # The numbers are spread evenly from 0 up to this.

_ODD_FACTORS = 0x9E3779B1, 0x85EBCA6B
_WIDE_FACTOR = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio.


def stream(*seeds: int | str) -> Random:
    """Python's generator for these seeds. It gives the same numbers in every process."""
    return Random(repr(seeds))


def random_bits(numbers: pl.Series, *seeds: int | str) -> pl.Series:
    """Draw a UInt32 for each of some whole numbers. Other seeds give unrelated draws.

    >>> bits = random_bits(pl.int_range(100_000, eager=True), 0, "example")
    >>> round(bits.mean() / RANGE, 2), bits.n_unique()
    (0.5, 100000)
    """
    source = stream(*seeds)
    bits = cast_unchecked(numbers, pl.UInt32) * _constant(source.getrandbits(32) | 1)
    bits += _constant(source.getrandbits(32))
    for factor in _ODD_FACTORS:  # A product mixes low bits into high ones, and the shift does the reverse.
        bits = (bits ^ (bits // _constant(2**16))) * _constant(factor)
    return bits ^ (bits // _constant(2**16))


def hash64(numbers: pl.Series, seed: int = 0) -> pl.Series:
    """A random UInt64 for each whole number, and never the same for two numbers.

    >>> bits = hash64(pl.int_range(100_000, eager=True))
    >>> round(bits.mean() / 2**64, 2), (bits % 16).n_unique()
    (0.5, 16)
    """
    offset, factor, half = (repeated(each, 1, pl.UInt64) for each in (_offset(seed), _WIDE_FACTOR, RANGE))
    bits = cast_unchecked(numbers, pl.UInt64) + offset
    for _ in range(2):
        bits = (bits ^ (bits // half)) * factor
    return bits ^ (bits // half)


@cache
def _offset(seed: int) -> int:
    return stream(seed, "mixed").getrandbits(64)


def _constant(number: int) -> pl.Series:
    return repeated(number, 1, pl.UInt32)
