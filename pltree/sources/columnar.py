"""Parquet and Arrow IPC files, one or many, with the keys of hive-partitioned folders as columns."""

from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.parquet as pq

from pltree.sources.base import Source, arrow_batches, batch_rows, plan_batches, project
from pltree.sources.parts import FilePart, NewPath, Part, spool
from pltree.sources.paths import File, check_same_columns, reading, reading_files

# polars decodes a whole row group at once and maps a whole IPC file. Past these sizes pyarrow streams them.
_LARGE_GROUP_VALUES = 2**23
_LARGE_IPC_BYTES = 2**25

Keys = tuple[tuple[str, pl.DataType, Any], ...]


class ColumnarSource(Source):
    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        schemas = []
        for file in files:
            with reading(file.path):
                schemas.append(self._file_schema(file.path))
            check_same_columns(files[0], schemas[0], file, schemas[-1])
        self._stored = {name: dtype for name, dtype in schemas[0].items() if not is_pandas_index(name)}
        keys = partition_keys(files, self._stored)
        self._keys = {
            file: tuple((key.name, key.dtype, key[index]) for key in keys) for index, file in enumerate(files)
        }
        self.schema = pl.Schema(self._stored | {key.name: key.dtype for key in keys})

    @abstractmethod
    def _file_schema(self, path: Path) -> pl.Schema: ...

    @abstractmethod
    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]: ...

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for file in self.files:
            yield from self._keyed_batches(file, columns)

    def _keyed_batches(self, file: File, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        # One stored column is needed to count the rows, even if only partition keys are asked for.
        stored = [name for name in columns if name in self._stored] or list(self._stored)[:1]
        keys = _literals(self._keys[file])
        wanted = [cs.by_name(name).cast(self.schema[name]) for name in columns]
        with reading_files([file]):
            for batch in self._file_batches(file, stored):
                yield batch.with_columns(keys).select(wanted)


class IpcSource(ColumnarSource):
    def _file_schema(self, path: Path) -> pl.Schema:
        return pl.scan_ipc(path, glob=False, hive_partitioning=False).collect_schema()

    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]:
        if file.size <= _LARGE_IPC_BYTES or not _arrow_can_carry(self._stored):
            yield from plan_batches(pl.scan_ipc(file.path, glob=False, hive_partitioning=False), columns)
            return
        with pa.OSFile(str(file.path)) as stream:
            names = pa.ipc.open_file(stream).schema.names
            options = pa.ipc.IpcReadOptions(included_fields=sorted(map(names.index, columns)))
            reader = pa.ipc.open_file(stream, options=options)
            for index in range(reader.num_record_batches):
                yield from arrow_batches(reader.get_batch(index), columns)


@dataclass
class _Piece:
    """Consecutive row groups of one file."""

    file: File
    keys: Keys
    offset: int
    rows: int
    whole: bool


