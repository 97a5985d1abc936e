"""Each row's way through the tree, as text."""

import polars as pl

from pltree.expressions import look_up
from pltree.model.nodes import NodeTable
from pltree.model.routing.native import DEEPEST_PLAN

ARROW = " -> "


def explain(model: NodeTable) -> pl.Expr:
    if len(model.nodes) == 1:
        return look_up(pl.Series(["all rows"]), model.leaf_id()).alias("explanation")
    outcome = "all branches are blended" if model.blends else "the row stops here"
    stop = pl.col("feature") + f" is missing or unseen, so {outcome}"
    stops = model.nodes.select(stop).to_series()
    if model.depth <= DEEPEST_PLAN:
        return look_up(_with_stops(_paths(model), stops), model.leaf_id()).alias("explanation")

    def of_batch(ends: pl.Series) -> pl.Series:
        """Write only this batch's paths, since the text of all grows with the square of the depth."""
        reached = ends.unique().sort()
        return _with_stops(_paths_to(model, reached), stops[reached])[reached.search_sorted(ends)]

    return model.leaf_id().map_batches(of_batch, pl.String, is_elementwise=True).alias("explanation")


def _with_stops(paths: pl.Series, stops: pl.Series) -> pl.Series:
    """Each path, followed by the reason for stopping if it ends at an inner node."""
    both = pl.DataFrame({"path": paths, "stop": stops})
    return both.select(pl.concat_str("path", "stop", separator=ARROW, ignore_nulls=True)).to_series()


def _paths_to(model: NodeTable, ends: pl.Series) -> pl.Series:
    """The conditions from the root to each of the nodes in `ends`."""
    parents, conditions = model.nodes["parent_id"].to_list(), model.nodes["condition"].to_list()

    def path(node: int) -> str | None:
        upwards = []
        while node > 0:
            upwards.append(conditions[node])
            node = parents[node]
        return ARROW.join(reversed(upwards)) or None

    return pl.Series(map(path, ends), dtype=pl.String)


def _paths(model: NodeTable) -> pl.Series:
    """The conditions from the root to each node. Each round doubles the length of path covered."""
    path, above = pl.col("condition"), pl.col("parent_id")
    parts = model.nodes.select(path, pl.when(above > 0).then(above))
    for _ in range((model.depth - 1).bit_length()):
        longer = (path.gather(above) + ARROW + path).fill_null(path)
        parts = parts.select(longer, above.gather(above))
    return parts["condition"]
