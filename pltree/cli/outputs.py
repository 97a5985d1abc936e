"""Writing results: to standard output, or atomically to a file that is not an input."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pltree.cli.inputs import storage_options
from pltree.errors import DataError, OptionError, SchemaError
from pltree.expressions import is_text
from pltree.io.buckets import is_url
from pltree.io.files import reading
from pltree.io.formats import FORMATS, data_among
from pltree.io.listing import search
from pltree.io.writing import atomic_path, write_parquet, writing
from pltree.model.storage.files import arrow_pieces
from pltree.models import AnyFitted

_POLL_SECONDS = 0.01

# A spreadsheet runs a cell that begins with a sign, unless it is a number or the sign alone.
_FORMULA = r"^\s*[=+@-]\s*\S"
_NUMBER = r"(?i)^\s*[+-]([.,]?[0-9]+([.,'_][0-9]+|\s[0-9]{3})*\.?(e[+-]?[0-9]+)?%?|inf|infinity|nan)\s*$"


def add_output(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("--output", "-o", metavar="FILE", help=help)


def add_raw_text(parser: ArgumentParser) -> None:
    help = "in CSV that is written, put no apostrophe before text that a spreadsheet would run, such as =1+1"
    parser.add_argument("--raw-text", action="store_true", help=help)


@dataclass(frozen=True)
class Output:
    """Where a command writes: the `draft` that will replace the file `name`, or else standard output."""

    name: str | None = None
    draft: Path | None = None
    is_raw: bool = False  # Whether text goes into CSV as it is.

    def write_text(self, text: str) -> None:
        text = text.rstrip("\n") + "\n"
        if self.draft is None:
            sys.stdout.write(text)
        else:
            with writing(str(self.name)):
                self.draft.write_text(text, encoding="utf-8")

    def write_bytes(self, data: bytes) -> None:
        assert self.draft is not None
        with writing(str(self.name)):
            self.draft.write_bytes(data)

    def write_model(self, model: AnyFitted) -> None:
        """A model is saved only if a file was named."""
        if self.draft is not None:
            write_parquet(arrow_pieces(model._model), self.draft, str(self.name))

    @property
    def suffix(self) -> str:
        return ".csv" if self.name is None else Path(self.name).suffix.lower()

    @property
    def holds_csv(self) -> bool:
        return FORMATS.get(self.suffix) == "csv"

    def write_table(self, plan: pl.LazyFrame) -> None:
        """Stream a plan in the format that the file's name implies, or as CSV to standard output."""
        if self.suffix not in FORMATS:
            raise OptionError(
                f"Cannot tell the format of {self.name}: end its name in .parquet, .arrow or .csv."
            )
        if self.holds_csv:
            _check_fits_csv(plan.collect_schema())
            plan = plan if self.is_raw else _escape_formulas(plan)
        if self.draft is None:
            sys.stdout.writelines(_csv_pieces(plan))
        elif self.holds_csv:
            separator = "\t" if self.suffix == ".tsv" else ","
            self._run_sink(plan.sink_csv(self.draft, separator=separator, lazy=True))
        elif FORMATS[self.suffix] == "ipc":
            self._run_sink(plan.sink_ipc(self.draft, lazy=True))
        else:
            self._run_sink(plan.sink_parquet(self.draft, lazy=True))

    def _run_sink(self, sink: pl.LazyFrame) -> None:
        # The query runs in the background, since Python handles no signal while it waits inside polars.
        query = sink.collect(engine="streaming", background=True)
        try:
            while query.fetch() is None:
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            query.cancel()
            raise
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).strip().splitlines()[0].replace(str(self.draft), str(self.name))
            raise DataError(f"{self.name} was not written: {cause}") from error


@contextmanager
def open_output(arguments: Namespace) -> Iterator[Output]:
    """Open --output before the work starts, so that a path that cannot be written wastes no time."""
    if arguments.output in (None, "-"):
        yield Output(is_raw=arguments.raw_text)
        return
    name = arguments.output
    with atomic_path(name, storage_options(arguments)) as draft:
        if _is_an_input(name, arguments):
            raise OptionError(f"{name} is an input, so it is not overwritten. Give --output another name.")
        yield Output(name, draft, arguments.raw_text)


def _is_an_input(name: str, arguments: Namespace) -> bool:
    paths = [path for path in getattr(arguments, "data", []) if is_url(path) == is_url(name)]
    searches = (search(path, storage_options(arguments)) for path in paths)
    inputs = [file.path for named, in_folders in searches for file in named + data_among(in_folders)]
    inputs += [arguments.tree] if "tree" in arguments else []
    if is_url(name):
        return name in inputs
    output, *local = (Path(os.path.expanduser(path)) for path in [name, *inputs])  # noqa: PTH111 (Path's may raise)
    return output.exists() and any(path.exists() and output.samefile(path) for path in local)


def aligned(table: pl.DataFrame, float_format: str = ".4f") -> str:
    """A table as text, with every row and column in full and numbers to the right. A dash is null."""
    columns = []
    for column in table:
        values, spec = (column, float_format) if column.dtype.is_float() else (column.cast(pl.String), "")
        texts = ("-" if value is None else format(value, spec) for value in values)
        cells = [cell if cell.isprintable() else repr(cell) for cell in [column.name, *texts]]
        pad, width = str.rjust if column.dtype.is_numeric() else str.ljust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _check_fits_csv(schema: pl.Schema) -> None:
    for name, dtype in schema.items():
        if dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Duration):
            raise OptionError(
                f"CSV cannot hold the column {name!r} of type {dtype}. Use --output FILE.parquet."
            )


def _escape_formulas(plan: pl.LazyFrame) -> pl.LazyFrame:
    """Put an apostrophe before each column name or text that a spreadsheet would run."""
    schema = plan.collect_schema()
    names = pl.select(_escape_formula(pl.lit(pl.Series(schema.names())))).to_series()
    if len(twice := names.filter(names.is_duplicated())):
        raise SchemaError(
            f"The output would have two columns named {twice[0]!r}. Rename one, or use --raw-text."
        )
    columns = (
        _escape_formula(pl.nth(i)) if is_text(dtype) else pl.nth(i) for i, dtype in enumerate(schema.dtypes())
    )
    return plan.select(column.alias(name) for column, name in zip(columns, names, strict=True))


def _escape_formula(values: pl.Expr) -> pl.Expr:
    text = values.cast(pl.String)
    return pl.when(text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).then("'" + text).otherwise(text)


def _csv_pieces(plan: pl.LazyFrame) -> Iterator[str]:
    with reading():
        yield pl.DataFrame(schema=plan.collect_schema()).write_csv()
        for batch in plan.collect_batches():
            yield batch.write_csv(include_header=False)
