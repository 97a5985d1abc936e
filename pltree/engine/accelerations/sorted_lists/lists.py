"""Sorting the rows by each feature once, and keeping them in order as their nodes split."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from pltree.dataset.encoding import Codes, Encoding
from pltree.engine.rows import NodeRows
from pltree.runtime.kernels import (
    cast_unchecked,
    joined,
    or_else,
    quotient,
    repeated,
    scattered,
    stable_order,
    tiled,
)
from pltree.runtime.keys import pack, unsigned_dtype
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import ChosenRuns, Runs, batches

# Short lists are joined into blocks of this many values, which share the cost of a call.
BLOCK_VALUES = 150_000

_NOWHERE = 2**32 - 1
_WIDTHS: list[type[pl.DataType]] = [pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64]


@dataclass(frozen=True)
class Block:
    """Some lists, end to end. Each holds the rows of all open nodes, in order of node and then of value.

    An ordered feature with missing values has two lists where both sides are to be tried: one with those
    values first in each node, and one with them last.
    """

    features: pl.Series  # Of each list.
    missing_last: pl.Series  # Of each list.
    has_missing: bool
    entries: pl.Series  # Positions in the depth's `NodeRows`.
    ranks: pl.Series  # Equal where the values are, and 0 if missing; or a nominal feature's `category_keys`.

    @property
    def n_lists(self) -> int:
        return len(self.features)

    def list_of(self, run: pl.Series, n_nodes: int) -> pl.Series:
        """Where each run's feature is in `features`."""
        return quotient(run, n_nodes)


class OpenNodes:
    """The open nodes of one depth, and how their rows are laid out in a list."""

    def __init__(self, rows: NodeRows, nodes: pl.Series) -> None:
        self.rows, self.nodes, self.count = rows, nodes, len(nodes)
        self._selection: ChosenRuns = rows.runs.select(nodes)
        self.n_rows = self._selection.runs.n_rows
        self._runs = {1: self._selection.runs}

    @cached_property
    def entries(self) -> pl.Series:
        """The positions of their rows."""
        return self._selection.positions

    def runs(self, n_lists: int) -> Runs:
        """A run for each node in each list of a block."""
        if n_lists not in self._runs:
            self._runs[n_lists] = Runs.of_sizes(tiled(self._runs[1].sizes, n_lists))
        return self._runs[n_lists]

    def values(self, features: pl.Series, entries: pl.Series) -> pl.Series:
        assert isinstance(self.rows.table, Matrix)
        return self.rows.table.at(features, self.rows.columns["row"][entries])


def n_sweeps(codes: Codes, *, skips_missing: bool = False) -> int:
    """How often a feature is swept: once, or twice if its missing values are tried on each side of a cut."""
    return 2 if codes.has_missing and codes.kind != "category" and not skips_missing else 1


