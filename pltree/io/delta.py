"""The live rows of a Delta Lake table, always as `deltalake` itself reads them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from pltree.errors import DataError, PltreeError, import_extra
from pltree.io.arrow import arrow_batches, check_readable, polars_schema
from pltree.io.buckets import Bucket
from pltree.io.listing import file_at
from pltree.io.parquet import read_footer
from pltree.io.parts import NewPath, Part, bytes_per_row
from pltree.io.source import Source
from pltree.io.spooling import check_room

# With one partition the rows come in the same order each time, and only one row group is held.
_SESSION = {"datafusion.execution.target_partitions": "1"}
_ENGINE_BYTES = 60_000_000  # As measured: what deltalake holds besides two stored row groups.


class DeltaSource(Source):
    def __init__(self, path: str, bucket: Bucket | None) -> None:
        self._deltalake = import_extra("deltalake", "delta")
        self._path, self._bucket = path, bucket
        with self._reading():
            self._table = self._deltalake.DeltaTable(path, storage_options=bucket.options if bucket else None)
            self.schema = pl.Schema(polars_schema(pa.schema(self._table.schema().to_arrow())))

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        check_readable(self.schema, columns)
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
        with self._reading():
            query = self._deltalake.QueryBuilder(_SESSION).register("live", self._table)
            # pyarrow lets other threads run while it waits for a batch. deltalake's iterator does not.
            for batch in pa.RecordBatchReader.from_stream(query.execute(f"SELECT {names} FROM live")):
                for rows in arrow_batches(batch, columns):
                    # Partition columns come as dictionaries, which polars takes for Categorical.
                    yield pl.DataFrame([values.cast(self.schema[values.name]) for values in rows])

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        share = bytes_per_row(self.schema[name] for name in columns) / bytes_per_row(self.schema.dtypes())
        cause = f"deltalake reads {self._path} in whole row groups"
        held = _ENGINE_BYTES + 2 * share * self._group_bytes()
        check_room(held, memory, cause, "Rewrite the table with smaller row groups")
        return super().parts(columns, part_rows=part_rows, memory=memory, scratch=scratch)

    def _group_bytes(self) -> float:
        """The stored size of a row group, judged by the largest file."""
        with self._reading():
            files = pl.DataFrame(self._table.get_add_actions()).top_k(1, by="size_bytes")
        for name, size in files.select("path", "size_bytes").iter_rows():
            # A shallow clone's files lie elsewhere. The whole file is then assumed.
            with suppress(PltreeError):
                if file := file_at(f"{self._path.rstrip('/')}/{unquote(name)}", self._bucket):
                    groups = read_footer(file).group_rows
                    size *= max(groups, default=0) / max(1, sum(groups))
            return float(size)
        return 0

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._bucket.reaching() if self._bucket else nullcontext():
                yield
        except Exception as error:  # deltalake raises classes of its own.
            cause = re.sub(r"\x1b\[\d+m", "", str(error)).partition("\n")[0]  # It colours its messages.
            raise DataError(f"Cannot read the Delta Lake table {self._path}: {cause}") from None
