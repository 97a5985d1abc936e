"""C5.0's boosting. Each *trial* builds a tree or a rule set, and shifts weight to the rows it gets wrong.

A row keeps its *votes* for each class: the sum of the confidences with which the trials so far gave it that
class. Once its own class can no longer catch up, the row is dropped. These columns are kept for that:

    label{t}, sure{t}  the class that trial t gave it, and how confidently
    own, most          the votes for its own class, and the most for any class
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c50.builder import TreeBuilder
from pltree.learners.c50.classifying import SkeletonClassifier
from pltree.learners.c50.finishing import leaves_of
from pltree.learners.c50.rules.building import Rules, build_rules
from pltree.model.likeliest import Decision, cheapest
from pltree.runtime.kernels import Columns, frame_of, larger, repeated, true_positions

BYTES_PER_ROW, BYTES_PER_TRIAL = 16, 6  # These columns and a copy of the weight take so much.

_SIZE_ALLOWED = 1.1  # A later tree may have this many times the leaves of the first.
_NO_ERRORS, _TOO_MANY_ERRORS = 0.1, 0.49
_LEAST_WEIGHT = 1e-3
_ROWS_TO_SIT_OUT, _WEIGHT_TO_SIT_OUT = 4001, 0.2
_LEAST_MEMBERS = 3

Kept = TypeVar("Kept")

# Such a function yields slices of the given rows, with a trial's class and confidence for each row.
Answers = Callable[[Shard, pl.Series], Iterator[tuple[pl.Series, pl.Series, pl.Series]]]


class Trial(NamedTuple):
    tree: Skeleton
    rules: Rules | None

    @classmethod
    def built_by(cls, builder: TreeBuilder, *, with_rules: bool) -> "Trial":
        tree = builder.tree()
        return cls(tree, build_rules(tree, builder) if with_rules else None)

    def answers(self, builder: TreeBuilder) -> Answers:
        if self.rules is not None:
            return self.rules.answers
        classifier = SkeletonClassifier.of(self.tree, builder.dataset, builder.costs, _label_and_confidence)
        return partial(_answers_of_tree, classifier)

    @property
    def is_trivial(self) -> bool:
        return self.tree.tests.is_empty() if self.rules is None else self.rules.table.is_empty()


class _TrialTotals(NamedTuple):
    """How one trial did on the rows that have not been dropped."""

    n_rows: int
    n_wrong: int
    wrong: float  # The weight of the rows that the trial got wrong.
    right: float


def boost(
    builder: TreeBuilder, n_trials: int, keep: Callable[[Trial], Kept], *, with_rules: bool
) -> list[Kept]:
    """Run the trials, and return what `keep` made of those that stay. One trial builds a plain model."""
    trials: list[Kept] = []
    factors, always_right = builder.class_factors, builder.least_factor
    for number in range(1, n_trials + 1):
        trial = Trial.built_by(builder, with_rules=with_rules)
        trials.append(keep(trial))
        if number == n_trials:
            break
        dataset = builder.dataset.with_columns(partial(_with_votes, trial.answers(builder), number, n_trials))
        by_shard = dataset.shards.collect(partial(_totals, number, factors))
        totals = _TrialTotals(*map(sum, zip(*by_shard, strict=True)))
        if totals.wrong < _NO_ERRORS:
            break
        is_useless = totals.wrong / totals.n_rows >= _TOO_MANY_ERRORS or not totals.right
        if is_useless or (number > 1 and trial.is_trivial):
            del trials[max(1, number - 1) :]
            break
        shift = _WeightShift.of(totals)
        always_right *= shift.of_right
        sits_out = dataset.n_rows > _ROWS_TO_SIT_OUT and always_right <= _WEIGHT_TO_SIT_OUT
        if number == 1:
            most_leaves = _SIZE_ALLOWED * max(1, len(leaves_of(trial.tree)))
            builder = replace(builder, leaves_per_weight=most_leaves / dataset.n_rows)
        del trial  # The next tree needs its room.
        builder = replace(
            builder,
            dataset=dataset.with_columns(partial(shift.apply, number, factors)),
            sitting_out=always_right + _LEAST_WEIGHT if sits_out else 0.0,
        )
    return trials if len(trials) >= _LEAST_MEMBERS else trials[:1]


@dataclass(frozen=True)
class _WeightShift:
    """Moves a quarter of the right rows' lead in weight to the wrong ones, and brings the mean to 1."""

    scale: float
    added: float  # This weight is added to each wrong row alike, whatever it weighs.
    of_right: float

    @classmethod
    def of(cls, totals: _TrialTotals) -> "_WeightShift":
        moved, scale = (totals.right - totals.wrong) / 4, totals.n_rows / (totals.right + totals.wrong)
        return cls(scale, moved / totals.n_wrong, scale * (1 - moved / totals.right))

    def apply(self, number: int, class_factors: pl.Series | None, shard: Shard) -> Columns:
        factor, is_wrong = _factor(class_factors, shard), _is_wrong(number, shard)
        weight = shard.weights() * factor
        new = ((weight + self.added) * self.scale).zip_with(is_wrong, weight * self.of_right)
        return {"w": new.clip(_LEAST_WEIGHT).set(weight == 0, 0.0) / factor}


