"""What every source of rows can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from pltree.io.files import reading
from pltree.io.parts import NewPath, Part
from pltree.io.spooling import spool

_BATCH_VALUES = 2**20


class Source(ABC):
    schema: pl.Schema
    categorical: frozenset[str] = frozenset()  # Columns of numbers that the data itself calls categories.

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """One pass over `columns`, in memory that does not grow with the number of rows."""

    def read_as(self, dtypes: Mapping[str, pl.DataType]) -> None:  # noqa: B027
        """Say which types these columns are known to have, before any rows are read.

        CSV cells and partition keys have no types of their own, so 01001 is then read as text or as a number
        accordingly. Columns that are stored with a type keep it.
        """

    def lazy(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """A plan that streams `columns`, or all of them."""
        names = list(self.schema if columns is None else columns)

        def scan(
            projected: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            for batch in self.batches(projected or names):
                if n_rows is not None:
                    batch = batch.head(n_rows)
                    n_rows -= batch.height
                yield batch if predicate is None else batch.filter(predicate)
                if n_rows == 0:
                    return

        return register_io_source(scan, schema={name: self.schema[name] for name in names}, is_pure=True)

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        """Every row once, in non-empty parts of about `part_rows`, holding at most `memory` bytes."""
        with reading():
            return spool(self.batches, columns, part_rows=part_rows, memory=memory, scratch=scratch)


def is_unnamed_index(name: str) -> bool:
    """Whether this is a name under which pandas or Dask stores an unnamed index, which is no feature."""
    return name.startswith("__index_level_") or name == "__null_dask_index__"


def batch_rows(columns: Sequence[str]) -> int:
    return max(1024, min(65536, _BATCH_VALUES // len(columns)))


def project(plan: pl.LazyFrame, columns: Sequence[str] | None) -> pl.LazyFrame:
    return plan if columns is None else plan.select(cs.by_name(columns))


def plan_batches(plan: pl.LazyFrame, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    return project(plan, columns).collect_batches(chunk_size=batch_rows(columns), engine="streaming")
