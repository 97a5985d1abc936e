"""The counts of a split's largest child are its parent's less its siblings', so its rows need not be read.

Sums in fixed point subtract exactly only on one scale. So a family that subtracts keeps its parent's scale,
for as long as that is fine enough for each of its members.
"""

from dataclasses import dataclass, replace

import polars as pl

from pltree.engine.accelerations.dense_counting import add_up
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.scale import Scale
from pltree.runtime.kernels import (
    Columns,
    frame_of,
    least_and_span,
    positions,
    scattered,
    stable_order,
    true_positions,
)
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
    by_node: Runs  # The counts of each node.
    n_features: int


class Subtraction:
    def __init__(self) -> None:
        self._kept: _Kept | None = None
        self._parents: _Kept | None = None
        self._parent = pl.Series(dtype=pl.UInt32)
        self._largest = pl.Series(dtype=pl.UInt32)  # The nodes whose counts come from subtraction...
        self._siblings = pl.Series(dtype=pl.UInt32)  # ...and the other members of their families.

    def follow(self, parent: pl.Series) -> None:
        self._parent = parent

    def prepare(self, nodes: pl.DataFrame, own: Scale) -> Scale:
        """Choose the nodes whose counts will come from subtraction, and give the scale that all must use."""
        self._parents, self._kept = self._kept, None
        if (parents := self._parents) is None:
            return own
        parent, is_open = self._parent, nodes["is_open"]
        order = stable_order(parent)
        families, n_rows = Runs.of_equal(parent[order]), nodes["n_rows"][order]
        most_rows = families.max(n_rows)
        largest = order[families.first_true(n_rows == families.spread(most_rows))]
        parent_rows, parent_counts = parents.n_rows[parent[largest]], parents.by_node.sizes[parent[largest]]
        subtracts = (
            is_open[largest]
            & (families.sum(n_rows) == parent_rows)  # Not so where rows were divided.
            & (families.sizes <= _MOST_SIBLINGS + 1)
            & (most_rows * 3 > parent_rows)
            & (most_rows * parents.n_features > parent_counts.cast(pl.Int64) * _ROWS_PER_COUNT)
        )
        inherited = parents.scale.only(parent).by_node
        if inherited and not own.is_plain_count:
            share = nodes["weight"] / inherited["weight"]
            if own.objective.is_numeric:
                share *= (nodes["spread"] / inherited["spread"]).clip(None, 1.0) ** 2
            subtracts &= families.count_true((is_open & ~(share * _MOST_SCALE_RATIO >= 1))[order]) == 0
        in_family = scattered(nodes.height, order, families.spread(subtracts), False)
        self._largest = largest.filter(subtracts)
        self._siblings = true_positions(in_family.clone().scatter(self._largest, False))
        return replace(own, by_node={k: inherited[k].zip_with(in_family, c) for k, c in own.by_node.items()})

    def count(self, histograms: Histograms, nodes: pl.DataFrame) -> pl.DataFrame:
        """The HISTOGRAMS of all open nodes, which are kept for the next depth."""
        is_open, parents, self._parents = nodes["is_open"], self._parents, None
        if parents is None or self._largest.is_empty():
            counts = histograms.count(true_positions(is_open), histograms.layout.features)
        else:
            is_counted = is_open.clone().scatter(self._siblings, True).scatter(self._largest, False)
            counted = histograms.count(true_positions(is_counted), histograms.layout.features)
            counts = self._subtract(histograms, parents, counted, true_positions(is_open & is_counted))
        by_node, n_features = _by_node(counts, histograms), len(histograms.layout.features)
        self._kept = _Kept(counts, histograms.scale, nodes["n_rows"], by_node, n_features)
        return counts

    def _subtract(
        self, histograms: Histograms, parents: _Kept, counted: pl.DataFrame, wanted: pl.Series
    ) -> pl.DataFrame:
        """The histograms of the largest children, and of the counted nodes that are `wanted`."""

        def moved(counts: pl.DataFrame, by_node: Runs, source: pl.Series, to: pl.Series) -> Columns:
            chosen = by_node.select(source)
            columns = {name: chosen.of(column) for name, column in counts.to_dict().items()}
            shift = (to.cast(pl.UInt64) - source.cast(pl.UInt64)) * histograms.keys_per_node  # It may wrap.
            return columns | {"key": columns["key"] + chosen.runs.spread(shift)}

        by_node, families = _by_node(counted, histograms), self._parent[self._largest]
        pieces = [
            moved(counted, by_node, wanted, wanted),
            moved(parents.histograms, parents.by_node, families, self._largest),
        ]
        largest = scattered(len(parents.n_rows), families, self._largest, 0)[self._parent[self._siblings]]
        order = stable_order(largest)
        siblings, largest = self._siblings[order], largest[order]
        turn = Runs.of_equal(largest).ranks  # `add_up` takes a key only once from each piece.
        for is_due in (turn == each for each in range(sum(least_and_span(turn)))):
            piece = moved(counted, by_node, siblings.filter(is_due), largest.filter(is_due))
            pieces.append({name: column if name == "key" else column * -1 for name, column in piece.items()})
        return add_up(list(map(frame_of, pieces)), is_dense=histograms.is_dense)


def _by_node(counts: pl.DataFrame, histograms: Histograms) -> Runs:
    first_keys = positions(histograms.rows.n_nodes + 1).cast(pl.UInt64) * histograms.keys_per_node
    return Runs(counts["key"].search_sorted(first_keys, "left"))
