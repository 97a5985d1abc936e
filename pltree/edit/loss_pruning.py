"""Loss pruning (Li Hang, Statistical Learning Methods, chapter 5)."""

import polars as pl

from pltree.edit.collapse import cheapest_subtree
from pltree.edit.risk import check_risks, checked_alpha
from pltree.measures import entropy_cost, x_log_x
from pltree.model.nodes import NodeTable


def prune_loss(model: NodeTable, alpha: float) -> NodeTable:
    """The subtree with the least sum over its leaves of weight * entropy + alpha.

    A regression tree has its own impurity in place of the entropy.
    """
    check_risks(model)
    impurity = pl.col("impurity") if model.info.classes is None else _entropy(pl.col("class_counts"))
    as_leaf = model.nodes.select(pl.col("weight") * impurity + checked_alpha(alpha)).to_series()
    return cheapest_subtree(model, as_leaf.to_list(), [0.0] * len(as_leaf))


def _entropy(class_counts: pl.Expr) -> pl.Expr:
    weight = pl.element().struct.field("weight")
    share = weight / weight.sum()
    return entropy_cost(pl.lit(1.0), class_counts.list.eval(x_log_x(share).fill_nan(0.0)).list.sum())
