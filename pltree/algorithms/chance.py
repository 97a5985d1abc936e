"""Noticing a feature whose many categories won their splits by chance.

Even where a feature says nothing of the target, the best split of its L categories at a node removes
about (L - 2) / n_rows of the node's cost. With thousands of categories, that beats most real features.
"""

import polars as pl

from pltree.dataset.categories import ID_SHARE
from pltree.errors import warn
from pltree.nodes.model import Model
from pltree.pruning.risk import risk

_MANY_CATEGORIES = 100
_LEAST_SHARE = 0.05  # Of all the impurity that the tree removes.
_LEAST_BY_CHANCE = 0.5  # Of what the feature's splits remove.


def warn_about_chance_splits(model: Model) -> None:
    n_categories = model.nodes["categories"].list.len()
    if model.info.options.get("category_penalty") or n_categories.sum() < _MANY_CATEGORIES:
        return
    nodes = model.nodes.select("node_id", "parent_id", "feature", "n_rows", "is_leaf", risk=risk())
    children = (
        nodes.with_columns(n_categories=n_categories)
        .group_by(node_id="parent_id")
        .agg(pl.col("n_categories").sum().cast(pl.Int64), below=pl.col("risk").sum())
    )
    # An ordered Enum lists many labels too, but has only one cut to choose. An ID has had its own warning.
    judged = [feature.name for feature in model.info.features if feature.nominal]
    removed = pl.col("risk") - pl.col("below")
    by_chance = pl.min_horizontal(removed, pl.col("risk") * (pl.col("n_categories") - 2) / pl.col("n_rows"))
    suspects = (
        nodes.join(children, on="node_id")
        .with_columns(removed=removed / removed.sum(), by_chance=by_chance / removed.sum())
        .filter(pl.col("n_categories") >= _MANY_CATEGORIES, pl.col("feature").is_in(judged))
        .group_by("feature")
        .agg(pl.max("n_categories"), pl.sum("removed", "by_chance"))
        .filter(
            pl.col("removed").is_between(_LEAST_SHARE, 2),
            pl.col("by_chance") >= pl.col("removed") * _LEAST_BY_CHANCE,
        )
        .filter(pl.col("n_categories") < ID_SHARE * nodes["n_rows"][0])
        .sort("removed", descending=True)
    )
    for name, count, share, _ in suspects.head(1).rows():
        warn(
            f"The feature {name!r} is split by up to {count:,} categories at a time, for {share:.0%} of the "
            "tree's gain, half or more of which chance alone would give. It will not hold for new rows. "
            f"Use CART's category_penalty=1 or pltree.fit, or leave it out with exclude={name!r}."
        )
