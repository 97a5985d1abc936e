"""C5.0, release 2.07, as the R package C50 behaves by default."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import polars as pl

from pltree.dataset.dataset import Choice, Dataset, Shard
from pltree.dataset.roles import Roles
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import count_one_node
from pltree.engine.rows import Rows
from pltree.errors import LimitError, is_number, leave_out, listed, refusal
from pltree.learners import options
from pltree.learners.base import Learner
from pltree.learners.c50 import boosting
from pltree.learners.c50.builder import TreeBuilder, class_weights
from pltree.learners.c50.costs import CostOption, check_costs, class_factors, cost_matrix
from pltree.learners.c50.members import Members
from pltree.learners.c50.splitter import list_candidates
from pltree.learners.c50.winnowing import features_to_keep
from pltree.learners.case_weights import plan_in_cases
from pltree.model.base import Model
from pltree.model.ensembles import Vote
from pltree.model.info import Traits, Unmatched
from pltree.model.likeliest import BLENDED_TIE, Decision
from pltree.models import AnyFitted, front_of
from pltree.runtime.budget import Budget, plan_budget
from pltree.runtime.kernels import Columns
from pltree.runtime.progress import Report
from pltree.runtime.runs import Runs

_MOST_TRIALS = 100
_COUNTS_PER_CATEGORY = 5  # A branch, while it is grown and pruned, takes the room of so many counts.


@dataclass(frozen=True, kw_only=True)
class C50(Learner[AnyFitted]):
    """Quinlan's C5.0. It gives a `Tree`, a `RuleSet` with `rules`, or with `trials` an `Ensemble` of either.

    A lower `confidence` prunes more. `winnow` first drops the features that do not help. `costs` maps
    (predicted, actual) to the cost of that mistake, which is otherwise 1. Only the ratios of weights matter.
    """

    confidence: float = 0.25
    min_samples_leaf: int = 2
    trials: int = 1
    rules: bool = False
    winnow: bool = False
    costs: CostOption | None = field(default=None, hash=False)

    _unmatched: ClassVar[Unmatched] = "blend"
    _traits = Traits(weights_have_mean_1=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (is_number(self.confidence) and 0 < self.confidence <= 1):
            raise refusal("confidence", self.confidence, "a number above 0 and at most 1")
        options.check_whole(self, "min_samples_leaf", 1)
        options.check_whole(self, "trials", 1, most=_MOST_TRIALS)
        options.check_choice(self, "rules", (True, False))
        options.check_choice(self, "winnow", (True, False))
        if self.costs is not None:
            check_costs(self.costs)
            object.__setattr__(self, "costs", dict(self.costs))

    @property
    def _gives_one_tree(self) -> bool:
        return self.trials == 1 and not self.rules

    def _budget(self, roles: Roles, memory_limit: int | str | None) -> Budget:
        """The rows go to disk sooner, so that there is room for what boosting keeps beside them."""
        budget, per_row = super()._budget(roles, memory_limit), 28 + 2 * len(roles.features)
        added = (boosting.BYTES_PER_ROW + boosting.BYTES_PER_TRIAL * self.trials) * (self.trials > 1)
        return replace(budget, row_bytes=budget.row_bytes * per_row // (per_row + added))

    def _fit(self, dataset: Dataset, roles: Roles, report: Report | None) -> AnyFitted:
        classes = dataset.encoding.classes
        assert classes is not None
        _check_categories(dataset)
        costs = cost_matrix(self.costs, classes.cast(roles.target_dtype).to_list())
        rows = Rows.at_roots(dataset)
        weights = class_weights(Entropy.of(rows).summarize(rows).classes, len(classes))
        del rows
        if dataset.is_weighted:
            dataset = dataset.with_columns(partial(_divide_weights, float(weights.sum()) / dataset.n_rows))
        leaf, factors = float(self.min_samples_leaf), class_factors(costs, weights)
        builder = TreeBuilder(dataset, float(self.confidence), leaf, self.max_depth, costs, factors, report)
        if self.winnow:
            builder = builder.with_features(features_to_keep(builder))

        info = replace(self._info(roles, classes), is_smoothed=not self.rules, costs=costs)
        keep = Members(builder.dataset, info, self.trials).add
        kept = boosting.boost(builder, self.trials, keep, with_rules=self.rules)
        members: Any = tuple(fetch() for fetch in kept)
        if self.trials == 1:
            return front_of(members[0])
        commonest = Decision(BLENDED_TIE).of_runs(Runs.of_one_size(1, len(weights)), weights)[0]
        return front_of(Vote(members, info, favoured=commonest))

    def _learn(
        self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None], report: Report | None
    ) -> Iterator[Model]:
        """A group or a fold may lack a class that `costs` names, so the names are checked on all the rows."""

        def classes_of(rows: Dataset) -> list[Any]:
            assert rows.encoding.classes is not None
            return rows.encoding.classes.cast(roles.target_dtype).to_list()

        cost_matrix(self.costs, classes_of(dataset))
        for rows in map(dataset.subset, choices):
            present = set(classes_of(rows))
            costs = {pair: cost for pair, cost in (self.costs or {}).items() if present.issuperset(pair)}
            fitted = replace(self, costs=costs or None)._fit(rows, roles, report)
            yield fitted._model

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        most_values = plan_budget(None, len(roles.columns)).counts
        node = count_one_node(plan_in_cases(rows, roles, keeps_counts=False), roles, Entropy(None))
        return list_candidates(node, float(self.min_samples_leaf), most_values)


def _check_categories(dataset: Dataset) -> None:
    """Refuse a feature whose split might not fit in memory, since it may have a branch for every category."""
    most = dataset.budget.counts // _COUNTS_PER_CATEGORY
    nominal = (codes for codes in dataset.encoding.features if codes.feature.nominal)
    if names := [codes.feature.name for codes in nominal if len(codes.values) > most]:
        raise LimitError(
            f"Within the memory limit, C5.0 can split a feature of at most {most:,} categories, and there "
            f"are more in {listed(names)}. {leave_out(names)}, or raise memory_limit."
        )


def _divide_weights(mean: float, shard: Shard) -> Columns:
    return {"w": shard.weights() / mean}
