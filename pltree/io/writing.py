"""Writing whole files, here or in a bucket.

A file is written as a *draft* that then takes its place, so a reader never sees half of one.
"""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pltree.errors import LimitError, OptionError
from pltree.io.buckets import Bucket, StorageOptions, is_url, key_of

PathLike = str | os.PathLike[str]

_ROW_GROUP = 2**16  # A reader holds a whole row group, so a large model is written in small ones.


@contextmanager
def atomic_path(path: PathLike, storage_options: StorageOptions | None = None) -> Iterator[Path]:
    """Yield an empty local file, which replaces `path` only if the block succeeds."""
    name = os.fspath(path)
    with _uploaded(name, storage_options) if is_url(name) else _renamed(name) as draft:
        yield draft


@contextmanager
def _renamed(name: str) -> Iterator[Path]:
    final = Path(os.path.realpath(Path(name).expanduser()))
    if final.exists() and not final.is_file():
        raise OptionError(f"Cannot write {name!r}: it is a folder or a device. Name a file.")
    draft = final.with_name(f".pltree-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OptionError(
            f"Cannot write {name!r}: {error.strerror}. Name a file in a folder you can write to."
        ) from error
    try:
        yield draft
        with writing(name):
            if final.exists():
                draft.chmod(final.stat().st_mode)
            draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _uploaded(url: str, storage_options: StorageOptions | None) -> Iterator[Path]:
    """Only the last request of an upload replaces the object, so a failure leaves the old one whole."""
    bucket = Bucket(url, storage_options)
    if url.endswith("/") or not key_of(url):
        raise OptionError(f"Cannot write {url!r}: it is a folder. Name a file.")
    with tempfile.TemporaryDirectory(prefix="pltree-") as folder:
        (draft := Path(folder, "draft")).touch()
        yield draft
        try:
            with bucket.reaching():
                bucket.store.put(key_of(url), draft, max_concurrency=4)
        except OSError as error:
            raise OptionError(f"Cannot write {url!r}: {error}") from None


@contextmanager
def writing(name: PathLike) -> Iterator[None]:
    """Report a failure under the name that the user gave, which is not that of the draft."""
    try:
        yield
    except OSError as error:
        raise LimitError(
            f"Cannot finish writing {os.fspath(name)!r}: {error.strerror or error}. Is the disk full?"
        ) from error


def write_parquet(pieces: Iterable[pa.Table], draft: Path, name: PathLike) -> None:
    """Fill the draft of the file `name` with a table, and with checksums that reveal later damage."""
    first = next(rest := iter(pieces))
    with writing(name), draft.open("wb") as file:
        with pq.ParquetWriter(file, first.schema, compression="zstd", write_page_checksum=True) as writer:
            for piece in chain([first], rest):
                writer.write_table(piece, _ROW_GROUP)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def writing_scratch(folder: Path) -> Iterator[None]:
    """Report a failure to write a temporary file in `folder` as a LimitError."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        raise LimitError(
            f"Cannot write scratch files in {folder}: {error}. "
            "Free some space there, or choose another folder with temp_dir= (--temp-dir)."
        ) from error
