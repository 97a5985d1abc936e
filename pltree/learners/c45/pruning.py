"""C4.5's pruning: collapsing splits that save no training errors, then judging by estimated errors."""

from statistics import NormalDist

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.learners.c45.pruner import Pruner
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import SLACK

_ERRORS_WORTH_A_SPLIT = 1e-3

_weight = pl.col("weight")
_errors = _weight.sum() - _weight.max()


def estimated_errors(weight: pl.Expr, errors: pl.Expr, confidence: float) -> pl.Expr:
    """The upper limit, at this confidence, of the errors of a leaf that made `errors` in `weight` cases."""
    z, wrong = -NormalDist().inv_cdf(confidence), errors.clip(1.0)
    all_wrong = pl.max_horizontal(weight, wrong)
    from_one = pl.when(wrong + 0.5 >= weight).then(all_wrong).otherwise(wilson_limit(weight, wrong, z))
    with_none = limit_with_no_errors(weight, confidence)
    estimate = with_none + errors.clip(None, 1.0) * (from_one - with_none)
    return pl.when(weight >= SLACK).then(estimate).otherwise(0.0)


def wilson_limit(weight: pl.Expr, errors: pl.Expr, z: float) -> pl.Expr:
    """The upper end of Wilson's interval for the errors, with a correction for continuity."""
    seen = errors + 0.5
    spread = (seen * (1.0 - seen / weight) + z * z / 4).sqrt()
    return (seen + z * z / 2 + z * spread) / (1.0 + z * z / weight)


def limit_with_no_errors(weight: pl.Expr, confidence: float) -> pl.Expr:
    return weight * (1.0 - pl.lit(confidence) ** (1.0 / weight))


def collapse(tree: Skeleton) -> Skeleton:
    """Make a leaf of each test whose leaves make no fewer training errors than it would."""
    if tree.tests.is_empty():
        return tree
    branches = tree.counts.lazy().group_by("test", "branch").agg(errors=_errors)
    own = tree.counts.lazy().group_by("test", "label").agg(_weight.sum()).group_by("test").agg(own=_errors)
    saved = (
        own.join(branches.group_by("test").agg(pl.sum("errors")), on="test")
        .sort("test")
        .select(pl.col("own") - pl.col("errors"))
        .collect(engine="in-memory")
        .to_series()
    )
    return tree.cut_back([errors <= _ERRORS_WORTH_A_SPLIT for errors in tree.subtree_sums(saved)])


def prune(tree: Skeleton, confidence: float, training: Dataset | None) -> Skeleton:
    """Prune by estimated errors. Subtrees are raised only if the `training` rows are given."""
    if tree.tests.is_empty():
        return tree
    pruner = _Pruner(tree, confidence, training)
    pruner.judge_all()
    return pruner.result()


class _Pruner(Pruner):
    def __init__(self, tree: Skeleton, confidence: float, training: Dataset | None) -> None:
        super().__init__(tree, training)
        self._estimate = estimated_errors(_weight, pl.col("errors"), confidence)

    def estimate_leaves(self, counts: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
        return counts.group_by(keys).agg(_weight.sum(), errors=_errors).with_columns(estimate=self._estimate)

    def branches_to_raise(self, leaves: pl.DataFrame) -> pl.LazyFrame:
        """The heaviest branch, and the last of those on a tie."""
        branches = leaves.lazy().group_by("owner", "towards").agg(_weight.sum())
        return (
            branches.filter(_weight > _weight.max().over("owner") - SLACK)
            .group_by("owner")
            .agg(pl.max("towards"))
        )
