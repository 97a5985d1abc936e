"""Random forests for classes and for numbers: the options, and growing the trees."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.load import EncodingOptions
from pltree.dataset.outliers import warn_about_outliers
from pltree.dataset.roles import Roles
from pltree.engine.accelerations.sorted_lists import in_memory
from pltree.engine.feature_sampling import FeatureSampler
from pltree.engine.grow import grow
from pltree.errors import OptionError, is_number, is_whole, refusal
from pltree.learners import options
from pltree.learners.cart.learner import CART, CARTRegressor
from pltree.learners.ensembles import EnsembleLearner, check_room
from pltree.learners.forest.bootstrap import Bootstrap
from pltree.learners.forest.out_of_bag import bytes_to_walk, count_nodes, out_of_bag_score
from pltree.model.ensembles import Mean
from pltree.model.info import Impurity
from pltree.model.nodes import NodeTable
from pltree.models import Ensemble
from pltree.runtime.progress import Report, at_stage
from pltree.runtime.threads import in_threads

_ROWS_TOGETHER = 600_000  # Trees share each depth's fixed cost, in batches of about this many rows.


@dataclass(frozen=True, kw_only=True)
class _Forest(EnsembleLearner):
    max_features: int | float | Literal["sqrt", "log2"] | None = "sqrt"
    bootstrap: bool = True
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    max_bins: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._tree()  # The trees' learner checks its own options.
        options.check_choice(self, "bootstrap", (True, False))
        size = self.max_features
        is_size = size >= 1 if is_whole(size) else is_number(size) and 0 < size <= 1  # type: ignore[operator]
        if not (is_size or size in ("sqrt", "log2", None)):
            wanted = (
                "'sqrt', 'log2', None for all, a whole number of features, or a fraction of them in (0, 1]"
            )
            raise refusal("max_features", size, wanted)

    @abstractmethod
    def _tree(self) -> CART | CARTRegressor:
        """The learner whose options each tree has."""

    def _options_of(self, kind: type[CART | CARTRegressor]) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(kind)}

    def _impurity(self) -> Impurity:
        return self._tree()._impurity()

    def _encoding_options(self) -> EncodingOptions:
        return replace(self._tree()._encoding_options(), may_weigh_rows=True)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        return self._tree()._candidates(rows, roles)

    def _fit(self, dataset: Dataset, roles: Roles, report: Report | None) -> Ensemble:
        n_wanted = self._rows_wanted(dataset.n_rows) or dataset.n_rows
        if n_wanted > dataset.n_rows:
            raise OptionError(f"max_samples is {n_wanted:,}, but there are only {dataset.n_rows:,} rows.")
        warn_about_outliers(dataset, roles.target)
        bootstrap = Bootstrap(dataset.n_rows, n_wanted, self.bootstrap, self.seed)
        dataset = bootstrap.with_copies_together(dataset)
        trees: list[NodeTable] = []
        n_bytes = n_nodes = 0
        for some in self._grow(dataset, roles, bootstrap, report):
            trees += some
            n_bytes += sum(tree.n_bytes for tree in some)
            n_nodes += sum(map(count_nodes, some))
            times = self.n_estimators / len(trees)
            size = n_bytes * times + bytes_to_walk(n_nodes * times, dataset.budget)
            check_room(dataset.budget.model_bytes, size)
        model = Mean(tuple(trees), trees[0].info)
        return Ensemble(replace(model, oob_score=out_of_bag_score(model, dataset, bootstrap)))

    def _grow(
        self, dataset: Dataset, roles: Roles, bootstrap: Bootstrap, report: Report | None
    ) -> Iterator[list[NodeTable]]:
        """Grow the trees a few at a time. Where the rows fit in memory, each thread grows its own few."""
        learner, info = self._tree()._balanced_by(dataset), self._info(roles, dataset.encoding.classes)
        learner._check_target(dataset, roles)
        # The bootstrap gives the rows weights, even where the data has none.
        dataset = replace(dataset, is_weighted=dataset.is_weighted or not bootstrap.is_every_row)
        n_features, budget = len(roles.features), dataset.budget
        n_drawn = self._n_drawn(n_features)
        sampler = FeatureSampler(n_features, n_drawn, self.seed) if n_drawn < n_features else None
        whole = in_memory.WholeDataset.if_it_fits(dataset, is_ranked=sampler is not None)
        threads = 1 if whole is None else min(budget.threads, whole.capacity // dataset.n_rows)
        room = budget.shard_rows // 2 if whole is None else whole.capacity // threads
        together = max(
            1, min(min(_ROWS_TOGETHER, room) // bootstrap.n_wanted, -(-self.n_estimators // threads))
        )

        def grow_from(first: int) -> list[NodeTable]:
            trees = range(first, min(first + together, self.n_estimators))
            rows = learner._rows(dataset, roles, list(map(bootstrap.choice, trees)))
            rows = rows if whole is None else whole.with_rows(rows)
            rule = learner._rule(rows)
            if sampler is not None:
                state = {**rule.state, "seed": pl.lit(sampler.root_seeds(trees))}
                rule = replace(rule, splitter=replace(rule.splitter, sampler=sampler), state=state)
            grown = grow(rows, rule, at_stage(report, f"tree {trees.stop:,} of {self.n_estimators:,}"))
            del rows
            return [learner._pruned(tree).packed() for tree in learner._node_tables(grown, dataset, info)]

        return in_threads(grow_from, range(0, self.n_estimators, together), threads)

    def _n_drawn(self, n_features: int) -> int:
        size = self.max_features
        if size is None or isinstance(size, str):
            count = n_features if size is None else (math.sqrt if size == "sqrt" else math.log2)(n_features)
        else:
            count = size if is_whole(size) else size * n_features
        return max(1, int(count + 1e-9))


@dataclass(frozen=True, kw_only=True)
class RandomForest(_Forest):
    """Many CART trees, whose probabilities are averaged. It takes the options of `CART` too."""

    criterion: Literal["gini", "entropy", "log_loss"] = "gini"
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "class_weight", self._tree().class_weight)

    def _tree(self) -> CART:
        return CART(**self._options_of(CART))


@dataclass(frozen=True, kw_only=True)
class RandomForestRegressor(_Forest):
    """Many regression trees, whose predictions are averaged. It takes the options of `CARTRegressor` too."""

    criterion: Literal["squared_error", "poisson"] = "squared_error"
    max_features: int | float | Literal["sqrt", "log2"] | None = 1 / 3

    def _tree(self) -> CARTRegressor:
        return CARTRegressor(**self._options_of(CARTRegressor))
