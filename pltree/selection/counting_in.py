"""Counting held-out rows into the tree that they validated, so that it describes all the rows."""

import polars as pl

from pltree.measures import gini_of_weights
from pltree.nodes.model import Model
from pltree.nodes.shares import with_plain_answers
from pltree.selection.held_out import HeldOut

_weight = pl.col("weight")


def with_held_out_rows(held_out: HeldOut, unit_of_weight: float) -> Model:
    """For a CART tree of Gini impurity or squared error. The held-out weights are in this unit.

    Its `prediction` is left as it was, for shrinkage to work out anew.
    """
    model = held_out.model
    visits = pl.concat(held_out.visits()).with_columns(
        pl.col(f"w_{name}") * (unit_of_weight * held_out.unit**k) for k, name in enumerate("1ef")
    )
    added = _moments(model, visits) if model.info.classes is None else _class_counts(model, visits)
    n_rows = visits.group_by("node").agg(more_rows=pl.sum("n_rows"))
    n_rows = model.nodes.join(n_rows, left_on="node_id", right_on="node", how="left", maintain_order="left")
    nodes = model.nodes.with_columns(*added, n_rows=n_rows["n_rows"] + n_rows["more_rows"].fill_null(0))
    return with_plain_answers(Model(nodes, model.info))


def _class_counts(model: Model, visits: pl.DataFrame) -> pl.DataFrame:
    assert model.info.classes is not None
    known = model.nodes.select("class_counts", node="node_id").explode("class_counts").unnest("class_counts")
    added = visits.select(label=model.info.classes[visits["class_id"]], weight="w_1", node="node")
    counts = _summed(pl.concat([known, added]), "node", "label")
    return (
        counts.group_by("node", maintain_order=True)
        .agg(_weight.sum(), impurity=gini_of_weights(_weight), class_counts=pl.struct("label", "weight"))
        .drop("node")
    )


def _moments(model: Model, visits: pl.DataFrame) -> pl.DataFrame:
    """From the weighted sums of each row's deviation from its node's training mean, and of its square."""
    means, w, e = model.nodes["mean"], pl.col("w_1"), pl.col("w_e")
    shift = pl.lit(means[visits["end_node"]] - means[visits["node"]])
    known = model.nodes.select(node="node_id", weight=_weight, first=0.0, second=_weight * pl.col("impurity"))
    added = visits.select(
        "node", weight=w, first=e + shift * w, second=pl.col("w_f") + shift * (2 * e + shift * w)
    )
    moved = pl.col("first") / _weight
    return _summed(pl.concat([known, added]), "node").select(
        _weight, mean=means + moved, impurity=(pl.col("second") / _weight - moved**2).clip(lower_bound=0)
    )


def _summed(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Each group is summed as a list, and so in one order, which keeps the last bit the same in every run."""
    lists = rows.group_by(keys).all().sort(keys)
    return lists.with_columns(pl.exclude(keys).list.sum())
