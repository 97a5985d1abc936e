"""CART: two-way splits by Gini impurity, entropy or squared error, with scikit-learn's options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

import polars as pl

from pltree.algorithms import options
from pltree.algorithms.base import Learner
from pltree.algorithms.cart.best_first import keep_best_first
from pltree.dataset.encode import EncodingOptions
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import Training
from pltree.dataset.roles import Roles
from pltree.engine.candidates import two_way_candidates
from pltree.engine.criteria import CRITERIA
from pltree.engine.grow import Report, Rule
from pltree.engine.two_way import best_two_way_splits
from pltree.errors import OptionError
from pltree.nodes.model import Impurity, Model, TreeInfo, Unmatched
from pltree.pruning.cost_complexity import prune_cost_complexity

_MOST_BINS = 65_000


@dataclass(frozen=True, kw_only=True)
class _TwoWayLearner(Learner):
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    max_bins: int | None = None

    _unmatched: ClassVar[Unmatched] = "follow_missing"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_size(self, "min_samples_split", 2)
        options.check_size(self, "min_samples_leaf", 1)
        options.check_number(self, "min_impurity_decrease")
        options.check_number(self, "ccp_alpha")
        options.check_whole(self, "max_leaf_nodes", 2, optional=True)
        options.check_whole(self, "max_bins", 2, most=_MOST_BINS, optional=True)

    def _rule(self, encoding: Encoding) -> Rule:
        criterion = CRITERIA.get(self._impurity())
        leaf_rows = options.rows_meant(self.min_samples_leaf, encoding.n_rows)
        split_rows = max(2 * leaf_rows, options.rows_meant(self.min_samples_split, encoding.n_rows))
        max_splits = None if self.max_leaf_nodes is None else self.max_leaf_nodes - 1
        return Rule(
            criterion,
            partial(best_two_way_splits, criterion, leaf_rows, self.min_impurity_decrease),
            max_depth=min((most for most in (self.max_depth, max_splits) if most is not None), default=None),
            can_split=pl.col("n_rows") >= split_rows,
            coarsen=True,
            max_splits=max_splits,
        )

    def _learn(self, training: Training, info: TreeInfo, report: Report | None) -> Model:
        model = super()._learn(training, info, report)
        if self.max_leaf_nodes is not None:
            model = keep_best_first(model, self.max_leaf_nodes)
        return prune_cost_complexity(model, self.ccp_alpha) if self.ccp_alpha else model

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        criterion = CRITERIA.get(self._impurity())
        leaf_rows = partial(options.rows_meant, self.min_samples_leaf)
        return two_way_candidates(rows, roles, self._encoding_options(), criterion, leaf_rows)


@dataclass(frozen=True, kw_only=True)
class CART(_TwoWayLearner):
    """A classification tree. It is exact, unless `max_bins` allows cuts between that many bins only."""

    criterion: Literal["gini", "entropy", "log_loss"] = "gini"
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "criterion", (*CRITERIA, "log_loss"))
        weights = self.class_weight
        if isinstance(weights, Mapping) and all(options.is_number(w) and w >= 0 for w in weights.values()):
            object.__setattr__(self, "class_weight", dict(weights))
        elif weights not in (None, "balanced"):
            raise options.refusal(
                "class_weight", weights, "None, 'balanced' or a dict of weights, zero or more"
            )

    def _impurity(self) -> Impurity:
        return "entropy" if self.criterion == "log_loss" else self.criterion

    def _encoding_options(self) -> EncodingOptions:
        weights = None if self.class_weight is None else self._class_weights
        return EncodingOptions(max_bins=self.max_bins, class_weights=weights)

    def _class_weights(self, classes: pl.Series, sizes: list[int]) -> list[float]:
        if not isinstance(self.class_weight, Mapping):
            return [sum(sizes) / (len(sizes) * size) for size in sizes]
        labels = classes.to_list()
        unknown = [label for label in self.class_weight if label not in labels]
        # A fold may lack a class, so a stray name is a mistake only if some class has no weight either.
        if unknown and any(label not in self.class_weight for label in labels):
            raise OptionError(f"class_weight names {unknown[0]!r}, but the classes are {labels[:20]}.")
        return [float(self.class_weight.get(label, 1.0)) for label in labels]


@dataclass(frozen=True, kw_only=True)
class CARTRegressor(_TwoWayLearner):
    """A regression tree, whose leaves predict the weighted mean. The options are those of `CART`."""

    criterion: Literal["squared_error"] = "squared_error"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "criterion", ("squared_error",))

    def _impurity(self) -> Impurity:
        return self.criterion

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions(regression=True, max_bins=self.max_bins)
