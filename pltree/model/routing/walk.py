"""The one walk: taking rows of codes down flat trees.

Each step gathers the test of every row's node. So it moves all rows down one depth with the same few calls,
however many trees and nodes there are.
"""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from pltree.model.routing.flat import FlatTrees
from pltree.runtime.kernels import (
    cast_unchecked,
    frame_of,
    join_rows,
    joined,
    keep_rows,
    one_more_where,
    positions,
    repeated,
    scattered,
    stable_order,
    sums_before,
    take_rows,
    true_positions,
)
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs, batches

PARTS_AT_ONCE = 500_000  # Parts are limited, since one divided row can become a part for every leaf.
MOST_TABULATED = 2**23  # The most entries in a table of the child of every node for every code.
KEYS_PER_NODE = 128  # Lists of codes that are sparser than this are searched, and not spread out in an array.
FEW_PAIRS = 2**17  # Up to this many rows times nodes, doubling is quicker than a step for each depth.

_LARGEST_UINT32 = 2**32 - 1
_STEPS_BEFORE_DOUBLING = 32  # Only in a tree deeper than this do a few rows go on by `_ends_by_doubling`.
_MOVING_SHARE = 0.6  # Rows that have arrived are set aside once no more than this share of them still move.


def code_matrix(columns: Sequence[pl.Series], height: int) -> Matrix:
    """Columns of codes as the walk reads them: in one type, and followed by one of zeros for the leaves."""
    widest = next((t for t in (pl.UInt32, pl.UInt16) if any(c.dtype == t for c in columns)), pl.UInt8)
    return Matrix.of([*(cast_unchecked(column, widest) for column in columns), repeated(0, height, widest)])


