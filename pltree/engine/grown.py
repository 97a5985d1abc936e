"""A tree as the level loop leaves it: in codes, before it is written out as the node table."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Grown:
    """Four tables whose `node` is a number across the whole tree. Row i of `nodes` is node i."""

    nodes: pl.DataFrame  # node, parent, branch, depth, n_rows, weight, impurity, and for regression mean
    classes: pl.DataFrame  # node, label, weight
    tests: pl.DataFrame  # As in Splits.
    levels: pl.DataFrame


def join_parts(parts: Sequence[Grown]) -> Grown:
    return Grown(
        pl.concat([part.nodes for part in parts], rechunk=True),
        pl.concat([part.classes for part in parts], rechunk=True),
        pl.concat([part.tests for part in parts], how="diagonal", rechunk=True),
        pl.concat([part.levels for part in parts], rechunk=True),
    )


def graft(subtrees: Grown, roots: pl.Series, first_free: int) -> Grown:
    """Renumber subtrees that were grown apart from the known nodes `roots`, and leave those roots out."""
    below = subtrees.nodes.height - len(roots)
    number = pl.concat([roots, pl.int_range(first_free, first_free + below, dtype=pl.UInt32, eager=True)])

    def renumbered(table: pl.DataFrame, *names: str) -> pl.DataFrame:
        return table.with_columns(number[table[name]].alias(name) for name in names)

    return Grown(
        renumbered(subtrees.nodes.slice(len(roots)), "node", "parent"),
        renumbered(subtrees.classes.filter(pl.col("node") >= len(roots)), "node"),
        renumbered(subtrees.tests, "node"),
        renumbered(subtrees.levels, "node"),
    )
