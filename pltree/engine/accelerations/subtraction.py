"""The counts of a split's largest child are its parent's less its siblings', so its rows need not be read.

Sums in fixed point subtract exactly only on one scale. So a family that subtracts keeps its parent's scale,
for as long as that is fine enough for each of its members.
"""

from dataclasses import dataclass, replace

import polars as pl

from pltree.engine.accelerations.dense_counting import add_up_by_key
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.scale import Scale
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    flags,
    frame_of,
    one_past_largest,
    quotient,
    rows_where,
    scattered,
    stable_order,
    take_rows,
    true_positions,
)
from pltree.runtime.keys import pack
from pltree.runtime.runs import Runs

_MOST_SCALE_RATIO = 256  # A child may keep its parent's scale while that loses at most 8 bits of precision.
_ROWS_PER_COUNT = 4  # Subtracting a count takes about as long as counting this many values.
_MOST_SIBLINGS = 8  # Each sibling is subtracted in a step of its own.


@dataclass(frozen=True)
class _Kept:
    """What is kept of one depth for the next."""

    histograms: pl.DataFrame
    scale: Scale
    n_rows: pl.Series  # Of each node.
    least_rows: int  # A child with no more rows is quicker to count than to subtract.


class Subtraction:
    def __init__(self) -> None:
        self._kept: _Kept | None = None
        self._parents: _Kept | None = None
        self._parent = pl.Series(dtype=pl.UInt32)
        self._largest = pl.Series(dtype=pl.UInt32)  # The nodes whose counts come from subtraction...
        self._siblings = pl.Series(dtype=pl.UInt32)  # ...and the other members of their families.
        self._turn = pl.Series(dtype=pl.UInt32)  # Each sibling's place in its family.

    def follow(self, parent: pl.Series) -> None:
        self._parent = parent

    def prepare(self, nodes: pl.DataFrame, own: Scale) -> Scale:
        """Choose the nodes whose counts will come from subtraction, and give the scale that all must use."""
        self._parents, self._kept = self._kept, None
        if (parents := self._parents) is None:
            return own
        parent, is_open = self._parent, nodes["is_open"]
        n_rows = nodes["n_rows"]
        order = stable_order(pack([parent, n_rows], [len(parents.n_rows), one_past_largest(n_rows)]))
        families = Runs.of_equal(parent[order])
        largest = order[families.ends - 1]
        most_rows, parent_rows = n_rows[largest], parents.n_rows[parent[largest]]
        subtracts = (
            is_open[largest]
            & (families.sum(n_rows[order]) == parent_rows)  # Not so where rows were divided.
            & (families.sizes <= _MOST_SIBLINGS + 1)
            & (most_rows * 3 > parent_rows)
            & (most_rows > parents.least_rows)
        )
        inherited = parents.scale.only(parent).by_node
        if inherited and not own.is_plain_count:
            share = nodes["weight"] / inherited["weight"]
            if own.objective.is_numeric:
                share *= (nodes["spread"] / inherited["spread"]).clip(None, 1.0) ** 2
            subtracts &= families.count_true((is_open & ~(share * _MOST_SCALE_RATIO >= 1))[order]) == 0
        is_member = families.spread(subtracts)
        is_sibling = is_member.clone().scatter(families.ends - 1, False)
        self._largest, self._siblings = largest.filter(subtracts), order.filter(is_sibling)
        self._turn = families.ranks.filter(is_sibling)
        in_family = scattered(nodes.height, order, is_member, False)
        return replace(own, by_node={k: inherited[k].zip_with(in_family, c) for k, c in own.by_node.items()})

    def count(self, histograms: Histograms, nodes: pl.DataFrame) -> pl.DataFrame:
        """The HISTOGRAMS of all open nodes, which are kept for the next depth."""
        is_open, parents, self._parents = nodes["is_open"], self._parents, None
        if parents is None or self._largest.is_empty():
            counts = histograms.count(true_positions(is_open), histograms.features)
        else:
            counts = self._subtract(histograms, parents, is_open)
        n_runs = int(is_open.sum()) * len(histograms.layout.bins)
        self._kept = _Kept(
            counts, histograms.scale, nodes["n_rows"], _ROWS_PER_COUNT * counts.height // n_runs
        )
        return counts

    def _subtract(self, histograms: Histograms, parents: _Kept, is_open: pl.Series) -> pl.DataFrame:
        """Count the other nodes. Each largest child takes its parent's counts, less those of its siblings."""
        per_node, n_nodes, families = histograms.keys_per_node, len(is_open), self._parent[self._largest]

        def moved(counts: Columns, n_sources: int, source: pl.Series, to: pl.Series) -> Columns:
            """The counts of the nodes `source`, as those of the nodes `to`."""
            shift = (to.cast(pl.UInt64) - source.cast(pl.UInt64)) * per_node  # It may wrap.
            at = true_positions(flags(n_sources, source)[counts["node"]])
            own = take_rows(counts, at)
            node = own.pop("node")
            return own | {"key": own["key"] + scattered(n_sources, source, shift, 0)[node]}

        def with_node(counts: pl.DataFrame) -> Columns:
            return counts.to_dict() | {"node": cast_unchecked(quotient(counts["key"], per_node), pl.UInt32)}

        is_counted = is_open.clone().scatter(self._siblings, True).scatter(self._largest, False)
        counted = histograms.count(true_positions(is_counted), histograms.features, in_order=False)
        of_counted = with_node(counted)
        pieces = [
            frame_of(moved(with_node(parents.histograms), len(parents.n_rows), families, self._largest)),
            rows_where(counted, is_open[of_counted["node"]]),
        ]
        largest = scattered(len(parents.n_rows), families, self._largest, 0)[self._parent[self._siblings]]
        # `add_up_by_key` takes a key only once from each piece, so the siblings of one family take turns.
        for is_due in (self._turn == each for each in range(one_past_largest(self._turn))):
            piece = moved(of_counted, n_nodes, self._siblings.filter(is_due), largest.filter(is_due))
            pieces.append(frame_of({name: c if name == "key" else c * -1 for name, c in piece.items()}))
        return add_up_by_key(pieces)
