"""The node table counted again on other data."""

import polars as pl

from pltree.evaluate.stability import psi_terms
from pltree.io.source import Source
from pltree.model.batches import batches_of
from pltree.model.counting import NodeCounts, Tally, count_at_nodes
from pltree.model.nodes import NodeTable
from pltree.model.training import training_share

_weight = pl.col("weight")


def node_stats(tree: NodeTable, source: Source, *, weight: str | None = None) -> pl.DataFrame:
    labelled = tree.info.target in source.schema
    tally = Tally(tree.info.impurity if labelled else None)
    counted = count_at_nodes(tree, batches_of(tree, source, weight, labelled=labelled), tally)
    table = with_counts(counted, tally)
    stats = table.with_columns(
        share=(_weight / _weight.first()).fill_nan(None),
        training_share=training_share(tree, by_weight=weight is not None),
    )
    return stats.with_columns(psi_terms(stats, tree.nodes["n_rows"][0]))


def with_counts(counted: NodeCounts, tally: Tally) -> pl.DataFrame:
    """The node table with these counts in place of its own, and the class or mean `observed` in them."""
    tree, nodes = counted.tree, counted.tree.nodes
    recounted = ["n_rows", "weight", "impurity", "class_counts", "mean"]
    counts = nodes.clear().select("node_id", *recounted, observed="prediction")
    if counted.ending.height:
        by_node = tally.by_node(counted.reaching()).rename(
            {"node": "node_id", "prediction": "observed"}, strict=False
        )
        counts = pl.concat([counts, by_node.cast({"node_id": pl.Int64})], how="diagonal")
    table = nodes.drop(recounted).join(counts, on="node_id", how="left", maintain_order="left")
    table = table.with_columns(pl.col("n_rows", "weight").fill_null(0))
    if tally.impurity is not None and tree.info.classes is not None:
        table = table.with_columns(pl.col("class_counts").fill_null(pl.lit([], nodes.schema["class_counts"])))
    return table[[*nodes.columns, "observed"]]
