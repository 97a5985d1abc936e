"""What the page says of data other than the training rows: the tree's scores, and each node's figures."""

import math
from collections.abc import Iterable
from typing import Any

import polars as pl

from pltree.evaluate.classification import classification_scores
from pltree.evaluate.node_stats import with_counts
from pltree.evaluate.regression import regression_scores
from pltree.export.pictures.lettering import number, percent
from pltree.export.pictures.summary import MOST_SHARES, NodeFigures, TreeSummary, additive_sizes
from pltree.io.source import Source
from pltree.model.batches import Batch, labelled_batches
from pltree.model.conditions import counted
from pltree.model.counting import NodeCounts, Tally
from pltree.model.nodes import NodeTable

Scores = list[tuple[str, dict[str, str]]]  # Groups of scores: a heading, and each score's text by its name.


def on_new_data(
    model: NodeTable, tree: TreeSummary, source: Source, weight: str | None
) -> tuple[Scores, str, list[NodeFigures]]:
    """The scores, the unit in which sizes are shown, and the figures of each node, from one pass."""
    counts = NodeCounts(model, tally := Tally(model.info.impurity))
    scores = _scores(model, tree, counts.counting(labelled_batches(model, source, weight)), weight)
    return scores, *_figures(model, tree, with_counts(counts, tally))


def _scores(model: NodeTable, tree: TreeSummary, batches: Iterable[Batch], weight: str | None) -> Scores:
    """The scores of `evaluate`, less any that the data leaves undefined."""

    def texts(scores: dict[str, float]) -> dict[str, str]:
        return {name: number(value, 4) for name, value in scores.items() if not math.isnan(value)}

    def heading(n_rows: int) -> str:
        return f"On {counted(n_rows, 'new row', 'new rows')}" + ", weighted" * (weight is not None)

    if model.info.classes is None:
        errors = regression_scores(model, batches)
        return [(heading(errors.n_rows), texts({"RMSE": errors.rmse, "MAE": errors.mae, "R²": errors.r2}))]
    index = tree.class_of_interest
    scores = classification_scores(model, batches, index)
    overall = {"Accuracy": percent(scores.accuracy)} | texts({"Log loss": scores.log_loss})
    ranking = {"AUC": scores.auc, "KS": scores.ks, "Average precision": scores.average_precision}
    scope = "Over all classes" if index is None else f"For {tree.classes[index][0]}"
    return [(heading(scores.n_rows), overall), (scope, texts(ranking | {"Brier score": scores.brier}))]


def _figures(model: NodeTable, tree: TreeSummary, stats: pl.DataFrame) -> tuple[str, list[NodeFigures]]:
    """The unit in which sizes are shown, and the figures of each node."""
    unit, sizes = additive_sizes(NodeTable(stats, model.info))
    index = {} if model.info.classes is None else {label: k for k, label in enumerate(model.info.classes)}
    total = sizes[0]

    def figures_of(node: dict[str, Any]) -> NodeFigures:
        if not node["size"]:
            return NodeFigures(0, 0.0, 0.0, "", [])
        # A class that training lacked has no share of its own, but its rows count in the node's weight.
        known = (each for each in node["class_counts"] or () if each["label"] in index)
        shares = {index[each["label"]]: each["weight"] / node["weight"] for each in known}
        if index:
            value = shares.get(index[node["prediction"]] if tree.positive is None else tree.positive, 0.0)
        else:
            value = node["mean"]
        # The shares serve only to choose another class's rate, which the page offers if it lists them all.
        listed = sorted(shares.items()) if len(index) <= MOST_SHARES else []
        return NodeFigures(node["size"], node["size"] / total, value, tree.show(value), listed)

    nodes = stats.select("weight", "class_counts", "mean", "prediction", size=sizes)
    return unit, list(map(figures_of, nodes.iter_rows(named=True)))
