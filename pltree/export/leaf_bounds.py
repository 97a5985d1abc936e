"""The values that lead to each leaf, as a table of numbers and lists."""

import math
from dataclasses import replace
from typing import Any, cast

import polars as pl

from pltree.dataset.feature import is_ordered
from pltree.export.regions import Region, paths, split_regions
from pltree.model.base import Model
from pltree.model.nodes import NodeTable

_SCHEMA = pl.Schema(
    {
        "tree_id": pl.Int64(),
        "leaf_id": pl.Int64(),
        "feature": pl.String(),
        "lower": pl.Float64(),
        "upper": pl.Float64(),
        "categories": pl.List(pl.String),
        "takes_missing": pl.Boolean(),
    }
)


def leaf_bounds(model: Model) -> pl.DataFrame:
    """A row for each leaf of each tree and each feature on its path, in the order of their first tests."""
    categories, tables = model.categories(), []
    for tree_id, tree in enumerate(model.members):
        splits = split_regions(replace(cast(NodeTable, tree)))  # A copy, so that a packed tree stays packed.
        rows = [
            (tree_id, node, name, *_values(region, categories), region.missing)
            for node, path in paths(splits)
            if node not in splits
            for name, region in path.items()
        ]
        tables.append(pl.DataFrame(rows, _SCHEMA, orient="row"))
    return pl.concat(tables)


def _values(region: Region, categories: dict[str, list[str]]) -> tuple[Any, Any, list[str] | None]:
    """A region's `lower`, `upper` and `categories`. Where it bars some labels, it lists the known others."""
    if not is_ordered(region.feature):
        known = categories[region.feature.name]
        if region.only is None:
            return None, None, [label for label in known if label not in region.barred]
        return None, None, [label for label in known if label in region.only]
    if region.only is not None:  # Only missing values lead here.
        return None, None, []
    return float(region.lower or -math.inf), float(region.upper or math.inf), None
