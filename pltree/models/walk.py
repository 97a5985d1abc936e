"""Taking rows down two-way trees, any number of which are laid end to end as a few flat columns.

A row is read as *codes*, with 0 for a missing value. Each step gathers the test of every row's node, and so
moves all rows down one depth with the same few calls, however many trees and nodes there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.runtime.kernels import (
    cast_unchecked,
    joined,
    one_more_where,
    positions,
    repeated,
    scattered,
    sums_before,
    true_positions,
)
from pltree.runtime.runs import Runs

TESTS = pl.Schema(
    {
        "column": pl.UInt32,  # Row i describes node i. This is the column of codes that it reads, or null.
        "left": pl.UInt32,  # Its first child, which the second follows. Null at a leaf.
        "cut": pl.UInt32,  # The last code that goes left. Null at a leaf, or for a test by category.
        "missing_right": pl.Boolean,  # Whether missing values, and categories that are not listed, go right.
    }
)
LISTED = pl.Schema(
    {
        "node": pl.UInt32,  # A node that tests by category.
        "code": pl.UInt32,  # A category that takes the other branch than missing values do there.
    }
)

_NEVER = 2**32 - 1
_MOST_TABULATED = 2**23  # The entries of a table that gives the child of every node for every code.
_BITS_PER_NODE = 128  # Sparser lists of categories are searched, and not spread out as bits.
_DEPTHS_BETWEEN_SIFTING = 4


@dataclass(frozen=True)
class CodedRows:
    """Columns of codes end to end, and then one of zeros for leaves to read."""

    stacked: pl.Series
    height: int

    @classmethod
    def of(cls, columns: Sequence[pl.Series], height: int) -> "CodedRows":
        """The columns times the rows must be fewer than 2 ** 32."""
        widest = next((t for t in (pl.UInt32, pl.UInt16) if any(c.dtype == t for c in columns)), pl.UInt8)
        zeros = repeated(0, height, widest)
        return cls(joined([*(cast_unchecked(column, widest) for column in columns), zeros]), height)


class Walk:
    def __init__(self, tests: pl.DataFrame, listed: pl.DataFrame, n_codes: Sequence[int]) -> None:
        """From TESTS and LISTED, and the number of codes of each column."""
        self._is_leaf, by_category = tests["left"].is_null(), tests["cut"].is_null()
        by_category &= ~self._is_leaf
        self._column = tests["column"].fill_null(len(n_codes))
        self._left = positions(tests.height).zip_with(self._is_leaf, tests["left"])
        # Subtracting 1 turns code 0 into the largest number, which lies to the right of every cut.
        self._shift = tests["missing_right"].fill_null(False).cast(pl.UInt32)
        self._cut = (tests["cut"] - self._shift).fill_null(_NEVER)
        widths = pl.Series([*n_codes, 1], dtype=pl.UInt64)[self._column]
        self._categories = None
        if by_category.any():
            self._categories = _Categories(by_category, widths.set(~by_category, 0), listed)
        self._table: tuple[pl.Series, pl.Series] | None = None
        if widths.sum() <= _MOST_TABULATED:
            every = Runs.of_sizes(widths)
            self._table = every.starts, self._children(every.ids, every.ranks)

    def leaves(self, rows: CodedRows, row: pl.Series, node: pl.Series, depth: int) -> pl.Series:
        """The leaf that each `row` reaches from its `node`, which is at most `depth` steps above it."""
        start = self._column * rows.height if len(self._column) < len(row) else None
        found, place = None, positions(len(row))
        for step in range(1, depth + 1):
            code = rows.stacked[(self._column[node] * rows.height if start is None else start[node]) + row]
            code = cast_unchecked(code, pl.UInt32)
            node = (
                self._children(node, code)
                if self._table is None
                else self._table[1][self._table[0][node] + code]
            )
            # Most leaves of a deep tree lie far above its deepest, so rows that have arrived are set aside.
            if step % _DEPTHS_BETWEEN_SIFTING == 0 and _DEPTHS_BETWEEN_SIFTING < step < depth - 1:
                found = node if found is None else found.scatter(place, node)
                goes_on = ~self._is_leaf[node]
                place, row, node = (each.filter(goes_on) for each in (place, row, node))
                if row.is_empty():
                    break
        return node if found is None else found.scatter(place, node)

    def _children(self, node: pl.Series, code: pl.Series) -> pl.Series:
        shift = self._shift[node]
        child = one_more_where(self._left[node], code - shift > self._cut[node])
        if self._categories is None:
            return child
        at = true_positions(self._categories.is_test[node])
        is_listed = self._categories.are_listed(node[at], code[at])
        return child.scatter(at, one_more_where(child[at], is_listed ^ (shift[at] > 0)))


class _Categories:
    """The LISTED categories. Each node that tests by category has a key for each code of its column."""

    def __init__(self, is_test: pl.Series, widths: pl.Series, listed: pl.DataFrame) -> None:
        self.is_test, self._first_key = is_test, sums_before(widths)
        size, keys = self._first_key[-1], self._first_key[listed["node"]] + listed["code"]
        self._is_dense = size <= min(_NEVER, max(_MOST_TABULATED, _BITS_PER_NODE * len(widths)))
        if self._is_dense:
            self._first_key = cast_unchecked(self._first_key, pl.UInt32)
            self._listed = scattered(size, keys, repeated(True, len(keys), pl.Boolean), False)
        else:
            self._listed = joined([keys.sort(), repeated(size, 1, pl.UInt64)])

    def are_listed(self, node: pl.Series, code: pl.Series) -> pl.Series:
        keys = self._first_key[node] + code
        if self._is_dense:
            return self._listed[keys]
        return self._listed[self._listed.search_sorted(keys, "left")] == keys
