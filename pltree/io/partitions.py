"""Hive partitions: a folder such as `year=2024` gives the rows of its files a column `year`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from urllib.parse import unquote

import polars as pl

from pltree.errors import SchemaError
from pltree.expressions import is_text
from pltree.io.files import File


def partition_keys(
    files: Sequence[File], stored: Container[str], known: Mapping[str, pl.DataType]
) -> list[pl.Series]:
    """For each `key=value` folder that is not a stored column too, its value in each file.

    `known` has the types that a model was fitted on.
    """
    found = [_keys(file) for file in files]
    for file, keys in zip(files, found, strict=True):
        for name in keys.keys() ^ found[0].keys():
            raise SchemaError(
                f"The partition key {name!r} is above only one of {files[0].path} and {file.path}."
            )
    return [
        _typed_key(pl.Series(unquote(name), [unquote(keys[name]) for keys in found], pl.String), known)
        for name in found[0]
        if unquote(name) not in stored
    ]


def with_listed_folders(paths: Sequence[str], by_path: Sequence[Sequence[File]]) -> list[File]:
    """The files of all the paths. A shell turns a glob into many paths, which then hold the partitions."""
    files = [file for found in by_path for file in found]
    if len(paths) < 2:
        return files
    listed = [PurePath(path).parts for path in paths]
    start = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*listed, strict=False))))
    while start and "=" in listed[0][start - 1]:
        start -= 1
    widened = [
        replace(file, folders=(*(name for name in names[start:] if name != file.name), *file.folders))
        for names, found in zip(listed, by_path, strict=True)
        for file in found
    ]
    return widened if len({frozenset(_keys(file)) for file in widened}) == 1 else files


def _keys(file: File) -> dict[str, str]:
    return dict(folder.split("=", 1) for folder in file.folders if "=" in folder)


def _typed_key(text: pl.Series, known: Mapping[str, pl.DataType]) -> pl.Series:
    """A key is a number only if it reads back as the same text, since 01 and 1 are different folders."""
    text, dtype = text.replace("__HIVE_DEFAULT_PARTITION__", None), known.get(text.name, pl.Null())
    if is_text(dtype):
        return text
    wholes, floats = text.cast(pl.Int64, strict=False), text.cast(pl.Float64, strict=False)
    reads_back = wholes.cast(pl.String).eq_missing(text) | floats.cast(pl.String).eq_missing(text)
    stay_apart = text.n_unique() == (floats if wholes.null_count() > text.null_count() else wholes).n_unique()
    are_numbers = dtype.is_numeric() or (reads_back.all() and stay_apart)
    iso = text.str.extract(r"^\d{4}-\d\d-\d\d.*", 0)  # polars would take 1-2-3 for a date.
    readings = [
        *([wholes, floats] if are_numbers else []),
        text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None),
        iso.str.to_date("%Y-%m-%d", strict=False),
        iso.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
    ]
    return next((typed for typed in readings if typed.null_count() == text.null_count()), text)
