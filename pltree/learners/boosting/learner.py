"""Gradient boosting for classes and for numbers: the options, and how many rounds are kept."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import EncodingOptions
from pltree.dataset.outliers import warn_about_outliers
from pltree.dataset.roles import Roles
from pltree.engine.grow import GrowthRule, Stopping
from pltree.engine.objectives.newton import Newton
from pltree.engine.output.grown import Grown
from pltree.errors import OptionError, is_number, refusal
from pltree.learners import monotonic, options
from pltree.learners.boosting.losses import Loss, ManyClassLoss, PoissonLoss, SquaredLoss, TwoClassLoss
from pltree.learners.boosting.members import StepRule, node_tables
from pltree.learners.boosting.predictions import Predictions
from pltree.learners.boosting.rounds import Rounds
from pltree.learners.boosting.sample import Sample
from pltree.learners.boosting.trees import GradientSplitter, in_codes
from pltree.learners.ensembles import EnsembleLearner, check_room
from pltree.model.info import Impurity, Traits
from pltree.model.monotonic import check_monotonic_classes
from pltree.models import Ensemble
from pltree.runtime.budget import Budget
from pltree.runtime.progress import Report, at_stage

_BYTES_PER_NODE, _BYTES_PER_CATEGORY, _BYTES_PER_TREE = 400, 40, 30_000
_TREES_TO_JUDGE_BY = 10  # Fewer may be much larger than the rest, so until then the others count as empty.
_LEAF_ROWS, _LEAST_LEAVES = 20, 20


@dataclass(frozen=True, kw_only=True)
class _Boosting(EnsembleLearner):
    max_depth: int | None = 6
    learning_rate: float = 0.1
    min_samples_leaf: int | float | None = None
    l2: float = 1.0
    max_bins: int = 255
    early_stopping: int | None = None

    _traits = Traits(is_member=True, is_boosted=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (is_number(self.learning_rate) and 0 < self.learning_rate <= 1):
            raise refusal("learning_rate", self.learning_rate, "above 0 and at most 1")
        options.check_size(self, "min_samples_leaf", 1, optional=True)
        options.check_number(self, "l2")
        options.check_whole(self, "max_bins", 2, most=options.MOST_BINS)
        options.check_whole(self, "early_stopping", 1, optional=True)

    @abstractmethod
    def _loss(self, encoding: Encoding) -> Loss: ...

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions(self._impurity() == "squared_error", self.max_bins)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        raise OptionError(
            "Boosting scores its splits by gradients that change in every round, so it has no one list of "
            "candidates. Use CART().candidate_splits or CARTRegressor().candidate_splits."
        )

    def _fit(self, dataset: Dataset, roles: Roles, report: Report | None) -> Ensemble:
        encoding, loss = dataset.encoding, self._loss(dataset.encoding)
        room = _Room(dataset.budget, loss.n_scores * (1 if self.early_stopping else self.n_estimators))
        rounds, members, n_kept = self._rounds(dataset, loss, roles), [], 0
        for number in range(1, self.n_estimators + 1):
            members += rounds.next(at_stage(report, f"round {number:,} of {self.n_estimators:,}"), room.add)
            if self.early_stopping is None or number == 1 or rounds.losses[-1] < rounds.losses[n_kept]:
                n_kept = number
            elif number - n_kept >= self.early_stopping:
                break

        info, kept = self._info(roles, encoding.classes), members[: n_kept * loss.n_scores]
        of_members = loss.combination.member_info(info)
        trees = node_tables(kept, encoding, rounds.predictions.setting, rounds.step_rule.l2, of_members)
        curve = (
            None
            if self.early_stopping is None
            else tuple(map(rounds.predictions.loss_as_given, rounds.losses))
        )
        start = tuple(loss.as_given(rounds.predictions.start))
        return Ensemble(loss.combination(tuple(trees), info, start=start, validation_losses=curve))

    def _rounds(self, dataset: Dataset, loss: Loss, roles: Roles) -> Rounds:
        check_monotonic_classes(self.monotonic, dataset.encoding.classes)
        seed, directions = self.seed, monotonic.directions(self.monotonic, roles.features)
        held_out_seed = None if self.early_stopping is None else seed
        predictions = Predictions.first(in_codes(dataset), loss, held_out_seed, roles.target)
        warn_about_outliers(dataset, roles.target)
        leaf_rows = options.rows_of(self.min_samples_leaf or _leaf_rows(dataset), dataset.n_rows)
        sample = Sample.of(dataset.n_rows, self._rows_wanted(dataset.n_rows), leaf_rows, seed)
        penalty = float(self.category_penalty)
        rule = GrowthRule(
            GradientSplitter(Newton(), dataset.encoding.is_category, 0.0, penalty, directions),
            Stopping(self.max_depth, pl.col("n_rows") >= pl.col("split_rows")),
            options.size_limits(2, sample.least_rows),
        )
        l2 = self.l2 * predictions.unit_of_l2
        return Rounds(
            predictions, sample, rule, StepRule(l2, self.learning_rate, loss.largest_step, directions)
        )


def _leaf_rows(dataset: Dataset) -> int:
    """The default size of a leaf. It is less in a small table, so that a tree has room to split."""
    return max(1, min(_LEAF_ROWS, dataset.n_rows // _LEAST_LEAVES))


@dataclass
class _Room:
    """Refuses the fit as soon as the trees so far show that they will not all fit in memory."""

    budget: Budget
    n_certain: int  # How many trees will be grown whatever happens.
    n_grown: int = 0
    size: int = 0

    def __post_init__(self) -> None:
        check_room(self.budget, self.n_certain * _BYTES_PER_TREE)

    def add(self, tree: Grown) -> None:
        self.n_grown += 1
        self.size += _BYTES_PER_NODE * tree.nodes.height + _BYTES_PER_CATEGORY * tree.categories.height
        n_trees = max(self.n_grown, self.n_certain)
        mean = self.size / max(self.n_grown, min(n_trees, _TREES_TO_JUDGE_BY))
        check_room(self.budget, n_trees * (_BYTES_PER_TREE + mean))


@dataclass(frozen=True, kw_only=True)
class GradientBoosting(_Boosting):
    """Boosted trees that lower the log loss of two or more classes."""

    def _loss(self, encoding: Encoding) -> Loss:
        assert encoding.classes is not None
        return (TwoClassLoss if len(encoding.classes) == 2 else ManyClassLoss)(len(encoding.classes), 1.0)


@dataclass(frozen=True, kw_only=True)
class GradientBoostingRegressor(_Boosting):
    """Boosted trees for a number. With `loss="poisson"` it is a count or a rate, and is predicted above 0."""

    loss: Literal["squared_error", "poisson"] = "squared_error"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "loss", ("squared_error", "poisson"))

    def _impurity(self) -> Impurity:
        return "squared_error"

    def _loss(self, encoding: Encoding) -> Loss:
        return (PoissonLoss if self.loss == "poisson" else SquaredLoss)(0, encoding.target_scale)
