"""What every model can do, whether it is a node table, a rule table or a combination of several."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import polars as pl

from pltree.dataset.feature import Feature
from pltree.expressions import is_text, look_up
from pltree.forks import refuse_if_forked
from pltree.model.info import ModelInfo
from pltree.model.routing.routes import Routes
from pltree.runtime.kernels import chained


class Summands(NamedTuple):
    """One of a model's answers as a sum: `start`, plus the amount where the row ends in each tree."""

    trees: Sequence[Any]  # Node tables.
    amounts: Sequence[pl.Series]  # For each node of each tree.
    start: float = 0.0
    actual: pl.Expr | None = None  # C5.0's answer, which for a divided row is not quite that sum.


class Model(ABC):
    """Each kind is a frozen dataclass."""

    info: ModelInfo
    kind: ClassVar[str]  # What a message calls it.

    @property
    @abstractmethod
    def test_tables(self) -> Sequence[pl.DataFrame]:
        """Its tests, as one or more tables with a node table's `parent_id`, `feature` and BRANCH_COLUMNS."""

    @property
    @abstractmethod
    def size(self) -> str:
        """Its size in words."""

    @abstractmethod
    def predict_class_id(self) -> pl.Expr:
        """The position of each row's class."""

    @abstractmethod
    def predict_proba(self) -> pl.Expr:
        """A struct with a field for each class."""

    @abstractmethod
    def stored(self) -> tuple[pl.DataFrame, dict[str, Any]]:
        """What a file holds of it: its table, and the fields of the metadata that depend on its kind."""

    def predict(self) -> pl.Expr:
        return look_up(self.info.class_list.cast(self.info.target_dtype), self.predict_class_id())

    def predict_share(self, class_id: int) -> pl.Expr:
        """The probability of one class."""
        # The fields are renamed, since polars would read a class called "*" as a pattern.
        names = list(map(str, range(len(self.info.class_list))))
        return self.predict_proba().struct.rename_fields(names).struct[class_id]

    def summands(self, class_id: int | None) -> Summands:
        """The number that it predicts, or its answer for one class. Only trees have answers of this form."""
        raise NotImplementedError

    def classify(self, rows: pl.DataFrame) -> tuple[pl.Series, list[pl.Series]]:
        """The position of each row's class, and a column of probabilities for each class."""
        class_id, proba = rows.select(class_id=self._class_id, proba=self._proba)
        return class_id, proba.struct.unnest().get_columns()

    @cached_property
    def _class_id(self) -> pl.Expr:
        """The expression is kept, so that it is built once for all the batches that `classify` gets."""
        return self.predict_class_id()

    @cached_property
    def _proba(self) -> pl.Expr:
        return self.predict_proba()

    @property
    def members(self) -> Sequence["Model"]:
        """The tables that it consists of."""
        return (self,)

    @property
    def deciding(self) -> "Model":
        """The model that answers for this one."""
        return self

    @cached_property
    def tested_features(self) -> tuple[Feature, ...]:
        """The features that some test reads. Prediction needs no others."""
        refuse_if_forked()
        tested = set(chained(table["feature"] for table in self.test_tables).unique())
        return tuple(feature for feature in self.info.features if feature.name in tested)

    @cached_property
    def listed_labels(self) -> dict[str, pl.Series]:
        """For each text feature, the labels that any test lists."""
        if not (texts := {feature.name for feature in self.tested_features if is_text(feature.dtype)}):
            return {}
        tested = pl.col("feature").gather("parent_id")
        lists = pl.concat(table.select(tested, "categories").drop_nulls() for table in self.test_tables)
        labels = lists.group_by("feature").agg(pl.col("categories").explode().drop_nulls().unique())
        return {name: own for name, own in zip(*labels, strict=True) if name in texts}

    @cached_property
    def routes(self) -> Routes:
        return Routes.of(self.test_tables, self.tested_features, self.info.unmatched)

    def with_info(self, **changes: Any) -> Self:
        return replace(self, info=replace(self.info, **changes))  # type: ignore[type-var]

    def __getstate__(self) -> dict[str, Any]:
        """What has been cached is left behind, since it can be larger than the model."""
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]
