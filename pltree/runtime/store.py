"""Columns that are kept in memory or in Arrow IPC files, and read back by name."""

import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from pltree.errors import OptionError
from pltree.io.writing import writing_scratch
from pltree.runtime.kernels import Columns, chained, is_plain_number, positions

_COLUMNS_AT_ONCE = 16
_LEAST_BYTES_TO_MAP = 100_000  # Copying a shorter column takes less time than making a memory map.


class Scratch:
    """A fit's own folder, made when first needed and removed with all its files on leaving `with`."""

    def __init__(self, parent: str | os.PathLike[str] | None) -> None:
        if parent is not None and not Path(parent).is_dir():
            raise OptionError(f"temp_dir={str(parent)!r} is not a folder. Create it, or choose another.")
        self._parent = Path(parent or tempfile.gettempdir()).resolve()
        self._folder: Path | None = None
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    def hand_over(self) -> Callable[[], None]:
        """Keep the files so far past the end of `with`. The function that this returns removes them."""
        folder, self._folder = self._folder, None
        return lambda: None if folder is None else shutil.rmtree(folder, ignore_errors=True)

    def new_path(self) -> Path:
        with self._lock, writing_scratch(self._parent):
            self._folder = self._folder or Path(tempfile.mkdtemp(prefix="pltree-", dir=self._parent))
            return self._folder / f"{next(self._numbers)}.arrow"


class _File:
    """Some columns on disk. The file is deleted as soon as no store refers to it."""

    def __init__(self, columns: Columns, path: Path) -> None:
        self._path = path
        weakref.finalize(self, path.unlink, missing_ok=True)
        frame = pl.DataFrame(columns)
        self.sizes = {column.name: int(column.estimated_size()) for column in frame}
        self._height = frame.height
        with writing_scratch(path.parent):
            frame.write_ipc(path, compression="uncompressed", record_batch_size=max(1, frame.height))
        # The place and type of each plain column are noted, since parsing the file takes longer than a read.
        self._plain: dict[str, tuple[int, pa.DataType]] = {}
        if frame.height and all(is_plain_number(each.dtype) and not each.has_nulls() for each in frame):
            with pa.memory_map(str(path)) as mapped:
                batch = pa.ipc.open_file(whole := mapped.read_buffer()).get_batch(0)
                for name, column in zip(frame.columns, batch.columns, strict=True):
                    self._plain[name] = column.buffers()[1].address - whole.address, column.type

    def read(self, name: str) -> pl.Series:
        """A long column is a memory map, which loads only the pages touched and releases them with it."""
        if name not in self._plain:
            return pl.read_ipc(self._path, columns=[name]).to_series()
        start, kind = self._plain[name]
        size = self._height * kind.byte_width
        with (pa.memory_map if size >= _LEAST_BYTES_TO_MAP else pa.OSFile)(str(self._path)) as file:
            file.seek(start)
            return pl.Series(pa.Array.from_buffers(kind, self._height, [None, file.read_buffer(size)]))


@dataclass(frozen=True)
class Store:
    """Columns of one length. A store is never changed: adding to it makes another."""

    places: Mapping[str, pl.Series | tuple[_File, ...]]  # A column on disk may run through several files.
    scratch: Scratch | None = None  # Where new columns go. None keeps them in memory.

    @classmethod
    def of(cls, columns: Columns, scratch: Scratch | None = None) -> "Store":
        return cls({}, scratch).with_columns(columns)

    @classmethod
    def end_to_end(cls, stores: Sequence["Store"]) -> "Store":
        """The rows of several stores as one. Nothing is copied."""
        first = stores[0]
        if first.scratch is None:
            return cls({name: chained(store[name] for store in stores) for name in first.places})
        places = {name: tuple(file for each in stores for file in each.places[name]) for name in first.places}
        return cls(places, first.scratch)

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def __getitem__(self, name: str) -> pl.Series:
        place = self.places[name]
        return place if isinstance(place, pl.Series) else chained(file.read(name) for file in place)

    def read(self, names: Iterable[str] | None = None) -> Columns:
        """The columns named, or all, each in one buffer. Names that this store lacks are passed over."""
        return {
            name: self[name].rechunk() for name in (self.places if names is None else names) if name in self
        }

    def with_columns(self, columns: Columns) -> "Store":
        if self.scratch is None or not columns:
            return replace(self, places={**self.places, **columns})
        return replace(
            self, places={**self.places, **dict.fromkeys(columns, (_File(columns, self.scratch.new_path()),))}
        )

    def rechunked(self, names: Iterable[str]) -> "Store":
        """Copy each of these columns into one piece, a few at a time so that little memory is needed."""
        store, names = self, [name for name in names if self.scratch is None or len(self.places[name]) > 1]
        for start in range(0, len(names), _COLUMNS_AT_ONCE):
            store = store.with_columns(store.read(names[start : start + _COLUMNS_AT_ONCE]))
        return store

    @property
    def bytes_on_disk(self) -> int:
        on_disk = ((name, place) for name, place in self.places.items() if isinstance(place, tuple))
        return sum(file.sizes[name] for name, files in on_disk for file in files)

    def in_memory(self) -> "Store":
        """The columns are copied, since a column that is only mapped would keep its whole file."""
        return Store({name: (column := self[name])[positions(len(column))] for name in self.places})

    def without(self, names: Iterable[str]) -> "Store":
        unwanted = set(names)
        return replace(self, places={name: at for name, at in self.places.items() if name not in unwanted})

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return sum(int(c.estimated_size()) for c in self.places.values() if isinstance(c, pl.Series))
