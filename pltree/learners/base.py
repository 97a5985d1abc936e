"""What all learners share. `fit` encodes the data as a `Dataset`, and runs the engine with a `GrowthRule`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, islice
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import polars as pl

from pltree.dataset.conversions import as_fitted
from pltree.dataset.dataset import Choice, Dataset
from pltree.dataset.derived import role_names
from pltree.dataset.groups import Groups, InGroup
from pltree.dataset.load import EncodingOptions, load
from pltree.dataset.roles import ColumnNames, RoleNames, Roles, in_role_types, resolve_roles, with_groups
from pltree.edit.joining import join_groups
from pltree.edit.refit import with_positive_rates
from pltree.edit.start import Earlier, Start, without_lost_groups
from pltree.engine.grow import GrowthRule, grow
from pltree.engine.output.grown import Grown
from pltree.engine.output.table import to_model
from pltree.engine.rows import Rows
from pltree.errors import OptionError, refusal
from pltree.io.buckets import StorageOptions
from pltree.io.opening import Data, Source, open_source
from pltree.learners import saved_options
from pltree.learners.chance import warn_about_chance_splits
from pltree.learners.option_names import UnknownOptionError, check_names, checking_names, keywords_of
from pltree.learners.options import check_whole
from pltree.measures import IntoExpr
from pltree.model.base import Model
from pltree.model.batches import in_known_forms
from pltree.model.info import Impurity, ModelInfo, Traits, Unmatched
from pltree.model.nodes import NodeTable
from pltree.models import LEARNERS, Tree
from pltree.runtime.budget import Budget, plan_budget
from pltree.runtime.progress import Report, progress_line
from pltree.runtime.runs import batches
from pltree.runtime.store import Scratch
from pltree.runtime.threads import in_threads

Result = TypeVar("Result", covariant=True)

_ROWS_WORTH_THREADS = 400_000
_BYTES_PER_VALUE = 100  # A generous bound on what a growing tree takes for each feature of each row.
_TRAITS_FROM_OPTIONS = ("class_weight", "category_penalty", "monotonic")
# The options that might stop a learner from splitting a node at all, and the values at which they do not.
_WITHOUT_STOPPING = {
    "max_leaf_nodes": None,
    "min_samples_split": 2,
    "min_impurity_decrease": 0.0,
    "ccp_alpha": 0.0,
    "category_penalty": 0.0,
    "min_gain": 0.0,
    "alpha_split": 1.0,
}


@dataclass(frozen=True, kw_only=True)
class Learner(ABC, Generic[Result]):
    """A frozen set of options, checked when it is made."""

    max_depth: int | None = None

    _unmatched: ClassVar[Unmatched] = "stop"
    _traits: ClassVar[Traits] = Traits()  # These are the traits that do not depend on an option.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        LEARNERS.setdefault(cls.__name__, lambda info: cls(**saved_options.restore_options(info)))

    def __new__(cls, *unnamed: Any, **options: Any) -> Self:
        if unnamed:
            raise UnknownOptionError(
                f"{cls.__name__} takes its options by name, as in max_depth=3. Data goes to fit()."
            )
        of_fit = dict.fromkeys(keywords_of(Learner.fit) | keywords_of(cls.fit), "Give it to fit().")
        check_names(options, [option.name for option in fields(cls)], cls.__name__, of_fit)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_whole(self, "max_depth", 0, optional=True)

    @checking_names
    def fit(
        self,
        data: Data,
        target: IntoExpr,
        *,
        features: ColumnNames | None = None,
        exclude: ColumnNames = (),
        categorical: ColumnNames = (),
        ordinal: ColumnNames = (),
        weight: IntoExpr | None = None,
        by: ColumnNames | None = None,
        start: Tree | None = None,
        memory_limit: int | str | None = None,
        temp_dir: str | os.PathLike[str] | None = None,
        client: Any = None,
        progress: bool | None = None,
        storage_options: StorageOptions | None = None,
    ) -> Result:
        """Fit a model that predicts `target`, which is a column's name or an expression of each row.

        Args:
            data: A frame, eager or lazy; a path, folder or glob (Parquet, IPC, CSV); or an Arrow stream.
            features: Names or a selector. By default, every column but the target and the weight.
            exclude: Columns to leave out of those.
            categorical: Columns of whole numbers to treat as labels.
            ordinal: Enum columns to cut in their declared order.
            weight: The rows' weights, as a column's name or an expression.
            by: Names or a selector. Each group of rows that agree in them gets a branch, and its own tree.
            start: A tree whose splits are kept, and from whose leaves growth goes on.
            memory_limit: Bytes, or text such as "1GB". By default, half the available memory.
            temp_dir: Where rows that do not fit the limit are kept during the fit.
            client: A `dask.distributed.Client`, whose workers then read and keep the rows.
            progress: Whether to show progress. By default, for a slow fit in a terminal or notebook.
            storage_options: The keys, region and endpoint for an s3://, gs:// or az:// path, as in polars.
        """
        kept = None if start is None else _checked_start(self, start)
        source = open_source(data, storage_options=storage_options, temp_dir=temp_dir)
        lists = {"features": features, "exclude": exclude, "categorical": categorical, "ordinal": ordinal}
        source, roles, _ = assign_roles(self, source, target, lists | {"weight": weight, "by": by}, kept)
        with Scratch(temp_dir) as scratch, progress_line(progress) as report:
            budget = self._budget(roles, memory_limit)
            dataset = load(source, roles, self._encoding_options(), budget, scratch, client)
            learner, roles = self._adapted_to(dataset), roles.with_only(dataset.encoding.names)
            if roles.by:
                [model] = learner._learn_by_groups(dataset, roles, [None], report)
                warn_about_chance_splits(model)
                return cast(Result, Tree(model))
            if kept is None:
                return learner._fit(dataset, roles, report)
            assert isinstance(learner, TreeLearner)  # `_checked_start` has refused any other.
            return cast(Result, learner._grow_on(kept, dataset, roles, report))

    @checking_names
    def candidate_splits(
        self,
        data: Data,
        target: IntoExpr,
        *,
        features: ColumnNames | None = None,
        exclude: ColumnNames = (),
        categorical: ColumnNames = (),
        ordinal: ColumnNames = (),
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> pl.LazyFrame:
        """The split search of a node that holds all of `data`: one row for each candidate, with its score.

        It is the plan that `fit` runs, and reads nothing until it is collected.
        """
        source = open_source(data, storage_options=storage_options)
        lists = {"features": features, "exclude": exclude, "categorical": categorical, "ordinal": ordinal}
        source, roles, _ = assign_roles(self, source, target, lists | {"weight": weight})
        return self._candidates(source.lazy(roles.columns), roles)

    @abstractmethod
    def _fit(self, dataset: Dataset, roles: Roles, report: Report | None) -> Result:
        """Make the model from the encoded rows."""

    @abstractmethod
    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        """Plan the split search of one node that holds all the `rows`."""

    def _learn(
        self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None], report: Report | None
    ) -> Iterator[Model]:
        """Make a model from each choice of rows."""
        for choice in choices:
            fitted: Any = self._fit(dataset.subset(choice), roles, report)
            yield fitted._model

    def _learn_by_groups(
        self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None], report: Report | None
    ) -> Iterator[NodeTable]:
        """For each choice of folds, one tree that joins the trees of the groups of `roles.by`."""
        groups, by = Groups.of(dataset, roles.by), roles.features[-len(roles.by) :]
        within = replace(roles.with_only(groups.dataset.encoding.names), by=())
        by_choice = list(map(groups.choices, choices))
        learner = self._balanced_by(dataset)  # The joint tree has one weight for each class, in every group.
        trees: Any = learner._learn(
            groups.dataset, within, [each for own in by_choice for each in own], report
        )
        for own in by_choice:
            yield join_groups(list(islice(trees, len(own))), groups.labels[[each.group for each in own]], by)

    @property
    def _gives_one_tree(self) -> bool:
        return False

    def _split_leaf(self, start: Start, source: Source, **fit_options: Any) -> NodeTable:
        """Split the one leaf that `start` names, once, whatever option would have stopped that."""
        assert start.only is not None
        options = {name: value for name, value in _WITHOUT_STOPPING.items() if hasattr(self, name)}
        one_split: Any = replace(self, max_depth=start.model.nodes["depth"][start.only] + 1, **options)
        tree: Tree = one_split.fit(source, start.model.info.target, start=start, **fit_options)
        return tree._model

    def _budget(self, roles: Roles, memory_limit: int | str | None) -> Budget:
        return plan_budget(memory_limit, len(roles.columns))

    def _adapted_to(self, dataset: Dataset) -> Self:
        """Return the learner with any option changed that cannot apply to these rows."""
        return self

    def _balanced_by(self, dataset: Dataset) -> Self:
        """Return the learner with classes balanced by all these rows, and not by each tree's own."""
        return self

    def _roles(self, schema: pl.Schema, names: RoleNames) -> Roles:
        """Give each column its role, and refuse those that this learner cannot use."""
        return resolve_roles(schema, names)

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions()

    def _impurity(self) -> Impurity:
        return "entropy"

    def _info(self, roles: Roles, classes: pl.Series | None) -> ModelInfo:
        """Describe the model that this learner fits on these columns."""
        options = {
            option.name: saved_options.to_json_types(getattr(self, option.name)) for option in fields(self)
        }
        traits = {name: options[name] for name in _TRAITS_FROM_OPTIONS if name in options}
        return ModelInfo(
            roles.target,
            roles.target_dtype,
            classes,
            roles.features,
            type(self).__name__,
            options,
            self._impurity(),
            self._unmatched,
            replace(self._traits, **traits),
            weight=roles.weight,
            target_hides_column=roles.target_hides_column,
        )


