"""Folders that also keep files whose rows do not count: lake tables, and the output of Databricks' jobs."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from pltree.errors import DataError, warn
from pltree.io.buckets import AccessRefusedError, Bucket, key_of
from pltree.io.files import File, names_in, reading

_REMEDIES = {
    "Delta Lake": "Pass that folder alone, or pl.scan_delta(folder) with a filter",
    "Iceberg": "Pass pl.scan_iceberg(table) instead",
    "Hudi": "Export its live rows to Parquet first",
}


def is_delta_table(folder: str, bucket: Bucket | None) -> bool:
    return bool(names_in(f"{folder.rstrip('/')}/_delta_log", bucket))


def refuse_tables(files: Sequence[File]) -> None:
    """Refuse files that lie in a lake table, since only its log says which of their rows are live."""
    checked: set[str] = set()
    for home, bucket in _folders_of(files).items():
        # A table's top folder is never a partition, so those are passed over.
        tops = [each for each in _upwards(home, bucket) if "=" not in Path(each).name]
        for folder in (each for each in tops if each not in checked):
            checked.add(folder)
            with reading(f"{folder}, which may be a lake table"):
                try:
                    kind = _kind_of_table(folder, bucket)
                except AccessRefusedError:
                    if folder == tops[0]:
                        raise
                    # Keys are often granted for one prefix alone, and such users must be able to read it.
                    warn(
                        f"These keys cannot list {folder}. If that is a lake table, deleted rows are read "
                        "too. To read the files as they are without this warning, pass pl.scan_parquet(url)."
                    )
                    checked.update(tops)
                    break
            if kind:
                raise DataError(
                    f"The files of the {kind} table {folder} may hold deleted rows. {_REMEDIES[kind]}."
                )


def committed(files: Sequence[File]) -> list[File]:
    """Without the files that Databricks' marks show to be of a failed job, or since overwritten."""
    dead = {path for folder, bucket in _folders_of(files).items() for path in _dead_files(folder, bucket)}
    if not (live := [file for file in files if file.path not in dead]):
        raise DataError(
            f"By the _started_ and _committed_ marks beside {files[0].path}, no file is committed."
        )
    return live


def _dead_files(folder: str, bucket: Bucket | None) -> set[str]:
    """A job writes `_started_ID`, then files named with `tid-ID`, and then lists them in `_committed_ID`."""
    with reading(folder):
        names = names_in(folder, bucket)
    jobs = {mark[2] for name in names if (mark := re.fullmatch(r"_(started|committed)_(\d+)", name))}
    dead = {name for name in names if (job := re.search(r"tid-(\d+)", name)) and job[1] in jobs}
    removed: set[str] = set()
    for path in (f"{folder}/{name}" for name in names if name.startswith("_committed_")):
        try:
            lists = json.loads(bucket.content(path) if bucket else Path(path).read_bytes())
            dead, removed = dead - set(lists["added"]), removed | set(lists["removed"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"Cannot read the mark {path}, which lists the committed files.") from error
    return {f"{folder}/{name}" for name in dead | removed}


def _kind_of_table(folder: str, bucket: Bucket | None) -> str | None:
    if is_delta_table(folder, bucket):
        return "Delta Lake"
    if any(".metadata.json" in name for name in names_in(f"{folder}/metadata", bucket)):
        return "Iceberg"
    return "Hudi" if names_in(f"{folder}/.hoodie", bucket) else None


def _folders_of(files: Sequence[File]) -> dict[str, Bucket | None]:
    return {os.path.dirname(file.path): file.bucket for file in files}  # noqa: PTH120 (Path would spoil a URL)


def _upwards(folder: str, bucket: Bucket | None) -> list[str]:
    if bucket is None:
        path = Path(os.path.realpath(folder))
        return [str(each) for each in (path, *path.parents)]
    names = Path(key_of(folder)).parts
    return ["/".join([bucket.url, *names[:depth]]) for depth in range(len(names), -1, -1)]
