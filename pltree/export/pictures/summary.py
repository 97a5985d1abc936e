"""What every picture says about a tree and about each of its nodes, whatever format it is drawn in."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from pltree.export.answers import down_to, is_weighted, with_training_rates
from pltree.export.pictures.colours import Scale, class_colour, ramp_colour
from pltree.export.pictures.lettering import digits_to_tell_apart, label_text, number, percent, printable
from pltree.model.conditions import counted
from pltree.model.nodes import NodeTable
from pltree.model.training import has_spread

MOST_SHARES = 12
OR_MISSING = " or missing"


@dataclass(frozen=True)
class NodeFigures:
    """What is counted at a node, on the training rows or on new data."""

    size: float  # Rows or weight. The children's sizes add up to it, and only an empty node has 0.
    share_of_all: float  # The size over the root's.
    value: float  # The rate of the positive class, the mean, or else the predicted class's share.
    figure: str  # That value as text.
    shares: list[tuple[int, float]]  # The largest classes, as (index, share).


@dataclass(frozen=True)
class NodeSummary(NodeFigures):
    node_id: int
    parent_id: int | None
    depth: int
    condition: str  # It says "or missing" only if some training rows had a missing value there.
    labels: list[str]  # All the categories that take the branch.
    feature: str | None
    prediction: str
    colour: str
    deviation: str  # The standard deviation, where the impurity is a variance.
    leaves: int  # The number of leaves in its subtree.


@dataclass(frozen=True)
class TreeSummary:
    """The summaries of the nodes, in order of id, and what the title and the legend need."""

    nodes: list[NodeSummary]
    target: str
    facts: str  # The line beside the title: the learner, the leaves and the depth.
    classes: list[tuple[str, str]]  # The text and the colour of each class.
    positive: int | None  # The position of the class whose rate is shown.
    measure: str  # The name of the rate, mean or step that colours the nodes, or "" if their class does.
    ticks: list[tuple[float, str]]  # Positions on the scale of colours, with their texts.
    unit: str  # What a node's size counts: "rows" or "weight".
    shares_of: str  # What the classes' shares are of: "rows", "weight", or "" if they are adjusted.
    show: Callable[[float], str]  # It writes a node's `value` as its `figure`.

    @property
    def class_of_interest(self) -> int | None:
        """The position of the `positive` class, or else of the rarer of two."""
        if self.positive is not None or len(self.classes) != 2:
            return self.positive
        return int(dict(self.nodes[0].shares).get(1, 0.0) <= 0.5)

    def lines(self, node: NodeSummary) -> list[str]:
        """The text in a node's box, with its headline first."""
        amount = size_text(node.size)
        rows = (
            f"weight {amount}" if self.unit == "weight" else f"{amount} {'row' if amount == '1' else 'rows'}"
        )
        if not node.size:
            return [node.prediction, "no rows"]
        if self.measure:
            return [node.figure, rows, f"{percent(node.share_of_all)} of all"]
        return [node.prediction, f"{node.figure} of {rows}"]


