"""The gains table: a tree's leaves as segments, from the highest training rate of one class to the lowest."""

import polars as pl

from pltree.errors import OptionError
from pltree.expressions import look_up
from pltree.io.opening import Source
from pltree.model.batches import labelled_batches
from pltree.model.counting import Tally, count_at_nodes, rest
from pltree.model.nodes import NodeTable
from pltree.model.shares import answering_nodes
from pltree.model.training import lacks_factors, training_counts

_positives, _negatives = pl.col("positives"), pl.col("negatives")
_weight = _positives + _negatives
_rate = _positives / _weight


def measures() -> dict[str, pl.Expr]:
    """The columns of a gains table, from the `n_rows`, `positives` and `negatives` of segments in order."""
    of_positives, of_negatives = _positives / _positives.sum(), _negatives / _negatives.sum()
    woe = _finite_woe(_positives.sum(), _negatives.sum(), pl.sum("n_rows"))
    columns = {
        "rate": _rate,
        "lift": _rate / (_positives.sum() / _weight.sum()),
        "woe": of_positives.log() - of_negatives.log(),
        "cumulative_share": _weight.cum_sum() / _weight.cum_sum().last(),
        "cumulative_captured": _positives.cum_sum() / _positives.cum_sum().last(),
        "information_value": (of_positives - of_negatives) * woe,
    }
    return {name: each.fill_nan(None) for name, each in columns.items()}


def _finite_woe(all_positives: pl.Expr, all_negatives: pl.Expr, n_rows: pl.Expr) -> pl.Expr:
    """The weight of evidence. A pure or empty segment first gets one more row, at the overall rate."""
    added = pl.when((_positives == 0) | (_negatives == 0)).then(1 / n_rows.clip(1)).otherwise(0.0)
    return (_positives / all_positives + added).log() - (_negatives / all_negatives + added).log()


def woe(model: NodeTable, positive: object) -> pl.Expr:
    """The weight of evidence, in training, of the node at which each row ends."""
    class_id = model.info.class_position(positive, "positive")
    _check_training_counts(model)
    trained = _segments(model, training_counts(model), class_id)
    nodes = model.nodes.select("n_rows", leaf_id="node_id").join(
        trained, on="leaf_id", how="left", maintain_order="left"
    )
    by_node = _finite_woe(_positives.first(), _negatives.first(), pl.first("n_rows")).fill_nan(0.0)
    return look_up(nodes.fill_null(0).select(by_node).to_series(), model.leaf_id())


def information_value(model: NodeTable) -> float:
    """The sum of that column of the gains table, for the training rows of a tree of two classes."""
    leaves = _leaf_sizes(model).join(_segments(model, training_counts(model), 1), on="leaf_id")
    return float(leaves.select(measures()["information_value"].sum()).item())


def gains(
    model: NodeTable, rules: pl.DataFrame, source: Source | None, *, positive: object, weight: str | None
) -> pl.DataFrame:
    """Make the gains table of the tree's `rules`, counted on `source` or else on the training rows.

    The order is always that of training.
    """
    class_id = model.info.class_position(positive, "positive")
    trained = _segments(model, training_counts(model), class_id)
    if source is not None:
        batches = labelled_batches(model, source, weight)
        ends = count_at_nodes(model, batches, Tally(model.info.impurity), divides=False).ending.cast(
            {"node": pl.Int64}
        )
        sizes = ends.group_by(leaf_id="node").agg(pl.sum("n_rows"))
        counted = sizes.join(_segments(model, ends, class_id), on="leaf_id")
    else:
        _check_training_counts(model)
        leaves = _leaf_sizes(model).join(trained, on="leaf_id", how="left")
        counted = pl.concat([leaves, _stopped(model, trained)])
    return (
        _ranked(model, rules, trained)
        .join(counted, on="leaf_id", how="left", maintain_order="left")
        .filter(~pl.col("otherwise") | pl.col("n_rows").is_not_null())
        .fill_null(0)
        .select("leaf_id", "rule", "n_rows", **measures())
    )


def _check_training_counts(model: NodeTable) -> None:
    if lacks_factors(model):
        raise OptionError(
            "This tree's file does not say what class_weight did to each class, so its training counts give "
            "no true rates. Pass data, or refit the tree."
        )


def _segments(model: NodeTable, counts: pl.DataFrame, class_id: int) -> pl.DataFrame:
    """Sum `positives` and `negatives` by `leaf_id`, from each `actual` class's `weight` at each `node`."""
    weight, is_positive = pl.col("weight"), pl.col("is_positive")
    return (
        counts.with_columns(is_positive=model.info.class_ids(counts["actual"]).eq_missing(class_id))
        .group_by(leaf_id="node")
        .agg(positives=weight.filter(is_positive).sum(), negatives=weight.filter(~is_positive).sum())
    )


def _ranked(model: NodeTable, rules: pl.DataFrame, trained: pl.DataFrame) -> pl.DataFrame:
    """Sort the rules by falling rate, and on a tie the larger first. An empty leaf has its parent's rate."""
    nodes = model.nodes.select("parent_id", leaf_id="node_id").join(
        trained, on="leaf_id", how="left", maintain_order="left"
    )
    rate = _rate.fill_nan(None).gather(answering_nodes(model.nodes))
    # The keys are rounded, so that equal rates tie however their weights were added up.
    keys = nodes.select("leaf_id", rate=rate.round_sig_figs(12), size=_weight.fill_null(0).round_sig_figs(12))
    return (
        rules.join(keys, on="leaf_id")
        .sort("rate", "size", "leaf_id", descending=[True, True, False], nulls_last=True)
        .select("leaf_id", "rule", "otherwise")
    )


def _leaf_sizes(model: NodeTable) -> pl.DataFrame:
    """Give each leaf's `n_rows`, so that they add up to no more than the root's.

    C4.5 counts a row in every leaf that a part of it reaches, so there the rows are shared out by weight.
    """
    leaves, n_rows = model.nodes.filter("is_leaf"), model.nodes["n_rows"][0]
    size = pl.col("n_rows")
    if leaves["n_rows"].sum() > n_rows:
        so_far = (pl.col("weight").cum_sum() / pl.col("weight").sum() * n_rows).round().cast(pl.Int64)
        size = so_far - so_far.shift(fill_value=0)
    return leaves.select(leaf_id="node_id", n_rows=size)


def _stopped(model: NodeTable, trained: pl.DataFrame) -> pl.DataFrame:
    """The rows that an inner node has and its children lack, as when `refit` meets an unseen label."""
    amounts = "n_rows", "positives", "negatives"
    nodes = model.nodes.select("parent_id", "n_rows", leaf_id="node_id")
    # A child that no row reached has no counts. It stays, since all of its parent's rows may have stopped.
    nodes = nodes.join(trained, on="leaf_id", how="left")
    below = nodes.group_by(leaf_id="parent_id").agg(pl.sum(*amounts))
    stopped = nodes.join(below, on="leaf_id", suffix="_below").select(
        "leaf_id", *(rest(pl.col(name), pl.col(f"{name}_below")) for name in amounts)
    )
    # In ID4, rows that arrived before a node was split are absent from its children, but did not stop there.
    return stopped.filter(pl.col("n_rows") > 0, pl.lit(not model.info.traits.forgets_rows))
