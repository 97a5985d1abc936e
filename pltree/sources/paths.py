"""The files that a path, folder or glob stands for, and the errors that name them."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import polars as pl
import pyarrow as pa

from pltree.errors import DataError, PltreeError, SchemaError

PathLike = str | os.PathLike[str]
Format = Literal["parquet", "ipc", "csv"]

FORMATS: dict[str, Format] = {
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
    **dict.fromkeys([".arrow", ".ipc", ".feather"], "ipc"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
}


@contextmanager
def reading(what: object = "the data") -> Iterator[None]:
    """Turn a failure of polars, Arrow or the system into a DataError that names `what` was being read."""
    try:
        yield
    except PltreeError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"Cannot read {what}: {cause}") from error


@dataclass(frozen=True)
class File:
    """A file as it was when first seen."""

    path: Path
    size: int
    modified_ns: int
    folders: tuple[str, ...] = ()  # Those between the path that the user gave and the file.

    @classmethod
    def at(cls, path: Path, folders: tuple[str, ...] = ()) -> Self:
        with reading(path):
            status = path.stat()
        return cls(path.absolute(), status.st_size, status.st_mtime_ns, folders)

    def check_unchanged(self) -> None:
        if File.at(self.path, self.folders) != self:
            raise DataError(f"{self.path} changed while it was being read. Try again once it is complete.")


@contextmanager
def reading_files(files: Sequence[File]) -> Iterator[None]:
    """As `reading`, and refuse what was read if a file changed before or meanwhile."""
    for file in files:
        file.check_unchanged()
    try:
        with reading(files[0].path if len(files) == 1 else f"{files[0].path} to {files[-1].path}"):
            yield
    finally:
        for file in files:
            file.check_unchanged()


def find_files(paths: Sequence[PathLike]) -> list[File]:
    return [file for path in paths for file in _expand(os.fspath(path))]


def format_of(files: Sequence[File]) -> Format:
    examples: dict[Format, Path] = {}
    for file in files:
        if file.path.suffix.lower() not in FORMATS:
            raise DataError(
                f"Cannot tell the format of {file.path}: its name must end in one of {', '.join(FORMATS)}."
            )
        examples.setdefault(FORMATS[file.path.suffix.lower()], file.path)
    first, *others = examples
    if others:
        raise DataError(
            f"{examples[first]} and {examples[others[0]]} have different formats. "
            f"Choose one with a glob, such as '*{examples[first].suffix}'."
        )
    return first


def check_same_columns(
    first: File, expected: Mapping[str, object], other: File, found: Mapping[str, object]
) -> None:
    for name in {**expected, **found}:
        if name not in expected or name not in found:
            has, lacks = (first, other) if name in expected else (other, first)
            difference = f"is in {has.path} but not in {lacks.path}"
        elif expected[name] != found[name]:
            difference = f"has type {expected[name]} in {first.path} but {found[name]} in {other.path}"
        else:
            continue
        raise SchemaError(
            f"The column {name!r} {difference}. Make the files agree, or pass a LazyFrame that unites them."
        )


def _expand(text: str) -> list[File]:
    if "://" in text:
        raise DataError(f"{text} is not a local path. Pass a LazyFrame, such as pl.scan_parquet({text!r}).")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on a name like ~$book.csv)
    with reading(path):
        if path.is_file():
            return [File.at(path)]
        if text and path.is_dir():
            root, matches = path, [path]
        elif glob.escape(text) != text:
            root = next(folder for folder in path.parents if glob.escape(str(folder)) == str(folder))
            matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        elif text and path.exists():
            raise DataError(f"{text} is a pipe or a device. Save the data to a file first.")
        else:
            raise DataError(f"There is no file or folder {text!r}.")
        found = {file for match in matches for file in (_tables_in(match) if match.is_dir() else [match])}
    below = [file.relative_to(root) for file in sorted(found)]
    files = [File.at(root / file, file.parent.parts) for file in below if not _is_bookkeeping(file)]
    if not files:
        raise DataError(f"Found no Parquet, Arrow IPC or CSV file at {text!r}.")
    return files


def _tables_in(folder: Path) -> list[Path]:
    suffixes = FORMATS.keys() - {".txt"}
    return [path for path in _walk(folder) if path.suffix.lower() in suffixes]


def _walk(folder: Path) -> Iterator[Path]:
    # Path.rglob would pass silently over a linked or unreadable folder, and so lose its rows.
    for path in folder.iterdir():
        yield from _walk(path) if path.is_dir() else [path]


def _is_bookkeeping(path: Path) -> bool:
    """Spark and its kin leave _SUCCESS, _temporary/ and .crc files among the data."""
    return any(name.startswith((".", "_")) and "=" not in name for name in path.parts)
