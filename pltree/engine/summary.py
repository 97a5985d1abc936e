"""What has reached each node: its rows, weight and impurity, and its classes or its mean."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.criteria import Criterion
from pltree.engine.tally import add_up, narrow_key_dtype, per_node, places, tally, unpack
from pltree.runtime.distributed import Rows
from pltree.runtime.shards import Shard, keep_rows

_EMPTY = {"n_rows": 0, "weight": 0.0, "impurity": 0.0, "is_pure": True, "mean": None, "top_weight": 0.0}


@dataclass(frozen=True)
class Summary:
    nodes: pl.DataFrame  # Row i is node i: n_rows, weight, impurity, is_pure, and top_weight or mean.
    classes: pl.DataFrame  # node, label, weight; sorted. Empty for regression.


def summarize(rows: Rows, n_nodes: int, encoding: Encoding, criterion: Criterion | None) -> Summary:
    if criterion is None:
        classes = pl.DataFrame(schema={"node": pl.UInt32, "label": pl.UInt32, "weight": pl.Float64})
        nodes = _pool_moments(pl.concat(rows.collect(partial(_moments, n_nodes))))
    else:
        classes = count_classes(rows, n_nodes, encoding)
        weight = pl.col("weight")
        share = weight / weight.sum()
        nodes = classes.group_by("node", maintain_order=True).agg(
            weight.sum(),
            n_rows=pl.sum("n"),
            impurity=criterion.term(share, pl.lit(1.0)).sum().abs(),
            is_pure=pl.len() == 1,
            top_weight=weight.max(),
        )
    found = nodes.drop_in_place("node")
    if nodes.height < n_nodes:
        nodes = pl.DataFrame({c.name: per_node(n_nodes - 1, found, c, _EMPTY[c.name]) for c in nodes})
    return Summary(nodes.with_columns(node=places(n_nodes)), classes)


def count_classes(rows: Rows, n_nodes: int, encoding: Encoding) -> pl.DataFrame:
    """node, label, n and weight, sorted, for the classes present at each node."""
    size = (n_nodes + 1) * encoding.n_classes
    counts = add_up(rows.collect(partial(_tally_classes, encoding.n_classes, size)), size)
    node, label = unpack(counts["key"], encoding.n_classes)
    weight = counts["w"] if encoding.weighted else counts["n"].cast(pl.Float64)
    classes = pl.DataFrame({"node": node, "label": label, "n": counts["n"], "weight": weight})
    return classes.head(int((node < n_nodes).sum()))


def _tally_classes(n_classes: int, size: int, shard: Shard) -> pl.DataFrame:
    columns = shard.read(["node", "y", "w"])
    return tally(
        columns.pop("node").cast(narrow_key_dtype(size), wrap_numerical=True) * n_classes + columns.pop("y"),
        size,
        columns,
    )


def _moments(n_nodes: int, shard: Shard) -> pl.DataFrame:
    """Sums of deviations from a value near each node's mean. Sums about zero would cancel."""
    columns = shard.read(["node", "y", "w"])
    rows = pl.DataFrame(keep_rows(columns, columns["node"] < n_nodes))
    y, w = pl.col("y"), pl.col("w")
    weighted = "w" in columns
    first = (
        rows.lazy()
        .group_by("node")
        .agg(
            n_rows=pl.len().cast(pl.Int64),
            weight=w.sum() if weighted else pl.len().cast(pl.Float64),
            total=(y * w if weighted else y).sum(),
            least=y.min(),
            most=y.max(),
        )
        .with_columns(centre=(pl.col("total") / pl.col("weight")).clip("least", "most"))
        .collect()
    )
    deviation = rows["y"] - per_node(n_nodes, first["node"], first["centre"], 0.0)[rows["node"]]
    moment = deviation * rows["w"] if weighted else deviation
    second = pl.LazyFrame({"node": rows["node"], "first": moment, "second": moment * deviation})
    return first.join(second.group_by("node").sum().collect(), on="node")


def _pool_moments(shards: pl.DataFrame) -> pl.DataFrame:
    weight, first, second = pl.col("weight"), pl.col("first"), pl.col("second")
    shift = pl.col("centre") - pl.col("pooled")
    pooled = (pl.col("total").sum() / weight.sum()).clip(pl.min("least"), pl.max("most")).over("node")
    return (
        shards.lazy()
        .with_columns(pooled=pooled)
        .with_columns(first=first + weight * shift, second=second + shift * (2 * first + weight * shift))
        .group_by("node")
        .agg(
            pl.sum("n_rows", "weight", "first", "second"),
            pl.first("pooled"),
            is_pure=pl.min("least") == pl.max("most"),
        )
        .select(
            "node",
            "n_rows",
            "weight",
            "is_pure",
            impurity=(second / weight - (first / weight) ** 2).clip(0.0),
            mean=pl.col("pooled") + first / weight,
        )
        .sort("node")
        .collect(engine="in-memory")
    )
