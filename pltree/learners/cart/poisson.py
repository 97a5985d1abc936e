"""What the Poisson criterion asks of the target, and the unit of its deviance."""

from dataclasses import replace

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encode import negative_count
from pltree.engine.output.grown import Grown
from pltree.errors import DataError


def check_target(dataset: Dataset, name: str) -> None:
    ends = pl.concat(dataset.shards.collect(_least_and_most)).drop_nulls()
    if (least := min(ends)) < 0:
        raise negative_count(name, least * dataset.encoding.target_scale)
    if max(ends) == 0:
        raise DataError(f"The target {name!r} is 0 in every row, so criterion='poisson' has no rate to fit.")


def in_users_unit(grown: Grown, dataset: Dataset) -> tuple[Grown, Dataset]:
    """Undo `target_scale`. A deviance is in the target's own unit, while a variance is in its square."""
    scale = dataset.encoding.target_scale
    nodes = grown.nodes.with_columns(pl.col("mean", "impurity") * scale)
    grown = replace(grown, nodes=nodes, tests=grown.tests.with_columns(pl.col("gain") * scale))
    return grown, replace(dataset, encoding=replace(dataset.encoding, target_scale=1.0))


def _least_and_most(shard: Shard) -> pl.Series:
    y = shard.targets()
    return pl.Series([y.min(), y.max()], dtype=pl.Float64)
