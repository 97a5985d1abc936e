"""The class shares at each node, in the shapes that are needed: lists by node, a long table, and a struct."""

import polars as pl

from pltree.measures import entropy_of_weights, gini_of_weights
from pltree.model.info import Impurity, ModelInfo
from pltree.runtime.kernels import follow_to_ends, frame_of, joined, shared_with_arrow
from pltree.runtime.runs import Runs

_LABELS_AT_ONCE = 100_000  # Looking labels up takes several times their own memory.


def proba_of_counts(nodes: pl.DataFrame) -> pl.Series:
    """The column `proba` as `class_counts` gives it. An empty node answers as its parent does."""
    counts = shared_with_arrow(nodes["class_counts"].rechunk())
    label, weight = map(pl.Series, counts.flatten().flatten())
    by_node = Runs.of_sizes(nodes["class_counts"].list.len().rechunk())
    entries = frame_of({"label": label, "probability": weight / by_node.spread(by_node.sum(weight))})
    proba = by_node.lists(entries.to_struct())
    return proba if (nodes["weight"] > 0).all() else proba[answering_nodes(nodes)]


def as_proba(shares: pl.DataFrame, n_nodes: int) -> pl.Series:
    """The column `proba`, from the `share` of each `label` at each `node`, in order."""
    entries = pl.DataFrame({"label": shares["label"], "probability": shares["share"]}).to_struct()
    return Runs.of_ids(shares["node"], n_nodes).lists(entries)


def long_shares(by_node: pl.Series, info: ModelInfo) -> pl.DataFrame:
    """`node`, `class_id` and `share`, from lists of labels and amounts such as `proba`."""
    lists = shared_with_arrow(by_node.rechunk())
    label, share = map(pl.Series, lists.flatten().flatten())
    node = pl.Series(lists.value_parent_indices()).cast(pl.UInt32)
    starts = range(0, len(label) or 1, _LABELS_AT_ONCE)
    class_id = joined(info.class_ids(label.slice(start, _LABELS_AT_ONCE)).cast(pl.UInt32) for start in starts)
    return frame_of({"node": node, "class_id": class_id, "share": share})


def spread_classes(shares: pl.DataFrame, index: str, length: int, names: list[str]) -> pl.Series:
    """Long `shares` as `length` structs with a field for each class, and zero where nothing is listed.

    `index` names the column of `shares` that says to which struct each share belongs.
    """
    place = shares["class_id"].cast(pl.Int64) * length + shares[index]
    flat = pl.zeros(length * len(names), eager=True).scatter(place, shares["share"])
    return pl.DataFrame({name: flat.slice(k * length, length) for k, name in enumerate(names)}).to_struct()


def answering_nodes(nodes: pl.DataFrame) -> pl.Series:
    """For each node, the nearest at or above it that has rows."""
    answering = nodes["node_id"].zip_with(nodes["weight"] > 0, nodes["parent_id"].fill_null(nodes["node_id"]))
    return follow_to_ends(answering)


def impurity_of_weights(impurity: Impurity, weights: pl.Expr) -> pl.Expr:
    """The impurity of a group that has one row for each class."""
    return gini_of_weights(weights) if impurity == "gini" else entropy_of_weights(weights)