@dataclass(frozen=True, kw_only=True)
class TreeLearner(Learner[Tree]):
    """A learner that runs the engine once, and so can grow a tree from each of several choices of rows."""

    @abstractmethod
    def _rule(self, rows: Rows) -> GrowthRule:
        """Give the engine its objective, its kind of split and its rule for stopping."""

    @property
    def _gives_one_tree(self) -> bool:
        return True

    def _fit(self, dataset: Dataset, roles: Roles, report: Report | None) -> Tree:
        [model] = self._learn(dataset, roles, [None], report)
        warn_about_chance_splits(model)
        return Tree(model)

    def _learn(
        self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None], report: Report | None
    ) -> Iterator[NodeTable]:
        """Grow a tree from each choice of rows. Small trees grow together, to share each depth's cost."""
        self._check_target(dataset, roles)
        info = self._info(roles, dataset.encoding.classes)
        sizes = pl.Series([each.n_rows if isinstance(each, InGroup) else dataset.n_rows for each in choices])
        budget, total = dataset.budget, int(sizes.sum())

        def learn(batch: slice) -> Iterator[NodeTable]:
            rows = self._rows(dataset, roles, choices[batch])
            grown = grow(rows, self._rule(rows), report)
            del rows
            yield from map(self._pruned, self._node_tables(grown, dataset, info))

        # Part of each depth's work is serial, so large trees grow side by side where memory is plentiful.
        has_room = (
            dataset.n_rows * len(roles.features) * _BYTES_PER_VALUE * budget.threads < budget.list_bytes
        )
        threads = budget.threads if has_room and not budget.is_given and total >= _ROWS_WORTH_THREADS else 1
        share = total // threads + max(sizes) - 1  # With so many rows in a batch, each thread gets one.
        some = batches(sizes, min(share, max(dataset.n_rows, budget.shard_rows // 2)))
        by_batch = (
            map(learn, some) if threads == 1 else in_threads(lambda each: list(learn(each)), some, threads)
        )
        return chain.from_iterable(by_batch)

    def _grow_on(self, start: Start, dataset: Dataset, roles: Roles, report: Report | None) -> Tree:
        """Keep the splits of `start`, and grow the rest of the tree from its leaves."""
        info = replace(
            self._info(roles, dataset.encoding.classes),
            features=start.features(roles),
            by=start.model.info.by,
        )
        self._check_target(dataset, roles)
        rows = self._rows(dataset, roles, [None])
        grown, origin = start.grow(rows, self._rule(rows), info.impurity, report)
        model = self._pruned(*start.restore_splits(self._node_table(grown, dataset, info), origin))
        if start.only is None:  # Otherwise this is one step of `split`, which judges its own result.
            warn_about_chance_splits(model)
            model = with_positive_rates(model)
        return Tree(model)

    def _check_target(self, dataset: Dataset, roles: Roles) -> None:
        """Refuse a target that the criterion cannot fit. This may take a pass over the rows."""

    def _rows(self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None]) -> Rows:
        return Rows.at_roots(dataset, choices)

    def _node_tables(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> Iterator[NodeTable]:
        """Write out each of some trees that were grown together."""
        roots = range(grown.nodes["parent"].null_count())
        return (self._node_table(grown.tree(root), dataset, info) for root in roots)

    def _node_table(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> NodeTable:
        return to_model(grown, dataset.encoding, info)

    def _pruned(self, model: NodeTable, is_kept: pl.Series | None = None) -> NodeTable:
        """Prune a grown tree. `is_kept` marks the splits that came from `start`, and so must stay."""
        return model


def with_default_options(
    given: Mapping[str, Any],
    caller: Callable[..., Any],
    owner: str,
    advice: Mapping[str, str],
    without: Sequence[str],
) -> dict[str, Any]:
    """Check the keywords that `caller` passes on to `Learner.fit`, and add the defaults of the others."""
    known = {name: default for name, default in keywords_of(Learner.fit).items() if name not in without}
    check_names(given, [*keywords_of(caller), *known], owner, advice)
    return known | dict(given)


def assign_roles(
    learner: Learner[Any],
    source: Source,
    target: IntoExpr,
    options: Mapping[str, Any],
    start: Earlier | None = None,
) -> tuple[Source, Roles, RoleNames]:
    """Find each column's role from a fit's keyword `options`, and cast the columns to suit those roles."""
    if start is not None:
        source = in_known_forms(start.model, as_fitted(source, start.model.tested_features))
    source, names = role_names(source, target, options)
    schema = source.schema
    if start is None:
        roles = learner._roles(schema, names)
    else:
        roles = start.roles(learner._roles(schema, start.names(names, schema)), schema)
        unnamed = set(names.read) - roles.named
        if leaked := [each.name for each in start.model.tested_features if each.name in unnamed]:
            raise OptionError(
                f"The model to start from splits on {leaked[0]!r}, which the target's or the weight's "
                "expression reads. If that is meant, name it in features=."
            )
    if names.by is not None:
        if not learner._gives_one_tree:
            raise OptionError(
                f"by= is for a single tree, which this {type(learner).__name__} does not give. Leave it "
                "out, so that its columns are features like the others."
            )
        if start is not None:
            raise OptionError("by= and start= both say what the top of the tree is. Leave out one of them.")
        roles = with_groups(roles, schema, names)
    return in_role_types(source, roles), roles, names


def _checked_start(learner: Learner[Any], tree: Tree | Start) -> Start:
    """Read the argument `start`, and refuse a tree that this learner cannot grow on from."""
    name = type(learner).__name__
    # C4.5's pruning could replace the splits that are to be kept.
    if not isinstance(learner, TreeLearner) or learner._unmatched == "blend":
        raise OptionError(
            f"{name} cannot grow on from a tree. start= is for CART, CARTRegressor, CHAID and the ID3 family."
        )
    if not isinstance(tree, Tree | Start):
        raise refusal("start", tree, "None or a Tree")
    start = Start(without_lost_groups(tree._model)) if isinstance(tree, Tree) else tree
    if start.model.info.unmatched != learner._unmatched:
        raise OptionError(
            f"{name} cannot grow on from a tree of {start.model.info.learner}, since they treat missing and "
            "unseen values differently. Start from a tree of its own kind."
        )
    return start
