"""CART: two-way splits by Gini impurity, entropy, squared error or Poisson deviance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import polars as pl

from pltree.dataset.dataset import Choice, Dataset
from pltree.dataset.load import EncodingOptions
from pltree.dataset.repeats import is_table_of_counts
from pltree.dataset.roles import RoleNames, Roles
from pltree.edit.cost_complexity import prune_cost_complexity
from pltree.edit.risk import KEPT
from pltree.engine.grow import GrowthRule, Stopping
from pltree.engine.objectives.base import Objective
from pltree.engine.objectives.classes import Entropy, Gini
from pltree.engine.objectives.poisson import Poisson
from pltree.engine.objectives.squared_error import SquaredError
from pltree.engine.one_node import count_one_node
from pltree.engine.output.grown import Grown
from pltree.engine.output.table import trees_of
from pltree.engine.rows import Rows
from pltree.learners import monotonic, options
from pltree.learners.base import TreeLearner
from pltree.learners.cart import class_weights, poisson
from pltree.learners.cart.best_first import BestFirst, keep_best_first
from pltree.learners.cart.class_weights import class_factor, weigh_classes
from pltree.learners.cart.splitter import TwoWaySplitter, list_candidates, with_decreases
from pltree.learners.monotonic import Monotonic
from pltree.model.class_weights import factors_at_root
from pltree.model.info import OF_NUMBERS, Impurity, ModelInfo, Unmatched
from pltree.model.monotonic import check_monotonic_classes, with_bounded_answers
from pltree.model.nodes import NodeTable

_FEW_NODES = 2_000  # For a tree of fewer nodes, writing the table costs more in calls than in data.


@dataclass(frozen=True, kw_only=True)
class _TwoWayLearner(TreeLearner):
    """The options and the steps that CART has both for classes and for numbers."""

    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    max_bins: int | None = None
    category_penalty: float = 1.0
    monotonic: Monotonic | None = field(default=None, hash=False)

    _unmatched: ClassVar[Unmatched] = "follow_missing"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_size(self, "min_samples_split", 2)
        options.check_size(self, "min_samples_leaf", 1)
        options.check_number(self, "min_impurity_decrease")
        options.check_number(self, "ccp_alpha")
        options.check_number(self, "category_penalty")
        options.check_whole(self, "max_leaf_nodes", 2, optional=True)
        options.check_whole(self, "max_bins", 2, most=options.MOST_BINS, optional=True)
        monotonic.check_option(self)

    def _roles(self, schema: pl.Schema, names: RoleNames) -> Roles:
        return monotonic.check_roles(self.monotonic, super()._roles(schema, names), schema)

    def _rule(self, rows: Rows) -> GrowthRule:
        encoding = rows.dataset.encoding
        least_decrease = self.min_impurity_decrease / encoding.target_scale
        if self._impurity() != "poisson":
            least_decrease /= encoding.target_scale
        check_monotonic_classes(self.monotonic, encoding.classes)
        directions = monotonic.directions(self.monotonic, [codes.feature for codes in encoding.features])
        splitter = TwoWaySplitter(
            self._objective(rows),
            encoding.is_category,
            least_decrease,
            float(self.category_penalty),
            directions,
        )
        state = options.size_limits(self.min_samples_split, self.min_samples_leaf) | {
            "root_weight": pl.col("weight")
        }
        can_split = pl.col("n_rows") >= pl.col("split_rows")
        stopping = Stopping(self.max_depth, can_split)
        if self.max_leaf_nodes is not None:
            stopping = BestFirst(self.max_depth, can_split, max_splits=self.max_leaf_nodes - 1)
            state |= BestFirst.STATE
        return GrowthRule(splitter, stopping, state, keeps_rows_by_class=False)

    def _node_tables(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> Iterator[NodeTable]:
        """Small trees are written as one table, unless each has its own factors for the classes."""
        n_trees = grown.nodes["parent"].null_count()
        if n_trees > 1 and grown.nodes.height < n_trees * _FEW_NODES and info.traits.class_weight is None:
            return iter(trees_of(self._node_table(grown.tree_by_tree(), dataset, info)))
        return super()._node_tables(grown, dataset, info)

    def _node_table(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> NodeTable:
        grown = with_decreases(grown, float(self.category_penalty), self._impurity())
        if self._impurity() == "poisson":
            grown, dataset = poisson.in_users_unit(grown, dataset)
        return super()._node_table(grown, dataset, info)

    def _pruned(self, model: NodeTable, is_kept: pl.Series | None = None) -> NodeTable:
        model = with_bounded_answers(model)
        if is_kept is not None:  # As a column, the mark follows the nodes when they are renumbered.
            model = model.with_columns(is_kept.alias(KEPT))
        if self.max_leaf_nodes is not None:
            model = keep_best_first(model, self.max_leaf_nodes)
        model = prune_cost_complexity(model, self.ccp_alpha) if self.ccp_alpha else model
        return model if is_kept is None else NodeTable(model.nodes.drop(KEPT), model.info)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        objective = self._objective(None)
        node = count_one_node(
            rows, roles, objective, class_factor(getattr(self, "class_weight", None), roles)
        )
        least_rows = options.rows_in_plan(self.min_samples_leaf, pl.col("n_rows"))
        directions = monotonic.directions(self.monotonic, roles.features)
        found = list_candidates(node, objective, least_rows, float(self.category_penalty), directions)
        return found.filter(pl.col("gain").is_not_nan()) if isinstance(objective, Poisson) else found

    def _objective(self, rows: Rows | None) -> Objective:
        """Make the criterion's objective. `rows` is None for a plan, which has read no rows yet."""
        if self._impurity() == "squared_error":
            return SquaredError()
        if self._impurity() == "poisson":
            return Poisson()
        kind = Gini if self._impurity() == "gini" else Entropy
        return kind(None) if rows is None else kind.of(rows)


