"""The files that a path, folder or glob stands for, here or in a bucket."""

import fnmatch
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pltree.errors import DataError
from pltree.io.buckets import Bucket, Connect, StorageOptions, connector
from pltree.io.files import File, names_in, reading
from pltree.io.formats import FORMATS, data_among
from pltree.io.lakes import committed, refuse_tables
from pltree.io.partitions import with_listed_folders
from pltree.io.writing import PathLike

# The files that a path names or matches, and the files inside the folders that it names or matches.
Found = tuple[list[File], list[File]]


def find_files(paths: Sequence[PathLike], connect: Connect) -> list[File]:
    if not (texts := [os.fspath(path) for path in paths]):
        raise DataError("The list of paths is empty.")
    # A file that is named alone is read even in a table. Several names may be a glob that a shell expanded.
    if len(texts) == 1 and (file := file_at(texts[0], connect(texts[0]))):
        return [file]
    searches = [_search(path, connect(path)) for path in texts]
    refuse_tables([file for named, in_folders in searches for file in named + in_folders])
    by_path = [
        sorted(named + data_among(inside), key=lambda file: Path(file.path)) for named, inside in searches
    ]
    for path, files in zip(texts, by_path, strict=True):
        if not files:
            raise DataError(f"Found no Parquet, Arrow IPC or CSV file at {path!r}.")
    return committed(with_listed_folders(texts, by_path))


def search(path: str, storage_options: StorageOptions | None) -> Found:
    return _search(path, connector(storage_options)(path))


def file_at(path: str, bucket: Bucket | None) -> File | None:
    """None if the path is a folder, or if nothing is there."""
    with reading(path):
        if bucket is not None:
            meta = bucket.describe(path)
            # An object of no bytes may stand for a folder.
            is_file = meta and (meta["size"] or (Path(path).suffix in FORMATS and not names_in(path, bucket)))
            return File.in_bucket(bucket, meta) if is_file else None
        if (local := Path(expand_home(path))).is_file():
            return File.at(local)
        if os.path.lexists(local) and not local.is_dir():
            raise DataError(f"{path} is a pipe, a device or a broken link. Save its data to a file first.")
        return None


def expand_home(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises on a name like ~$book.csv)


def _search(path: str, bucket: Bucket | None) -> Found:
    if file := file_at(path, bucket):
        return [file], []
    root, pattern = expand_home(path), list[str]()
    # A folder whose own name has brackets is no pattern.
    while glob.escape(root) != root and not Path(root).is_dir():
        parent, name = os.path.split(root.rstrip("/"))
        root, pattern = parent or os.curdir, [name, *pattern]

    def files(paths: set[str]) -> list[File]:
        found = ((file_at(each, bucket), Path(each).relative_to(root)) for each in sorted(paths))
        return [replace(file, folders=below.parent.parts) for file, below in found if file]

    with reading(path):
        if not (pattern or (names_in(root, bucket) if bucket else path and Path(root).is_dir())):
            raise DataError(f"There is no file or folder {path!r}.")
        matches = set(_glob(root, pattern, bucket))
        inside = {each for match in matches for each in _glob(match, ["**"], bucket)}
        return files(matches), files(inside - matches)


def _glob(folder: str, pattern: Sequence[str], bucket: Bucket | None) -> Iterator[str]:
    """The paths below `folder` that match the names of `pattern`, in which `**` is any number of names.

    obstore has no glob, and the other libraries pass silently over a broken link or an unreadable folder.
    """
    if not pattern:
        yield folder
        return
    if is_any_depth := pattern[0] == "**":
        yield from _glob(folder, pattern[1:], bucket)
    for name in fnmatch.filter(names_in(folder, bucket), pattern[0]):
        # Spark and its kin leave _SUCCESS, _temporary/ and .crc files among the data.
        if "=" in name or not name.startswith((".", "_")):
            yield from _glob(f"{folder.rstrip('/')}/{name}", pattern if is_any_depth else pattern[1:], bucket)