def plan_blocks(lists: list[tuple[int, int]], n_rows: int) -> list[list[tuple[int, int]]]:
    """Groups of (feature, whether its missing values are last). The lists of a feature stay together."""
    features = Runs.of_equal(pl.Series([feature for feature, _ in lists], dtype=pl.UInt32))
    groups = batches(features.sizes, BLOCK_VALUES // n_rows)
    return [lists[features.offsets[some.start] : features.offsets[some.stop]] for some in groups]


def sort_block(
    lists: list[tuple[int, int]], encoding: Encoding, open_nodes: OpenNodes, labels: pl.Series | None
) -> Block:
    """Sort these lists for the first time. A nominal one is sorted by category, then by any `labels`."""
    features, missing_last = (pl.Series(column, dtype=pl.UInt32) for column in zip(*lists, strict=True))
    runs, entries = open_nodes.runs(len(lists)), tiled(open_nodes.entries, len(lists))
    row = open_nodes.rows.columns["row"][open_nodes.entries]
    values = joined(open_nodes.rows.table.values(feature, row) for feature, _ in lists)
    has_missing = values.has_nulls()
    if is_nominal := encoding.is_category[lists[0][0]]:
        values = category_keys(values, None if labels is None else labels[entries], encoding)
    order = stable_order(values)
    ranks = values[order] if is_nominal else ranks_in_order(values[order])
    if runs.count > 1 or missing_last.sum():
        place = runs.ids[order]
        if missing_last.sum():
            goes_last = missing_last[place // open_nodes.count] * cast_unchecked(ranks == 0, pl.UInt32)
            place = pack([place, goes_last], [runs.count, 2])
        by_run = stable_order(place)
        order, ranks = order[by_run], ranks[by_run]
    return Block(features, missing_last, has_missing, entries[order], ranks)


def category_keys(codes: pl.Series, labels: pl.Series | None, encoding: Encoding) -> pl.Series:
    """The code, with missing values after all others, and the class if there is one: see `key_sizes`."""
    sizes = key_sizes(encoding, labels is not None)
    codes = or_else(codes, sizes[0] - 1)
    return pack([codes] if labels is None else [codes, labels], sizes)


def key_sizes(encoding: Encoding, has_labels: bool) -> list[int]:
    n_codes = max(codes.count for codes in encoding.features if codes.kind == "category") + 1
    return [n_codes, len(encoding.classes)] if has_labels and encoding.classes is not None else [n_codes]


def ranks_in_order(in_order: pl.Series) -> pl.Series:
    """From 1 upwards, for sorted values with the missing ones first, which get 0."""
    present = in_order.slice(in_order.null_count())
    distinct = Runs.of_equal(present)
    dtype = unsigned_dtype(distinct.count)
    return joined([repeated(0, in_order.null_count(), dtype), cast_unchecked(distinct.ids + 1, dtype)])


def joined_blocks(blocks: list[Block]) -> list[Block]:
    """As rows reach their leaves the lists get shorter, and more of them fit in a block."""
    sizes = pl.Series([len(block.entries) for block in blocks], dtype=pl.Int64)
    return [_as_one(blocks[some]) for some in batches(sizes, BLOCK_VALUES)]


def _as_one(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    widest = max((block.ranks.dtype for block in blocks), key=lambda dtype: _WIDTHS.index(type(dtype)))
    return Block(
        joined(block.features for block in blocks),
        joined(block.missing_last for block in blocks),
        any(block.has_missing for block in blocks),
        joined(block.entries for block in blocks),
        joined(cast_unchecked(block.ranks, widest) for block in blocks),
    )


class Partition:
    """Takes lists from one depth to the next.

    Children are numbered by branch first. So a list is in order again once its rows have been sorted by
    branch, with no change to their order within a branch.
    """

    def __init__(self, open_nodes: OpenNodes, branch: pl.Series, n_sources: int) -> None:
        """`branch` is that of each node of the new depth. The previous depth had `n_sources` rows."""
        self._n_rows, self._open_nodes = open_nodes.n_rows, open_nodes
        rows, entries = open_nodes.rows, open_nodes.entries
        source = rows.columns["source"][entries]
        self._n_branches = branch[-1] + 1
        self._destination = scattered(n_sources, source, entries, _NOWHERE)
        self._is_divided = "w" in rows.columns and (self._destination != _NOWHERE).sum() < len(entries)
        self._n_left = rows.runs.offsets[int((branch == 0).sum())]
        if self._is_divided or self._n_branches > 2:
            self._branch = rows.runs.spread(cast_unchecked(branch, unsigned_dtype(self._n_branches)))
        if self._is_divided:
            order = stable_order(source)
            copies = Runs.of_equal(source := source[order])
            self._copies = entries[order]
            self._copies_by_source = Runs.of_sizes(
                scattered(n_sources, source[copies.starts], copies.sizes, 0)
            )

    def apply(self, block: Block) -> Block:
        if self._is_divided or self._n_branches > 2:
            return self._by_sorting(block)
        entries = self._destination[block.entries]
        goes_left = entries < self._n_left
        goes_right = ~goes_left & (entries != _NOWHERE)

        n_left = int(goes_left.sum()) // block.n_lists

        def partitioned(column: pl.Series) -> pl.Series:
            left, right = column.filter(goes_left), column.filter(goes_right)
            sides = (left, n_left), (right, self._n_rows - n_left)
            return joined(side.slice(each * n, n) for each in range(block.n_lists) for side, n in sides)

        return replace(block, entries=partitioned(entries), ranks=partitioned(block.ranks))

    def _by_sorting(self, block: Block) -> Block:
        if self._is_divided:
            copies = self._copies_by_source.select(block.entries)
            entries, ranks = copies.of(self._copies), copies.runs.spread(block.ranks)
        else:
            entries = self._destination[block.entries]
            stays = entries != _NOWHERE
            entries, ranks = entries.filter(stays), block.ranks.filter(stays)
        place = self._branch[entries]
        if block.n_lists > 1:
            lists = Runs.of_one_size(block.n_lists, self._n_rows)
            place = pack([lists.ids, place], [block.n_lists, self._n_branches])
        order = stable_order(place)
        return replace(block, entries=entries[order], ranks=ranks[order])
