"""What Parquet and Arrow IPC share: many files as one table, with the keys of hive partitions as columns."""

from abc import abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import polars as pl
import polars.selectors as cs

from pltree.errors import warn
from pltree.sources.arrow import check_readable
from pltree.sources.base import Source, is_unnamed_index
from pltree.sources.paths import File, check_same_columns, reading_files

Keys = tuple[tuple[str, pl.DataType, Any], ...]


class ColumnarSource(Source):
    def __init__(self, files: Sequence[File], schemas: Sequence[Mapping[str, pl.DataType]]) -> None:
        self.files = files
        # pandas stores no index that merely counts the rows, so some files may have one and others not.
        indexes = {name for schema in schemas for name in schema if is_unnamed_index(name)}
        uneven = {name for name in indexes if len({schema.get(name) for schema in schemas}) > 1}
        stored = [{name: dtype for name, dtype in each.items() if name not in uneven} for each in schemas]
        for file, dtypes in zip(files, stored, strict=True):
            check_same_columns(files[0], stored[0], file, dtypes)
        self._stored = stored[0]
        keys = partition_keys(files, self._stored)
        self._keys = {
            file: tuple((key.name, key.dtype, key[index]) for key in keys) for index, file in enumerate(files)
        }
        self.schema = pl.Schema(self._stored | {key.name: key.dtype for key in keys})

    @abstractmethod
    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]: ...

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._batches_of(self.files, columns)

    def _batches_of(self, files: Sequence[File], columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for file in files:
            yield from self._keyed_batches(file, columns)

    def _keyed_batches(self, file: File, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        check_readable(self.schema, columns)
        keys = literals(self._keys[file])
        wanted = [cs.by_name(name).cast(self.schema[name]) for name in columns]
        with reading_files([file]):
            for batch in self._file_batches(file, self._stored_among(columns)):
                yield batch.with_columns(keys).select(wanted)

    def _stored_among(self, columns: Sequence[str]) -> list[str]:
        """One stored column is needed to count the rows, even if only partition keys are asked for."""
        readable = [name for name, dtype in self._stored.items() if dtype != pl.Unknown]
        return [name for name in columns if name in self._stored] or readable[:1]


def partition_keys(files: Sequence[File], stored: Container[str]) -> list[pl.Series]:
    """For each `key=value` folder that is not a stored column too, its value in each file."""
    found = [dict(folder.split("=", 1) for folder in file.folders if "=" in folder) for file in files]
    for file, keys in zip(files, found, strict=True):
        check_same_columns(files[0], dict.fromkeys(found[0]), file, dict.fromkeys(keys))
    return [
        _typed_key(pl.Series(unquote(name), [unquote(keys[name]) for keys in found], pl.String))
        for name in found[0]
        if unquote(name) not in stored
    ]


def _typed_key(text: pl.Series) -> pl.Series:
    text = text.replace("__HIVE_DEFAULT_PARTITION__", None)
    readings = [
        text.cast(pl.Int64, strict=False),
        text.cast(pl.Float64, strict=False),
        text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None),
        text.str.to_date("%Y-%m-%d", strict=False),
        text.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
    ]
    typed = next((typed for typed in readings if typed.null_count() == text.null_count()), text)
    codes = text.filter(text.str.contains(r"^0\d\d"))  # Months and days have two digits, and are numbers.
    if typed.dtype.is_integer() and len(codes):
        warn(
            f"The partition key {text.name!r} is read as numbers, though {codes[0]!r} starts with a zero as "
            "codes do. If it is one, name it in categorical= (--categorical)."
        )
    return typed


def literals(keys: Keys) -> list[pl.Expr]:
    return [pl.lit(value, dtype).alias(name) for name, dtype, value in keys]
