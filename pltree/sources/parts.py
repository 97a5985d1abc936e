"""Parts: runs of a source's rows that can be read again and again, each on its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
import polars.selectors as cs
import pyarrow as pa

from pltree.files import cannot_write
from pltree.sources.paths import File, reading_files

Select = Callable[[pl.LazyFrame], pl.LazyFrame]
NewPath = Callable[[], Path]  # Names a new scratch file.

_SMALL_FRAME_ROWS = 10_000  # Below this, starting the streaming engine costs more than the work.
_STRING_VIEW_BYTES = 16
_IDLE_BYTES = 80_000_000


class Part(ABC):
    rows: int
    bytes_held: int = 0  # Memory that spooling holds for this part.
    scratch_path: str | None = None  # The file of this fit's own that it is read from, if any.
    number: int = 0  # Its position among the parts that a dataset is read from.

    @abstractmethod
    def read(self, select: Select) -> pl.DataFrame:
        """Apply `select` to this part's rows, which are the same and in the same order each time."""


@dataclass
class FramePart(Part):
    frame: pl.DataFrame
    bytes_held: int = 0

    def __post_init__(self) -> None:
        self.rows = self.frame.height

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return _bytes_of(self.frame)

    def read(self, select: Select) -> pl.DataFrame:
        return select(self.frame.lazy()).collect(
            engine="in-memory" if self.rows < _SMALL_FRAME_ROWS else "streaming"
        )


@dataclass
class FilePart(Part):
    scan: Callable[[], pl.LazyFrame]
    files: Sequence[File]
    rows: int

    def read(self, select: Select) -> pl.DataFrame:
        with reading_files(self.files):
            return select(self.scan()).collect()


def _scan_side_by_side(paths: Sequence[str]) -> pl.LazyFrame:
    return pl.concat(
        [pl.scan_ipc(path, glob=False, hive_partitioning=False) for path in paths], how="horizontal"
    )


def spool(batches: Iterable[pl.DataFrame], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
    """Keep a stream as parts: in memory while they fit in `memory` bytes, and then on disk."""
    parts: list[Part] = []
    for frame in regroup(batches, part_rows):
        size = _bytes_of(frame)
        if size <= memory:
            memory -= size
            parts.append(FramePart(frame.rechunk(), size))
        else:
            parts.append(_write(frame, scratch()))
        del frame  # Free these rows now, so that they are not held while the next ones are gathered.
    pa.default_memory_pool().release_unused()  # What pyarrow read the rows with is of no use to polars.
    return parts


def spool_in_strips(
    read: Callable[[Sequence[str]], Iterable[pl.DataFrame]],
    columns: Sequence[str],
    column_bytes: int,
    *,
    part_rows: int,
    memory: int,
    scratch: NewPath,
) -> list[Part]:
    """As `spool`, for a reader that holds `column_bytes` for each column that it is asked for.

    Without room for that, a few columns at a time go to disk, and a part is several files side by side.
    """
    width = max(1, room_to_read(memory) // 2 // max(1, column_bytes))
    if width >= len(columns):
        return spool(read(columns), part_rows=part_rows, memory=memory, scratch=scratch)
    strips = [
        [_write(frame, scratch()) for frame in regroup(read(columns[start : start + width]), part_rows)]
        for start in range(0, len(columns), width)
    ]
    pa.default_memory_pool().release_unused()
    return [_spooled([part.files[0] for part in row], row[0].rows) for row in zip(*strips, strict=True)]


def room_to_read(memory: int) -> int:
    """The most that a reader may hold at once, in a fit that gives `memory` bytes to spooled rows.

    Those get a sixth of the working memory. While rows are spooled, half of it is free, as is some of what
    is set aside for the libraries.
    """
    return 3 * memory + _IDLE_BYTES


def regroup(batches: Iterable[pl.DataFrame], part_rows: int) -> Iterator[pl.DataFrame]:
    """The same rows in frames of exactly `part_rows`, but for the last."""
    waiting: list[pl.DataFrame] = []
    room = part_rows
    for batch in batches:
        while batch.height >= room:
            yield pl.concat([*waiting, batch.head(room)], rechunk=False)
            waiting, batch, room = [], batch.slice(room), part_rows
        if batch.height:
            waiting.append(batch)
            room -= batch.height
    if waiting:
        yield pl.concat(waiting, rechunk=False)


def bytes_per_row(dtypes: Iterable[pl.DataType]) -> int:
    """The least that a row takes once it is decoded."""
    return sum(_width(dtype) for dtype in dtypes)


def _width(dtype: pl.DataType) -> int:
    if dtype.is_numeric() or dtype.is_temporal():
        return int(pl.Series(dtype=dtype).clear(8).estimated_size()) // 8
    return _STRING_VIEW_BYTES if dtype in (pl.String, pl.Binary) else 1


def _bytes_of(frame: pl.DataFrame) -> int:
    views = len(cs.expand_selector(frame, cs.string())) * frame.height  # estimated_size leaves these out.
    return int(frame.estimated_size()) + views * _STRING_VIEW_BYTES


def _write(frame: pl.DataFrame, path: Path) -> FilePart:
    try:
        frame.write_ipc(path, compression="uncompressed")
    except (OSError, pl.exceptions.ComputeError) as error:
        raise cannot_write(path.parent, error) from error
    return _spooled([File.at(path)], frame.height)


def _spooled(files: list[File], rows: int) -> FilePart:
    part = FilePart(partial(_scan_side_by_side, [file.path for file in files]), files, rows)
    part.scratch_path = files[0].path
    return part
