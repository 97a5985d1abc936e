"""The subtrees of a tree as *steps*, one for each alpha that is tried, from the largest subtree to the root.

A node answers for the rows that pass it from the step at which it is cut until the step at which its parent
is. So its losses are added at the one and taken away at the other, and a running sum gives the whole curve.
"""

import math
from collections.abc import Iterable

import polars as pl

from pltree.edit.cost_complexity import pruning_path, weakest_links
from pltree.edit.risk import TIE
from pltree.model.nodes import NodeTable
from pltree.tuning.metrics import LOSS_SUMS


def list_steps(model: NodeTable) -> pl.DataFrame:
    """Each subtree's least `alpha`, its `n_leaves`, and the alpha at which it is `tried`."""
    path = pruning_path(model)
    steps = path.unique("alpha", keep="last", maintain_order=True).select("alpha", "n_leaves")
    if len(steps) > 1:  # Alpha 0 prunes nothing, not even the splits that gain nothing.
        steps[0, "n_leaves"] = path["n_leaves"][0]
    # The geometric middle of the alphas for which a subtree is the best.
    root = pl.col("alpha").sqrt()
    return steps.with_columns(tried=(root * root.shift(-1)).fill_null(math.inf))


def leaf_spans(model: NodeTable, alphas: pl.Series) -> pl.DataFrame:
    """For each `node`, the steps at which it is a leaf: from `first` to just before `end`."""
    cut = (alphas * (1 + TIE)).search_sorted(weakest_links(model)["alpha"]).cast(pl.Int64)
    cut = cut.clip(lower_bound=(alphas == 0).sum())  # An alpha of zero prunes nothing.
    first = pl.when("is_leaf").then(0).otherwise(cut)
    end = first.gather(pl.col("parent_id")).fill_null(len(alphas))
    return model.nodes.select(node="node_id", first=first, end=end)


def as_changes(amounts: pl.DataFrame, columns: list[str], *keys: str) -> pl.DataFrame:
    """Amounts that hold from step `first` to step `end`, as a rise at the one and a fall at the other."""
    amounts = amounts.filter(pl.col("first") < pl.col("end"))
    added = amounts.select(pl.col("first").alias("step"), *keys, pl.col(columns))
    return pl.concat([added, amounts.select(pl.col("end").alias("step"), *keys, -pl.col(columns))])


def loss_sums_by_step(changes: Iterable[pl.DataFrame], n_steps: int) -> pl.DataFrame:
    """The LOSS_SUMS at every `step`, as the running sum of their changes."""
    unchanged = pl.select(step=pl.int_range(n_steps)).with_columns(**dict.fromkeys(LOSS_SUMS, 0.0))
    by_step = pl.concat([unchanged, *changes]).group_by("step").sum().sort("step").head(n_steps)
    return by_step.with_columns(pl.col(LOSS_SUMS).cum_sum())
