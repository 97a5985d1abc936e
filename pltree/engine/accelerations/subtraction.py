"""The counts of a split's largest child are its parent's less its siblings', so its rows need not be read.

Sums in fixed point subtract exactly only on one scale. So a family that subtracts keeps its parent's scale,
for as long as that is fine enough for each of its members.
"""

from dataclasses import replace

import polars as pl

from pltree.engine.accelerations.dense_counting import add_up
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.fixed_point import Scale
from pltree.runtime.kernels import positions, scattered, true_positions
from pltree.runtime.keys import unpack

_MOST_SHRINKAGE = 256  # A child may keep its parent's scale while that costs it no more than 8 bits.
_ROWS_PER_COUNT = 16  # Subtracting a count takes about as long as counting this many values.
_KEYS = ("node", "feature", "bin", "label")


class Subtraction:
    def __init__(self) -> None:
        self._kept: tuple[pl.DataFrame, Scale, pl.Series] | None = (
            None  # The last depth's counts, scale and rows.
        )
        self._parent = pl.Series(dtype=pl.UInt32)
        self._previous: pl.DataFrame | None = None
        self._n_parents = 0
        self._largest = pl.Series(dtype=pl.UInt32)  # The nodes whose counts come from subtraction...
        self._siblings = pl.Series(dtype=pl.UInt32)  # ...and the other members of their families.

    def follow(self, parent: pl.Series) -> None:
        self._parent = parent

    def prepare(self, nodes: pl.DataFrame, own: Scale) -> Scale:
        """Choose the nodes whose counts will come from subtraction, and give the scale that all must use."""
        kept, self._kept, self._previous = self._kept, None, None
        if kept is None:
            return own
        (self._previous, scale, parent_rows), parent = kept, self._parent
        self._n_parents = len(parent_rows)
        inherited = scale.only(parent).by_node
        share = nodes["weight"] / inherited["weight"]
        if own.objective.is_numeric:
            share *= (nodes["spread"] / inherited["spread"]).clip(None, 1.0) ** 2
        suits = (share * _MOST_SHRINKAGE >= 1) | ~nodes["is_open"] | own.is_plain_count
        n_rows = pl.col("n_rows")
        is_largest = (
            (pl.col("node") == pl.col("node").get(n_rows.arg_max()).over("parent"))
            & pl.col("is_open")
            & pl.col("suits").all().over("parent")
            & (n_rows.sum().over("parent") == pl.col("parent_rows"))  # Not so where rows were divided.
            & (3 * n_rows > pl.col("parent_rows"))
            & (n_rows * self._previous["feature"].n_unique() > _ROWS_PER_COUNT * pl.col("parent_counts"))
        )
        sizes = self._previous["node"].value_counts()
        parent_counts = scattered(len(parent_rows), sizes["node"], sizes["count"].cast(pl.Int64), 0)
        families = nodes.select("n_rows", "is_open").with_columns(
            node=positions(nodes.height),
            parent=parent,
            suits=suits,
            parent_rows=parent_rows[parent],
            parent_counts=parent_counts[parent],
        )
        largest, in_family = families.with_columns(is_largest=is_largest).select(
            "is_largest", in_family=pl.col("is_largest").any().over("parent")
        )
        self._largest, self._siblings = true_positions(largest), true_positions(in_family & ~largest)
        return replace(own, by_node={k: inherited[k].zip_with(in_family, c) for k, c in own.by_node.items()})

    def count(self, histograms: Histograms, nodes: pl.DataFrame) -> pl.DataFrame:
        """The HISTOGRAMS of all open nodes, which are kept for the next depth."""
        is_open = nodes["is_open"]
        if self._previous is None or self._largest.is_empty():
            counts = histograms.count(true_positions(is_open), histograms.features)
        else:
            is_counted = is_open.clone().scatter(self._siblings, True).scatter(self._largest, False)
            counted = histograms.count(true_positions(is_counted), histograms.features)
            rest = self._subtract(histograms, self._previous, counted)
            counts = pl.concat([counted.filter(is_open[counted["node"]]), rest], rechunk=True)
        self._kept, self._previous = (counts, histograms.scale, nodes["n_rows"]), None
        return counts

    def _subtract(self, histograms: Histograms, parents: pl.DataFrame, counted: pl.DataFrame) -> pl.DataFrame:
        largest_child = scattered(self._n_parents, self._parent[self._largest], self._largest, None)

        def as_largest_child(counts: pl.DataFrame, child: pl.Series, sign: int) -> pl.DataFrame:
            counts = counts.with_columns(node=child).drop_nulls("node")
            sums = {name: counts[name] * sign for name in counts.columns if name not in _KEYS}
            return pl.DataFrame({"key": histograms.key_of(counts), **sums})

        rest = add_up(
            [
                as_largest_child(parents, largest_child[parents["node"]], 1),
                as_largest_child(counted, largest_child[self._parent][counted["node"]], -1),
            ]
        ).filter(pl.col("n") > 0)
        keys = zip(_KEYS, unpack(rest.drop_in_place("key"), histograms.key_sizes), strict=True)
        return pl.DataFrame(dict(keys) | rest.to_dict())
