"""`Tree`, `RuleSet` and `Ensemble`: thin fronts for `model/`, `evaluate/`, `edit/` and `export/`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeVar, cast

import polars as pl
import pyarrow as pa

from pltree.edit.collapse import prune_where
from pltree.edit.cost_complexity import prune_cost_complexity, pruning_path
from pltree.edit.edited_table import with_nodes
from pltree.edit.loss_pruning import prune_loss
from pltree.edit.reduced_error import prune_reduced_error
from pltree.edit.refit import refit
from pltree.edit.shrinking import shrink
from pltree.edit.split import split
from pltree.errors import ModelFileError, OptionError, SchemaError, import_extra
from pltree.evaluate.bands import gains_by_band
from pltree.evaluate.classification import ClassificationScores, classification_scores
from pltree.evaluate.contributions.frames import contributions
from pltree.evaluate.dependence import partial_dependence
from pltree.evaluate.explanation import explain
from pltree.evaluate.gains import gains, woe
from pltree.evaluate.importance import (
    feature_importance,
    work_of_boosting,
    work_of_members,
    work_of_rules,
    work_of_tree,
)
from pltree.evaluate.node_stats import node_stats
from pltree.evaluate.regression import RegressionScores, regression_scores
from pltree.export.leaf_bounds import leaf_bounds
from pltree.export.nested import to_dict
from pltree.export.pictures.dot import to_dot
from pltree.export.pictures.html import to_html
from pltree.export.pictures.svg import notebook_svg, to_svg
from pltree.export.plain import OnDemand, to_plain
from pltree.export.python import to_python
from pltree.export.rules import list_rules, node_filter, rules
from pltree.export.sql import to_sql
from pltree.export.standalone import RowError, Scorer
from pltree.export.text import ensemble_text, headline, rules_text, tree_text
from pltree.io.buckets import StorageOptions
from pltree.io.opening import Data, open_source
from pltree.io.source import Source
from pltree.measures import IntoExpr
from pltree.model.base import Model
from pltree.model.batches import for_model, in_known_forms, labelled_batches, with_target_and_weight
from pltree.model.ensembles import Combination
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.model.rules import RuleTable
from pltree.model.storage import files
from pltree.model.transform import transform

if TYPE_CHECKING:
    import onnx
    import treelite

# For each learner's name, the function that makes that learner from a model's info. The learners import this
# module, so it cannot import them, and each registers itself here instead.
LEARNERS: dict[str, Callable[[ModelInfo], Any]] = {}

Frame = TypeVar("Frame")  # A DataFrame or LazyFrame of polars, or a DataFrame of pandas.
ModelKind = TypeVar("ModelKind", bound=Model)


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(ABC, Generic[ModelKind]):
    """What a `Tree`, a `RuleSet` and an `Ensemble` can all do."""

    _model: ModelKind
    _EXAMPLE: ClassVar[str] = "CART()"  # A learner that gives this kind of model.

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        if not any(isinstance(each, Model) for each in (*args, *kwargs.values())):
            raise OptionError(
                f"pltree.{cls.__name__} is a fitted model, and is not made by calling it. Fit one, as "
                f"with pltree.{cls._EXAMPLE}.fit(data, target), or open a saved one with pltree.load(path). "
                "That also opens a model's own table, once pyarrow.parquet.write_table has written it."
            )
        return super().__new__(cls)

    @property
    def classes(self) -> list[Any] | None:
        """The sorted classes, or None in regression."""
        classes = self._model.info.classes
        return None if classes is None else classes.cast(self._model.info.target_dtype).to_list()

    @property
    def features(self) -> list[str]:
        """The columns that the fit could split on, whether it did or not."""
        return [feature.name for feature in self._model.info.features]

    @property
    def target(self) -> str:
        """The column that the model predicts."""
        return self._model.info.target

    def predict(self) -> pl.Expr:
        """An expression named `prediction`: each row's class, or its number in regression."""
        return self._model.deciding.predict().alias("prediction")

    def predict_proba(self, label: object = None) -> pl.Expr:
        """An expression named `proba`: the probability of the class `label`, or a struct of them all."""
        model = self._model.deciding
        if label is None:
            return model.predict_proba().alias("proba")
        return model.predict_share(model.info.class_position(label, "label")).alias("proba")

    def predict_row(self, row: Mapping[str, Any]) -> Any:
        """The prediction for one row of plain Python values, with no query plan. None and NaN are missing."""
        try:
            return self._scorer.predict(row)
        except RowError as error:
            raise SchemaError(str(error)) from None

    def predict_proba_row(self, row: Mapping[str, Any]) -> dict[Any, float]:
        """The probability of each class for one such row."""
        _ = self._model.info.class_list  # It refuses a regression.
        try:
            return self._scorer.predict_proba(row)
        except RowError as error:
            raise SchemaError(str(error)) from None

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(to_plain(self._model.deciding, OnDemand), self.classes)

    def contributions(self, frame: Frame, label: object = None) -> Frame:
        """Exact SHAP values: a column for each feature, and `bias`. Eager, lazy or pandas, as given.

        Each row adds up to its prediction or to the probability of `label`, and in boosting to the raw
        score. With two classes, `label` is the second unless it is given.
        """
        return cast(Frame, contributions(self._model.deciding, frame, label))

    def partial_dependence(
        self,
        data: Data,
        feature: str,
        *,
        label: object = None,
        values: Iterable[Any] | None = None,
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> pl.DataFrame:
        """For each `value` of a feature, the mean `answer` that the rows of `data` would get with it.

        The answer is the prediction, or the probability of `label`, which is by default the second of two
        classes. The `values` are by default the feature's labels, or up to 50 of the model's own cuts.
        """
        source = open_source(data, storage_options=storage_options)
        return partial_dependence(self._model.deciding, source, feature, label, values, weight)

    def transform(self, frame: Frame) -> Frame:
        """The frame with `prediction` added: eager, lazy or pandas, as given. Columns are checked at once."""
        return cast(Frame, transform(self._model.deciding, frame))

    def feature_importance(self) -> pl.DataFrame:
        """Each `feature`'s share of the model's work, `importance`, and its `n_splits`. Largest first."""
        return feature_importance(self._model.info, self._work())

    @abstractmethod
    def _work(self) -> pl.LazyFrame:
        """What each split or condition adds to the importance of its feature."""

    def evaluate(
        self,
        data: Data,
        *,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        positive: object = None,
        storage_options: StorageOptions | None = None,
    ) -> ClassificationScores | RegressionScores:
        """Scores in one pass: `rmse`, `mae` and `r2`; or for classes `accuracy`, `log_loss`, `confusion`,
        `by_class`, and `brier`, `auc`, `ks` and `average_precision`, which with `positive` are that class's
        against the rest. `target` is for data that lacks the model's target under its name."""
        model, (source, weight) = self._model.deciding, self._open(data, target, weight, storage_options)
        class_id = None if positive is None else model.info.class_position(positive, "positive")
        batches = labelled_batches(model, source, weight)
        if model.info.classes is None:
            return regression_scores(model, batches)
        return classification_scores(model, batches, class_id)

    def _open(
        self,
        data: Data,
        target: IntoExpr | None,
        weight: IntoExpr | None,
        storage_options: StorageOptions | None,
    ) -> tuple[Source, str | None]:
        """The data as the model reads it, and the name of its column of weights."""
        source = open_source(data, storage_options=storage_options)
        source, weight = with_target_and_weight(self._model, source, target, weight)
        return for_model(self._model, source), weight

    def save(self, path: str | os.PathLike[str], *, storage_options: StorageOptions | None = None) -> None:
        """Write the model as one Parquet file for `pltree.load`. A failure leaves `path` as it was."""
        files.save(self._model, path, storage_options)

    def to_python(self) -> str:
        """Source for a module with `predict(row)` and `predict_proba(row)`. It needs no other package."""
        return to_python(self._model.deciding, self.classes)

    def to_onnx(self, *, missing: str = "") -> "onnx.ModelProto":
        """An ONNX model with an input of shape [N, 1] for each tested feature: doubles, or labels as strings.

        A missing number is NaN, and a missing label is the text `missing`.
        """
        import_extra("onnx", "onnx")
        from pltree.export.onnx.model import to_onnx

        return to_onnx(self._model.deciding, missing)

    def to_treelite(self) -> "treelite.Model":
        """The trees for Treelite, which takes the `features` in order, as doubles with NaN for missing.

        A label is its position in that feature's list in `attributes["categories"]`, and an unseen one is -1.
        """
        import_extra("treelite", "treelite")
        from pltree.export.interchange.to_treelite import to_treelite

        return to_treelite(self._model.deciding)

    def __repr__(self) -> str:
        return f"<{headline(self._model)}>"

    def __reduce__(self) -> tuple[type[Self], tuple[ModelKind]]:
        return type(self), (self._model,)


@dataclass(frozen=True, eq=False, repr=False)
class Tree(Fitted[NodeTable]):
    """An immutable decision tree, from a learner's `fit` or from `load`. Print it to read it."""

    @cached_property
    def nodes(self) -> pa.Table:
        """The model itself, one row for each node. `pl.from_arrow(tree.nodes)` makes it a frame."""
        return files.to_arrow(self._model)

    @property
    def depth(self) -> int:
        """The number of splits on the longest path."""
        return self._model.depth

    @property
    def n_leaves(self) -> int:
        """The number of leaves, C4.5's empty ones included."""
        return self._model.n_leaves

    @property
    def learner(self) -> Any:
        """The learner that fitted this tree, or the ensemble that it belongs to, with its options."""
        if (info := self._model.info).learner not in LEARNERS:
            raise ModelFileError(f"This tree was fitted by {info.learner!r}, which is no learner of pltree.")
        try:
            return LEARNERS[info.learner](info)
        except (TypeError, ValueError) as error:
            raise ModelFileError(
                f"This version of pltree cannot use the options that the tree was saved with: {error}"
            ) from error

    # Steering

    def split(
        self,
        node_id: int,
        data: Data,
        feature: str,
        at: Any = None,
        *,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        memory_limit: int | str | None = None,
        temp_dir: str | os.PathLike[str] | None = None,
        client: Any = None,
        storage_options: StorageOptions | None = None,
    ) -> "Tree":
        """A new tree in which a node is split on `feature`. What lay below the node is dropped.

        Args:
            data: All the rows, and not only the node's. The whole tree is counted on them, as by `refit`.
            at: The largest value that goes left, or a list of the categories that do. By default, the
                learner's best split on that feature.
            weight: As in `refit`, by default the column that the tree was fitted with, if `data` has it.
            memory_limit: Like `temp_dir` and `client`, as in `fit`. Only the best split needs them.
        """
        source = open_source(data, storage_options=storage_options, temp_dir=temp_dir)
        source, weight = with_target_and_weight(self._model, source, target, weight)
        source = in_known_forms(self._model, for_model(self._model, source, feature))
        resources = {"memory_limit": memory_limit, "temp_dir": temp_dir, "client": client}
        return Tree(split(self._model, node_id, source, feature, at, weight, self.learner, **resources))

    def refit(
        self,
        data: Data,
        *,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Tree":
        """A new tree with the same splits, and with counts and answers from `data`, read in one pass."""
        return Tree(refit(self._model, *self._open(data, target, weight, storage_options)))

    def with_nodes(self, table: Any) -> "Tree":
        """The tree of an edited copy of `nodes`. Its counts are the old ones until it is refitted.

        You may change a `threshold`, `categories`, `takes_missing` or a leaf's `prediction`, and filter out
        a node's children. Any other change is an error that names the node and the column.
        """
        return Tree(with_nodes(self._model, open_source(table).lazy().collect()))

    # Analysis

    def leaf_bounds(self) -> pl.DataFrame:
        """For each `leaf_id` and each `feature` on its path, the values that lead there.

        They are `lower < x <= upper` or the `categories`, and missing values if it `takes_missing`.
        """
        return leaf_bounds(self._model).drop("tree_id")

    def leaf_id(self) -> pl.Expr:
        """An expression named `leaf_id`: each row's leaf, or the inner node at which it stops."""
        return self._model.leaf_id().alias("leaf_id")

    def explain(self) -> pl.Expr:
        """An expression named `explanation`: the conditions on each row's path, as text."""
        return explain(self._model)

    def node_stats(
        self,
        data: Data,
        *,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> pl.DataFrame:
        """The node table recounted on `data`, which need not have the target.

        It adds `observed`, the commonest class or the mean in `data`, and the node's `share` of `data`
        beside its `training_share`. `psi` is each leaf's term of the population stability index.
        """
        source, weight = self._open(data, target, weight, storage_options)
        return node_stats(self._model, source, weight=weight)

    def gains(
        self,
        data: Data | None = None,
        *,
        positive: object,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> pl.DataFrame:
        """A row for each leaf, by falling training rate of `positive`, counted on `data` or in training."""
        source, name = self._open_if_given(data, target, weight, storage_options)
        return gains(self._model, self.rules(), source, positive=positive, weight=name)

    def woe(self, positive: object) -> pl.Expr:
        """An expression named `woe`: the finite weight of evidence for `positive` of each row's leaf."""
        return woe(self._model, positive).alias("woe")

    # Pruning

    def prune(self, where: pl.Expr) -> "Tree":
        """A new tree in which the nodes that match, such as `pl.col("n_rows") < 50`, are leaves."""
        return Tree(prune_where(self._model, where))

    def prune_loss(self, alpha: float) -> "Tree":
        """The subtree with the least sum over its leaves of weight * entropy + `alpha`."""
        return Tree(prune_loss(self._model, alpha))

    def prune_cost_complexity(self, alpha: float) -> "Tree":
        """The subtree left after cutting every weakest link up to `alpha`, as `ccp_alpha` does."""
        return Tree(prune_cost_complexity(self._model, alpha))

    def pruning_path(self) -> pl.DataFrame:
        """`alpha`, `impurity` and `n_leaves` for the whole tree and after each weakest link is cut."""
        return pruning_path(self._model)

    def prune_reduced_error(
        self,
        validation_data: Data,
        *,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Tree":
        """A new tree in which, from the bottom up, a node is a leaf if validation error does not rise."""
        source, weight = self._open(validation_data, target, weight, storage_options)
        return Tree(prune_reduced_error(self._model, source, weight=weight))

    def shrink(self, strength: float) -> "Tree":
        """A new tree whose answers are drawn towards those above them, the more so the fewer the rows."""
        return Tree(shrink(self._model, strength))

    # Export

    def rules(self) -> pl.DataFrame:
        """One if-then rule for each place where a row can end. Every row matches exactly one."""
        return rules(self._model)

    def node_filter(self, node_id: int) -> pl.Expr:
        """An expression that is true for the rows that reach a node."""
        return node_filter(self._model, node_id)

    def to_sql(
        self,
        dialect: str = "duckdb",
        *,
        output: Literal["prediction", "proba", "leaf_id"] = "prediction",
        label: object = None,
    ) -> str:
        """One SQL expression for the prediction, the probability of the class `label`, or the leaf id."""
        return to_sql(self._model, dialect, output=output, label=label)

    def to_text(self, *, max_depth: int | None = None, positive: object = None) -> str:
        """What `print` shows, down to `max_depth`, with each node's rate of the class `positive`."""
        return tree_text(self._model, max_depth, positive)

    def to_dict(self) -> Any:
        """The nested form `{feature: {branch: subtree or label}}`, ready for JSON."""
        return to_dict(self._model)

    def to_dot(self, *, max_depth: int | None = None, positive: object = None) -> str:
        """Source for Graphviz, down to `max_depth`, coloured by the rate of the class `positive`."""
        return to_dot(self._model, max_depth=max_depth, positive=positive)

    def to_svg(self, *, max_depth: int | None = None, positive: object = None) -> str:
        """A top-down picture to `max_depth`, coloured by the rate of the class `positive`."""
        return to_svg(self._model, max_depth=max_depth, positive=positive)

    def to_html(
        self,
        data: Data | None = None,
        *,
        positive: object = None,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> str:
        """One self-contained page on which to explore the tree and sort its leaves.

        With `data`, it also has the scores on that data, and each node's size and rate or mean there.
        """
        source, name = self._open_if_given(data, target, weight, storage_options)
        return to_html(self._model, source, positive=positive, weight=name)

    def _open_if_given(
        self,
        data: Data | None,
        target: IntoExpr | None,
        weight: IntoExpr | None,
        storage_options: StorageOptions | None,
    ) -> tuple[Source | None, str | None]:
        if data is None and (target is not None or weight is not None):
            raise OptionError("target and weight need data. Without data, the training rows' own count.")
        return (None, None) if data is None else self._open(data, target, weight, storage_options)

    def _work(self) -> pl.LazyFrame:
        return work_of_tree(self._model)

    def __str__(self) -> str:
        return tree_text(self._model)

    def _repr_svg_(self) -> str:
        return notebook_svg(self._model)


@dataclass(frozen=True, eq=False, repr=False)
class Composite(Fitted[ModelKind]):
    """What a `RuleSet` and an `Ensemble` share: they consist of rules or of members, and have no leaf ids."""

    @cached_property
    def table(self) -> pa.Table:
        """The model itself: a row for each rule, or the members' tables with a `tree_id` or a `set_id`."""
        return files.to_arrow(self._model)

    def gains(
        self,
        data: Data,
        *,
        positive: object,
        bands: int = 10,
        target: IntoExpr | None = None,
        weight: IntoExpr | None = None,
        storage_options: StorageOptions | None = None,
    ) -> pl.DataFrame:
        """The gains table of `data`, in bands of about equal weight by falling probability of `positive`."""
        model, (source, weight) = self._model.deciding, self._open(data, target, weight, storage_options)
        return gains_by_band(model, labelled_batches(model, source, weight), positive, bands)

    def to_sql(
        self,
        dialect: str = "duckdb",
        *,
        output: Literal["prediction", "proba"] = "prediction",
        label: object = None,
    ) -> str:
        """One SQL expression for the prediction, or for the probability of the class `label`."""
        if output not in ("prediction", "proba"):
            raise OptionError(
                f"output must be 'prediction' or 'proba', not {output!r}. Only a tree has leaf ids."
            )
        return to_sql(self._model.deciding, dialect, output=output, label=label)


@dataclass(frozen=True, eq=False, repr=False)
class RuleSet(Composite[RuleTable]):
    """Immutable if-then rules in no order, which vote on each row. Print the set to read it."""

    _EXAMPLE = "C50(rules=True)"

    @property
    def default_class(self) -> Any:
        """The prediction for a row that no rule covers."""
        assert self.classes is not None
        return self.classes[self._model.default]

    def rules(self) -> pl.DataFrame:
        """Each `rule` as text, with its `prediction`, `cover`, `errors`, `confidence` and `lift`."""
        return list_rules(self._model)

    def fired(self) -> pl.Expr:
        """An expression named `fired`: a list of the `rule_id` of each rule that covers the row."""
        return self._model.fired().alias("fired")

    def _work(self) -> pl.LazyFrame:
        return work_of_rules(self._model)

    def __str__(self) -> str:
        return rules_text(self._model)


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Composite[Combination]):
    """Several immutable trees, or rule sets, whose answers are combined."""

    _EXAMPLE = "RandomForest()"

    @property
    def members(self) -> list[Tree | RuleSet]:
        """Each is a whole model, which can be printed and used alone."""
        return [cast(Tree | RuleSet, front_of(each)) for each in self._member_models()]

    def head(self, n: int) -> "Ensemble":
        """The model of the first `n` rounds of boosting, or the first `n` members of another ensemble."""
        return Ensemble(self._model.head(n))

    def leaf_bounds(self) -> pl.DataFrame:
        """Each tree's `leaf_bounds`, with its `tree_id`."""
        if self._model.members[0].kind != NodeTable.kind:
            raise OptionError("This is an ensemble of rule sets, which have no leaves. Use its table.")
        return leaf_bounds(self._model)

    def _member_models(self) -> Iterator[Model]:
        """Copies, so that what a member unpacks or caches is freed with it, and not kept by the ensemble."""
        return (replace(member) for member in self._model.members)

    @property
    def nodes(self) -> pa.Table:
        """The `table` of an ensemble of trees."""
        if self._model.members[0].kind != NodeTable.kind:
            raise NoNodesError("This is an ensemble of rule sets, which have no nodes. Use its table.")
        return self.table

    @property
    def oob_score(self) -> float | None:
        """A forest's accuracy, or R2, where each row is predicted by the trees that left it out."""
        return self._model.oob_score

    @property
    def initial_scores(self) -> list[float] | None:
        """In gradient boosting, each score before the members add to it."""
        return list(self._model.start) or None

    @property
    def validation_curve(self) -> pl.DataFrame | None:
        """If boosting was validated: the `loss` after each `round`, and whether that round `is_kept`."""
        if (losses := self._model.validation_losses) is None:
            return None
        curve = pl.DataFrame({"round": range(len(losses)), "loss": losses})
        curve = curve.filter(pl.col("loss").is_not_nan())  # The rounds of a `start` were not validated.
        return curve.with_columns(is_kept=pl.col("round") <= self._model.n_rounds)

    def _work(self) -> pl.LazyFrame:
        if self._model.info.traits.is_boosted:
            return work_of_boosting(self._model.trees)
        return work_of_members(front_of(member)._work() for member in self._member_models())

    def __str__(self) -> str:
        return ensemble_text(self._model)


class NoNodesError(OptionError, AttributeError):
    """An ensemble of rule sets was asked for its `nodes`.

    It is an AttributeError too, so that `hasattr` and a notebook's completion work.
    """


AnyFitted = Tree | RuleSet | Ensemble


def load(path: str | os.PathLike[str], *, storage_options: StorageOptions | None = None) -> AnyFitted:
    """Open a file written by `save`. It is checked in full, and nothing in it is run."""
    return front_of(files.load(path, storage_options))


def import_model(
    model: Any,
    *,
    features: Sequence[str] | Mapping[str, Iterable[Any] | None] | None = None,
    target: str = "target",
    storage_options: StorageOptions | None = None,
) -> Tree | Ensemble:
    """A model of LightGBM, XGBoost, scikit-learn or Treelite, or a file of the first two, as pltree's own.

    Args:
        features: The columns' names in order, by default those that the model knows. As a dict, it also
            gives each column's categories in the order of their codes, or None for a number.
        target: The name of the column that `evaluate` and its kin compare the predictions with.
    """
    import_extra("treelite", "treelite")
    from pltree.export.interchange.importing import import_model

    return cast(Tree | Ensemble, front_of(import_model(model, features, target, storage_options)))


def front_of(model: Model) -> AnyFitted:
    """The public `Tree`, `RuleSet` or `Ensemble` that wraps a model."""
    fronts: dict[str, Any] = {NodeTable.kind: Tree, RuleTable.kind: RuleSet, Combination.kind: Ensemble}
    return cast(AnyFitted, fronts[model.kind](model))
