"""How much of a model's work each feature does.

A split counts by its decrease in weighted impurity, a rule's condition by the rule's cover, and the members
of an ensemble equally. In gradient boosting a split counts by the loss that it removes.
"""

from collections.abc import Iterable, Sequence

import polars as pl

from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.model.rules import RuleTable
from pltree.model.shares import impurity_of_weights
from pltree.model.training import unit_of_extreme_target

_importance, _weight = pl.col("importance"), pl.col("weight")
_as_shares = (_importance / _importance.sum()).fill_nan(0.0)


def feature_importance(info: ModelInfo, work: pl.LazyFrame) -> pl.DataFrame:
    """Each feature's share of the work, largest first.

    *Work* is rows of `feature`, `importance` and `n_splits` that are still to be added up by feature.
    """
    names = pl.LazyFrame({"feature": [f.name for f in info.features]}, schema={"feature": pl.String})
    return (
        names.join(_shares_by_feature(work), on="feature", how="left", maintain_order="left")
        .fill_null(0)
        .sort(_importance.round_sig_figs(10), descending=True, maintain_order=True)
        .collect()
    )


def work_of_members(members: Iterable[pl.LazyFrame]) -> pl.LazyFrame:
    """Scale each member's work to a total of 1, so that all members count equally."""
    return pl.concat(_shares_by_feature(work).collect(engine="in-memory") for work in members).lazy()


def work_of_rules(model: RuleTable) -> pl.LazyFrame:
    listed = model.conditions().join(model.rules.select("rule_id", "cover"), on="rule_id")
    return listed.with_columns(importance="cover", n_splits=1).lazy()


def _shares_by_feature(work: pl.LazyFrame) -> pl.LazyFrame:
    by_feature = work.group_by("feature").agg(pl.sum("importance", "n_splits"))
    return by_feature.with_columns(_as_shares, pl.col("n_splits").cast(pl.Int64))


def work_of_tree(tree: NodeTable) -> pl.LazyFrame:
    share = _weight / _weight.first()
    if tree.info.unmatched == "stop" and tree.info.classes is not None:
        # A split removes nothing from the rows that stop at its node, or that ID4 saw before it was made.
        return _work_of_splits(tree, share * pl.col("impurity"), _cost_of_children(tree) - pl.col("children"))
    if (unit := unit_of_extreme_target([tree])) is None:
        return _work_of_splits(tree, share * pl.col("impurity"), pl.col("own") - pl.col("children"))
    # A split removes the variance of its children's means about their parent's.
    mean = pl.col("mean") / unit
    return _work_of_splits(tree, share * (mean - mean.gather("parent_id")) ** 2, pl.col("children"))


def _cost_of_children(tree: NodeTable) -> pl.Expr:
    """For each `node_id`, the impurity of its children's rows together, times their share of the weight."""
    counts = (
        tree.nodes.select("parent_id", "class_counts").slice(1).explode("class_counts", empty_as_null=False)
    )
    pooled = counts.unnest("class_counts").group_by("parent_id", "label").sum()
    cost = _weight.sum() / tree.nodes["weight"][0] * impurity_of_weights(tree.info.impurity, _weight)
    costs = pooled.group_by("parent_id").agg(cost=cost)
    return pl.col("node_id").replace_strict(
        costs["parent_id"], costs["cost"], default=0.0, return_dtype=pl.Float64
    )


def work_of_boosting(trees: Sequence[NodeTable]) -> pl.LazyFrame:
    """Each split's gain, weighted by its tree's total weight, since a gain is per unit of that weight."""
    heaviest = max(tree.nodes["weight"][0] for tree in trees)
    if (unit := unit_of_extreme_target(trees)) is None:
        splits = pl.concat(
            tree.nodes["feature", "gain"].with_columns(
                importance=tree.nodes["gain"] * (tree.nodes["weight"][0] / heaviest)
            )
            for tree in trees
        )
        return splits.lazy().drop_nulls("feature").with_columns(n_splits=1)
    # The gains do not fit in a float, so they are worked out again in that unit. The loss that a node's step
    # removes is proportional to the step times the node's gradient, which is mean * weight.
    removed = (pl.col("mean") / unit) * (pl.col("prediction") / unit) * (_weight / heaviest)
    return pl.concat(_work_of_splits(tree, removed, pl.col("children") - pl.col("own")) for tree in trees)


def _work_of_splits(tree: NodeTable, amount: pl.Expr, importance: pl.Expr) -> pl.LazyFrame:
    """Give the work of each split. `importance` reads a node's `own` amount and the sum of its `children`."""
    nodes = tree.nodes.select("node_id", "parent_id", "feature", own=amount).lazy()
    children = nodes.group_by(node_id="parent_id").agg(children=pl.col("own").sum())
    return nodes.join(children, on="node_id").with_columns(
        importance=importance.clip(lower_bound=0), n_splits=1
    )
