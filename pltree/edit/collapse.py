"""Turning inner nodes into leaves, which is how every kind of pruning ends.

Nodes are numbered breadth-first, so a walk by rising id meets parents first and one by falling id meets
children first. Either is linear in the nodes at any depth, which a plan for each depth would not be.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pltree.errors import OptionError
from pltree.model.assemble import assemble
from pltree.model.likeliest import ROUNDING
from pltree.model.nodes import NodeTable


def surviving_nodes(parents: pl.Series, becomes_leaf: Sequence[bool]) -> list[bool]:
    """Mark the nodes that have no ancestor that becomes a leaf. A parent must come before its children.

    >>> surviving_nodes(pl.Series([None, 0, 0, 1]), [False, True, False, False])
    [True, True, True, False]
    """
    survives: list[bool] = []
    for parent in parents.to_list():
        survives.append(parent is None or (survives[parent] and not becomes_leaf[parent]))
    return survives


def collapse(model: NodeTable, becomes_leaf: Sequence[bool]) -> NodeTable:
    """Remove the descendants of the marked nodes."""
    kept = surviving_nodes(model.nodes["parent_id"], becomes_leaf)
    if all(kept):
        return model
    return assemble(model.nodes.filter(pl.Series(kept)), replace(model.info, validation=None))


def cheapest_subtree(model: NodeTable, as_leaf: Sequence[float], as_split: Sequence[float]) -> NodeTable:
    """The smallest subtree of least cost, given what each node itself costs as a leaf and as a split."""
    parents, becomes_leaf = model.nodes["parent_id"].to_list(), model.nodes["is_leaf"].to_list()
    subtree = list(as_split)
    for node in reversed(range(len(parents))):
        becomes_leaf[node] |= as_leaf[node] <= subtree[node] * (1 + ROUNDING)
        if node:
            subtree[parents[node]] += as_leaf[node] if becomes_leaf[node] else subtree[node]
    return collapse(model, becomes_leaf)


def prune_where(model: NodeTable, where: pl.Expr) -> NodeTable:
    """Make a leaf of every inner node for which `where` is true in the node table."""
    example = 'such as pl.col("n_rows") < 50'
    if not isinstance(where, pl.Expr):
        raise OptionError(f"where must be a polars expression {example}, not {where!r}.")
    try:
        matches = model.nodes.with_columns(matches=where)["matches"]
    except pl.exceptions.PolarsError as error:
        raise OptionError(
            f"where cannot be evaluated on the node table: {str(error).splitlines()[0]}. "
            f"The table's columns are {', '.join(model.nodes.columns)}."
        ) from error
    if matches.dtype != pl.Boolean:
        raise OptionError(f"where must be a condition {example}, but it gives {matches.dtype}.")
    return collapse(model, matches.fill_null(False).to_list())
