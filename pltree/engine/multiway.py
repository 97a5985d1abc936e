"""The score of a split with one branch for each category, which ID3, C4.5 and `score_features` all use."""

import polars as pl

from pltree.engine.steps import Nodes, with_nodes
from pltree.measures import entropy_cost, gini_cost, x_log_x

MULTIWAY = pl.Schema(
    {
        "node": pl.UInt32(),  # As in COUNTS.
        "feature": pl.UInt32(),  # As in COUNTS.
        "categories": pl.List(pl.UInt32),  # The codes present, in order, with 0 for missing values last.
        "shares": pl.List(pl.Float64),  # Each one's share of the node's weight.
        "n_branches": pl.UInt32(),  # How many they are.
        "known": pl.Float64(),  # The sum of their shares. The next four are scaled by it.
        "conditional_entropy": pl.Float64(),  # In bits, like the next two.
        "gain": pl.Float64(),  # The information gain.
        "split_information": pl.Float64(),  # The entropy of the branches' sizes.
        "gini": pl.Float64(),  # The Gini impurity that is left.
    }
)

_share = pl.col("share")


def score_multiway(counts: pl.LazyFrame) -> pl.LazyFrame:
    """From counts that have a `share` of their node's weight."""
    entropy = entropy_cost(_share.sum(), pl.sum("term"))
    term = x_log_x(_share)
    before = (
        counts.group_by("node", "feature", "label")
        .agg(_share.sum())
        .sort("label")  # Groups come in any order, which would change the last digit of their sum.
        .with_columns(term=term)
        .group_by("node", "feature")
        .agg(before=entropy)
    )
    after = (
        counts.with_columns(term=term, square=_share * _share)
        .group_by("node", "feature", "value")
        .agg(_share.sum(), entropy=entropy, gini=gini_cost(_share.sum(), pl.sum("square")))
        .sort("value", nulls_last=True)
        .with_columns(term=term, code=pl.col("value").fill_null(0).cast(pl.UInt32))
        .group_by("node", "feature")
        .agg(
            pl.sum("gini"),
            categories="code",
            shares=_share,
            n_branches=pl.len().cast(pl.UInt32),
            known=_share.sum(),
            conditional_entropy=pl.sum("entropy"),
            split_information=entropy,
        )
    )
    gain = (pl.col("before") - pl.col("conditional_entropy")).clip(0.0)
    return after.join(before, on=["node", "feature"]).with_columns(gain=gain).select(MULTIWAY.names())


def with_shares(counts: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
    return with_nodes(counts, nodes, ["total_w"]).with_columns(share=pl.col("w") / pl.col("total_w"))
