"""How a user asks for rows to be assigned to folds: one by one, by group, or in order of time."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.columns import finite_times
from pltree.dataset.copies import KeyedRows
from pltree.dataset.dataset import Dataset
from pltree.dataset.fingerprints import fingerprints
from pltree.dataset.folds import Folds, folds_by_key, folds_by_time
from pltree.dataset.ordinals import ordinal_dtype, ordinals
from pltree.dataset.roles import ColumnNames, RowKey, column_names, dtype_of
from pltree.errors import DataError, OptionError, SchemaError, is_whole, listed, refusal, warn
from pltree.expressions import column


@dataclass(frozen=True)
class FoldAssignment:
    stratify: bool | None = None  # None stratifies, unless the folds go by time.
    groups: ColumnNames | None = None
    time: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not is_whole(self.seed) or not 0 <= self.seed < 2**64:
            raise refusal("seed", self.seed, "a whole number from 0 to 2**64 - 1")
        object.__setattr__(self, "seed", int(self.seed))
        if not isinstance(self.stratify, bool | None):
            raise OptionError(
                f"stratify must be True or False, not a {type(self.stratify).__name__}. "
                "It goes by the target."
            )
        if self.time is not None and (self.groups is not None or self.stratify):
            other = "stratify=" if self.groups is None else "groups="
            raise OptionError(f"With time=, a row's time alone decides its fold. Leave out time= or {other}.")

    @property
    def has_key(self) -> bool:
        return self.groups is not None or self.time is not None

    def key(self, schema: pl.Schema) -> RowKey | None:
        """What decides a row's fold: its time, or a fingerprint of its group. None if neither was named."""
        if self.time is not None:
            dtype = dtype_of(schema, self.time, "time")
            if not (dtype.is_temporal() or dtype.is_numeric()):
                raise SchemaError(
                    f"The time {self.time!r} has type {dtype}. It must hold dates, times or numbers."
                )
            values = finite_times(column(self.time), dtype)
            return RowKey((self.time,), ordinals(values, dtype, ordinal_dtype([dtype])))
        if self.groups is None:
            return None
        if not (names := column_names(schema, self.groups, "groups", "group column")):
            raise OptionError("groups= names no column. Name those whose values say which rows are alike.")
        if unusable := [name for name in names if schema[name] in (pl.Object, pl.Unknown)]:
            raise SchemaError(f"Rows cannot be grouped by {listed(unusable)}. Convert to numbers or text.")
        groups = pl.struct(column(name) for name in names)
        return RowKey(tuple(names), groups.map_batches(fingerprints, pl.UInt64, is_elementwise=True))

    def assign(self, dataset: Dataset, count: int) -> Folds:
        """Assign the rows to `count` folds, or to fewer if there are too few rows, groups or times."""
        if self.time is not None:
            return folds_by_time(dataset, count, self.time)
        if self.groups is None:
            keyed = KeyedRows.of(dataset)
            dataset = keyed.dataset
            if keyed.is_doubtful:
                warn(
                    "Nearly every row recurs many times. New rows are taken to repeat these too. If they are "
                    "copies, the validated loss is too low and the tree too large: remove them, or keep them "
                    "in one fold with groups=, which may be polars.selectors.all()."
                )
        folds = folds_by_key(dataset, count, stratify=self.stratify is not False, seed=self.seed)
        if self.groups is not None and not folds.count:
            raise DataError("All the rows are in one group, so none can be held out. Name other groups=.")
        return folds
