"""A tree with its splits as they are, and with the counts and answers of other rows."""

import math
from dataclasses import replace

import polars as pl

from pltree.dataset.encode import unusable_weights
from pltree.edit.risk import TIE, with_splits
from pltree.edit.shrinking import shrink
from pltree.edit.tally import tally_of
from pltree.engine.category_penalty import penalized, within_two_branches
from pltree.errors import DataError, OptionError
from pltree.io.source import Source
from pltree.model.answers import with_final_answers
from pltree.model.assemble import assemble
from pltree.model.class_weights import class_weight_of, factors_at_root
from pltree.model.counting import Tally
from pltree.model.info import ModelInfo
from pltree.model.monotonic import check_monotonic_classes
from pltree.model.nodes import NodeTable, node_schema
from pltree.model.shares import answering_nodes

_COUNTED = ("n_rows", "weight", "impurity", "prediction", "class_counts", "mean", "proba")
_weight = pl.col("weight")


def refit(tree: NodeTable, source: Source, weight: str | None) -> NodeTable:
    tree = with_weight_column(tree, source, weight)
    return tree_from_tally(tree.nodes, *weigh_as_in_fit(tally_of(tree, source), tree.info))


def with_weight_column(tree: NodeTable, source: Source, weight: str | None) -> NodeTable:
    """Record the `weight` column to count by. The default is the tree's own, if the rows have it.

    A member of an ensemble is refused, since it cannot be counted on its own.
    """
    if tree.info.traits.is_member:
        raise OptionError(
            f"This tree is one member of a {tree.info.learner} model, and cannot be changed on its own. "
            "To keep its splits in a tree of their own, give it to CART's fit as start=."
        )
    return tree.with_info(
        weight=tree.info.weight if weight is None and tree.info.weight in source.schema else weight
    )


def with_classes(info: ModelInfo, found: pl.Series) -> ModelInfo:
    """Add any new classes to the info. A class that the rows lack stays, so that `proba` keeps its fields."""
    assert info.classes is not None
    classes, costs = pl.concat([info.classes, found]).unique().sort(), info.costs
    if costs is not None:
        old = info.class_ids(classes).to_list()
        costs = tuple(
            tuple(float(i != j) if None in (one, other) else costs[one][other] for j, other in enumerate(old))
            for i, one in enumerate(old)
        )
    return replace(info, classes=classes, costs=costs)


def weigh_as_in_fit(tally: pl.DataFrame, info: ModelInfo) -> tuple[pl.DataFrame, ModelInfo]:
    """Weight the tally's rows as the tree's fit weighted its own, and add any new classes to the info."""
    class_weight = class_weight_of(info)
    if info.classes is not None:
        info = with_classes(info, tally["actual"].unique())
    if info.classes is not None and class_weight is not None:
        place = info.classes.search_sorted(tally["actual"], "left")
        root = tally.with_columns(label=place).filter(node=0).group_by("label").agg(n=pl.sum("n_rows"))
        factors = factors_at_root(class_weight, root, info.classes)
        tally = tally.with_columns(_weight * factors[place]).filter(_weight > 0)
        info = replace(info, class_factors=tuple(factors))
    if not 0 < (total := float(tally.filter(node=0)["weight"].sum())) < math.inf:
        raise unusable_weights("the weight" if class_weight is None else "class_weight", total)
    if info.traits.weights_have_mean_1:
        tally = tally.with_columns(_weight * (float(tally.filter(node=0)["n_rows"].sum()) / total))
    return tally, info


def tree_from_tally(nodes: pl.DataFrame, tally: pl.DataFrame, info: ModelInfo) -> NodeTable:
    """Make a tree from the splits in `nodes` and the `tally`. An empty node answers as its parent does."""
    counts = (
        Tally(info.impurity)
        .by_node(tally.drop("outcome", strict=False), info.tie)
        .rename({"node": "node_id"})
    )
    counts = counts.with_columns(class_counts=None) if info.classes is None else counts
    nodes = nodes.drop(_COUNTED, strict=False)
    nodes = nodes.join(counts.drop("mean", strict=False), "node_id", "left", maintain_order="left")
    nodes = nodes.with_columns(pl.col("n_rows", "weight", "impurity").fill_null(0))
    nodes = nodes.with_columns(nodes["prediction"][answering_nodes(nodes)])
    if info.classes is not None:
        no_counts = pl.lit([], node_schema(info)["class_counts"])
        nodes = nodes.with_columns(pl.col("class_counts").fill_null(no_counts))
    return finish_tree(nodes, info)


def finish_tree(nodes: pl.DataFrame, info: ModelInfo) -> NodeTable:
    """Make a tree from counted nodes, with its answers smoothed, shrunk or bounded as `info` says."""
    check_monotonic_classes(info.traits.monotonic, info.classes)
    model = assemble(
        nodes.drop("proba", strict=False),
        replace(info, validation=None, has_edited_answers=False, is_imported=False),
    )
    if info.unmatched == "follow_missing":
        model = model.with_columns(gain=cart_gains(model))
    return with_positive_rates(with_final_answers(model))


def with_positive_rates(model: NodeTable) -> NodeTable:
    """Shrink a Poisson tree by one row, if a leaf would otherwise predict that nothing can happen there."""
    if model.info.impurity != "poisson" or not (model.nodes["prediction"] == 0).any():
        return model
    if model.nodes["mean"][0] == 0:
        raise DataError(f"The target {model.info.target!r} is 0 in every row, so there is no rate to count.")
    return shrink(model, 1.0)


def cart_gains(model: NodeTable) -> pl.Series:
    """CART's `gain` of each split, from the node table alone. It is null at a leaf."""
    penalty = model.info.traits.category_penalty or 0
    share = (pl.col("removed") / pl.col("risk")).fill_nan(0.0)
    top_weight = pl.col("class_counts").list.eval(pl.element().struct.field("weight")).list.max()
    n_categories = within_two_branches(
        pl.col("n_categories").clip(2), pl.col("impurity"), top_weight / pl.col("weight"), model.info.impurity
    )
    gain = penalized(share, penalty, n_categories, pl.col("n_rows"))
    decrease = pl.when(gain > TIE).then(gain * pl.col("risk")).when(~pl.col("is_leaf")).then(0.0)
    return with_splits(model).select(decrease).to_series()