class Walk:
    """Takes rows down `FlatTrees`.

    In its methods, `rows` is a `code_matrix`. `row` and `node` are columns of equal length, which pair a
    position in that matrix with the node where that row now is. A row may be listed more than once.
    """

    def __init__(self, flat: FlatTrees) -> None:
        tests = flat.tests
        self._column = tests["column"].fill_null(len(flat.n_codes))
        self._cut = tests["cut"].fill_null(_LARGEST_UINT32)
        # The three ways out of each node lie side by side, so that one gather serves them all.
        ways = pl.concat_arr("if_missing", "left", "right").explode(empty_as_null=False)
        self._ways = tests.select(ways).to_series().rechunk()
        self._n_codes = pl.Series([*flat.n_codes, 1], dtype=pl.UInt32)
        widths = self._n_codes[self._column]
        self._lists = _ListedCodes(flat.listed, widths) if flat.listed.height else None
        # A table of the child for every node and code makes steps quicker. It is made only once rows have
        # taken as many steps as it has entries, so that a few rows never pay for it.
        self._table: tuple[pl.Series, pl.Series] | None = None
        size = sum(int(some.cast(pl.UInt64).sum()) for [some] in widths.to_frame().iter_slices(2**20))
        self._steps_before_table = size if size <= MOST_TABULATED else math.inf

    def child(self, node: pl.Series, code: pl.Series) -> pl.Series:
        """Where each code leads from its node."""
        code = cast_unchecked(code, pl.UInt32)
        if self._table is None:
            self._steps_before_table -= len(node)
            if self._steps_before_table > 0:
                return self._tested(node, code)
            widths = self._n_codes[self._column]
            self._table = Runs.of_sizes(widths).starts, joined(map(self._tabulated, batches(widths, 2**18)))
        starts, children = self._table
        return children[starts[node] + code]

    def codes(self, rows: Matrix, row: pl.Series, node: pl.Series) -> pl.Series:
        """The code that each node reads of its row, in a `code_matrix`."""
        # With more rows than nodes, it is quicker to find where each node's column starts once for the node.
        if len(self._column) < len(row) and len(rows.stacked) <= _LARGEST_UINT32:
            return rows.stacked[(self._column * rows.height)[node] + row]
        return rows.at(self._column[node], row)

    def step(self, rows: Matrix, row: pl.Series, node: pl.Series) -> pl.Series:
        """Where each row goes from its node."""
        return self.child(node, self.codes(rows, row, node))

    def descend(self, rows: Matrix, row: pl.Series, node: pl.Series, depth: int | None = None) -> pl.Series:
        """The leaf that each row reaches from its node, or the node at which no branch takes it.

        `depth` is the most steps that any row can take, if that is known.
        """
        ends, place = None, positions(len(row))
        for n_steps in range(len(self._cut) if depth is None else depth):
            if n_steps >= _STEPS_BEFORE_DOUBLING and len(row) * len(self._cut) <= FEW_PAIRS:
                node = self._ends_by_doubling(rows, row, node)
                break
            above, node = node, self.step(rows, row, node)
            has_moved = node != above
            if not (n_moved := has_moved.sum()):
                break
            if n_moved <= len(node) * _MOVING_SHARE and n_steps + 1 != depth:
                ends = node if ends is None else ends.scatter(place, node)
                place, row, node = (each.filter(has_moved) for each in (place, row, node))
        return node if ends is None else ends.scatter(place, node)

    def visits(
        self, rows: Matrix, row: pl.Series, node: pl.Series, fractions: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """Follow rows from their nodes, dividing any that no branch takes by the node's `fractions`.

        The frames have a row for each arrival at a node, the starting nodes included: the `row`, the `node`,
        the `part` of the row that arrives (1 if it is whole), and whether that part `ends` there.
        """
        branches = Runs.of_ids(fractions["node"], len(self._cut))
        pending = [{"row": row, "node": node, "part": repeated(1.0, len(row), pl.Float64)}]
        while pending:
            parts = pending.pop()
            node = parts["node"]
            below = self.step(rows, parts["row"], node)
            moves = below != node
            n_ways = branches.sizes[node].set(moves, 0)
            if len(node) > 1 and len(node) + n_ways.cast(pl.Int64).sum() > PARTS_AT_ONCE:
                pending += (half.to_dict() for half in frame_of(parts).iter_slices((len(node) + 1) // 2))
                continue
            yield frame_of(parts | {"ends": ~moves & (n_ways == 0)})
            divided = true_positions(n_ways > 0)
            ways = branches.select(node[divided])
            copies = take_rows(parts, divided[ways.runs.ids])
            copies |= {
                "node": ways.of(fractions["child"]),
                "part": copies["part"] * ways.of(fractions["fraction"]),
            }
            if len(divided) or moves.any():
                pending.append(join_rows([keep_rows(parts | {"node": below}, moves), copies]))

    def _tested(self, node: pl.Series, code: pl.Series) -> pl.Series:
        """`child`, found by making each node's test."""
        child = self._ways[one_more_where(one_more_where(node * 3, code > 0), code > self._cut[node])]
        return child if self._lists is None else self._lists.override(node, code, child)

    def _tabulated(self, nodes: slice) -> pl.Series:
        """The child for every code of each of these nodes, one node after another."""
        every = Runs.of_sizes(self._n_codes[self._column[nodes]])
        return self._tested(every.ids + nodes.start, every.ranks)

    def _ends_by_doubling(self, rows: Matrix, row: pl.Series, node: pl.Series) -> pl.Series:
        """`descend` in a number of rounds that grows with the logarithm of the depth.

        Each row takes one step from every node. Each round then follows the result from itself, which doubles
        the length of the steps.
        """
        pairs = Runs.of_one_size(len(row), len(self._cut))
        leads_to = pairs.spread(pairs.starts) + self.step(rows, pairs.spread(row), pairs.ranks)
        for _ in range(len(self._cut).bit_length()):
            leads_to = leads_to[leads_to]
        return leads_to[pairs.starts + node] - pairs.starts


class _ListedCodes:
    """A lookup from a node and a code to the child that the LISTED table gives them.

    Each node that lists any code has a run of *keys*, one for each code of its column. A key gives an
    *offset*: 0 if the code is not listed, 1 for the node's first listed child, 2 for the next node, and so
    on. In a two-way tree an offset takes one bit. The offsets lie in an array by key, unless that would be
    too large, in which case the listed keys are sorted and searched.
    """

    def __init__(self, listed: pl.DataFrame, widths: pl.Series) -> None:
        node, child = listed["node"], listed["child"]
        firsts = listed.group_by("node").agg(pl.min("child"))
        self._first_child = scattered(len(widths), firsts["node"], firsts["child"], 0)
        self._has_list = scattered(len(widths), firsts["node"], repeated(True, 1, pl.Boolean), False)
        self._first_key = sums_before(widths.set(~self._has_list, 0).cast(pl.UInt64))
        size, keys = self._first_key[-1], self._first_key[node] + listed["code"]
        offsets = (child - self._first_child[node] + 1).shrink_dtype()
        self._keys = None
        if size <= min(_LARGEST_UINT32, max(MOST_TABULATED, KEYS_PER_NODE * len(widths))):
            self._first_key = cast_unchecked(self._first_key, pl.UInt32)
            is_one_bit = offsets.max() == 1
            self._offsets = scattered(
                size, keys, offsets > 0 if is_one_bit else offsets, False if is_one_bit else 0
            )
        else:
            order = stable_order(keys)
            self._keys = joined([keys[order], repeated(size, 1, pl.UInt64)])  # The last is beyond all keys.
            self._offsets = joined([offsets[order], offsets.head(1)])

    def override(self, node: pl.Series, code: pl.Series, child: pl.Series) -> pl.Series:
        """`child`, changed wherever a code is listed at its node."""
        at = true_positions(self._has_list[node])
        node = node[at]
        keys = self._first_key[node] + code[at]
        if self._keys is None:
            offsets = cast_unchecked(self._offsets[keys], pl.UInt32)
        else:
            nearest = self._keys.search_sorted(keys, "left")
            offsets = self._offsets[nearest].set(self._keys[nearest] != keys, 0)
        return child.scatter(at, (self._first_child[node] + offsets - 1).zip_with(offsets > 0, child[at]))
