"""The trees of several groups as one tree, whose top has a depth for each column of `by=`.

root ─┬─ carrier = AA ─── the tree of AA's rows
      ├─ carrier = UA ─── the tree of UA's rows
      └─ carrier is missing
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pltree.dataset.feature import Feature
from pltree.edit.refit import finish_tree, with_classes
from pltree.edit.risk import with_splits
from pltree.errors import DataError
from pltree.model.assemble import end_to_end
from pltree.model.counting import Tally, with_ancestors
from pltree.model.info import ModelInfo
from pltree.model.nodes import BRANCH_COLUMNS, NodeTable, node_schema
from pltree.model.shares import answering_nodes

_Path = tuple[str | None, ...]  # The labels that lead to a node of the top, with None for a missing one.


def join_groups(trees: Sequence[NodeTable], labels: pl.DataFrame, by: Sequence[Feature]) -> NodeTable:
    """`labels` has a row for each of the trees, in order, and a column for each feature in `by`."""
    info = _joint_info(trees, by)
    if info.unmatched == "blend" and (names := [each.name for each in labels if each.has_nulls()]):
        raise DataError(
            f"{info.learner} has no branch for missing values, and by= names {names[0]!r}, which has some. "
            "Give them a label first, with fill_null."
        )
    # A tree with no split may lack the columns in which its learner describes splits.
    stacked = pl.concat([tree.nodes.drop("proba") for tree in trees], how="diagonal")
    below = end_to_end([NodeTable(stacked, info)], stacked.columns[2:]).nodes
    roots = below.filter(pl.col("parent_id").is_null())
    top, ends = _top(labels.rows(), info)
    top = top.join(_counts(top, roots.with_columns(node=ends), info), on="node_id", how="left").sort(
        "node_id"
    )
    top = top.with_columns(pl.col("n_rows", "weight", "impurity").fill_null(0))
    top = top.with_columns(top["prediction"][answering_nodes(top)])
    if info.classes is None:
        top = top.with_columns(mean="prediction")
    else:
        top = top.with_columns(
            pl.col("class_counts").fill_null(pl.lit([], node_schema(info)["class_counts"]))
        )

    # Each tree's root takes the place of its group's node, and keeps that node's branch.
    number = (below["node_id"] + top.height).scatter(roots["node_id"], ends)
    roots = roots.with_columns(*top["node_id", "parent_id", *BRANCH_COLUMNS][ends])
    others = below.drop_nulls("parent_id").with_columns(
        pl.lit(number).gather(name).alias(name) for name in ("node_id", "parent_id")
    )
    own = pl.concat([roots, others]).with_columns(pl.col("depth") + len(by))
    nodes = pl.concat([own, top.filter(~pl.col("node_id").is_in(ends.implode()))], how="diagonal")
    tree = finish_tree(nodes.select(own.columns), info)
    if info.unmatched == "follow_missing":
        return tree
    fall = (pl.col("removed") / pl.col("risk")).fill_nan(0.0).clip(0.0) * pl.col("impurity")
    return tree.with_columns(*with_splits(tree).select(gain=pl.coalesce("gain", fall)))


def _joint_info(trees: Sequence[NodeTable], by: Sequence[Feature]) -> ModelInfo:
    """A group's own info may lack some classes, or weigh them in its own way."""
    infos = [tree.info for tree in trees]
    info = max(infos, key=lambda each: 0 if each.classes is None else len(each.classes))
    if info.classes is not None:
        info = with_classes(info, pl.concat([each.class_list for each in infos]))
    factors = info.class_factors if len({each.class_factors for each in infos}) == 1 else None
    names = tuple(feature.name for feature in by)
    return replace(info, features=(*info.features, *by), by=names, class_factors=factors)


def _top(groups: list[_Path], info: ModelInfo) -> tuple[pl.DataFrame, pl.Series]:
    """The nodes down to the groups' own, breadth first, and the id of each group's."""
    levels = [list(dict.fromkeys(group[:depth] for group in groups)) for depth in range(len(info.by) + 1)]
    seen = [path for level in levels for path in level]
    inner, paths = seen[: -len(groups)], seen
    if info.unmatched == "follow_missing":
        # CART needs a branch for missing and unseen labels. With no rows, it answers as its parent does.
        paths = sorted(dict.fromkeys([*seen, *((*path, None) for path in inner)]), key=len)
    number, is_seen = {path: node for node, path in enumerate(paths)}, set(seen)
    columns = {
        "node_id": list(range(len(paths))),
        "parent_id": [number[path[:-1]] if path else None for path in paths],
        "depth": list(map(len, paths)),
        "feature": [
            info.by[len(path)] if path in is_seen and len(path) < len(info.by) else None for path in paths
        ],
        "lower": [None] * len(paths),
        "upper": [None] * len(paths),
        "categories": [
            [label for label in path[-1:] if label is not None] if path else None for path in paths
        ],
        "takes_missing": [path[-1] is None if path else None for path in paths],
    }
    schema = node_schema(info)
    top = pl.DataFrame(columns, {name: schema[name] for name in columns})
    saw_missing = pl.Series([(*path, None) in is_seen for path in paths])
    return top.with_columns(saw_missing=saw_missing), pl.Series([number[group] for group in groups])


def _counts(top: pl.DataFrame, roots: pl.DataFrame, info: ModelInfo) -> pl.DataFrame:
    """The counts and plain answers of the top's nodes, from the `roots` of the groups at their `node`."""
    tally = Tally(info.impurity)
    if info.classes is None:
        ending = roots.select("node", "n_rows", "weight", "mean", "impurity")
    else:  # The rows are not known by class, so a root's first class stands for them all.
        listed = roots.select("node", "n_rows", "class_counts").explode("class_counts").unnest("class_counts")
        ending = listed.with_columns(pl.col("n_rows") * pl.col("node").is_first_distinct()).rename(
            {"label": "actual"}
        )
    reaching = with_ancestors(ending, top["parent_id"], top["depth"], tally.pooled)
    return tally.by_node(reaching, info.tie).rename({"node": "node_id"})
