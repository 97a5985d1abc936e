"""One door for every kind of data: frames, plans, files and Arrow streams."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import polars as pl
import pyarrow as pa

from pltree.errors import DataError, SchemaError
from pltree.sources.base import Source, arrow_batches, batch_rows, plan_batches, project
from pltree.sources.columnar import IpcSource, ParquetSource, is_pandas_index
from pltree.sources.csv import CsvSource
from pltree.sources.csv_layout import CsvOptions
from pltree.sources.parts import FramePart, NewPath, Part
from pltree.sources.paths import PathLike, find_files, format_of, reading

__all__ = ["Data", "Source", "open_source", "reading"]


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data: TypeAlias = pl.DataFrame | pl.LazyFrame | PathLike | Sequence[PathLike] | ArrowStream | Source


def open_source(data: Data, csv_options: CsvOptions | None = None) -> Source:
    """Find the schema of `data`. No plan is executed, and only CSV is read through, for its types."""
    if isinstance(data, Source):
        return data
    if isinstance(data, pl.DataFrame):
        return FrameSource(data)
    if isinstance(data, pl.LazyFrame):
        return PlanSource(data)
    if hasattr(data, "__arrow_c_stream__"):
        return StreamSource(data)
    paths: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError(
            f"Cannot read data from this {type(data).__name__}. Pass a DataFrame, a LazyFrame, "
            "a path, folder or glob, or an object with an Arrow stream interface."
        )
    files = find_files(paths)
    match format_of(files):
        case "parquet":
            return ParquetSource(files)
        case "ipc":
            return IpcSource(files)
        case "csv":
            return CsvSource(files, csv_options or CsvOptions())


class FrameSource(Source):
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame
        self.schema = frame.schema

    def lazy(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return project(self._frame.lazy(), columns)

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._slices(columns, batch_rows(columns))

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        return [FramePart(frame) for frame in self._slices(columns, part_rows)]

    def _slices(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        return pl.DataFrame({name: self._frame.get_column(name) for name in columns}).iter_slices(rows)


class PlanSource(Source):
    def __init__(self, plan: pl.LazyFrame) -> None:
        self._plan = plan
        with reading():
            self.schema = plan.collect_schema()

    def lazy(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return project(self._plan, columns)

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return plan_batches(self._plan, columns)


class StreamSource(Source):
    def __init__(self, data: object) -> None:
        self._data = data
        self._gave_rows = False
        reader = self._open()
        self._unread: pa.RecordBatchReader | None = reader
        names = reader.schema.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise SchemaError(f"The data has two columns named {twice!r}. Rename one.")
        with reading():
            schema = pl.DataFrame(pa.RecordBatch.from_pylist([], reader.schema)).schema
        self.schema = pl.Schema({name: dtype for name, dtype in schema.items() if not is_pandas_index(name)})

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        reader, self._unread = self._unread or self._open(), None
        is_empty = True
        for batch in reader:
            if batch.num_rows:
                is_empty, self._gave_rows = False, True
            yield from arrow_batches(batch, columns)
        if is_empty and self._gave_rows:
            raise DataError("This Arrow stream can be read only once. Pass pl.DataFrame(stream) instead.")

    def _open(self) -> pa.RecordBatchReader:
        try:
            return pa.RecordBatchReader.from_stream(self._data)
        except Exception as error:  # The producer's own code runs here, and raises its own errors.
            raise DataError(f"Cannot read this {type(self._data).__name__} as a table: {error}") from error
