"""Columns that are kept in memory or in Arrow IPC files, and read back by name."""

import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from pltree.errors import OptionError
from pltree.io.writing import writing_scratch
from pltree.runtime.kernels import Columns, chained, is_plain_number

_COLUMNS_IN_A_FILE = 16  # Reading one column means parsing the description of all those in its file.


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
        self._is_mappable = all(map(is_plain_number, frame.dtypes))
        with writing_scratch(path.parent):
            frame.write_ipc(path, compression="uncompressed", record_batch_size=max(1, frame.height))

    def read(self, *names: str) -> Columns:
        """Read by a memory map, which loads only the pages touched and releases them with the column."""
        if not self._is_mappable:
            return pl.read_ipc(self._path, columns=list(names)).to_dict()
        with pa.memory_map(str(self._path)) as mapped:
            table = pa.ipc.open_file(mapped).read_all()
            return {name: pl.Series(table[name]) for name in names}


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
        return place if isinstance(place, pl.Series) else chained(file.read(name)[name] for file in place)

    def read(self, names: Iterable[str] | None = None) -> Columns:
        """The columns named, or all, each in one buffer. Names that this store lacks are passed over."""
        return dict(
            self.one_by_one(name for name in (self.places if names is None else names) if name in self)
        )

    def one_by_one(self, names: Iterable[str]) -> Iterator[tuple[str, pl.Series]]:
        """Yield the named columns in turn. Neighbours that share files are read with one opening of them."""
        for files, group in itertools.groupby(names, self._files_of):
            if files is None:
                yield from ((name, self[name].rechunk()) for name in group)
            else:
                own = list(group)
                pieces = [file.read(*own) for file in files]
                yield from ((name, chained(piece.pop(name) for piece in pieces).rechunk()) for name in own)

    def _files_of(self, name: str) -> tuple[_File, ...] | None:
        return place if isinstance(place := self.places[name], tuple) else None

    def with_columns(self, columns: Columns) -> "Store":
        if self.scratch is None:
            return replace(self, places={**self.places, **columns})
        places, names = dict(self.places), list(columns)
        for start in range(0, len(names), _COLUMNS_IN_A_FILE):
            some = {name: columns[name] for name in names[start : start + _COLUMNS_IN_A_FILE]}
            places |= dict.fromkeys(some, (_File(some, self.scratch.new_path()),))
        return replace(self, places=places)

    def rechunked(self, names: Iterable[str]) -> "Store":
        """Copy each of these columns into one piece, a few at a time so that little memory is needed."""
        store, names = self, [name for name in names if self.scratch is None or len(self.places[name]) > 1]
        for start in range(0, len(names), _COLUMNS_IN_A_FILE):
            store = store.with_columns(store.read(names[start : start + _COLUMNS_IN_A_FILE]))
        return store

    def without(self, names: Iterable[str]) -> "Store":
        unwanted = set(names)
        return replace(self, places={name: at for name, at in self.places.items() if name not in unwanted})

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return sum(int(c.estimated_size()) for c in self.places.values() if isinstance(c, pl.Series))
