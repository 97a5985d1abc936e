"""The bits that it takes to name one way of parting some categories into so many groups."""

import math
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from pltree.runtime.kernels import joined, sums_before


@dataclass(frozen=True)
class Penalties:
    """The penalty of each of some tables, for every number of groups that it could be parted into."""

    _first: pl.Series
    _bits: pl.Series
    _least_bits: pl.Series

    @classmethod
    def of(cls, n_categories: pl.Series) -> "Penalties":
        sizes = n_categories.unique().sort()
        bits, least = zip(*map(_bits_by_groups, sizes), strict=True)
        return cls(sums_before(sizes + 1)[sizes.search_sorted(n_categories)], joined(bits), joined(least))

    def at(self, table: pl.Series, n_groups: pl.Series) -> pl.Series:
        return self._bits[self._first[table] + n_groups]

    def least_below(self, table: pl.Series, n_groups: pl.Series) -> pl.Series:
        """Give the least penalty for fewer than `n_groups` groups but at least two, or else infinity."""
        return self._least_bits[self._first[table] + n_groups - 1]


@lru_cache(maxsize=256)
def _bits_by_groups(n: int) -> tuple[pl.Series, pl.Series]:
    """List the penalties for 0 to n groups of n categories, and their running minimum.

    Where the number of partitions overflows a double, it is estimated as in C5.0.
    """
    ways = stirling_numbers(n)
    bits = [math.log2(ways[g]) if g in ways else (n - g + 1) * math.log2(g) for g in range(2, n + 1)]
    by_groups = pl.Series([math.inf, math.inf, *bits])
    return by_groups, by_groups.cum_min()


@lru_cache(maxsize=256)
def stirling_numbers(n: int) -> dict[int, float]:
    """The ways to part n things into each number of groups, where that fits in a double.

    >>> stirling_numbers(4)
    {1: 1.0, 2: 7.0, 3: 6.0, 4: 1.0}
    """
    if n == 0:
        return {0: 1.0}
    # Starting from n without its lowest bit lets nearby numbers share work, with only a shallow recursion.
    start = n & (n - 1)
    ways = stirling_numbers(start)
    for size in range(start + 1, n + 1):
        counts = (
            (g, g * ways.get(g, 0.0) + ways.get(g - 1, math.inf if g > 1 else 0.0))
            for g in [*ways, size]
            if g
        )
        ways = {g: count for g, count in counts if count < math.inf}
    return ways
