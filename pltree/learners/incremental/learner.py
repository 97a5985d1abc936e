"""ID4 and ID5R: ID3's kind of tree, from rows that arrive in batches."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pltree.dataset.roles import ColumnNames, RoleNames, Roles, in_role_types
from pltree.engine.objectives.classes import Entropy
from pltree.engine.output.table import to_model
from pltree.errors import DataError, ModelFileError, OptionError
from pltree.io.buckets import StorageOptions
from pltree.io.opening import Data, Source, open_source
from pltree.learners.id3 import ID3
from pltree.learners.incremental import storage
from pltree.learners.incremental.batch import as_known, check_batch, read_batch
from pltree.learners.incremental.state import State, to_grown
from pltree.learners.incremental.update import UpdateRule, update
from pltree.learners.option_names import checking_names
from pltree.model.info import Traits
from pltree.model.storage.tree_checks import check_trees
from pltree.models import Tree


@dataclass(frozen=True, kw_only=True)
class IncrementalLearner(ID3):
    """A learner that can `start` a growing tree. Its `fit` takes all rows at once, and gives ID3's tree."""

    @checking_names
    def start(
        self,
        target: str,
        *,
        features: ColumnNames | None = None,
        exclude: ColumnNames = (),
        categorical: ColumnNames = (),
        ordinal: ColumnNames = (),
        weight: str | None = None,
    ) -> "GrowingTree":
        """A tree that has seen no rows yet. The options are `fit`'s, and are applied to the first batch."""
        features, exclude, categorical, ordinal = map(_copy_names, (features, exclude, categorical, ordinal))
        return GrowingTree(self, RoleNames(target, features, exclude, categorical, ordinal, weight))


@dataclass(frozen=True, kw_only=True)
class ID4(IncrementalLearner):
    """Keeps counts but no rows. Where the best feature changes, what was learned below it is forgotten."""

    _traits = Traits(forgets_rows=True)


@dataclass(frozen=True, kw_only=True)
class ID5R(IncrementalLearner):
    """Keeps counts and the distinct rows. After every update its tree is ID3's on all the rows so far."""


class GrowingTree:
    """A tree that `update` changes in place. It comes from `start` or from `pltree.resume`."""

    def __init__(self, learner: IncrementalLearner, names: RoleNames, state: State | None = None) -> None:
        self._learner, self._names = learner, names
        self._state = state
        self._latest: tuple[State, Tree] | None = None

    def update(
        self, data: Data | Mapping[str, Any], *, storage_options: StorageOptions | None = None
    ) -> None:
        """Learn from a batch, of any kind that `fit` takes, or from one row as a dict.

        An update that fails or is interrupted changes nothing.
        """
        source = open_source(
            _one_row(data) if isinstance(data, Mapping) else data, storage_options=storage_options
        )
        if self._state is not None:
            source = as_known(source, self._state.vocabulary)
        roles = self._roles(source)
        if (batch := read_batch(in_role_types(source, roles), roles, self._state)) is None:
            return
        (state, rows), learner = batch, self._learner
        vocabulary = state.vocabulary
        splitter = learner._splitter(Entropy(len(vocabulary.classes)), vocabulary.encoding.is_category)
        rule = UpdateRule(splitter, learner.max_depth, keeps_rows=not learner._traits.forgets_rows)
        self._state = update(state, rows, rule)

    @property
    def tree(self) -> Tree:
        """The tree as it stands. Later updates leave this one as it is."""
        state = self._require_state()
        if self._latest is None or self._latest[0] is not state:
            vocabulary = state.vocabulary
            info = self._learner._info(vocabulary.roles, vocabulary.classes)
            self._latest = state, Tree(to_model(to_grown(state), vocabulary.encoding, info))
        return self._latest[1]

    def save(self, path: str | os.PathLike[str], *, storage_options: StorageOptions | None = None) -> None:
        """Write all that `pltree.resume` needs as one Parquet file. A failure leaves `path` as it was."""
        state = self._require_state()
        info = self._learner._info(state.vocabulary.roles, state.vocabulary.classes)
        storage.save(state, info, path, storage_options)

    def __repr__(self) -> str:
        n_rows = 0 if self._state is None else self._state.totals()[0]
        learner, target = type(self._learner).__name__, self._names.target
        return f"<growing {learner} tree for {target!r}, rows so far: {n_rows:,}>"

    def _require_state(self) -> State:
        if self._state is None:
            weight = self._names.weight
            weighing = "" if weight is None else f" and the weight {weight!r} above zero"
            raise DataError(
                f"There is no tree yet: no rows have come with a target{weighing}. Call update() first."
            )
        return self._state

    def _roles(self, source: Source) -> Roles:
        schema = source.schema
        if self._state is None:
            return self._learner._roles(schema, self._names.with_categories_of(source))
        roles = self._state.vocabulary.roles
        check_batch(roles, schema)
        if untyped := [feature.name for feature in roles.features if feature.dtype == pl.Null]:
            found = self._learner._roles(schema, RoleNames(roles.target, untyped)).features
            typed = {feature.name: feature for feature in found}
            roles = replace(roles, features=tuple(typed.get(each.name, each) for each in roles.features))
        return roles


def resume(path: str | os.PathLike[str], *, storage_options: StorageOptions | None = None) -> GrowingTree:
    """Go on with an ID4 or ID5R tree from the file that its `save` wrote. Nothing in the file is run."""
    try:
        state, info = storage.load(path, storage_options)
        learner = {"ID4": ID4, "ID5R": ID5R}[info.learner](**info.options)
        growing = GrowingTree(learner, RoleNames(info.target), state)
        check_trees(growing.tree._model)
    except (ModelFileError, OptionError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # Three parsers meet arbitrary bytes here.
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(".")[:300]
        raise ModelFileError(
            f"Cannot resume from {os.fspath(path)!r}: {cause}. Give a file written by save()."
        ) from error
    return growing


def _copy_names(columns: Any) -> Any:
    """Copy an iterable of names, since the first update reads them later, and again if it fails."""
    return list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else columns


def _one_row(row: Mapping[str, Any]) -> pl.DataFrame:
    for name, value in row.items():
        if not isinstance(name, str) or isinstance(value, list | tuple | pl.Series):
            raise DataError(
                f"A dict is one row, with a value for each column's name, but {name!r} holds a "
                f"{type(value).__name__}. Pass several rows as pl.DataFrame(data)."
            )
    return pl.DataFrame({name: [value] for name, value in row.items()})
