"""ID3's kind of split: one branch for each value of a feature that is present at the node."""

import polars as pl

from pltree.engine.criteria import entropy_term
from pltree.engine.level import Level
from pltree.engine.splits import Splits

TIE = 1e-12


def score_features(cells: pl.LazyFrame, weight: pl.Expr) -> pl.LazyFrame:
    """node, feature, branches, gain, split_information and gain_ratio, from the cells of nominal features."""
    share, whole = pl.col("share"), pl.lit(1.0)
    real = weight.cast(pl.Float64)
    cells = cells.with_columns(share=real / real.sum().over("node", "feature"))

    def entropy_of(*columns: str) -> pl.LazyFrame:
        groups = cells.group_by("node", "feature", *columns).agg(share.sum())
        return groups.group_by("node", "feature").agg(
            entropy_term(share, whole).sum().abs().alias("_".join(columns)),
            pl.len().alias(f"n_{'_'.join(columns)}"),
        )

    # The gain is the mutual information H(label) + H(value) - H(value, label).
    gain = (pl.col("label") + pl.col("code") - pl.col("code_label")).clip(0.0)
    return (
        entropy_of("code")
        .join(entropy_of("label"), on=["node", "feature"])
        .join(entropy_of("code", "label"), on=["node", "feature"])
        .select(
            "node",
            "feature",
            branches="n_code",
            gain=gain,
            split_information="code",
            gain_ratio=pl.when(pl.col("code") > 0).then(gain / pl.col("code")).otherwise(0.0),
        )
    )


def best_features(scores: pl.LazyFrame, score: str | None, least: float) -> pl.LazyFrame:
    """Each node's first feature of best score, or with no `score` its first that has two values or more."""
    usable = scores.filter(pl.col("branches") > 1)
    if score is not None:
        best = pl.col(score).max().over("node")
        usable = usable.filter(pl.col(score) >= best - TIE, best >= least - TIE).with_columns(gain=score)
    first = usable.filter(pl.col("feature") == pl.col("feature").min().over("node"))
    return first.select("node", "feature", "gain", "branches").sort("node")


def best_multiway_splits(score: str | None, least: float, level: Level) -> Splits:
    cells = level.cells.lazy()
    weight = pl.col("w" if level.encoding.weighted else "n")
    tests = best_features(score_features(cells, weight), score, least).collect(engine="in-memory")
    code = pl.col("code")
    levels = (
        cells.join(tests.lazy(), on=["node", "feature"], how="semi")
        .select("node", "code")
        .unique()
        .sort("node", code - 1)  # Code 0 wraps round, which puts the branch for missing values last.
        .with_columns(branch=pl.int_range(pl.len(), dtype=pl.UInt32).over("node"))
    )
    return Splits(tests, levels.collect(engine="in-memory"))
