"""Noticing a feature whose many categories won their splits by chance.

Even where a feature says nothing of the target, the best split of its L categories at a node removes
about (L - 2) / n_rows of the node's cost. With thousands of categories, that beats most real features.
CART charges a split for that, and makes it only as a last resort. The other trees follow their references.
"""

import polars as pl

from pltree.dataset.ids import ID_SHARE
from pltree.edit.risk import with_splits
from pltree.errors import leave_out, warn
from pltree.model.nodes import NodeTable

_MANY_CATEGORIES = 100
_LEAST_SHARE = 0.05  # A suspect feature removes at least this share of what the whole tree removes.
_LEAST_BY_CHANCE = 0.5  # Chance explains at least this share of what a suspect feature removes.


def warn_about_chance_splits(model: NodeTable) -> None:
    penalty = model.info.traits.category_penalty  # A user who sets 0 has asked for such splits.
    if penalty == 0 or model.nodes["categories"].list.len().sum() < _MANY_CATEGORIES:
        return
    removed, n_categories = pl.col("removed"), pl.col("n_categories")
    by_chance = pl.min_horizontal(removed, pl.col("risk") * (n_categories - 2) / pl.col("n_rows"))
    is_unchecked = pl.col("gain") == 0 if penalty else pl.lit(True)
    suspects = (
        with_splits(model)
        .with_columns(removed=removed / removed.sum(), by_chance=by_chance / removed.sum())
        .filter(n_categories >= _MANY_CATEGORIES, is_unchecked, pl.col("depth") >= len(model.info.by))
        .group_by("feature")
        .agg(pl.max("n_categories"), pl.sum("removed", "by_chance"))
        .filter(
            pl.col("removed").is_between(_LEAST_SHARE, 2),
            pl.col("by_chance") >= pl.col("removed") * _LEAST_BY_CHANCE,
        )
        .filter(n_categories < ID_SHARE * model.nodes["n_rows"][0])  # An ID has had its own warning.
        .sort("removed", descending=True)
    )
    for name, count, share, _ in suspects.head(1).rows():
        warn(
            f"The feature {name!r} is split by up to {count:,} categories at a time, for {share:.0%} of the "
            "tree's gain, half or more of which chance alone would give. It will not hold for new rows. "
            f"{leave_out([name])}, or use pltree.fit, which prunes such splits."
        )
