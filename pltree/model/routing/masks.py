"""A quicker way to the leaves of one small tree, for many rows. Boosted trees are such.

Every test is made on every row, and chooses between the leaves that its two children give. That sounds
wasteful, but to compare or choose a byte takes a fifteenth of the time of gathering one. Tests by category
must gather, so eight of them share a byte.
"""

from collections import defaultdict

import polars as pl

from pltree.model.routing.flat import FlatTrees
from pltree.runtime.kernels import repeated

MOST_NODES = 255  # A node's id must fit in a byte, and a larger tree is quicker by the walk anyway.

# Each byte as a column of one value, which polars broadcasts with no change of type.
_BYTES = [repeated(0, 1, pl.UInt8) + number for number in range(256)]


class Masks:
    """For one tree of two-way tests, in which a category that is not listed goes with the missing values."""

    def __init__(self, flat: FlatTrees) -> None:
        self._tests = flat.tests.rows()
        self._bits: dict[int, tuple[int, int, int]] = {}  # For a test by category: its table, bit and child.
        self._tables: list[tuple[int, pl.Series]] = []  # Each table, with the column that it is looked up by.
        by_column = defaultdict(list)
        for node, child, codes in flat.listed.group_by("node", "child").agg("code").iter_rows():
            by_column[self._tests[node][0]].append((node, child, codes))
        for column, tests in by_column.items():
            for first in range(0, len(tests), 8):
                table = bytearray(flat.n_codes[column])
                for place, (node, child, codes) in enumerate(tests[first : first + 8]):
                    self._bits[node] = len(self._tables), 1 << place, child
                    for code in codes:
                        table[code] |= 1 << place
                self._tables.append((column, pl.Series(list(table), dtype=pl.UInt8)))

    def leaves(self, columns: list[pl.Series], height: int) -> pl.Series:
        """The leaf of each of `height` rows, from the `columns` of codes that the tests read."""
        looked_up = [table[columns[column]] for column, table in self._tables]

        def below(node: int) -> pl.Series:
            column, cut, if_missing, left, right = self._tests[node]
            if column is None:
                return _BYTES[node]
            if cut is None:
                table, bit, child = self._bits[node]
                return below(child).zip_with((looked_up[table] & _BYTES[bit]) > _BYTES[0], below(left))
            codes = columns[column]
            if left == right:  # The test only parts the present values from the missing.
                return below(left).zip_with(codes > _BYTES[0], below(if_missing))
            # Subtracting 1 turns code 0 into the largest number, which lies to the right of every cut.
            goes_left = codes - _BYTES[1] < cut if if_missing == right else codes <= cut
            return below(left).zip_with(goes_left, below(right))

        return below(0) if len(self._tests) > 1 else repeated(0, height, pl.UInt8)
