"""A tree's answers, which follow from its counts: as they are, or smoothed, shrunk or bounded."""

import polars as pl

from pltree.model.monotonic import with_bounded_answers
from pltree.model.nodes import NodeTable, node_schema
from pltree.model.shares import as_proba, proba_of_counts
from pltree.model.shrinkage import with_shrunk_answers
from pltree.runtime.kernels import frame_of


def with_plain_answers(tree: NodeTable) -> NodeTable:
    """The tree with the `mean` or the `proba` that each node's own rows give.

    A regression table that has no `mean` yet is taken to hold it in `prediction`.
    """
    nodes, schema = tree.nodes, node_schema(tree.info)
    answers = {name: pl.Series(dtype=schema[name]).clear(nodes.height) for name in ("mean", "proba")}
    if tree.info.classes is None:
        answers["mean"] = nodes["mean" if "mean" in nodes.columns else "prediction"]
    else:
        answers["proba"] = proba_of_counts(nodes)
    columns = nodes.to_dict() | answers
    return NodeTable(
        frame_of({name: columns[name] for name in dict.fromkeys([*schema, *columns])}), tree.info
    )


def with_final_answers(tree: NodeTable) -> NodeTable:
    """Smooth, shrink or bound a tree's plain answers, as its `info` calls for."""
    info = tree.info
    if info.is_smoothed:
        return _with_smoothed_answers(tree)
    return (
        with_shrunk_answers(tree) if info.strength or info.costs is not None else with_bounded_answers(tree)
    )


def _with_smoothed_answers(tree: NodeTable) -> NodeTable:
    """C5.0's answers, in which each node's shares are drawn towards the root's."""
    blend, classes = tree.blend, tree.info.class_list
    shares = blend.shares.rename({"node": "row"})
    drawn = blend.probabilities(shares)
    proba = as_proba(drawn.select("share", node="row", label=classes[drawn["class_id"]]), len(tree.nodes))
    return tree.with_columns(prediction=classes[blend.decision.of_table(shares)], proba=proba)