class ParquetSource(ColumnarSource):
    def __init__(self, files: Sequence[File]) -> None:
        super().__init__(files)
        self._group_rows = {file: self._count_groups(file.path) for file in files}

    def lazy(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        names = list(self.schema if columns is None else columns)
        if any(self._has_large_groups(file, names) for file in self.files):
            return super().lazy(columns)
        return _scan_pieces([self._whole(file) for file in self.files], names)

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        """Whole row groups are left in their files. Files whose groups outgrow a part are spooled."""
        direct, oversized = list[File](), list[File]()
        for file in self.files:
            (oversized if max(self._group_rows[file], default=0) > 1.25 * part_rows else direct).append(file)
        batches = (batch for file in oversized for batch in self._keyed_batches(file, columns))
        return [
            FilePart(
                partial(_scan_pieces, pieces, list(columns)),
                [piece.file for piece in pieces],
                sum(piece.rows for piece in pieces),
            )
            for pieces in self._pack(direct, part_rows)
        ] + spool(batches, part_rows=part_rows, memory=memory, scratch=scratch)

    def _pack(self, files: Sequence[File], part_rows: int) -> Iterator[list[_Piece]]:
        pieces: list[_Piece] = []
        held = 0
        for file in files:
            offset, total = 0, sum(self._group_rows[file])
            for rows in filter(None, self._group_rows[file]):
                if pieces and held + rows > part_rows:
                    yield pieces
                    pieces, held = [], 0
                if not pieces or offset == 0:
                    pieces.append(_Piece(file, self._keys[file], offset, rows=0, whole=False))
                pieces[-1].rows += rows
                pieces[-1].whole = pieces[-1].rows == total
                offset, held = offset + rows, held + rows
        if pieces:
            yield pieces

    def _count_groups(self, path: Path) -> list[int]:
        with reading(path):
            if _arrow_can_carry(self._stored):
                footer = pq.read_metadata(path)
                return [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
            # pyarrow cannot even open this footer. Slices need not fall on the edges of groups to be right.
            rows, step = _scan_parquet([path]).select(pl.len()).collect().item(), 2**17
            return [min(step, rows - start) for start in range(0, rows, step)]

    def _whole(self, file: File) -> _Piece:
        return _Piece(file, self._keys[file], 0, sum(self._group_rows[file]), whole=True)

    def _has_large_groups(self, file: File, columns: Sequence[str]) -> bool:
        return max(self._group_rows[file], default=0) * len(columns) > _LARGE_GROUP_VALUES

    def _file_schema(self, path: Path) -> pl.Schema:
        return _scan_parquet([path]).collect_schema()

    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]:
        if self._has_large_groups(file, columns) and _arrow_can_carry(self._stored):
            with pq.ParquetFile(file.path, buffer_size=2**16, pre_buffer=False) as reader:
                for batch in reader.iter_batches(batch_rows(columns), columns=columns):
                    yield from arrow_batches(batch, columns)
            return
        offset = 0
        for rows in self._group_rows[file]:  # A scan of the whole file would read several groups ahead.
            yield project(_scan_parquet([file.path]).slice(offset, rows), columns).collect()
            offset += rows


def is_pandas_index(name: str) -> bool:
    """The name under which pandas stores row labels, which were no column to their owner."""
    return name.startswith("__index_level_")


def partition_keys(files: Sequence[File], stored: Container[str]) -> list[pl.Series]:
    """For each `key=value` folder that is not a stored column too, its value in each file."""
    found = [dict(folder.split("=", 1) for folder in file.folders if "=" in folder) for file in files]
    for file, keys in zip(files, found, strict=True):
        check_same_columns(files[0], dict.fromkeys(found[0]), file, dict.fromkeys(keys))
    return [
        _typed_key(pl.Series(unquote(name), [unquote(keys[name]) for keys in found], pl.String))
        for name in found[0]
        if unquote(name) not in stored
    ]


def _typed_key(text: pl.Series) -> pl.Series:
    text = text.replace("__HIVE_DEFAULT_PARTITION__", None)
    readings = [
        text.cast(pl.Int64, strict=False),
        text.cast(pl.Float64, strict=False),
        text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None),
        text.str.to_date("%Y-%m-%d", strict=False),
        text.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
    ]
    return next((typed for typed in readings if typed.null_count() == text.null_count()), text)


def _literals(keys: Keys) -> list[pl.Expr]:
    return [pl.lit(value, dtype).alias(name) for name, dtype, value in keys]


def _arrow_can_carry(schema: dict[str, pl.DataType]) -> bool:
    return not any(dtype in (pl.Int128, pl.UInt128) for dtype in schema.values())


def _scan_parquet(paths: list[Path]) -> pl.LazyFrame:
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False)


def _scan_pieces(pieces: Sequence[_Piece], columns: Sequence[str]) -> pl.LazyFrame:
    scans = []
    for (keys, whole), neighbours in groupby(pieces, lambda piece: (piece.keys, piece.whole)):
        if whole:
            plans = [_scan_parquet([piece.file.path for piece in neighbours])]
        else:
            plans = [_scan_parquet([piece.file.path]).slice(piece.offset, piece.rows) for piece in neighbours]
        scans += [project(plan.with_columns(_literals(keys)), columns) for plan in plans]
    return pl.concat(scans)