def _answers_of_tree(
    classifier: SkeletonClassifier, shard: Shard, rows: pl.Series
) -> Iterator[tuple[pl.Series, pl.Series, pl.Series]]:
    label, sure = classifier.answers(classifier.recoding.apply(shard), rows).struct.unnest()
    yield rows, label, sure


def _label_and_confidence(decision: Decision, shares: pl.DataFrame) -> pl.Series:
    if decision.costs is None:
        label, sure = decision.of_table(shares), shares.group_by("row").agg(sure=pl.max("share"))
    else:  # Unlike a prediction, a trial may give a row a class that none of its leaves has.
        label, cost = cheapest(expected := decision.expected_costs(shares)), pl.col("cost")
        sure = expected.group_by("row").agg(sure=(1 - cost.min() / cost.sum()).fill_nan(1.0))
    return frame_of({"label": label, "sure": sure.sort("row")["sure"]}).to_struct()


def _with_votes(answers: Answers, number: int, n_trials: int, shard: Shard) -> Columns:
    """Make the columns of votes after trial `number`, and drop the rows that can no longer be right."""
    y, weight, store = shard.targets(), shard.weights(), shard.store
    label, sure = y.clone(), repeated(0.0, shard.height, pl.Float32)
    for rows, own_label, own_sure in answers(shard, true_positions(weight > 0)):
        label.scatter(rows, own_label.cast(y.dtype))
        sure.scatter(rows, own_sure.cast(pl.Float32))
    votes = sure
    for earlier in range(1, number):
        votes = votes + store[f"sure{earlier}"].set(store[f"label{earlier}"] != label, 0.0)
    most = larger(store["most"], votes) if number > 1 else votes
    own = votes.zip_with(label == y, store["own"] if number > 1 else sure * 0)
    if number > n_trials / 2:
        weight = weight.set(most > own + (n_trials - number), 0.0)
    return {f"label{number}": label, f"sure{number}": sure, "own": own, "most": most, "w": weight}


def _totals(number: int, class_factors: pl.Series | None, shard: Shard) -> _TrialTotals:
    weight = shard.weights() * _factor(class_factors, shard)
    is_wrong = _is_wrong(number, shard) & (weight > 0)
    wrong, right = (float(weight.filter(each).sum()) for each in (is_wrong, ~is_wrong))
    return _TrialTotals(int((weight > 0).sum()), int(is_wrong.sum()), wrong, right)


def _is_wrong(number: int, shard: Shard) -> pl.Series:
    return shard.store[f"label{number}"] != shard.targets()


def _factor(class_factors: pl.Series | None, shard: Shard) -> pl.Series | float:
    return 1.0 if class_factors is None else class_factors[shard.targets()]
