"""A shard is a run of encoded rows, in memory or in Arrow IPC files. It is never changed in place.

Its columns are `node`, the target `y`, perhaps the weight `w`, each feature's code, and the raw values of
those features whose codes stand for several values.
"""

import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import polars as pl
import pyarrow as pa

from pltree.errors import LimitError, OptionError
from pltree.runtime.kernels import gather, is_plain_number

Columns = dict[str, pl.Series]

_RAW = "raw"
_FEW_CHUNKS = 8


def code_name(feature: int) -> str:
    return f"code{feature}"


def raw_name(feature: int) -> str:
    return f"{_RAW}{feature}"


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
        with self._lock:
            try:
                self._folder = self._folder or Path(tempfile.mkdtemp(prefix="pltree-", dir=self._parent))
            except OSError as error:
                raise cannot_write(self._parent, error) from error
            return self._folder / f"{next(self._numbers)}.arrow"


def cannot_write(folder: Path, error: Exception) -> LimitError:
    return LimitError(
        f"Cannot write scratch files in {folder}: {error}. "
        "Free some space there, or choose another folder with temp_dir= (--temp-dir)."
    )


class _File:
    """Some columns of a shard. The file goes as soon as no shard refers to it."""

    def __init__(self, columns: Columns, path: Path) -> None:
        self.path = path
        weakref.finalize(self, path.unlink, missing_ok=True)
        frame = pl.DataFrame(columns)
        self._is_mappable = all(map(is_plain_number, frame.dtypes))
        try:
            frame.write_ipc(path, compression="uncompressed", record_batch_size=max(1, frame.height))
        except (OSError, pl.exceptions.ComputeError) as error:
            raise cannot_write(path.parent, error) from error

    def read(self, names: list[str]) -> Columns:
        """polars would read every column to give a few. A map touches only those, and goes with them."""
        if not self._is_mappable:
            return pl.read_ipc(self.path, columns=names).to_dict()
        with pa.memory_map(str(self.path)) as mapped:
            table = pa.ipc.open_file(mapped).read_all()
        return {name: pl.Series(name, table[name]) for name in names}


@dataclass(frozen=True)
class _Files:
    """The same columns of several shards, end to end."""

    files: tuple[_File, ...]

    def read(self, names: list[str]) -> Columns:
        pieces = [file.read(names) for file in self.files]
        return {name: _ready_for_passes(name, pl.concat([each[name] for each in pieces])) for name in names}


_Place = pl.Series | _File | _Files


@dataclass(frozen=True)
class Shard:
    height: int
    stored: Mapping[str, _Place]
    scratch: Scratch | None = None  # Where new columns go. None keeps them in memory.

    @classmethod
    def of(cls, columns: Columns, scratch: Scratch | None = None) -> "Shard":
        return cls(len(columns["node"]), {}, scratch).with_columns(columns)

    @classmethod
    def spanning(cls, shards: Sequence["Shard"]) -> "Shard":
        """One shard in place of several that are on disk. Nothing is copied."""
        first, *others = shards
        if not others:
            return first
        stored = {
            name: _Files(tuple(cast(_File, shard.stored[name]) for shard in shards)) for name in first.stored
        }
        return cls(sum(shard.height for shard in shards), stored, first.scratch)

    def read(self, names: Iterable[str] | None = None) -> Columns:
        """The columns named, or all. Names that this shard lacks are passed over."""
        columns: Columns = {}
        on_disk: dict[_File | _Files, list[str]] = {}
        for name in self.stored if names is None else dict.fromkeys(names):
            place = self.stored.get(name)
            if isinstance(place, _File | _Files):
                on_disk.setdefault(place, []).append(name)
            elif place is not None:
                columns[name] = place
        for file, wanted in on_disk.items():
            columns |= file.read(wanted)
        return columns

    def with_columns(self, columns: Columns) -> "Shard":
        new: Mapping[str, _Place]
        if self.scratch is None or not columns:
            new = {name: _ready_for_passes(name, column) for name, column in columns.items()}
        else:
            new = dict.fromkeys(columns, _File(columns, self.scratch.new_path()))
        return Shard(self.height, {**self.stored, **new}, self.scratch)

    def with_rows(self, columns: Columns) -> "Shard":
        """A shard of other rows, kept in the same place as this one."""
        return Shard.of(columns, self.scratch)

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return sum(int(c.estimated_size()) for c in self.stored.values() if isinstance(c, pl.Series))


def _ready_for_passes(name: str, column: pl.Series) -> pl.Series:
    """Raw values are most of the bytes and are seldom read, so a few chunks of them are not worth a copy."""
    return column if name.startswith(_RAW) and column.n_chunks() <= _FEW_CHUNKS else column.rechunk()


def rows_at_nodes(shard: Shard, renumbered: pl.Series, nowhere: int) -> Columns:
    """The rows whose node has a new number other than `nowhere`, under that number."""
    columns = shard.read()
    columns["node"] = gather(renumbered, columns["node"])
    return keep_rows(columns, columns["node"] != nowhere)


def keep_rows(columns: Columns, mask: pl.Series) -> Columns:
    if mask.all():
        return columns
    # One filter and a gather for each column beat a filter for each.
    kept = pl.int_range(len(mask), dtype=pl.UInt32, eager=True).filter(mask)
    return {name: gather(column, kept) for name, column in columns.items()}


def join_rows(pieces: Iterable[Columns]) -> Columns:
    frames = [pl.DataFrame(piece) for piece in pieces]
    return pl.concat([frame.select(frames[0].columns) for frame in frames], rechunk=True).to_dict()
