"""What each node answers for the rows that end there. Every Series is in node order."""

from dataclasses import replace

import polars as pl

from pltree.errors import is_whole, refusal
from pltree.model.nodes import NodeTable
from pltree.model.shares import as_proba
from pltree.model.training import training_counts


def down_to(nodes: pl.DataFrame, max_depth: int | None) -> pl.DataFrame:
    """The nodes that are shown, which are the first rows of the table."""
    if max_depth is not None and not (is_whole(max_depth) and max_depth >= 0):
        raise refusal("max_depth", max_depth, "None or a whole number from 0 up")
    return nodes if max_depth is None else nodes.filter(pl.col("depth") <= max_depth)


def blended(model: NodeTable) -> pl.Series:
    """Whether a row that stops at a node gets a mix of subtrees, which depends on its other features.

    A mix of leaves alone is the node's own distribution, so it does not count, unless it is then smoothed.
    """
    nodes = model.nodes
    if model.info.is_smoothed:
        return ~nodes["is_leaf"]
    above_a_split = nodes["node_id"].is_in(nodes.filter(~pl.col("is_leaf"))["parent_id"].implode())
    return above_a_split & model.blends


def is_weighted(model: NodeTable) -> bool:
    """Whether the rows did not all count alike, so that the answers are not their plain rates or means."""
    # Below its root, C4.5 has fractions of rows even where it was given no weights.
    nodes = model.nodes.head(1) if model.blends else model.nodes
    return model.info.traits.class_weight is not None or (nodes["weight"] != nodes["n_rows"]).any()


def with_training_rates(model: NodeTable) -> NodeTable:
    """The tree with its rows' own class rates as `proba`: not shrunk, smoothed or weighted by class."""
    nodes, info, weight = model.nodes, replace(model.info, strength=0.0, is_smoothed=False), pl.col("weight")
    counts = training_counts(model).filter(weight.is_finite() & (weight > 0))
    shares = counts.select("node", label="actual", share=weight / weight.sum().over("node"))
    nodes = nodes.with_columns(proba=as_proba(shares, nodes.height))
    if info.class_factors is not None:
        # The totals are rounded, so that unweighted rows add up to their number again.
        totals = counts.group_by("node").agg(weight.sum().round_sig_figs(12))
        unweighted = pl.zeros(nodes.height, eager=True).scatter(totals["node"], totals["weight"])
        nodes = nodes.with_columns(weight=unweighted)
        info = replace(info, class_factors=None, traits=replace(info.traits, class_weight=None))
    return NodeTable(nodes, info)
