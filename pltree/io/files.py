"""A file that is read, here or in a bucket, and the errors that name it."""

import io
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import polars as pl
import pyarrow as pa

from pltree.errors import DataError, PltreeError
from pltree.io.buckets import Bucket, StorageOptions, is_url, key_of
from pltree.io.writing import PathLike, writing_scratch

T = TypeVar("T")

_CHUNK_BYTES = 2**20
_REQUESTS_AT_ONCE = 8
_COARSEST_TIME_NS = 2 * 10**9  # Some file systems and network mounts round a file's time, by up to this much.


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

    path: str  # Absolute, or a URL.
    size: int
    version: int | str  # The time of its last change, or in a bucket its ETag.
    folders: tuple[str, ...] = ()  # Those above it whose names may be partition keys.
    bucket: Bucket | None = field(default=None, compare=False)
    copy: str | None = field(default=None, compare=False)  # The temporary file that it was downloaded to.
    is_sent: bool = field(default=False, compare=False)  # Whether another process saw it first.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, is_sent=True)

    @classmethod
    def at(cls, path: Path) -> Self:
        with reading(path):
            status = path.stat()
        return cls(str(path.absolute()), status.st_size, status.st_mtime_ns)

    @classmethod
    def in_bucket(cls, bucket: Bucket, meta: Any) -> Self:
        """From obstore's description. Azure puts an ETag in quotes, except in a listing."""
        version = (meta["e_tag"] or "").strip('"')
        return cls(f"{bucket.url}/{meta['path']}", meta["size"], version, bucket=bucket)

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def local_path(self) -> str:
        """Where a file that is not in a bucket, or has been downloaded, can be read."""
        return self.copy or self.path

    def open(self) -> pa.NativeFile:
        return pa.OSFile(self.local_path) if self.bucket is None else pa.PythonFile(_Ranges(self), "r")

    def fetch(self, start: int, length: int) -> Iterator[bytes]:
        """Some bytes of a file in a bucket, by one request. The answer also shows whether it has changed."""
        assert self.bucket is not None
        if (end := min(start + length, self.size)) > start:
            with reading(self.path), self.bucket.reaching():
                answer = self.bucket.store.get(key_of(self.path), options={"range": (start, end)})
            self._check_is(File.in_bucket(self.bucket, answer.meta))
            with reading(self.path), self.bucket.reaching():
                yield from answer.stream(_CHUNK_BYTES)

    def check_unchanged(self) -> None:
        if not is_url(self.path):
            self._check_is(File.at(Path(self.path)))

    def _check_is(self, now: "File") -> None:
        """A worker may see a file through another mount, so only the first process compares times exactly."""
        is_same = not self.version or now.version == self.version
        if self.is_sent and isinstance(now.version, int) and isinstance(self.version, int):
            is_same = abs(now.version - self.version) <= _COARSEST_TIME_NS
        if now.size != self.size or not is_same:
            raise DataError(f"{self.path} changed while it was being read. Try again once it is complete.")


class _Ranges(io.RawIOBase):
    """A file in a bucket as pyarrow wants it. obstore's own reader would fetch ahead, and miss a change."""

    def __init__(self, file: File) -> None:
        self._file, self._place = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._file.size)[whence]
        return self._place

    def read(self, size: int = -1) -> bytes:
        content = b"".join(self._file.fetch(self._place, self._file.size if size < 0 else size))
        self._place += len(content)
        return content


def names_in(folder: str, bucket: Bucket | None) -> Collection[str]:
    """Only a folder that is not found counts as empty. Any other failure could hide rows or a lake's log."""
    if bucket is not None:
        return bucket.names_in(folder)
    with suppress(FileNotFoundError, NotADirectoryError):
        return [path.name for path in Path(folder).iterdir()]
    return []


def for_each_file(work: Callable[[File], T], files: Sequence[File]) -> list[T]:
    """Files in a bucket are worked on side by side, since each means a wait for the network."""
    if all(file.bucket is None for file in files):
        return list(map(work, files))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, files))


def downloaded(files: Sequence[File], folder: PathLike | None, most_bytes: float = math.inf) -> list[File]:
    """Those in a bucket, of up to `most_bytes`, get a copy in `folder` that lasts while they are in use."""

    def download(file: File) -> File:
        if file.bucket is None or file.size > most_bytes:
            return file
        with (
            writing_scratch(Path(folder or tempfile.gettempdir())),
            tempfile.NamedTemporaryFile(prefix="pltree-", dir=folder, delete=False) as copy,
        ):
            local = replace(file, bucket=None, copy=copy.name)
            weakref.finalize(local, Path(copy.name).unlink, missing_ok=True)
            copy.writelines(file.fetch(0, file.size))
        return local

    return for_each_file(download, files)


def open_file(path: PathLike, storage_options: StorageOptions | None = None) -> IO[bytes]:
    """A small file, ready to be read in any order."""
    if not is_url(path):
        return Path(path).expanduser().open("rb")
    return io.BytesIO(Bucket(os.fspath(path), storage_options).content(os.fspath(path)))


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