@dataclass(frozen=True, kw_only=True)
class CART(_TwoWayLearner):
    """A classification tree. It is exact, unless `max_bins` allows cuts between that many bins only."""

    criterion: Literal["gini", "entropy", "log_loss"] = "gini"
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "criterion", ("gini", "entropy", "log_loss"))
        class_weights.check_option(self)

    def _impurity(self) -> Impurity:
        return "entropy" if self.criterion == "log_loss" else self.criterion

    def _adapted_to(self, dataset: Dataset) -> Self:
        """Drop `category_penalty` for a table of counts.

        The penalty goes by the number of rows, and such a table has far more cases than rows.
        """
        has_subsets = any(
            codes.feature.nominal and codes.count + codes.has_missing > 3
            for codes in dataset.encoding.features
        )
        is_unfair = self.category_penalty and has_subsets and is_table_of_counts(dataset)
        return replace(self, category_penalty=0.0) if is_unfair else self

    def _balanced_by(self, dataset: Dataset) -> Self:
        if self.class_weight != "balanced":
            return self
        return replace(self, class_weight=class_weights.factors_of_dataset("balanced", dataset))

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions(max_bins=self.max_bins, may_weigh_rows=self.class_weight is not None)

    def _rows(self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None]) -> Rows:
        if self.class_weight is None:
            return Rows.at_roots(dataset, choices)
        return weigh_classes(Rows.at_roots(dataset, choices, weighted=True), self.class_weight, roles)

    def _rule(self, rows: Rows) -> GrowthRule:
        return replace(super()._rule(rows), keeps_rows_by_class=self.class_weight is not None)

    def _node_table(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> NodeTable:
        if self.class_weight is not None:
            assert info.classes is not None
            factors = factors_at_root(self.class_weight, grown.classes.filter(node=0), info.classes)
            info = replace(info, class_factors=tuple(factors))
        return super()._node_table(grown, dataset, info)


@dataclass(frozen=True, kw_only=True)
class CARTRegressor(_TwoWayLearner):
    """A regression tree, whose leaves predict the weighted mean. The options are those of `CART`.

    The criterion "poisson" is for counts, or for rates with their exposure as the weight.
    """

    criterion: Literal["squared_error", "poisson"] = "squared_error"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "criterion", OF_NUMBERS)

    def _impurity(self) -> Impurity:
        return self.criterion

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions(regression=True, max_bins=self.max_bins)

    def _check_target(self, dataset: Dataset, roles: Roles) -> None:
        if self.criterion == "poisson":
            poisson.check_target(dataset, roles.target)
