"""Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu, 2022): answers drawn towards their ancestors'.

A node's answer is its parent's, plus the step between their own means times the parent's *trust*, which is
1 / (1 + strength / n_rows). Trust only falls with depth. So the answer is also a weighted mean over the path:
each ancestor's mean counts by the trust that is lost there, and the node's own by the trust that is left.
It is worked out in that form, in which no probability can come out below zero.
"""

import polars as pl

from pltree.errors import LimitError
from pltree.model.likeliest import Decision
from pltree.model.nodes import NodeTable
from pltree.model.shares import as_proba, long_shares, proba_of_counts
from pltree.runtime.kernels import frame_of, scattered
from pltree.runtime.runs import Runs

MOST_PROBABILITIES = 50_000_000


def with_shrunk_answers(tree: NodeTable) -> NodeTable:
    """The tree with its answers shrunk by `info.strength`, and its classes chosen by any `info.costs`.

    The answers come from the counts, so an earlier shrinkage leaves no trace.
    """
    nodes, info, classes = tree.nodes, tree.info, tree.info.classes
    if classes is None:
        return tree.with_columns(prediction=_shrunk(nodes, nodes["mean"], 1, info.strength))
    if (size := nodes.height * len(classes)) > MOST_PROBABILITIES:
        raise LimitError(
            f"Shrinking gives each of {nodes.height:,} nodes a probability for each of "
            f"{len(classes):,} classes, and at most {MOST_PROBABILITIES:,} are kept. Prune the tree first."
        )
    own, every = long_shares(proba_of_counts(nodes), info), Runs.of_one_size(nodes.height, len(classes))
    means = scattered(size, own["node"] * len(classes) + own["class_id"], own["share"], 0.0)
    shrunk = _shrunk(nodes, means, len(classes), info.strength)
    shares = frame_of({"row": every.ids, "class_id": every.ranks, "share": shrunk}).filter(shrunk > 0)
    proba = as_proba(shares.select("share", node="row", label=classes[shares["class_id"]]), nodes.height)
    return tree.with_columns(prediction=classes[Decision(costs=info.costs).of_table(shares)], proba=proba)


def _shrunk(nodes: pl.DataFrame, means: pl.Series, width: int, strength: float) -> pl.Series:
    """Shrink `means`, which has `width` numbers for each node, one node after another."""
    place = pl.int_range(len(means), eager=True)
    node, own_rows = place // width, nodes["n_rows"].cast(pl.Float64)
    trust = (own_rows / (own_rows + float(strength))).fill_nan(1.0)
    received = trust.gather(nodes["parent_id"]).fill_null(1.0)
    above = nodes["parent_id"].gather(node) * width + place % width
    # Each round doubles the number of ancestors that have been added up.
    inherited = ((received - trust).gather(node) * means).gather(above).fill_null(0.0)
    for _ in range((nodes["depth"][-1] - 1).bit_length()):
        inherited, above = inherited + inherited.gather(above).fill_null(0.0), above.gather(above)
    return inherited + received.gather(node) * means
