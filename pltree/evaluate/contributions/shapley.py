"""The Shapley values of a few rows along many paths at once.

A path's leaf adds its answer times a product of its terms to the game. A term counts as the part of the
row that *follows* its branches if its feature is known, and as its `cover` if not. By Owen's formula, the
Shapley value of term i in such a product is

    (follows[i] - cover[i]) * the integral from 0 to 1 of the product over the other terms j of
    cover[j] + t * (follows[j] - cover[j])

With n terms that is a polynomial of degree n - 1, so Gauss-Legendre quadrature at n / 2 points is exact.
Every factor is positive, so nothing cancels however long the path is.

Each column here has all the branches or paths for the first row, then all for the second, and so on.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, reduce

import polars as pl

from pltree.evaluate.contributions.paths import LeafPaths
from pltree.runtime.kernels import cast_unchecked, joined, positions, repeated, stable_order, tiled
from pltree.runtime.runs import Runs

Step = Callable[[pl.Series, pl.Series], pl.Series]  # From rows and their nodes, to the nodes where they go.

_LEAST_COVER = 1e-100  # This replaces an empty leaf's 0, so that a factor can be divided out again.


class Shapley:
    """Works out the values of `n_rows` rows at a time, reusing the columns that are the same for any."""

    def __init__(self, paths: LeafPaths, n_rows: int, n_features: int) -> None:
        self.n_rows, branches = n_rows, paths.branches
        self._n_branches = branches.height
        # Each row takes one step from each inner node, and each branch then looks up its node's step.
        tested = branches["node"].unique().sort().cast(pl.UInt32)
        self._row, self._node = self._row_of(len(tested)), tiled(tested, n_rows)
        self._at_node = self._in_each_row(tested.search_sorted(branches["node"]), len(tested))
        self._branches = {column.name: tiled(column, n_rows) for column in branches}
        # The branch with the same feature that lies 1, 2, 4... such branches above each.
        self._earlier, earlier = [], branches["earlier"]
        while earlier.max():
            self._earlier.append(self._in_each_row(earlier, self._n_branches))
            earlier = earlier[earlier]
        self._paths = [
            (tiled(answer, n_rows), [self._in_each_row(term, self._n_branches) for term in terms])
            for answer, terms in paths.by_length
        ]
        self._cover = self._branches["cover"].clip(_LEAST_COVER)
        self._is_first = tiled(positions(self._n_branches) == 0, n_rows)
        # The order that brings the terms of one feature and one row together, to be added up.
        by_branch = self._branches["feature"] * n_rows + self._row_of(self._n_branches)
        key = by_branch[joined(term for _, terms in self._paths for term in terms)]
        self._order = stable_order(key)
        self._sums = Runs.of_ids(cast_unchecked(key[self._order], pl.UInt32), n_features * n_rows)

    def values(self, step: Step, first_row: int) -> pl.Series:
        """Give the first feature's value in each row from `first_row` on, then the second's, and so on."""
        follows, found = self._follows(step(self._row + first_row, self._node)[self._at_node]), []
        for answer, terms in self._paths:
            covers = [self._cover[term] for term in terms]
            slopes = [follows[term] - cover for term, cover in zip(terms, covers, strict=True)]
            integrals = [_number(0.0)] * len(terms)
            for t, weight in gauss_legendre((len(terms) + 1) // 2):
                factors = [cover + slope * _number(t) for cover, slope in zip(covers, slopes, strict=True)]
                product = reduce(operator.mul, factors, _number(weight))
                integrals = [total + product / own for total, own in zip(integrals, factors, strict=True)]
            found += [answer * slope * integral for slope, integral in zip(slopes, integrals, strict=True)]
        return self._sums.sum(joined(found)[self._order])

    def _follows(self, goes_to: pl.Series) -> pl.Series:
        """The part of the row that takes each branch and all the earlier ones for its feature."""
        branches, one = self._branches, _number(1.0)
        follows = one.zip_with((goes_to == branches["child"]) | self._is_first, _number(0.0))
        follows = branches["if_unmatched"].zip_with(goes_to == branches["node"], follows)
        for earlier in self._earlier:  # Each round doubles the number of branches in the product.
            follows = follows * follows[earlier]
        return follows

    def _row_of(self, width: int) -> pl.Series:
        """The row of each position, in a column that has `width` entries for each row."""
        return cast_unchecked(positions(self.n_rows * width) // width, pl.UInt32)

    def _in_each_row(self, at: pl.Series, width: int) -> pl.Series:
        """Convert positions within a row of this width to positions in a whole column."""
        return cast_unchecked(tiled(at, self.n_rows) + self._row_of(len(at)) * width, pl.UInt32)


def _number(value: float) -> pl.Series:
    """Make a column of one value, since polars takes longer over a Python float than over that."""
    return repeated(value, 1, pl.Float64)


@cache
def gauss_legendre(count: int) -> list[tuple[float, float]]:
    """Points from 0 to 1 and their weights, which integrate polynomials below degree 2 * `count` exactly.

    >>> round(sum(weight * t**5 for t, weight in gauss_legendre(3)), 14) == round(1 / 6, 14)
    True
    """
    points = []
    for i in range(count):
        x = math.cos(math.pi * (i + 0.75) / (count + 0.5))
        for _ in range(8):  # Newton's method finds the root of Legendre's polynomial from that estimate.
            value, previous = x, 1.0
            for n in range(2, count + 1):
                value, previous = ((2 * n - 1) * x * value - (n - 1) * previous) / n, value
            slope = count * (x * value - previous) / (x * x - 1)
            x -= value / slope
        points.append(((1 + x) / 2, 1 / ((1 - x * x) * slope * slope)))
    return points
