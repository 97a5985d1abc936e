"""CHAID's search at one node as a plan: it counts by raw value, and merges the small table of counts."""

from collections.abc import Callable
from functools import partial

import polars as pl

from pltree.algorithms.chaid.deciles import decile
from pltree.algorithms.chaid.grouped import MOST_VALUES, Grouping
from pltree.dataset.roles import Roles
from pltree.engine.candidates import feature_name, usable_rows, value_cells
from pltree.nodes.columns import labels
from pltree.nodes.model import Feature

_SCHEMA = pl.Schema(
    {
        "feature": pl.String(),
        "branches": pl.UInt32(),
        "groups": pl.List(pl.List(pl.String)),
        "statistic": pl.Float64(),
        "degrees_of_freedom": pl.Int64(),
        "log_p_value": pl.Float64(),
        "gain": pl.Float64(),
    }
)

_x, _code = pl.col("x"), pl.col("code")


def grouped_candidates(
    rows: pl.LazyFrame, roles: Roles, alpha_merge: float, leaf_rows: Callable[[int], int]
) -> pl.LazyFrame:
    """`groups` lists each branch's categories: a level, a bin by its largest value, or null for missing."""
    rows = usable_rows(rows, roles).rename({"y": "label"})
    cells = pl.concat(_cells(value_cells(rows, i, "w"), feature) for i, feature in enumerate(roles.features))
    return cells.map_batches(
        partial(_score, roles, alpha_merge, leaf_rows),
        schema=_SCHEMA,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


def _cells(cells: pl.LazyFrame, feature: Feature) -> pl.LazyFrame:
    if isinstance(feature.dtype, pl.Enum):
        cells = cells.with_columns(code=_x.cast(feature.dtype).to_physical().cast(pl.UInt32) + 1)
    elif not feature.nominal:
        weights = cells.drop_nulls("x").group_by("x").agg(pl.sum("w")).sort("x")
        bins = weights.select("x", code=decile(pl.col("w")) + 1)
        cells = cells.drop("code").join(bins, on="x", how="left").with_columns(_x.max().over("code"))
        cells = cells.with_columns(labels(_x, feature.dtype, feature.dtype).alias("x"))
    keys = "node", "feature", _code.fill_null(0), "x", "label"
    return cells.group_by(*keys).agg(pl.sum("n"), weight=pl.sum("w"))


def _score(
    roles: Roles, alpha_merge: float, leaf_rows: Callable[[int], int], cells: pl.DataFrame
) -> pl.DataFrame:
    if cells.is_empty():
        return _SCHEMA.to_frame()
    n_rows = int(cells["n"].sum()) // len(roles.features)
    tests, branches = Grouping(roles.features, alpha_merge, leaf_rows(n_rows)).score(cells, MOST_VALUES)
    named = branches.join(cells.select("feature", "code", "x").unique(), on=["feature", "code"])
    groups = (
        named.sort("feature", "branch", _code - 1)
        .group_by("feature", "branch", maintain_order=True)
        .agg("x")
        .group_by("feature")
        .agg(groups="x")
    )
    scored = tests.join(groups, on="feature", maintain_order="left")
    return scored.with_columns(feature_name(roles)).select(_SCHEMA.names())
