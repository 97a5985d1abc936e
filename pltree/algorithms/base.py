"""What all learners share: `fit`, which reads the data once and runs the growth loop with their rule."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import polars as pl

from pltree.algorithms.options import check_whole, is_number, is_whole
from pltree.dataset.encode import EncodingOptions
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import Training, load
from pltree.dataset.roles import Columns, Roles, resolve_roles
from pltree.engine.grow import Report, Rule, grow
from pltree.engine.table import to_model
from pltree.nodes.model import Impurity, Model, TreeInfo, Unmatched
from pltree.runtime.budget import plan_budget
from pltree.runtime.progress import progress_line
from pltree.runtime.shards import Scratch
from pltree.sources.opening import Data, open_source, reading
from pltree.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """A frozen set of options, checked when it is made."""

    max_depth: int | None = None

    _unmatched: ClassVar[Unmatched] = "stop"

    def __post_init__(self) -> None:
        check_whole(self, "max_depth", 0, optional=True)

    def fit(
        self,
        data: Data,
        target: str,
        *,
        features: Columns | None = None,
        categorical: Columns = (),
        weight: str | None = None,
        memory_limit: int | str | None = None,
        temp_dir: str | os.PathLike[str] | None = None,
        client: Any = None,
        progress: bool | None = None,
    ) -> Tree:
        """Grow a tree that predicts the column `target`.

        Args:
            data: A frame, eager or lazy; a path, folder or glob (Parquet, IPC, CSV); or an Arrow stream.
            features: Names or a selector. By default, every column but the target and the weight.
            categorical: Integer columns to treat as labels.
            weight: A column of row weights.
            memory_limit: Bytes, or text such as "1GB". By default, half the available memory.
            temp_dir: Where rows that do not fit the limit are kept during the fit.
            client: A `dask.distributed.Client`, whose workers then read and keep the rows.
            progress: Whether to show progress. By default, for a slow fit in a terminal or notebook.
        """
        source = open_source(data)
        roles = self._roles(source.schema, target, features, categorical, weight)
        budget = plan_budget(memory_limit, len(roles.columns))
        with Scratch(temp_dir) as scratch, progress_line(progress) as report:
            with reading():
                training = load(source, roles, self._encoding_options(), budget, scratch, client)
            return Tree(self._learn(training, self._info(roles, training.encoding.classes), report))

    def candidate_splits(
        self,
        data: Data,
        target: str,
        *,
        features: Columns | None = None,
        categorical: Columns = (),
        weight: str | None = None,
    ) -> pl.LazyFrame:
        """The split search of a node that holds all of `data`: one row for each candidate, with its score."""
        source = open_source(data)
        roles = self._roles(source.schema, target, features, categorical, weight)
        return self._candidates(source.lazy(roles.columns), roles)

    @abstractmethod
    def _rule(self, encoding: Encoding) -> Rule:
        """The criterion, the kind of split and when to stop."""

    @abstractmethod
    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame: ...

    def _learn(self, training: Training, info: TreeInfo, report: Report | None) -> Model:
        return to_model(grow(training, self._rule(training.encoding), report), training.encoding, info)

    def _roles(
        self,
        schema: pl.Schema,
        target: str,
        features: Columns | None,
        categorical: Columns,
        weight: str | None,
    ) -> Roles:
        return resolve_roles(schema, target, features=features, categorical=categorical, weight=weight)

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions()

    def _impurity(self) -> Impurity:
        return "entropy"

    def _info(self, roles: Roles, classes: pl.Series | None) -> TreeInfo:
        options = {option.name: _plain(getattr(self, option.name)) for option in fields(self)}
        name, impurity = type(self).__name__, self._impurity()
        return TreeInfo(
            roles.target,
            roles.target_dtype,
            classes,
            roles.features,
            name,
            options,
            impurity,
            self._unmatched,
        )


def _plain(option: Any) -> Any:
    """An option in JSON's own types, as it will come back from a saved file."""
    if isinstance(option, Mapping):
        return {str(key): _plain(value) for key, value in option.items()}
    return int(option) if is_whole(option) else float(option) if is_number(option) else option
