"""Gradient boosting for classes and for numbers: the options, and how many rounds are kept."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import polars as pl

from pltree.dataset.copies import KeyedRows
from pltree.dataset.dataset import Dataset
from pltree.dataset.encoding import Encoding
from pltree.dataset.fold_assignment import FoldAssignment
from pltree.dataset.folds import folds_by_key
from pltree.dataset.load import EncodingOptions, load
from pltree.dataset.outliers import warn_about_outliers
from pltree.dataset.roles import ColumnNames, Roles
from pltree.engine.grow import GrowthRule, Stopping
from pltree.engine.objectives.newton import Newton
from pltree.errors import OptionError, is_number, refusal
from pltree.io.opening import Data
from pltree.learners import monotonic, options
from pltree.learners.base import assign_roles, with_default_options
from pltree.learners.boosting.losses import (
    Loss,
    ManyClassLoss,
    PoissonLoss,
    QuantileLoss,
    SquaredLoss,
    TwoClassLoss,
)
from pltree.learners.boosting.members import Member, StepRule, node_tables
from pltree.learners.boosting.predictions import Predictions
from pltree.learners.boosting.resuming import EarlierRounds
from pltree.learners.boosting.room import Room
from pltree.learners.boosting.rounds import Rounds
from pltree.learners.boosting.sample import Sample
from pltree.learners.boosting.trees import GradientSplitter, in_codes
from pltree.learners.boosting.validation import ValidationRows
from pltree.learners.cart import class_weights
from pltree.learners.ensembles import EnsembleLearner
from pltree.learners.option_names import advice_about
from pltree.learners.validation_rows import as_validation, open_both
from pltree.measures import IntoExpr
from pltree.model.ensembles import ExpOfSum, Softmax, Sum
from pltree.model.info import Impurity, ModelInfo, Traits
from pltree.model.monotonic import check_monotonic_classes
from pltree.model.nodes import NodeTable
from pltree.models import Ensemble
from pltree.runtime.progress import Report, at_stage, progress_line
from pltree.runtime.store import Scratch

_LEAF_ROWS, _LEAST_LEAVES = 20, 20
_FOLDS = 10
# A class's rows fill the folds from the first on. So a class of one row is learnt from, and a class of two
# rows is also tested.
_HELD_OUT_FOLD = 1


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

    @property
    @abstractmethod
    def _combination(self) -> type[Sum]: ...

    def fit(  # type: ignore[override]
        self,
        data: Data,
        target: IntoExpr,
        *,
        validation: Data | None = None,
        groups: ColumnNames | None = None,
        time: str | None = None,
        start: Ensemble | None = None,
        **fit_options: Any,
    ) -> Ensemble:
        """Fit a model that predicts `target`, which is a column's name or an expression of each row.

        Args:
            validation: Rows that train nothing. Their loss is recorded, and `early_stopping` goes by it.
            groups: Names or a selector. `early_stopping` holds out together the rows that agree in them.
            time: A column. `early_stopping` holds out the latest rows.
            start: A boosted model, to whose rounds `n_estimators` more are added.
            fit_options: Those of any learner's `fit`, such as `exclude`, `weight` and `memory_limit`.
        """
        options = with_default_options(fit_options, _Boosting.fit, "fit()", advice_about(self), ("start",))
        earlier = None if start is None else EarlierRounds.of(start, self._combination)
        assignment = FoldAssignment(None, groups, time, self.seed % 2**64)
        if assignment.has_key and self.early_stopping is None:
            raise OptionError(
                "groups= and time= say which rows early_stopping holds out. Set it, or leave them out."
            )
        source, later = open_both(data, validation, assignment, options)
        source, roles, _ = assign_roles(self, source, target, options, earlier)
        roles = replace(roles, key=assignment.key(source.schema))
        if earlier is not None:
            source, roles = earlier.with_scores(source, roles)
        with Scratch(options["temp_dir"]) as scratch, progress_line(options["progress"]) as report:
            budget, client = self._budget(roles, options["memory_limit"]), options["client"]
            dataset = load(source, roles, self._encoding_options(), budget, scratch, client)
            roles, validate = roles.with_only(dataset.encoding.names), None
            if later is not None:
                features = roles.features if earlier is None else earlier.features(roles)
                read = replace(roles, features=features)
                later = as_validation(later, target, options["weight"], budget, scratch, read)
                validate = partial(ValidationRows.of, later, scratch=scratch, client=client)
            return self._fit(dataset, roles, report, assignment, earlier, validate)

    def _fit(
        self,
        dataset: Dataset,
        roles: Roles,
        report: Report | None,
        assignment: FoldAssignment | None = None,
        earlier: EarlierRounds | None = None,
        validate: Callable[[Sum, Predictions], ValidationRows] | None = None,
    ) -> Ensemble:
        encoding, loss = dataset.encoding, self._loss(dataset.encoding)
        dataset, info = self._weighed(dataset, self._info(roles, encoding.classes))
        room = Room(dataset.budget, loss.n_scores * (1 if self.early_stopping else self.n_estimators))
        fold = None
        if self.early_stopping is not None and validate is None:
            dataset, fold = self._with_held_out_fold(dataset, assignment)
        is_validated = fold is not None or validate is not None
        first = Predictions.first(in_codes(dataset), loss, fold, roles.target, is_validated=is_validated)
        before = self._combination((), info, start=tuple(loss.as_given(first.setting.start)))
        if earlier is not None:
            info = replace(info, features=earlier.features(roles))
            before = replace(before, tables=earlier.trees(info), info=info, start=earlier.model.start)
            first = first.at_carried_scores()
        rounds, later = self._rounds(first, roles, before.n_rounds), validate and validate(before, first)
        del first

        def trees_of(members: list[Member]) -> tuple[NodeTable, ...]:
            setting, l2 = rounds.predictions.setting, rounds.step_rule.l2
            return tuple(node_tables(members, encoding, setting, l2, before.member_info(info)))

        members, losses = [], [later.loss() if later else rounds.predictions.held_out_loss()]
        n_kept = 0
        for number in range(1, self.n_estimators + 1):
            members += (
                new := rounds.next(at_stage(report, f"round {number:,} of {self.n_estimators:,}"), room.add)
            )
            later = later and later.after(replace(before, tables=trees_of(new)))
            losses.append(later.loss() if later else rounds.predictions.held_out_loss())
            if self.early_stopping is None or before.n_rounds + number == 1 or losses[-1] < losses[n_kept]:
                n_kept = number
            elif number - n_kept >= self.early_stopping:
                break
        curve = (*[math.nan] * before.n_rounds, *map(rounds.predictions.loss_as_given, losses))
        trees = before.trees + trees_of(members[: n_kept * loss.n_scores])
        return Ensemble(replace(before, tables=trees, validation_losses=curve if is_validated else None))

    def _weighed(self, dataset: Dataset, info: ModelInfo) -> tuple[Dataset, ModelInfo]:
        """The rows with any `class_weight` in their weights, and the info that says so."""
        return dataset, info

    def _with_held_out_fold(self, dataset: Dataset, assignment: FoldAssignment | None) -> tuple[Dataset, int]:
        """Give each row its fold as its key, and choose the one fold that `early_stopping` holds out."""
        if assignment is not None and assignment.time is not None:
            periods = assignment.assign(dataset, _FOLDS - 1)
            return periods.dataset, periods.count - 1
        if assignment is not None and assignment.groups is not None:
            return assignment.assign(dataset, _FOLDS).dataset, _HELD_OUT_FOLD
        keyed = KeyedRows.of(dataset).dataset
        return folds_by_key(keyed, _FOLDS, stratify=True, seed=self.seed).dataset, _HELD_OUT_FOLD

    def _rounds(self, predictions: Predictions, roles: Roles, n_done: int) -> Rounds:
        dataset, loss = predictions.dataset, predictions.setting.loss
        check_monotonic_classes(self.monotonic, dataset.encoding.classes)
        seed, directions = self.seed, monotonic.directions(self.monotonic, roles.features)
        if not isinstance(loss, QuantileLoss):  # A quantile pays no heed to outliers.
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
            predictions, sample, rule, StepRule(l2, self.learning_rate, loss.largest_step, directions), n_done
        )


def _leaf_rows(dataset: Dataset) -> int:
    """The default size of a leaf. It is less in a small table, so that a tree has room to split."""
    return max(1, min(_LEAF_ROWS, dataset.n_rows // _LEAST_LEAVES))


@dataclass(frozen=True, kw_only=True)
class GradientBoosting(_Boosting):
    """Boosted trees that lower the log loss of two or more classes."""

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        class_weights.check_option(self)

    @property
    def _combination(self) -> type[Sum]:
        return Softmax

    def _weighed(self, dataset: Dataset, info: ModelInfo) -> tuple[Dataset, ModelInfo]:
        if self.class_weight is None:
            return dataset, info
        factors = tuple(class_weights.factors_of_dataset(self.class_weight, dataset).values())
        return class_weights.weigh_dataset(dataset, factors), replace(info, class_factors=factors)

    def _loss(self, encoding: Encoding) -> Loss:
        assert encoding.classes is not None
        return (TwoClassLoss if len(encoding.classes) == 2 else ManyClassLoss)(len(encoding.classes), 1.0)


@dataclass(frozen=True, kw_only=True)
class GradientBoostingRegressor(_Boosting):
    """Boosted trees for a number: its mean, a `quantile` of it, or with "poisson" a count or a rate."""

    loss: Literal["squared_error", "poisson", "quantile"] = "squared_error"
    quantile: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "loss", ("squared_error", "poisson", "quantile"))
        if not (is_number(self.quantile) and 0 < self.quantile < 1):
            raise refusal("quantile", self.quantile, "above 0 and below 1")
        if self.quantile != 0.5 and self.loss != "quantile":
            raise OptionError("quantile= is for loss='quantile'. Set that too, or leave it out.")

    def _impurity(self) -> Impurity:
        return "squared_error"

    @property
    def _combination(self) -> type[Sum]:
        return ExpOfSum if self.loss == "poisson" else Sum

    def _loss(self, encoding: Encoding) -> Loss:
        if self.loss == "quantile":
            return QuantileLoss(0, encoding.target_scale, float(self.quantile))
        return (PoissonLoss if self.loss == "poisson" else SquaredLoss)(0, encoding.target_scale)
