"""Turning loose nodes, from a learner or a pruner, into the node table."""

from collections import defaultdict
from typing import Any

import polars as pl
import pyarrow as pa

from pltree.nodes.bounds import show_bounds, show_branch
from pltree.nodes.model import Model, TreeInfo, node_schema

SPLIT_COLUMNS = ("feature", "threshold", "gain")
BRANCH_COLUMNS = ("lower", "upper", "categories", "takes_missing")


def assemble(nodes: pl.DataFrame, info: TreeInfo) -> Model:
    """Number the nodes breadth-first, and work out `is_leaf` and `condition`.

    Rows may come in any order with any unique ids, so long as siblings are ordered by id. Columns beyond
    the schema describe a node's split, so like `feature` they are cleared at a leaf.
    """
    schema = node_schema(info)
    ids = nodes["node_id"]
    if ids.is_sorted() and ids[0] == 0 and ids[-1] == len(ids) - 1:
        parent = nodes["parent_id"].cast(pl.UInt32)
    else:
        nodes = nodes.sort("node_id")
        parent = nodes["node_id"].search_sorted(nodes["parent_id"]).set(nodes["parent_id"].is_null(), None)
    if not parent.is_sorted():
        order = breadth_first(parent)
        nodes, parent = nodes[order], order.arg_sort()[parent[order]]
    parent_id, node_id = parent.cast(pl.Int64), pl.int_range(nodes.height, eager=True)
    is_leaf = pl.zeros(nodes.height, pl.UInt8, eager=True).scatter(parent.slice(1), 1) == 0

    columns = nodes.to_dict() | {"node_id": node_id, "parent_id": parent_id, "is_leaf": is_leaf}
    extras = [name for name in nodes.columns if name not in schema]
    unless_leaf = node_id.cast(pl.UInt32).set(is_leaf, None)
    columns |= {name: columns[name][unless_leaf] for name in (*SPLIT_COLUMNS, *extras)}
    tested = columns["feature"][parent]
    columns["condition"] = _conditions(tested, nodes.select(BRANCH_COLUMNS), info)
    for name, dtype in schema.items():
        if columns[name].dtype != dtype:
            columns[name] = columns[name].cast(dtype)
    return Model(pl.DataFrame({name: columns[name] for name in (*schema, *extras)}), info)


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


def _conditions(tested: pl.Series, branches: pl.DataFrame, info: TreeInfo) -> pl.Series:
    names = tested.to_list()[1:]
    lowers, uppers, categories, takes_missing = (values.to_list()[1:] for values in branches)
    bounds: dict[str, set[Any]] = defaultdict(set)
    for name, lower, upper in zip(names, lowers, uppers, strict=True):
        bounds[name].update((lower, upper))
    shown: dict[str, dict[str | None, str]] = {}
    for feature in info.features:
        texts = list(bounds[feature.name] - {None})
        shown[feature.name] = (
            dict(zip(texts, show_bounds(texts, feature.dtype), strict=True)) if texts else {}
        )
    conditions = [
        show_branch(name, shown[name].get(lower), shown[name].get(upper), listed, missing)
        for name, lower, upper, listed, missing in zip(
            names, lowers, uppers, categories, takes_missing, strict=True
        )
    ]
    return pl.Series([None, *conditions], dtype=pl.String)
