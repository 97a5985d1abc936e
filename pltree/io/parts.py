"""Parts: stretches of a source's rows that can be read again and again, each on its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import polars as pl
import polars.selectors as cs

from pltree.io.files import File, reading_files

Select = Callable[[pl.LazyFrame], pl.LazyFrame]
NewPath = Callable[[], Path]  # Names a new scratch file.

_SMALL_FRAME_ROWS = 10_000  # Below this, starting the streaming engine costs more than the work.
_STRING_VIEW_BYTES = 16


class Part(ABC):
    rows: int
    bytes_held: int = 0  # The memory that its rows take, if they were spooled into memory.
    files: Sequence[File] = ()  # The files that it is read from. It has none if its rows are in memory.
    scratch_path: str | None = None  # The scratch file among those, if it was spooled to disk.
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
        return bytes_of(self.frame)

    def read(self, select: Select) -> pl.DataFrame:
        return select(self.frame.lazy()).collect(
            engine="in-memory" if self.rows < _SMALL_FRAME_ROWS else "streaming"
        )


class FilePart(Part):
    def __init__(self, scan: Callable[[], pl.LazyFrame], files: Sequence[File], rows: int) -> None:
        self.scan, self.files, self.rows = scan, files, rows

    def read(self, select: Select) -> pl.DataFrame:
        with reading_files(self.files):
            return select(self.scan()).collect()


def bytes_per_row(dtypes: Iterable[pl.DataType]) -> int:
    """The least that a row takes once it is decoded."""
    return sum(_width(dtype) for dtype in dtypes)


@lru_cache(maxsize=256)
def _width(dtype: pl.DataType) -> int:
    if dtype.is_numeric() or dtype.is_temporal():
        return int(pl.Series(dtype=dtype).clear(8).estimated_size()) // 8
    return _STRING_VIEW_BYTES if dtype in (pl.String, pl.Binary) else 1


def bytes_of(frame: pl.DataFrame) -> int:
    views = len(cs.expand_selector(frame, cs.string())) * frame.height  # estimated_size leaves these out.
    return int(frame.estimated_size()) + views * _STRING_VIEW_BYTES
