"""What a tree, a rule set and an ensemble can all do."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar, cast

import polars as pl
import pyarrow as pa

from pltree.analysis.evaluation import ClassificationScores, RegressionScores, evaluate
from pltree.analysis.importance import feature_importance
from pltree.analysis.transform import transform
from pltree.buckets import StorageOptions
from pltree.export.sql_votes import votes_to_sql
from pltree.export.text import headline, to_text
from pltree.models import storage
from pltree.models.kinds import AnyModel, predict, predict_proba
from pltree.sources.opening import Data, open_source

Frame = TypeVar("Frame")  # A DataFrame or LazyFrame of polars, or a DataFrame of pandas.
Kind = TypeVar("Kind", bound=AnyModel)


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(Generic[Kind]):
    _model: Kind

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
        return predict(self._model)

    def predict_proba(self) -> pl.Expr:
        """An expression named `proba`: a struct with each class's probability."""
        return predict_proba(self._model)

    def transform(self, frame: Frame) -> Frame:
        """The frame with `prediction` added: eager, lazy or pandas, as given. Columns are checked at once."""
        return cast(Frame, transform(self._model, frame))

    def feature_importance(self) -> pl.DataFrame:
        """Each `feature`'s share of the model's work, `importance`, and its `n_splits`. Largest first."""
        return feature_importance(self._model)

    def evaluate(
        self, data: Data, *, weight: str | None = None, storage_options: StorageOptions | None = None
    ) -> ClassificationScores | RegressionScores:
        """Scores in one pass: `accuracy`, `log_loss` and `confusion`; or `rmse`, `mae` and `r2`."""
        return evaluate(self._model, open_source(data, storage_options=storage_options), weight=weight)

    def save(self, path: str | os.PathLike[str], *, storage_options: StorageOptions | None = None) -> None:
        """Write the model as one Parquet file for `pltree.load`. A failure leaves `path` as it was."""
        storage.save(self._model, path, storage_options)

    def __str__(self) -> str:
        return to_text(self._model)

    def __repr__(self) -> str:
        return f"<{headline(self._model)}>"

    def __reduce__(self) -> tuple[type[Self], tuple[Kind]]:
        return type(self), (self._model,)


@dataclass(frozen=True, eq=False, repr=False)
class Voting(Fitted[Kind]):
    """A model whose rules or members vote on each row."""

    @cached_property
    def table(self) -> pa.Table:
        """The model itself: a row for each rule, or the members' tables with a `tree_id` or a `set_id`."""
        return storage.to_arrow(self._model)

    def to_sql(
        self,
        dialect: str = "duckdb",
        *,
        output: Literal["prediction", "proba"] = "prediction",
        label: object = None,
    ) -> str:
        """One SQL expression for the prediction, or for the probability of the class `label`."""
        return votes_to_sql(self._model, dialect, output=output, label=label)
