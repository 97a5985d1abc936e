"""Arrow IPC files and streams. pyarrow reads a batch at a time, and polars only what pyarrow cannot."""

import mmap
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa

from pltree.io.arrow import arrow_batches, pandas_categories, polars_schema
from pltree.io.files import File, reading
from pltree.io.many_files import FilesSource
from pltree.io.parts import NewPath, Part, bytes_per_row
from pltree.io.source import plan_batches
from pltree.io.spooling import check_room, spool

_LARGE_IPC_BYTES = 2**25  # A batch beyond this size is mapped into memory, and not read whole.
_MAPPED_COLUMN_BYTES = 2**21  # The system may map this much wherever a file is touched.
_FILE_MARK = b"ARROW1"
# pyarrow does not say whether a file is compressed. If it is, each buffer starts with its length, whose last
# bytes are zero, and then the mark of LZ4 or Zstandard.
_COMPRESSED_BUFFER = re.compile(rb"\x00{3}(\x04\x22\x4d\x18|\x28\xb5\x2f\xfd)")


@dataclass(frozen=True)
class Layout:
    dtypes: dict[str, pl.DataType]
    is_stream: bool
    categorical: frozenset[str] = frozenset()
    batch_bytes: int = 0  # As stored.
    is_compressed: bool = False
    needs_polars: bool = False

    @property
    def is_mapped(self) -> bool:
        return self.batch_bytes > _LARGE_IPC_BYTES and not self.is_compressed


def read_layout(file: File) -> Layout:
    with reading(file.path), pa.memory_map(file.local_path) as mapped:
        is_stream = mapped.read(len(_FILE_MARK)) != _FILE_MARK
        mapped.seek(0)
        try:
            reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(mapped)
        except pa.ArrowNotImplementedError:  # pyarrow has no Int128.
            return Layout(dict(_scan(file).collect_schema()), is_stream, needs_polars=True)
        head = mapped.read_at(min(file.size, 4 * reader.schema.serialize().size + 2**16), 0)
        is_compressed = _COMPRESSED_BUFFER.search(head) is not None
        if is_stream:
            mapped.seek(0)
            messages = pa.ipc.MessageReader.open_stream(mapped)
            batch_bytes = next((each.body.size for each in messages if each.type == "record batch"), 0)
        else:
            batch_bytes = file.size // max(1, reader.num_record_batches)
        dtypes = polars_schema(reader.schema)
        return Layout(dtypes, is_stream, pandas_categories(reader.schema, dtypes), batch_bytes, is_compressed)


class IpcSource(FilesSource):
    def __init__(self, files: Sequence[File]) -> None:
        self._layouts = {file: read_layout(file) for file in files}
        super().__init__(files, [self._layouts[file].dtypes for file in files])
        self.categorical = self._layouts[files[0]].categorical

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        for file, layout in self._layouts.items():
            if layout.is_compressed:
                held = self._unpacked_bytes(file, self._stored_among(file, columns))
                cause = f"{file.path} is compressed in batches that must be read whole"
                check_room(held, memory, cause, "Write it uncompressed, in smaller batches or as Parquet")
        is_mapped = any(layout.is_mapped for layout in self._layouts.values())
        column_bytes = _MAPPED_COLUMN_BYTES if is_mapped else 0
        return spool(self.batches, columns, column_bytes, part_rows=part_rows, memory=memory, scratch=scratch)

    def _unpacked_bytes(self, file: File, columns: list[str]) -> int:
        """The size of the first batch, packed plus unpacked. One narrow column is read to count its rows."""
        layout = self._layouts[file]
        narrowest = min(columns, key=lambda name: bytes_per_row([self.schema[name]]))
        with reading(file.path), file.open() as stream:
            rows = sum(batch.num_rows for batch in islice(self._read(stream, layout, [narrowest]), 1))
        packed = layout.batch_bytes * len(columns) // len(layout.dtypes)
        return int(packed + rows * bytes_per_row(self.schema[name] for name in columns))

    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]:
        layout = self._layouts[file]
        if layout.needs_polars:
            yield from plan_batches(_scan(file), columns)
        elif layout.is_mapped:
            yield from self._mapped_batches(file, columns)
        else:
            with file.open() as stream:
                for batch in self._read(stream, layout, columns):
                    yield from arrow_batches(batch, columns)

    def _mapped_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]:
        """A batch in a memory map takes no room until it is read, and each slice is let go afterwards."""
        with Path(file.local_path).open("rb") as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        # Asked for only some columns, pyarrow would copy them.
        for batch in self._read(pa.BufferReader(mapped), self._layouts[file], None):
            for rows in arrow_batches(batch, columns):
                yield rows
                if hasattr(mmap, "MADV_DONTNEED"):
                    mapped.madvise(mmap.MADV_DONTNEED)

    def _read(
        self, stream: pa.NativeFile, layout: Layout, columns: list[str] | None
    ) -> Iterator[pa.RecordBatch]:
        places = None if columns is None else sorted(map(list(layout.dtypes).index, columns))
        options = pa.ipc.IpcReadOptions(included_fields=places)
        if layout.is_stream:
            yield from pa.ipc.open_stream(stream, options=options)
        else:
            reader = pa.ipc.open_file(stream, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches))


def _scan(file: File) -> pl.LazyFrame:
    return pl.scan_ipc(file.local_path, glob=False, hive_partitioning=False)
