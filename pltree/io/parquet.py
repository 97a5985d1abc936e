"""Parquet files. polars scans small row groups where they lie, and pyarrow gives batches of any file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pltree.io.arrow import arrow_batches, pandas_categories, polars_schema
from pltree.io.buckets import is_url
from pltree.io.files import File, downloaded, for_each_file, reading
from pltree.io.many_files import FilesSource
from pltree.io.parts import FilePart, NewPath, Part
from pltree.io.source import batch_rows, project
from pltree.io.spooling import spool
from pltree.io.writing import PathLike

_LARGE_GROUP_VALUES = 2**23  # polars decodes a whole row group at once.
_SMALL_BYTES = 2**20
_BUFFER_BYTES, _DOWNLOAD_BYTES = 2**16, 2**25  # The first is for each column, and the second for all.
_SLICE_ROWS = 2**17
# As measured: for each column, pyarrow holds a page and a dictionary, both as stored and as decoded.
_MOST_COLUMN_BYTES, _BYTES_PER_VALUE = 3_200_000, 24

# pyarrow would otherwise give JSON an extension type, which cannot be cast to the type that polars gives it.
_reader = partial(
    pq.ParquetFile, pre_buffer=False, arrow_extensions_enabled=False, coerce_int96_timestamp_unit="us"
)
_scan = partial(pl.scan_parquet, glob=False, hive_partitioning=False)


@dataclass(frozen=True)
class Footer:
    dtypes: dict[str, pl.DataType]
    group_rows: list[int]
    categorical: frozenset[str] = frozenset()
    needs_arrow: bool = False
    needs_polars: bool = False

    @property
    def largest_group(self) -> int:
        """The rows in the largest row group."""
        return max(self.group_rows, default=0)


def read_footer(file: File) -> Footer:
    with reading(file.path):
        try:
            with file.open() as stream:
                reader = _reader(stream)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            if is_url(file.path):
                raise
            # pyarrow cannot open a footer with Int128. Slices need not fall on the edges of groups.
            scan = _scan(file.path)
            rows = scan.select(pl.len()).collect().item()
            slices = [min(_SLICE_ROWS, rows - start) for start in range(0, rows, _SLICE_ROWS)]
            return Footer(dict(scan.collect_schema()), slices, needs_polars=True)
        schema, leaves = reader.schema_arrow, list(reader.schema)
        dtypes = polars_schema(schema)
        for leaf in leaves:
            if leaf.converted_type == "INTERVAL":  # pyarrow gives its bytes, and polars panics.
                dtypes[leaf.path if leaf.path in dtypes else leaf.path.partition(".")[0]] = pl.Unknown()
        # polars reads Spark's INT96 times as nanoseconds, which end in the year 2262.
        needs_arrow = (
            is_url(file.path)
            or any(dtype == pl.Unknown for dtype in dtypes.values())
            or any(leaf.physical_type == "INT96" for leaf in leaves)
        )
        if not needs_arrow:
            dtypes = dict(_scan(file.path).collect_schema())
        groups = [reader.metadata.row_group(index).num_rows for index in range(reader.num_row_groups)]
        return Footer(dtypes, groups, pandas_categories(schema, dtypes), needs_arrow)


class _RowGroup(NamedTuple):
    file: File
    offset: int  # The rows above it in its file.
    rows: int


class ParquetSource(FilesSource):
    def __init__(self, files: Sequence[File], temp_dir: PathLike | None) -> None:
        # One request for all of a small file is quicker than several for its footer and columns.
        files = downloaded(files, temp_dir, most_bytes=_SMALL_BYTES)
        footers = for_each_file(read_footer, files)
        super().__init__(files, [footer.dtypes for footer in footers])
        self._footers, self.categorical = dict(zip(files, footers, strict=True)), footers[0].categorical

    def lazy(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        names = list(self.schema if columns is None else columns)
        if self._keys[self.files[0]] or not (groups := self._groups_for_polars(names)):
            return super().lazy(columns)
        return _scan_groups(groups, {name: self.schema[name] for name in names}, [])

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        if not (groups := self._groups_for_polars(columns)):
            return super().batches(columns)
        return (self._part_of([group], columns).read(pl.LazyFrame.lazy) for group in groups)

    def _groups_for_polars(self, columns: Sequence[str]) -> list[_RowGroup]:
        """All the row groups if they are small, and otherwise none.

        polars reads on all cores, and so is quicker than pyarrow, but it holds a whole row group.
        """
        self._check(columns)
        groups = [group for file in self.files for group in self._groups(file)]
        are_small = all(group.rows * len(columns) <= _LARGE_GROUP_VALUES for group in groups)
        return groups if are_small and not any(each.needs_arrow for each in self._footers.values()) else []

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        """Whole row groups are left in their files. Those that outgrow a part or need pyarrow are spooled."""

        def needs_spooling(file: File) -> bool:
            footer = self._footers[file]
            return footer.needs_arrow or footer.largest_group > 1.25 * part_rows

        self._check(columns)
        # The files stay in order, since rows are assigned to folds by their numbers, whatever the limit.
        parts: list[Part] = []
        for is_spooled, neighbours in groupby(self.files, needs_spooling):
            files, room = list(neighbours), memory - sum(part.bytes_held for part in parts)
            if is_spooled:
                group_rows = max(self._footers[file].largest_group for file in files)
                column_bytes = min(_MOST_COLUMN_BYTES, group_rows * _BYTES_PER_VALUE)
                read = partial(self._batches_of, files)
                parts += spool(read, columns, column_bytes, part_rows=part_rows, memory=room, scratch=scratch)
            else:
                parts += (self._part_of(groups, columns) for groups in self._pack(files, part_rows))
        return parts

    def _pack(self, files: Sequence[File], part_rows: int) -> Iterator[list[_RowGroup]]:
        """As many consecutive row groups at a time as fit in `part_rows`, and at least one."""
        groups: list[_RowGroup] = []
        held = 0
        for group in (group for file in files for group in self._groups(file)):
            if groups and held + group.rows > part_rows:
                yield groups
                groups, held = [], 0
            groups.append(group)
            held += group.rows
        if groups:
            yield groups

    def _groups(self, file: File) -> list[_RowGroup]:
        sizes = [rows for rows in self._footers[file].group_rows if rows]
        return list(map(partial(_RowGroup, file), accumulate(sizes, initial=0), sizes))

    def _part_of(self, groups: list[_RowGroup], columns: Sequence[str]) -> Part:
        keys = [
            pl.Series(name, [self._keys[group.file][name] for group in groups], self.schema[name])
            for name in self._keys[groups[0].file].keys() & columns
        ]
        scan = partial(_scan_groups, groups, {name: self.schema[name] for name in columns}, keys)
        files = list(dict.fromkeys(group.file for group in groups))
        return FilePart(scan, files, sum(group.rows for group in groups))

    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]:
        footer = self._footers[file]
        if footer.needs_polars:
            for group in self._groups(file):  # A scan of the whole file would read several ahead.
                yield _scan_groups([group], {name: footer.dtypes[name] for name in columns}, []).collect()
            return
        with file.open() as stream:
            reader = _reader(stream, **_buffering(file, footer.largest_group, len(columns)))
            for index in range(reader.num_row_groups):
                for batch in reader.iter_batches(batch_rows(columns), [index], columns, use_threads=False):
                    yield from arrow_batches(batch, columns)


def _buffering(file: File, group_rows: int, n_columns: int) -> dict[str, Any]:
    """In a bucket each read is a request. A small row group is fetched whole, a large one in big reads."""
    if file.bucket is None:
        return {"buffer_size": _BUFFER_BYTES}
    if group_rows * n_columns * 8 <= _DOWNLOAD_BYTES:
        return {"pre_buffer": True}
    return {"buffer_size": max(_BUFFER_BYTES, _DOWNLOAD_BYTES // n_columns)}


def _scan_groups(
    groups: Sequence[_RowGroup], schema: dict[str, pl.DataType], keys: Sequence[pl.Series]
) -> pl.LazyFrame:
    """Consecutive row groups as one slice of one scan. `keys` has the partition keys of each group."""
    paths = [group.file.path for index, group in enumerate(groups) if index == 0 or group.offset == 0]
    stored = {name: dtype for name, dtype in schema.items() if all(key.name != name for key in keys)}
    scan = _scan(paths, schema=stored, missing_columns="insert", extra_columns="ignore")
    sizes = [group.rows for group in groups]
    repeated = (pl.lit(key).repeat_by(pl.Series(sizes)).explode() for key in keys)
    return project(scan.slice(groups[0].offset, sum(sizes)).with_columns(repeated), list(schema))
