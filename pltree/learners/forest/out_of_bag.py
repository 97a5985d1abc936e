"""A forest's score where each row is predicted only by the trees that left it out: accuracy, or R2."""

from functools import partial, reduce

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.feature import is_ordered
from pltree.learners.forest.bootstrap import Bootstrap
from pltree.model.ensembles import Mean
from pltree.model.likeliest import Decision
from pltree.model.routing.coding import Coding
from pltree.model.routing.walk import code_matrix
from pltree.model.tree_sums import TreeSums
from pltree.runtime.fixed_point import exact_sum
from pltree.runtime.kernels import one_more_where, repeated, true_positions
from pltree.runtime.threads import in_threads


def out_of_bag_score(model: Mean, dataset: Dataset, bootstrap: Bootstrap) -> float | None:
    """Score the forest, counting rows by their weights. The score is None if no tree left a row out."""
    if bootstrap.is_every_row:
        return None
    # The target is measured from about its mean, so that its squares do not cancel.
    origin = 0.0 if model.info.classes is not None else model.trees[0].nodes["mean"][0]
    spread = 1.0 if model.info.classes is not None else model.trees[0].nodes["impurity"][0] ** 0.5
    if not 0 < spread < float("inf"):
        spread = dataset.encoding.target_scale
    step = partial(
        _score_sums, model.sums, bootstrap, dataset.weight_unit(), (origin, spread), dataset.budget.threads
    )
    found = [sums for of_shard in dataset.shards.collect(step) for sums in of_shard]
    weight, *sums = map(sum, zip(*found, strict=True))
    if not weight:
        return None
    if model.info.classes is not None:
        return float(sums[0] / weight)
    error, first, second = sums
    cost = second - first * first // weight
    return float(1 - error / cost if cost > 0 else error == 0)  # As in `evaluate`, for a constant target.


def _score_sums(
    tree_sums: TreeSums,
    bootstrap: Bootstrap,
    unit: float,
    scale: tuple[float, float],
    threads: int,
    shard: Shard,
) -> list[list[int]]:
    """Return the exact sums that make the score, for each batch of a shard's rows.

    The first is the rows' weight. For classes, the weight of the rows that are right follows. For numbers,
    the squared error follows, and then the target's deviations and their squares.
    """
    keys, targets, weights = shard.row_keys(), shard.targets(), shard.weights()

    def of_rows(start: int) -> list[int]:
        row = pl.int_range(
            start, min(shard.height, start + tree_sums.rows_at_once), dtype=pl.UInt32, eager=True
        )
        own = keys[row]
        is_left_out = [bootstrap.is_left_out(tree, own) for tree in range(len(tree_sums.routes.starts) - 1)]
        n_trees = reduce(one_more_where, is_left_out, repeated(0, len(row), pl.UInt32))
        codes = code_matrix([_codes(coding, shard, row) for coding in tree_sums.routes.codings], len(row))
        scores = tree_sums.of(codes, lambda tree: true_positions(is_left_out[tree]))
        y, w = targets[row], (weights[row] / unit).set(n_trees == 0, 0.0)
        if shard.encoding.classes is not None:
            return [exact_sum(w), exact_sum(w.set(Decision().of_columns(scores) != y, 0.0))]
        y, (origin, spread) = y * shard.encoding.target_scale, scale
        error, deviation = (scores[0] / n_trees.clip(1) - y) / spread, (y - origin) / spread
        return list(map(exact_sum, [w, w * error * error, w * deviation, w * deviation * deviation]))

    return list(in_threads(of_rows, range(0, shard.height, tree_sums.rows_at_once), threads))


def _codes(coding: Coding, shard: Shard, row: pl.Series) -> pl.Series:
    """The forest's codes of one feature, for the user's values that these rows were read from."""
    feature, index = coding.feature, shard.encoding.names.index(coding.feature.name)
    if is_ordered(feature):
        return coding.codes(shard.physical(index, row), feature.dtype)
    if feature.nominal:
        return coding.of_labels(shard.encoding.features[index].values)[shard.codes(index, row)]
    assert isinstance(feature.dtype, pl.Enum)
    return coding.of_labels(feature.dtype.categories)[
        (shard.physical(index, row).cast(pl.UInt32) + 1).fill_null(0)
    ]