def summarise(model: NodeTable, max_depth: int | None = None, positive: object = None) -> TreeSummary:
    """Summarise the nodes down to `max_depth`, by their rate of the class `positive` if that is given."""
    chosen = None if positive is None else model.info.class_position(positive, "positive")
    model = model if chosen is None else with_training_rates(model)
    classes, target = model.info.classes, printable(model.info.target)
    index = {} if classes is None else {label: i for i, label in enumerate(classes)}
    legend = [(label_text(label), class_colour(i)) for label, i in index.items()]
    if classes is None:
        measure = "Step in the score" if model.info.traits.is_boosted else f"Mean {target}"
        values = model.nodes["prediction"]
    elif chosen is not None:
        measure, values = f"Rate of {legend[chosen][0]}", model.class_share(chosen)
    else:
        measure, values = "", model.confidence()
    unit, sizes = additive_sizes(model)
    nodes = model.nodes.select(
        *("node_id", "parent_id", "depth", "categories", "feature", "prediction", "impurity", "proba"),
        condition=_conditions(model),
        value=values,
        size=sizes,
        leaves=pl.Series(_leaves_below(model)),
    ).pipe(down_to, max_depth)
    drawn, total = nodes.filter(pl.col("size") > 0)["value"].sort(), sizes[0]
    scale = Scale(drawn[0], values[0], drawn[-1], is_rate=classes is not None)
    show = percent if scale.is_rate else partial(number, digits=digits_to_tell_apart(scale.low, scale.high))

    has_variance = model.info.impurity == "squared_error" and has_spread(model)

    def summary_of(node: dict[str, Any]) -> NodeSummary:
        value = node["value"] if node["size"] else scale.overall
        proba = node["proba"] if index and node["size"] else []
        shares = [(index[each["label"]], each["probability"]) for each in proba]
        return NodeSummary(
            node_id=node["node_id"],
            parent_id=node["parent_id"],
            depth=node["depth"],
            condition="" if node["parent_id"] is None else printable(node["condition"]),
            labels=node["categories"] or [],
            feature=None if node["feature"] is None else printable(node["feature"]),
            prediction=legend[index[node["prediction"]]][0] if index else show(value),
            value=value,
            figure=show(value),
            colour=ramp_colour(scale.position(value)) if measure else legend[index[node["prediction"]]][1],
            size=node["size"],
            share_of_all=node["size"] / total,
            deviation=number(max(node["impurity"], 0) ** 0.5, 3) if has_variance else "",
            shares=sorted(heapq.nlargest(MOST_SHARES, shares, key=lambda pair: pair[1])),
            leaves=node["leaves"],
        )

    has_range = measure and scale.low < scale.high
    positions = [0, 0.25] * (scale.low < scale.overall) + [0.5] + [0.75, 1] * (scale.overall < scale.high)
    ticks = [(at, show(scale.value(at)) + " overall" * (at == 0.5)) for at in positions if has_range]
    summaries = [summary_of(node) for node in nodes.iter_rows(named=True)]
    return TreeSummary(
        summaries, target, _facts(model), legend, chosen, measure, ticks, unit, _shares_of(model), show
    )


def size_text(size: float) -> str:
    return f"{size:.2g}" if size < 1 else f"{size:,.1f}".removesuffix(".0")


def _shares_of(model: NodeTable) -> str:
    if model.info.strength or model.info.is_smoothed or model.info.traits.class_weight is not None:
        return ""
    return "weight" if is_weighted(model) else "rows"


def _facts(model: NodeTable) -> str:
    facts = [printable(model.info.learner), counted(model.n_leaves, "leaf", "leaves"), f"depth {model.depth}"]
    return " · ".join(facts + ["weighted"] * is_weighted(model) + ["shrunk"] * (model.info.strength > 0))


def additive_sizes(model: NodeTable) -> tuple[str, pl.Series]:
    """The unit in which sizes are shown, and each node's size, such that children add up to their parent.

    Where C4.5 divides rows, `weight` must serve, since `n_rows` counts a whole row for each part of it.
    """
    nodes, (unit, sizes) = model.nodes, model.node_sizes()
    if not model.blends or sizes.filter(nodes["is_leaf"]).sum() == sizes[0]:
        return unit, sizes
    return "weight" if is_weighted(model) else "rows", nodes["weight"]


def _conditions(model: NodeTable) -> pl.Expr:
    """Each condition, without "or missing" where training saw no missing value, if the tree records that."""
    condition = pl.col("condition")
    if model.nodes.schema.get("saw_missing") != pl.Boolean:
        return condition
    is_unseen = pl.col("takes_missing") & ~pl.col("saw_missing").gather("parent_id")
    return pl.when(is_unseen).then(condition.str.strip_suffix(OR_MISSING)).otherwise(condition)


def _leaves_below(model: NodeTable) -> list[int]:
    leaves: list[int] = model.nodes["is_leaf"].cast(pl.Int64).to_list()
    parents = model.nodes["parent_id"].to_list()
    for node in range(len(parents) - 1, 0, -1):
        leaves[parents[node]] += leaves[node]
    return leaves
