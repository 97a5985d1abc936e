"""A forest's score where each row is predicted only by the trees that left it out: accuracy, or R2."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.feature import is_ordered
from pltree.learners.forest.bootstrap import Bootstrap
from pltree.model.ensembles import Mean
from pltree.model.likeliest import Decision
from pltree.model.nodes import NodeTable
from pltree.model.routing.coding import Coding
from pltree.model.routing.routes import rows_to_walk
from pltree.model.routing.walk import code_matrix
from pltree.model.tree_sums import TreeSums
from pltree.runtime.budget import Budget
from pltree.runtime.fixed_point import exact_sum
from pltree.runtime.kernels import one_more_where, repeated, true_positions
from pltree.runtime.runs import Runs, batches
from pltree.runtime.threads import in_threads

_BYTES_TO_WALK = 120  # What a node takes in the flat form, while that is made.
_SCORES_AT_ONCE = 2**19
_MOST_BYTES_TO_WALK = 400_000_000
_SCORES_PER_COUNT = 8  # The budget's room for counts is free by now, and holds this many scores for each.


def bytes_to_walk(n_nodes: float, budget: Budget) -> float:
    """The memory that scoring needs for the flat form. Trees are walked a group at a time to keep to it."""
    return min(n_nodes * _BYTES_TO_WALK, _MOST_BYTES_TO_WALK, budget.model_bytes / 2)


def count_nodes(tree: NodeTable) -> int:
    return 2 * tree.n_leaves - 1


def out_of_bag_score(model: Mean, dataset: Dataset, bootstrap: Bootstrap) -> float | None:
    """Score the forest, counting rows by their weights. The score is None if no tree left a row out."""
    if bootstrap.is_every_row:
        return None
    # The target is measured from about its mean, so that its squares do not cancel.
    mean, variance = model.trees[0].columns("mean", "impurity").row(0)
    origin, spread = (mean, variance**0.5) if model.info.classes is None else (0.0, 1.0)
    if not 0 < spread < float("inf"):
        spread = dataset.encoding.target_scale
    sizes = pl.Series(list(map(count_nodes, model.trees)))
    room = bytes_to_walk(int(sizes.sum()), dataset.budget) // _BYTES_TO_WALK
    if room < sizes.sum():  # Each shard that is being scored then has its own group in the flat form.
        room //= min(dataset.budget.threads, len(dataset.shards.items))
    groups = {some.start: Mean(model.trees[some], model.info) for some in batches(sizes, int(room))}
    scorer = _Scorer(groups, bootstrap, dataset.weight_unit(), origin, spread, dataset.budget)
    if len(groups) == 1:
        _ = groups[0].sums, groups[0].routes.walk  # They are made now, so that the shards share them.
    found = [sums for of_shard in dataset.shards.collect(scorer.of_shard) for sums in of_shard]
    weight, *sums = map(sum, zip(*found, strict=True))
    if not weight:
        return None
    if model.info.classes is not None:
        return float(sums[0] / weight)
    error, first, second = sums
    cost = second - first * first // weight
    return float(1 - error / cost if cost > 0 else error == 0)  # As in `evaluate`, for a constant target.


@dataclass(frozen=True)
class _Votes:
    """What the trees so far have said of some rows of a shard."""

    rows: range
    n_trees: pl.Series | int = 0  # How many of them left each row out.
    scores: pl.Series | float = 0.0  # The sums of their answers, one row's after another's.

    @property
    def row(self) -> pl.Series:
        return pl.int_range(self.rows.start, self.rows.stop, dtype=pl.UInt32, eager=True)


@dataclass(frozen=True)
class _Scorer:
    groups: dict[int, Mean]  # Groups of the forest's trees, by the number of their first.
    bootstrap: Bootstrap
    unit: float  # Of the weights.
    origin: float  # Of a numeric target, as is `spread`.
    spread: float
    budget: Budget

    def of_shard(self, shard: Shard) -> list[list[int]]:
        """The exact sums that make the score, for each slice of a shard's rows."""
        threads, keys = self.budget.threads, shard.row_keys()
        exact_sums = partial(self._exact_sums, shard, shard.targets(), shard.weights())
        found: list[list[int]] = []
        for votes in self._slices(shard):
            for first, group in self.groups.items():
                sums = (
                    group if len(self.groups) == 1 else replace(group)
                ).sums  # A copy frees its flat form.
                _ = sums.routes.walk
                votes = list(in_threads(partial(self._with_group, shard, keys, sums, first), votes, threads))
            found += in_threads(exact_sums, votes, threads)
        return found

    def _slices(self, shard: Shard) -> Iterator[list[_Votes]]:
        """As many slices of the rows at a time as there is room for the scores of."""
        n_scores = 1 if shard.encoding.classes is None else len(shard.encoding.classes)
        held = max(1, self.budget.counts * _SCORES_PER_COUNT // self.budget.threads // n_scores)
        size = max(1, min(rows_to_walk(len(shard.encoding.features)), held, _SCORES_AT_ONCE // n_scores))
        slices = [_Votes(range(shard.height)[at : at + size]) for at in range(0, shard.height, size)]
        step = max(1, held // size)
        return (slices[at : at + step] for at in range(0, len(slices), step))

    def _with_group(self, shard: Shard, keys: pl.Series, sums: TreeSums, first: int, votes: _Votes) -> _Votes:
        row, trees = votes.row, range(first, first + len(sums.routes.starts) - 1)
        is_left_out = list(map(partial(self.bootstrap.is_left_out, numbers=keys[row]), trees))
        n_trees = reduce(one_more_where, is_left_out, repeated(0, len(row), pl.UInt32))
        codes = code_matrix([_codes(coding, shard, row) for coding in sums.routes.codings], len(row))
        scores = sums.of_chosen(codes, lambda tree: true_positions(is_left_out[tree]))
        return _Votes(votes.rows, n_trees + votes.n_trees, scores + votes.scores)

    def _exact_sums(self, shard: Shard, targets: pl.Series, weights: pl.Series, votes: _Votes) -> list[int]:
        """The first sum is the rows' weight. For classes, the weight of the rows that are right follows.

        For numbers, the squared error follows, and then the target's deviations and their squares.
        """
        row, n_trees, scores = votes.row, votes.n_trees, votes.scores
        assert isinstance(scores, pl.Series) and isinstance(n_trees, pl.Series)
        y, w = targets[row], (weights[row] / self.unit).set(n_trees == 0, 0.0)
        if shard.encoding.classes is not None:
            by_row = Runs.of_one_size(len(row), len(shard.encoding.classes))
            is_wrong = Decision().of_runs(by_row, scores) - by_row.starts != y
            return [exact_sum(w), exact_sum(w.set(is_wrong, 0.0))]
        y = y * shard.encoding.target_scale
        error, deviation = (scores / n_trees.clip(1) - y) / self.spread, (y - self.origin) / self.spread
        return list(map(exact_sum, [w, w * error * error, w * deviation, w * deviation * deviation]))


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
