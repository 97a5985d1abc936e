"""pltree's learners as scikit-learn estimators."""

# ruff: noqa: E402  (A missing extra must be named before anything is imported from it.)

import dataclasses
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import polars as pl
import pyarrow as pa

from pltree.errors import OptionError, SchemaError, import_extra, listed

import_extra("sklearn", "sklearn")

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pltree.dataset.columns import check_columns
from pltree.dataset.conversions import as_fitted
from pltree.dataset.roles import RoleNames
from pltree.dataset.unicode_forms import other_forms
from pltree.expressions import is_text
from pltree.io.opening import FrameSource
from pltree.io.pandas import PandasSource, as_labels, is_pandas
from pltree.io.source import Source
from pltree.learners.base import Learner
from pltree.learners.cart.learner import CART, CARTRegressor

__all__ = ["TreeClassifier", "TreeRegressor"]

_OPTION = "learner__"


class _TreeEstimator(BaseEstimator):  # type: ignore[misc]
    _default: Learner[Any]
    # After a fit on pandas: by column, the text that stands for each value of a category.
    _labels: Mapping[str, Mapping[Any, str]] = {}

    def __init__(self, learner: Learner[Any] | None = None, *, categorical: Sequence[str] = ()) -> None:
        self.learner = learner
        self.categorical = categorical

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and with `deep` each of the learner's options as `learner__<option>`."""
        params: dict[str, Any] = super().get_params(deep=False)
        learner = self._default if self.learner is None else self.learner
        if deep and isinstance(learner, Learner):
            params |= {_OPTION + f.name: getattr(learner, f.name) for f in dataclasses.fields(learner)}
        return params

    def set_params(self, **params: Any) -> Self:
        """A learner is frozen, so setting one of its options puts a changed copy in its place."""
        super().set_params(**{name: value for name, value in params.items() if not name.startswith(_OPTION)})
        now = {name: value for name, value in self.get_params().items() if name.startswith(_OPTION)}
        changes = {}
        for name, value in params.items():
            if name.startswith(_OPTION) and name not in now:
                raise OptionError(f"{name!r} is not among this learner's options: {', '.join(now)}.")
            if name in now and value is not now[name]:
                changes[name.removeprefix(_OPTION)] = value
        if changes:
            self.learner = dataclasses.replace(self._learner(), **changes)
        return self

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """`tree_.feature_importance()` in the order of the columns."""
        check_is_fitted(self)
        importance = dict(self.tree_.feature_importance().select("feature", "importance").rows())
        return np.array([importance.get(name, 0.0) for name in self._names()])

    def apply(self, X: Any) -> NDArray[np.int64]:
        """The `node_id` of the leaf that each row reaches. An ensemble has a column for each tree."""
        frame, model = self._frame(X), self.tree_._model
        if model.members[0].kind != "tree":
            raise OptionError("A rule set has no leaves. Use tree_.fired() for the rules that cover a row.")
        leaves = [
            frame.select(dataclasses.replace(tree).leaf_id()).to_series().to_numpy() for tree in model.members
        ]
        return np.array(leaves[0]) if model.kind == "tree" else np.column_stack(leaves)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learner(self) -> Learner[Any]:
        learner = self._default if self.learner is None else self.learner
        wants_numbers = self._default._encoding_options().regression
        if not isinstance(learner, Learner) or learner._encoding_options().regression != wants_numbers:
            raise OptionError(
                f"{type(self).__name__} takes a learner such as pltree.{type(self._default).__name__}(), "
                f"not {learner!r}."
            )
        return learner

    def _grow(self, X: Any, y: NDArray[Any], sample_weight: ArrayLike | None) -> Self:
        learner, source = self._learner(), self._source(X, reset=True)
        self._labels = source.labels if isinstance(source, PandasSource) else {}
        target, weight = _unused_name("target", self._names()), None
        names = RoleNames(target, categorical=self.categorical).with_categories_of(source)
        # The learner names every column that it cannot use, before any is converted.
        learner._roles(pl.Schema({**source.schema, target: pl.Int8()}), names)
        frame = source.lazy().collect()
        check_consistent_length(frame, y)
        frame.insert_column(frame.width, pl.Series(target, y.tolist() if y.dtype == object else y))
        if sample_weight is not None:
            weight = _unused_name("weight", frame.columns)
            frame.insert_column(frame.width, pl.Series(weight, _weights(sample_weight, y)))
        self.tree_ = learner.fit(frame, target, categorical=names.categorical, weight=weight)
        return self

    def _frame(self, X: Any) -> pl.DataFrame:
        """The columns that the tree tests, or if none, one that gives the number of rows."""
        check_is_fitted(self)
        source, features = self._source(X, reset=False), self.tree_._model.tested_features
        source = as_fitted(source, features)
        check_columns(features, source.schema)
        return source.lazy([feature.name for feature in features] or self._names()[:1]).collect()

    def _source(self, X: Any, *, reset: bool) -> Source:
        """`X` as a source. Frames keep their types, so that text and dates need no encoder."""
        labels = {} if reset else self._labels
        if isinstance(X, pl.DataFrame) or is_pandas(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if is_pandas(X):
                frame = X.set_axis(self._names(), axis=1).reset_index(drop=True)
                for name, own in labels.items():
                    frame[name] = as_labels(frame[name], own)
                return PandasSource(frame)
            return FrameSource(pl.DataFrame(dict(zip(self._names(), X, strict=True))))
        has_objects = isinstance(X, list | tuple | np.ndarray) and np.asarray(X).dtype.kind in "OU"
        array = validate_data(
            self, X, reset=reset, dtype=object if has_objects else "numeric", ensure_all_finite=False
        )
        trained = {} if reset else {each.name: each.dtype for each in self.tree_._model.info.features}
        columns = {
            name: pl.Series(pa.array(as_labels(values, labels[name])))
            if name in labels
            else _column(values, trained.get(name), is_array=isinstance(X, np.ndarray))
            for name, values in zip(self._names(), array.T, strict=True)
        }
        if mixed := [name for name, column in columns.items() if column is None]:
            raise SchemaError(f"Types are mixed in {listed(mixed)}. Convert to numbers or to text.")
        return FrameSource(pl.DataFrame(columns))

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", (f"x{i}" for i in range(self.n_features_in_))))


class TreeClassifier(ClassifierMixin, _TreeEstimator):  # type: ignore[misc]
    """A classifier grown by `learner`, which is `CART()` by default. The fitted model is `tree_`.

    `categorical` names the columns whose whole numbers are labels. An array's columns are x0, x1 and so on.
    """

    _default = CART()

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        labels = _checked_vector(y, "y", None)
        check_classification_targets(labels)
        self._grow(X, labels, sample_weight)
        self.classes_ = np.unique(self._in_known_forms(labels))
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        predicted = self._frame(X).select(self.tree_.predict()).to_series()
        return predicted.to_numpy().astype(self.classes_.dtype)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """One column for each of `classes_`, even one whose rows all had no weight."""
        known = self._frame(X).select(self.tree_.predict_proba()).unnest("proba")
        proba = np.zeros((known.height, len(self.classes_)))
        proba[:, np.searchsorted(self.classes_, np.asarray(self.tree_.classes))] = known.to_numpy()
        return proba

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The natural logarithm of `predict_proba`, which is minus infinity for a class with no chance."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, with both Unicode forms of a class as one."""
        check_is_fitted(self)
        return float(super().score(X, self._in_known_forms(y), sample_weight))

    def _in_known_forms(self, labels: Any) -> Any:
        for form, label in other_forms(self.tree_.classes).items():
            if (is_form := np.asarray(labels) == form).any():
                labels = np.where(is_form, label, labels)
        return labels


class TreeRegressor(RegressorMixin, _TreeEstimator):  # type: ignore[misc]
    """A regressor grown by `learner`, by default `CARTRegressor()`. It is used as `TreeClassifier` is."""

    _default = CARTRegressor()

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        return self._grow(X, _checked_vector(y, "y", np.float64), sample_weight)

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._frame(X).select(self.tree_.predict()).to_series().to_numpy(writable=True)


def _column(values: NDArray[Any], trained: pl.DataType | None, *, is_array: bool) -> pl.Series | None:
    """A column of an array as a Series, or None if it mixes text with other things.

    An array has lost its columns' own types, so after a fit the `trained` type is restored.
    """
    if values.dtype != object:
        numbers = pl.Series(values)
        if trained is None or trained.is_numeric() or (trained == pl.Date and numbers.dtype == pl.Datetime):
            return numbers
        numbers = numbers.fill_nan(None) if numbers.dtype.is_float() else numbers
        return numbers.cast(pl.String if is_text(trained) else trained)
    not_numbers = None
    if trained is None or trained.is_float():
        try:
            return pl.Series(values.astype(np.float64))
        except (ValueError, TypeError) as error:
            not_numbers = error
    try:
        array = pa.array(values, from_pandas=True)
    except pa.ArrowException:
        if any(hasattr(value, "start_time") for value in values):  # A period of pandas is read as its start.
            starts = np.array([getattr(value, "start_time", value) for value in values], dtype=object)
            return _column(starts, trained, is_array=is_array)
        if isinstance(not_numbers, TypeError):  # scikit-learn expects a TypeError for, say, a dict.
            raise not_numbers from None
        array = None
    column = None if array is None else pl.Series(array)
    found = pl.Object() if column is None else column.dtype
    if trained is not None and is_text(trained) and found not in (pl.String, pl.Binary):
        # pandas gives the values of a category as they were, and the tree knows them by their text.
        return pl.Series([None if _is_missing(value) else str(value) for value in values], dtype=pl.String)
    if column is None or not is_array or not isinstance(trained, pl.Datetime | pl.Duration):
        return column
    # In an array of objects, polars gives nanoseconds as integers, and zoned times in UTC with no zone.
    if found.is_integer() and trained.time_unit == "ns":
        return column.cast(trained)
    is_naive = isinstance(found, pl.Datetime) and found.time_zone is None
    return column.dt.replace_time_zone("UTC") if is_naive and getattr(trained, "time_zone", None) else column


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def _weights(sample_weight: ArrayLike, y: NDArray[Any]) -> NDArray[np.float64]:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(y), sample_weight)
    weights = _checked_vector(sample_weight, "sample_weight", np.float64)
    check_consistent_length(y, weights)
    return weights


def _checked_vector(values: ArrayLike | None, name: str, dtype: type | None) -> NDArray[Any]:
    column = column_or_1d(values, warn=True, input_name=name)
    checked: NDArray[Any] = check_array(column, dtype=dtype, ensure_2d=False, input_name=name)
    return checked


def _unused_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name
