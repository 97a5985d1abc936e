"""What all formats share: many files as one table, with the keys of hive partitions as columns."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import polars as pl
import polars.selectors as cs

from pltree.errors import SchemaError, leave_out
from pltree.io.arrow import check_readable
from pltree.io.files import File, reading_files
from pltree.io.partitions import partition_keys
from pltree.io.source import Source, is_unnamed_index


class FilesSource(Source):
    """A column that later files add, or that has the type Null in a file, is missing in the other rows.

    A column that changes its type, or that a later file lacks, may have been renamed or redefined. It is an
    error, but only if it is read.
    """

    def __init__(self, files: Sequence[File], schemas: Sequence[Mapping[str, pl.DataType]]) -> None:
        self.files, self._schemas = files, dict(zip(files, schemas, strict=True))
        self.stored: dict[str, pl.DataType] = {}  # The columns that are no partition keys.
        self._conflicts: dict[str, str] = {}
        first_in: dict[str, str] = {}
        for file, schema in self._schemas.items():
            for name in self.stored.keys() - schema.keys():
                self._conflicts.setdefault(name, f"is in {first_in[name]} but not in {file.path}")
            for name, dtype in schema.items():
                if (known := self.stored.get(name, pl.Null())) == pl.Null:
                    self.stored[name], first_in[name] = dtype, file.path
                elif dtype not in (known, pl.Null):
                    conflict = f"has type {known} in {first_in[name]} but {dtype} in {file.path}"
                    self._conflicts.setdefault(name, conflict)
        # pandas stores no index that merely counts the rows, so some files may have one and others not.
        for name in filter(is_unnamed_index, list(self.stored)):
            if name in self._conflicts or name not in schemas[0]:
                del self.stored[name]
        self._known: dict[str, pl.DataType] = {}
        self.read_as({})

    def read_as(self, dtypes: Mapping[str, pl.DataType]) -> None:
        self._known |= dtypes
        keys = partition_keys(self.files, self._schemas[self.files[0]], self._known)
        self._keys = {file: {key.name: key[index] for key in keys} for index, file in enumerate(self.files)}
        self.schema = pl.Schema(self.stored | {key.name: key.dtype for key in keys})

    def lazy(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        self._check(list(self.schema if columns is None else columns))
        return super().lazy(columns)

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._batches_of(self.files, columns)

    @abstractmethod
    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]: ...

    def _batches_of(self, files: Sequence[File], columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        self._check(columns)
        wanted = [cs.by_name(name).cast(self.schema[name]) for name in columns]
        for file in files:
            absent = dict.fromkeys(name for name in columns if name not in self._schemas[file])
            constants = [pl.lit(value).alias(name) for name, value in (absent | self._keys[file]).items()]
            with reading_files([file]):
                for batch in self._file_batches(file, self._stored_among(file, columns)):
                    yield batch.with_columns(constants).select(wanted)

    def _check(self, columns: Sequence[str]) -> None:
        check_readable(self.schema, columns)
        for name in filter(self._conflicts.__contains__, columns):
            raise SchemaError(
                f"The column {name!r} {self._conflicts[name]}. {leave_out([name])}, make the files agree, "
                "or pass a LazyFrame that unites them."
            )

    def _stored_among(self, file: File, columns: Sequence[str]) -> list[str]:
        """One stored column is needed to count the rows, even if only partition keys are asked for."""
        readable = [name for name, dtype in self._schemas[file].items() if dtype != pl.Unknown]
        return [name for name in columns if name in self._schemas[file]] or readable[:1]
