"""*Spooling*: copying a stream of rows into parts, in memory or in scratch files, to be read again."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa

from pltree.errors import LimitError
from pltree.io.files import File
from pltree.io.parts import FilePart, FramePart, NewPath, Part, bytes_of
from pltree.io.writing import writing_scratch

_IDLE_BYTES = 80_000_000  # Of the memory set aside for the libraries, what they do not use while spooling.
_BYTES_PER_VALUE = 16  # The most that a number or a short label takes.


def spool(
    read: Callable[[Sequence[str]], Iterable[pl.DataFrame]],
    columns: Sequence[str],
    column_bytes: int = 0,
    *,
    part_rows: int,
    memory: int,
    scratch: NewPath,
) -> list[Part]:
    """Keep what is read as parts: in memory while they fit in `memory` bytes, and then on disk.

    The reader holds `column_bytes` for each column that it is asked for. Without room for that, a *strip* of
    a few columns at a time goes to disk, and a part is several files side by side.
    """
    width = max(1, room_to_read(memory) // 2 // column_bytes) if column_bytes else len(columns)
    parts: list[Part] = []
    if width < len(columns):
        strips = [
            [_write(frame, scratch()) for frame in regroup(read(columns[start : start + width]), part_rows)]
            for start in range(0, len(columns), width)
        ]
        parts += (_spooled([part.files[0] for part in row], row[0].rows) for row in zip(*strips, strict=True))
    else:
        for frame in regroup(read(columns), part_rows, _cost_of_a_row):
            if (size := bytes_of(frame)) <= memory:
                memory -= size
                parts.append(FramePart(frame.rechunk(), size))
            else:
                parts.append(_write(frame, scratch()))
            del frame  # Free these rows now, so that they are not held while the next ones are gathered.
    pa.default_memory_pool().release_unused()  # pyarrow keeps freed memory, which polars cannot use.
    return parts


def move_to_disk(parts: list[Part], scratch: NewPath) -> None:
    """Write out the parts that were spooled into memory. The list is changed in place, to free them."""
    for index in range(len(parts)):
        if parts[index].bytes_held:
            parts[index] = _write(parts[index].read(pl.LazyFrame.lazy), scratch())
    pa.default_memory_pool().release_unused()


def room_to_read(memory: int) -> int:
    """The most that a reader may hold at once, in a fit that gives `memory` bytes to spooled rows.

    `memory` is a sixth of the working memory, and half of that working memory is free while rows are spooled.
    """
    return 3 * memory + _IDLE_BYTES


def check_room(held: float, memory: int, cause: str, remedy: str) -> None:
    """Refuse a reader that would hold more bytes than there is room for, with the limit that would do."""
    if (excess := held - room_to_read(memory)) > 0:
        more = math.ceil(2 * excess / 1e6) + 1  # Readers get half of what is added.
        raise LimitError(
            f"{cause}, and would hold about {held / 1e6:,.0f} MB, for which memory_limit= (--memory-limit) "
            f"has no room. {remedy}; or raise the limit by {more:,} MB."
        )


def regroup(
    batches: Iterable[pl.DataFrame], part_rows: int, cost_of: Callable[[pl.DataFrame], int] = lambda _: 1
) -> Iterator[pl.DataFrame]:
    """The same rows in frames of `part_rows`, but for the last. A row counts as the `cost_of` its batch."""
    waiting: list[pl.DataFrame] = []
    room = part_rows
    for batch in batches:
        cost = cost_of(batch)
        while batch.height >= (n_rows := -(-room // cost)):
            yield pl.concat([*waiting, batch.head(n_rows)], rechunk=False)
            waiting, batch, room = [], batch.slice(n_rows), part_rows
        if batch.height:
            waiting.append(batch)
            room -= batch.height * cost
    if waiting:
        yield pl.concat(waiting, rechunk=False)


def _cost_of_a_row(batch: pl.DataFrame) -> int:
    """A row of long text counts as several, since `part_rows` is meant for numbers and short labels."""
    return max(1, math.ceil(batch.estimated_size() / max(1, batch.height * batch.width * _BYTES_PER_VALUE)))


def _write(frame: pl.DataFrame, path: Path) -> FilePart:
    with writing_scratch(path.parent):
        frame.write_ipc(path, compression="uncompressed")
    return _spooled([File.at(path)], frame.height)


def _spooled(files: list[File], rows: int) -> FilePart:
    part = FilePart(partial(_scan_side_by_side, [file.path for file in files]), files, rows)
    part.scratch_path = files[0].path
    return part


def _scan_side_by_side(paths: Sequence[str]) -> pl.LazyFrame:
    return pl.concat(
        [pl.scan_ipc(path, glob=False, hive_partitioning=False) for path in paths], how="horizontal"
    )
