"""Turning loose nodes, from a learner or a pruner, into the node table."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from pltree.model.answers import with_plain_answers
from pltree.model.conditions import conditions_of
from pltree.model.info import ModelInfo
from pltree.model.nodes import BRANCH_COLUMNS, SPLIT_COLUMNS, NodeTable, node_schema


def assemble(nodes: pl.DataFrame, info: ModelInfo) -> NodeTable:
    """Number the nodes breadth-first, and work out `is_leaf` and `condition`.

    Rows may come in any order with any unique ids, so long as siblings are ordered by id. Columns beyond
    the schema describe a node's split, so like `feature` they are cleared at a leaf. Nodes that come
    with no `proba` get the answers that their counts give.
    """
    ids = nodes["node_id"]
    if ids.is_sorted() and ids[0] == 0 and ids[-1] == len(ids) - 1:
        parent = nodes["parent_id"].cast(pl.UInt32)
    else:
        nodes = nodes.sort("node_id")
        parent = nodes["node_id"].search_sorted(nodes["parent_id"]).set(nodes["parent_id"].is_null(), None)
    if not parent.is_sorted():
        order = breadth_first(parent)
        nodes, parent = nodes[order], order.arg_sort()[parent[order]]
    return completed(nodes, parent, info)


def completed(nodes: pl.DataFrame, parent: pl.Series, info: ModelInfo) -> NodeTable:
    """The node table of nodes that are in breadth-first order, with the position of each one's `parent`.

    The nodes may be those of several trees, end to end.
    """
    schema = node_schema(info)
    parent_id, node_id = parent.cast(pl.Int64), pl.int_range(nodes.height, eager=True)
    is_leaf = pl.zeros(nodes.height, pl.UInt8, eager=True).scatter(parent.drop_nulls(), 1) == 0

    columns = nodes.to_dict() | {"node_id": node_id, "parent_id": parent_id, "is_leaf": is_leaf}
    extras = [name for name in nodes.columns if name not in schema]
    unless_leaf = node_id.cast(pl.UInt32).set(is_leaf, None)
    columns |= {name: columns[name][unless_leaf] for name in (*SPLIT_COLUMNS, *extras)}
    tested = columns["feature"][parent]
    columns["condition"] = conditions_of(tested, nodes.select(BRANCH_COLUMNS), info)
    for name, dtype in schema.items():
        if name in columns and columns[name].dtype != dtype:
            columns[name] = columns[name].cast(dtype)
    model = NodeTable(
        pl.DataFrame({name: columns[name] for name in (*schema, *extras) if name in columns}), info
    )
    return model if "proba" in columns else with_plain_answers(model)


def end_to_end(trees: Sequence[NodeTable], columns: Sequence[str]) -> NodeTable:
    """Some columns of several trees as one table, with ids that go on from one tree to the next."""
    nodes = pl.concat([tree.nodes["node_id", "parent_id", *columns] for tree in trees], rechunk=True)
    offset = pl.int_range(pl.len()) - pl.col("node_id")
    return NodeTable(nodes.with_columns(pl.col("node_id", "parent_id") + offset), trees[0].info)


def breadth_first(parent: pl.Series) -> pl.Series:
    """The nodes in breadth-first order, from the position of each one's parent. Siblings keep their order.

    >>> breadth_first(pl.Series([2, 2, None, 0], dtype=pl.UInt32)).to_list()
    [2, 0, 1, 3]
    """
    by_parent = parent.arg_sort()  # The roots come first.
    every: pl.Series = pl.int_range(len(parent) + 1, eager=True).cast(parent.dtype)
    offsets = parent[by_parent].search_sorted(every, "left")
    children = pa.LargeListArray.from_arrays(offsets.cast(pl.Int64).to_arrow(), by_parent.to_arrow())
    depths = [by_parent.head(parent.null_count()).to_arrow()]
    while len(below := children.take(depths[-1]).flatten()):
        depths.append(below)
    return pl.Series(pa.concat_arrays(depths)).cast(pl.UInt32)
