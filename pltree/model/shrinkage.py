"""Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu, 2022): answers drawn towards their ancestors'.

A node's answer is its parent's, plus the step between their own means times the parent's *trust*, which is
1 / (1 + strength / n_rows). Trust only falls with depth. So the answer is also a weighted mean over the path:
each ancestor's mean counts by the trust that is lost there, and the node's own by the trust that is left.
It is worked out in that form, in which no probability can come out below zero.

A group of `by=` was given and not chosen, so the step to its node is trusted by that node's own rows.
A monotonic tree's answers are clipped to its bounds after they are shrunk.
"""

from collections.abc import Iterator

import polars as pl

from pltree.errors import LimitError
from pltree.model.likeliest import Decision
from pltree.model.monotonic import bounding
from pltree.model.nodes import NodeTable
from pltree.model.shares import answering_nodes, as_proba, long_shares
from pltree.runtime.kernels import frame_of, joined, repeated, scattered, true_positions
from pltree.runtime.runs import Runs

MOST_PROBABILITIES = 50_000_000
PROBABILITIES_AT_ONCE = 100_000  # Each takes about 100 bytes while it is being worked out.


def with_shrunk_answers(tree: NodeTable) -> NodeTable:
    """The tree with its answers shrunk by `info.strength`, and its classes chosen by any `info.costs`.

    The answers come from the counts, so an earlier shrinkage leaves no trace.
    """
    nodes, info, classes = tree.nodes, tree.info, tree.info.classes
    if classes is None:
        return tree.with_columns(prediction=shrunk_means(tree, info.strength))
    if (size := nodes.height * len(classes)) > MOST_PROBABILITIES:
        raise LimitError(
            f"Shrinking gives each of {nodes.height:,} nodes a probability for each of "
            f"{len(classes):,} classes, and at most {MOST_PROBABILITIES:,} are kept. Prune the tree first."
        )
    shrunk = pl.zeros(size, eager=True)
    for _, shares in shrunk_shares(tree, long_shares(nodes["class_counts"], info), info.strength):
        shrunk.scatter(shares["node"] * len(classes) + shares["class_id"], shares["share"])

    def answers(start: int) -> pl.DataFrame:
        some = shrunk.slice(start, step)
        every = Runs.of_one_size(len(some) // len(classes), len(classes))
        shares = frame_of({"row": every.ids, "class_id": every.ranks, "share": some}).filter(some > 0)
        proba = as_proba(shares.select("share", node="row", label=classes[shares["class_id"]]), every.count)
        return frame_of({"prediction": classes[Decision(costs=info.costs).of_table(shares)], "proba": proba})

    step = max(1, PROBABILITIES_AT_ONCE // len(classes)) * len(classes)
    return tree.with_columns(*pl.concat(map(answers, range(0, size, step))))


def shrunk_means(tree: NodeTable, strength: float) -> pl.Series:
    """The shrunk answer at every node of a regression tree."""
    shrunk, within_bounds = _shrunk(tree, tree.nodes["mean"], 1, strength), bounding(tree)
    return shrunk if within_bounds is None else within_bounds(shrunk)


def shrunk_shares(
    tree: NodeTable, counts: pl.DataFrame, strength: float
) -> Iterator[tuple[range, pl.DataFrame]]:
    """Yield a few classes at a time, with the shrunk `share` of each such `class_id` at every `node`.

    `counts` is the `long_shares` of the tree's `class_counts`.
    """
    nodes, n_classes, within_bounds = tree.nodes, len(tree.info.class_list), bounding(tree)
    width = max(2 if within_bounds else 1, PROBABILITIES_AT_ONCE // nodes.height)  # Bounds need both classes.
    totals, answering = Runs.of_ids(counts["node"], nodes.height).sum(counts["share"]), answering_nodes(nodes)
    for first in range(0, n_classes, width):
        classes = range(first, min(first + width, n_classes))
        every = Runs.of_one_size(nodes.height, len(classes))
        node, class_id, weight = counts.filter(counts["class_id"].is_between(classes[0], classes[-1]))
        own = scattered(every.n_rows, node * len(classes) + class_id - first, weight / totals[node], 0.0)
        means = own[every.spread(answering.cast(pl.UInt32) * len(classes)) + every.ranks]  # For empty nodes.
        shrunk = _shrunk(tree, means, len(classes), strength)
        if within_bounds is not None:
            second = within_bounds(shrunk[1::2])
            at = true_positions(second != shrunk[1::2])
            shrunk.scatter(2 * at, 1.0 - second[at]).scatter(2 * at + 1, second[at])
        yield classes, frame_of({"node": every.ids, "class_id": every.ranks + first, "share": shrunk})


def _shrunk(tree: NodeTable, means: pl.Series, width: int, strength: float) -> pl.Series:
    """Shrink `means`, which has `width` numbers for each node, one node after another."""
    nodes = tree.nodes
    own_rows, above = nodes["n_rows"].cast(pl.Float64), nodes["parent_id"].cast(pl.UInt32)
    trust = (own_rows / (own_rows + float(strength))).fill_nan(1.0)
    received, every = trust.gather(above).fill_null(1.0), Runs.of_one_size(nodes.height, width)
    received = trust.zip_with(nodes["depth"].is_between(1, len(tree.info.by)), received)

    def of_ancestors(amounts: pl.Series) -> pl.Series:
        """For each node, the `amounts` of the node that is `above` it, or zeros if there is none."""
        first = every.spread(above.fill_null(nodes.height) * width)
        return joined([amounts, repeated(0.0, width, pl.Float64)])[first + every.ranks]

    inherited = every.spread(received.gather(above).fill_null(1.0) - received) * of_ancestors(means)
    # Each round doubles the number of ancestors that have been added up.
    for _ in range((nodes["depth"][-1] - 1).bit_length()):
        inherited, above = inherited + of_ancestors(inherited), above.gather(above)
    return inherited + every.spread(received) * means
