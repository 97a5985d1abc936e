"""Winnowing: build a trial tree on half the rows, and drop the features that it does better without.

The features that it did not test even before pruning are dropped too. Unlike the rest of C5.0, winnowing
depends on the order of the rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c50.builder import TreeBuilder
from pltree.learners.c50.classifying import SkeletonClassifier
from pltree.model.likeliest import Decision
from pltree.runtime.kernels import Columns, scattered, true_positions

_LEAST_IN_A_LEAF = 2
_ROUNDING = 1e-9


def features_to_keep(builder: TreeBuilder) -> list[int]:
    if builder.dataset.n_rows < 2:
        return []
    least = max(builder.least_weight / 2, _LEAST_IN_A_LEAF) / builder.least_factor
    trial = replace(builder, dataset=_building_rows(builder.dataset), min_samples_leaf=least, has_bar=False)
    unpruned = trial.unpruned()
    tree = trial.tidied(trial.prune_locally(unpruned))
    tested = tree.tests["feature"].unique().sort().to_list()
    loss, *without = _losses(tree, trial, [None, *tested])
    harmful = {feature for feature, own in zip(tested, without, strict=True) if own < loss - _ROUNDING}
    if harmful:
        others = [each for each in range(len(trial.dataset.encoding.features)) if each not in harmful]
        second = trial.with_features(others)
        [new_loss] = _losses(second.tidied(second.prune_locally(second.unpruned())), second, [None])
        harmful = set() if new_loss > loss + _ROUNDING else harmful
    return sorted(set(unpruned.tests["feature"]) - harmful)


def _building_rows(dataset: Dataset) -> Dataset:
    """Keep every other row of each class, up to half of all. The rest check the tree, and get no weight."""
    assert dataset.encoding.classes is not None
    seen, before = pl.zeros(len(dataset.encoding.classes), pl.Int64, eager=True), {}
    for place, counts in dataset.shards.collect(_class_counts):
        before[place] = seen
        seen = seen + scattered(len(seen), counts["y"], counts["count"].cast(pl.Int64), 0)
    return dataset.with_columns(partial(_without_checking_rows, before, dataset.n_rows // 2))


def _class_counts(shard: Shard) -> tuple[tuple[int, int], pl.DataFrame]:
    return _place_of(shard), shard.targets().alias("y").value_counts()


def _place_of(shard: Shard) -> tuple[int, int]:
    return shard.first_row, shard.height


def _without_checking_rows(before: Mapping[tuple[int, int], pl.Series], most: int, shard: Shard) -> Columns:
    """Give the checking rows a weight of 0. `before` counts each class's rows in the earlier shards."""
    y, seen = shard.targets().alias("y"), before[_place_of(shard)]
    is_odd = (pl.int_range(pl.len()).over("y") + seen[y]) % 2 == 0
    n_odd_before = int(((seen + 1) // 2).sum())
    is_building = y.to_frame().select(is_odd & (is_odd.cum_sum().cast(pl.Int64) + n_odd_before <= most))
    return {"w": shard.weights().set(~is_building.to_series(), 0.0)}


def _losses(tree: Skeleton, trial: TreeBuilder, hidden: Sequence[int | None]) -> list[float]:
    """The cost of the mistakes in the checking rows, with each of these features missing in turn."""
    step = partial(
        _losses_in_shard, SkeletonClassifier.of(tree, trial.dataset, trial.costs, Decision.of_table), hidden
    )
    return [sum(each) for each in zip(*trial.dataset.shards.collect(step), strict=True)]


def _losses_in_shard(
    classifier: SkeletonClassifier, hidden: Sequence[int | None], shard: Shard
) -> list[float]:
    codes, checking = classifier.recoding.apply(shard), true_positions(shard.weights() == 0)
    actual, decision = shard.targets()[checking], classifier.blend.decision

    def loss(label: pl.Series) -> float:
        if (costs := decision.costs) is None:
            return float((label != actual).sum())
        return float(pl.Series([cost for own in costs for cost in own])[label * len(costs) + actual].sum())

    return [loss(classifier.answers(codes, checking, each)) for each in hidden]
