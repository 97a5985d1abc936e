"""The population stability index: how far the shares of a tree's leaves have moved since training."""

import polars as pl

from pltree.model.counting import rest


def psi_terms(stats: pl.DataFrame, n_training_rows: int) -> pl.Series:
    """Give each leaf's term of the index, from the recounted node table. The terms add up to the index.

    Rows that stop at an inner node, as for an unseen label, are a group too, and give that node a term.
    """
    amounts = "n_rows", "share", "training_share"
    below = stats.group_by(node_id="parent_id").agg(pl.sum(*amounts))
    ending = stats.join(below, on="node_id", how="left", suffix="_below", maintain_order="left").select(
        "is_leaf", *(rest(pl.col(name), pl.col(f"{name}_below").fill_null(0)) for name in amounts)
    )
    n_rows, now, then = stats["n_rows"][0], pl.col("share"), pl.col("training_share")
    now, then = _never_empty(now, then, n_rows), _never_empty(then, now, n_training_rows)
    term = pl.when(now == then).then(0.0).otherwise((now - then) * (now / then).log())
    is_group = pl.col("is_leaf") | (pl.col("n_rows") > 0)
    return ending.select(
        psi=pl.when(is_group, pl.lit(n_rows > 0), pl.col("training_share").is_not_null()).then(term)
    ).to_series()


def _never_empty(share: pl.Expr, other: pl.Expr, n_rows: int) -> pl.Expr:
    """Count an empty group as half a row, or as the `other` share if less, to keep the index finite."""
    return pl.when(share > 0).then(share).otherwise(other.clip(upper_bound=0.5 / max(n_rows, 1)))
