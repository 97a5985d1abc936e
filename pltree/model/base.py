"""What every model can do, whether it is a node table, a rule table or a combination of several."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import polars as pl

from pltree.dataset.feature import Feature, declared_labels, is_ordered
from pltree.expressions import is_text, look_up
from pltree.forks import refuse_if_forked
from pltree.model.info import ModelInfo
from pltree.model.routing.routes import NODES_TOGETHER, TEST_COLUMNS, Routes
from pltree.runtime.kernels import chained
from pltree.runtime.runs import in_groups


class Summands(NamedTuple):
    """One of a model's answers as a sum: `start`, plus the amount where the row ends in each tree."""

    trees: Sequence[Any]  # They are NodeTables, a class that this module cannot import.
    amounts: Sequence[pl.Series]  # For each tree, a column with the amount at each of its nodes.
    start: float = 0.0
    # The answer itself, where it can differ from that sum, as C5.0's does for a divided row.
    actual: pl.Expr | None = None


class Model(ABC):
    """A node table, a rule table or a combination of either. Each subclass is a frozen dataclass."""

    info: ModelInfo
    kind: ClassVar[str]  # What messages call this kind of model.

    @abstractmethod
    def test_tables(self, *columns: str) -> Iterator[pl.DataFrame]:
        """For each member, its tests in some of a node table's `parent_id`, `feature` and BRANCH_COLUMNS."""

    @property
    @abstractmethod
    def size(self) -> str:
        """The size of the model in words, such as "12 rules"."""

    @abstractmethod
    def predict_class_id(self) -> pl.Expr:
        """The position of each row's class."""

    @abstractmethod
    def predict_proba(self) -> pl.Expr:
        """A struct with a field for each class."""

    @abstractmethod
    def stored(self) -> tuple[Iterator[pl.DataFrame], dict[str, Any]]:
        """What a file holds: the model's table in pieces, and the metadata that depends on its kind."""

    def predict(self) -> pl.Expr:
        return look_up(self.info.class_list.cast(self.info.target_dtype), self.predict_class_id())

    def predict_share(self, class_id: int) -> pl.Expr:
        """The probability of one class."""
        # The fields are renamed, since polars would read a class called "*" as a pattern.
        names = list(map(str, range(len(self.info.class_list))))
        return self.predict_proba().struct.rename_fields(names).struct[class_id]

    def summands(self, class_id: int | None) -> Summands:
        """The predicted number, or the answer for one class, as a sum over trees. Rule sets have none."""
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
        """The trees or rule sets that the model consists of. A single one is its own only member."""
        return (self,)

    @property
    def deciding(self) -> "Model":
        """The model that answers for this one: itself, except in a `Vote` of a single member."""
        return self

    @cached_property
    def tested_features(self) -> tuple[Feature, ...]:
        """The features that some test reads. Prediction needs no others."""
        refuse_if_forked()
        groups = in_groups(self.test_tables("feature"), NODES_TOGETHER)
        tested = {name for tables in groups for name in chained(each["feature"] for each in tables).unique()}
        return tuple(feature for feature in self.info.features if feature.name in tested)

    @cached_property
    def listed_labels(self) -> dict[str, pl.Series]:
        """For each text feature, the labels that any test lists."""
        return self._labels_of({feature.name for feature in self.tested_features if is_text(feature.dtype)})

    def categories(self) -> dict[str, list[str]]:
        """For each feature that has labels, the sorted ones that its type declares or that any test lists."""
        labelled = [feature for feature in self.info.features if not is_ordered(feature)]
        listed = {name: list(own) for name, own in self._labels_of({each.name for each in labelled}).items()}
        return {
            each.name: sorted(
                declared_labels(each.dtype) or listed.get(each.name, []),
                key=Decimal if each.dtype.is_numeric() else str,
            )
            for each in labelled
        }

    def _labels_of(self, features: set[str]) -> dict[str, pl.Series]:
        if not features:
            return {}
        tested = pl.col("feature").gather("parent_id")

        def labels_of(tables: list[pl.DataFrame]) -> pl.DataFrame:
            lists = pl.concat(table.select(tested, "categories").drop_nulls() for table in tables)
            return lists.explode("categories").unique()

        groups = in_groups(self.test_tables("parent_id", "feature", "categories"), NODES_TOGETHER)
        labels = (
            pl.concat(map(labels_of, groups))
            .group_by("feature")
            .agg(pl.col("categories").drop_nulls().unique())
        )
        return {name: own for name, own in zip(*labels, strict=True) if name in features}

    @cached_property
    def routes(self) -> Routes:
        return Routes.of(self.test_tables(*TEST_COLUMNS), self.tested_features, self.info.unmatched)

    def with_info(self, **changes: Any) -> Self:
        """A copy with these fields of its `info` changed."""
        return replace(self, info=replace(self.info, **changes))  # type: ignore[type-var]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the cached properties, since they can be larger than the model."""
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]
