"""From whatever a user passes as data (a frame, a plan, paths or an Arrow stream) to a `Source`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from pltree.errors import DataError, OptionError
from pltree.forks import refuse_if_forked
from pltree.io.arrow import StreamSource
from pltree.io.buckets import Connect, StorageOptions, connector
from pltree.io.csv.options import CsvOptions
from pltree.io.csv.source import CsvSource
from pltree.io.delta import DeltaSource
from pltree.io.files import downloaded, reading
from pltree.io.formats import format_of
from pltree.io.ipc import IpcSource
from pltree.io.lakes import is_delta_table
from pltree.io.listing import expand_home, file_at, find_files
from pltree.io.pandas import PandasSource, is_pandas
from pltree.io.parquet import ParquetSource
from pltree.io.parts import FramePart, NewPath, Part
from pltree.io.plans import PlanSource
from pltree.io.source import Source, batch_rows, project
from pltree.io.writing import PathLike

__all__ = ["Data", "Source", "open_source", "reading"]


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data: TypeAlias = pl.DataFrame | pl.LazyFrame | PathLike | Sequence[PathLike] | ArrowStream | Source


def open_source(
    data: Data,
    csv_options: CsvOptions | None = None,
    *,
    storage_options: StorageOptions | None = None,
    temp_dir: PathLike | None = None,
) -> Source:
    """Find the schema of `data`. No plan is executed, and only CSV is read through, for its types.

    CSV, IPC and small Parquet files in a bucket are downloaded to `temp_dir` now.
    """
    refuse_if_forked()
    if isinstance(data, Source):
        return data
    if paths := paths_in(data):
        return _open_files(paths, csv_options or CsvOptions(), connector(storage_options), temp_dir)
    if storage_options:
        raise OptionError(f"storage_options= is for paths, and has no effect on a {type(data).__name__}.")
    if isinstance(data, pl.DataFrame):
        return FrameSource(data)
    if isinstance(data, pl.LazyFrame):
        return PlanSource(data)
    if is_pandas(data):
        return PandasSource(data)
    if hasattr(data, "__arrow_c_stream__"):
        return StreamSource(data)
    raise DataError(
        f"Cannot read data from this {type(data).__name__}. Pass a DataFrame, a LazyFrame, "
        "a path, folder or glob, or an object with an Arrow stream interface."
    )


def paths_in(data: object) -> Sequence[PathLike]:
    """The paths that `data` consists of, or none if it is anything else."""
    paths: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return paths if all(isinstance(path, str | os.PathLike) for path in paths) else []


def _open_files(
    paths: Sequence[PathLike], csv_options: CsvOptions, connect: Connect, temp_dir: PathLike | None
) -> Source:
    bucket = connect(first := expand_home(os.fspath(paths[0])))
    with reading(first):
        # Keys that may fetch a file need not be allowed to list anything, so a file is ruled out first.
        if len(paths) == 1 and not file_at(first, bucket) and is_delta_table(first, bucket):
            return DeltaSource(first if bucket else str(Path(first).resolve()), bucket)
    files = find_files(paths, connect)
    match format_of(files):
        case "parquet":
            return ParquetSource(files, temp_dir)
        case "ipc":
            return IpcSource(downloaded(files, temp_dir))
        case "csv":
            return CsvSource(downloaded(files, temp_dir), csv_options)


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
