"""The flat form of one tree or of many: its tests as a few columns, which read a row as *codes*.

Code 0 is a missing value. The other codes of an ordered feature rise with its values. Node i is row i of
`tests`. Where no branch takes a code, the test leads back to its own node, and so the row stays there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.runtime.kernels import frame_of, positions

TESTS = pl.Schema(
    {
        "column": pl.UInt32,  # The column of codes that the node reads. It is null at a leaf.
        "cut": pl.UInt32,  # The last code that goes left. It is null at a leaf, and where codes are listed.
        "if_missing": pl.UInt32,  # The node to which code 0 leads.
        "left": pl.UInt32,  # Where the codes up to the cut lead, or with no cut, all that are not listed.
        "right": pl.UInt32,  # Where the codes above the cut lead.
    }
)
LISTED = pl.Schema(
    {
        "node": pl.UInt32,  # A node that has no cut.
        "code": pl.UInt32,  # A code above 0.
        "child": pl.UInt32,  # Where that code leads from that node.
    }
)
FRACTIONS = pl.Schema(
    {
        "node": pl.UInt32,  # A node that divides the rows which no branch takes. The table is sorted by it.
        "child": pl.UInt32,  # One of its children.
        "fraction": pl.Float64,  # The part of such a row that goes there, which is above 0.
    }
)


@dataclass(frozen=True)
class FlatTrees:
    """The tests of some trees, whose nodes are numbered on from one tree to the next."""

    tests: pl.DataFrame  # A row for each node, with the columns of TESTS.
    listed: pl.DataFrame  # The codes that tests without a cut list, with the columns of LISTED.
    n_codes: Sequence[int]  # For each column, a number that all its codes are below.

    def tree(self, start: int, end: int) -> "FlatTrees":
        """The tree that has the nodes from `start` up to `end`, numbered from 0."""
        tests = self.tests[start:end].with_columns(pl.col("if_missing", "left", "right") - start)
        listed = self.listed.filter(pl.col("node").is_between(start, end, "left"))
        return FlatTrees(tests, listed.with_columns(pl.col("node", "child") - start), self.n_codes)


def leading_to(n_nodes: int, parent: pl.Series, child: pl.Series) -> pl.Series:
    """A column of TESTS that leads from each `parent` to its `child`, and from any other node to itself."""
    return positions(n_nodes).clone().scatter(parent, child)


def fractions_of(parent: pl.Series, weight: pl.Series) -> pl.DataFrame:
    """The FRACTIONS table that divides a row among a node's children in proportion to their weights."""
    nodes = frame_of({"node": parent.cast(pl.UInt32), "child": positions(len(parent)), "weight": weight})
    children = nodes.drop_nulls("node").select("node", "child", fraction=share_of_siblings("node"))
    return children.filter(pl.col("fraction") > 0).sort("node", maintain_order=True)


def share_of_siblings(parent: str) -> pl.Expr:
    """Each node's share of the weight of its parent's children.

    The children of an empty node get equal shares. They all answer alike, so any shares would do.
    """
    weight = pl.col("weight")
    return (weight / weight.sum().over(parent)).fill_nan(1 / pl.len().over(parent))
