"""CSV as people save it. One pass over the whole file decides the types, so no late cell is a surprise."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from pltree.errors import unknown_column, warn
from pltree.sources.base import Source, batch_rows, plan_batches
from pltree.sources.columnar import partition_keys
from pltree.sources.csv_cells import Seen, check_date_format, tally_cells
from pltree.sources.csv_layout import CsvLayout, CsvOptions, csv_error
from pltree.sources.csv_types import Reading, choose_reading
from pltree.sources.paths import File, PathLike, check_same_columns, find_files, reading_files


def scan_csv(
    source: PathLike | Sequence[PathLike],
    *,
    separator: str | None = None,
    skip_rows: int = 0,
    decimal_comma: bool = False,
    thousands: str | None = None,
    null: str | Iterable[str] = (),
    date_format: str | None = None,
    text: str | Iterable[str] = (),
    encoding: str = "utf-8",
) -> pl.LazyFrame:
    """Scan a CSV file, folder or glob as `fit` does, with options for files that need them.

    The data is read through once, now, to find each column's type. A column of numbers or dates
    with cells that cannot be read as such is an error that names the option to pass.

    Args:
        separator: The character between cells. By default `,`, `;`, tab or `|` is recognised.
        skip_rows: The number of lines above the header.
        decimal_comma: Numbers are written `1,5`.
        thousands: The character that groups digits, as in `1,500`.
        null: Cells that mean missing, besides empty ones.
        date_format: The strftime form of dates that are not ISO 8601, such as `%d/%m/%Y`.
        text: Columns to keep as text, whatever they look like.
        encoding: Any encoding that Python knows.
    """
    options = CsvOptions(
        separator=separator,
        skip_rows=skip_rows,
        decimal_comma=decimal_comma,
        thousands=thousands,
        null=(null,) if isinstance(null, str) else tuple(map(str, null)),
        date_format=date_format,
        text=(text,) if isinstance(text, str) else tuple(text),
        encoding=encoding,
    )
    return CsvSource(
        find_files([source] if isinstance(source, str | os.PathLike) else source), options
    ).lazy()


class CsvSource(Source):
    def __init__(self, files: Sequence[File], options: CsvOptions) -> None:
        if options.date_format is not None:
            check_date_format(options.date_format)
        self._files, self._options = files, options
        self._tallies: dict[str, dict[str, Seen]] = {}
        self._warned: set[str] = set()
        self._tables = [self._survey(file) for file in files]
        names = dict.fromkeys(self._tables[0][0])
        for file, (others, _) in zip(files, self._tables, strict=True):
            check_same_columns(files[0], names, file, dict.fromkeys(others))
        self._keys = partition_keys(files, names)
        for name in options.text:
            if name not in names:
                raise unknown_column(name, names, "text column")
        self._readings = {name: self._reading(name, index, options) for index, name in enumerate(names)}
        self._readings |= {
            key.name: Reading(key.dtype, pl.col(f"key{index}")) for index, key in enumerate(self._keys)
        }
        self.schema = pl.Schema({name: reading.dtype for name, reading in self._readings.items()})

    def keep_as_text(self, columns: Iterable[str]) -> None:
        """As the option `text`, for a caller that learns the names only from `schema`."""
        options = replace(self._options, text=tuple(columns))
        for index, name in enumerate(self._tables[0][0]):
            if name in options.text:
                self._readings[name] = self._reading(name, index, options)
                self.schema[name] = pl.String()

    def lazy(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        names = list(self.schema if columns is None else columns)
        self._raise_doubts(names)
        return pl.concat(self._plan(index, names) for index in range(len(self._files)))

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        self._raise_doubts(columns)
        for index, file in enumerate(self._files):
            with reading_files([file]):
                yield from plan_batches(self._plan(index, columns), columns)

    def _survey(self, file: File) -> tuple[dict[str, str], pl.LazyFrame]:
        """Tally the kinds of cell in `file`. Gives the place of each name among its cells, and the cells."""
        with reading_files([file]):
            layout = CsvLayout(file.path, self._options)
            cells = layout.cells()
            tallies = _tally(cells, layout, replace(self._options, separator=layout.separator))
        for name, tally in zip(layout.names, tallies, strict=True):
            for kind, seen in tally.items():
                _add(self._tallies.setdefault(name, {}), kind, seen)
        _check_margins(file, layout, tallies)
        # A blank row is empty in every column. Most files have none, and are spared reading unused columns.
        if all("empty" in tally for tally in tallies):
            cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
        return {name: str(index) for index, name in enumerate(layout.names) if name}, cells

    def _reading(self, name: str, index: int, options: CsvOptions) -> Reading:
        return choose_reading(name, pl.col(f"cell{index}"), self._tallies.get(name, {}), options)

    def _plan(self, file_index: int, columns: Sequence[str]) -> pl.LazyFrame:
        places, cells = self._tables[file_index]
        in_order = {places[name]: f"cell{index}" for index, name in enumerate(self._tables[0][0])}
        keys = {f"key{index}": pl.lit(key[file_index], key.dtype) for index, key in enumerate(self._keys)}
        values = [self._readings[name].value.alias(name) for name in columns]
        return cells.rename(in_order).with_columns(**keys).select(values)

    def _raise_doubts(self, columns: Sequence[str]) -> None:
        where = self._files[0].path.name + (" and the other files" if len(self._files) > 1 else "")
        for name in columns:
            if error := self._readings[name].error:
                raise csv_error(f"The column {name!r} of {where} {error}")
        for name in columns:
            if (warning := self._readings[name].warning) and name not in self._warned:
                self._warned.add(name)
                warn(f"The column {name!r} of {where} {warning}")


def _tally(cells: pl.LazyFrame, layout: CsvLayout, options: CsvOptions) -> list[dict[str, Seen]]:
    tallies: list[dict[str, Seen]] = [{} for _ in layout.names]
    try:
        for batch in cells.collect_batches(chunk_size=batch_rows(layout.names)):
            for place, kind, *seen in tally_cells(batch, options).iter_rows():
                _add(tallies[int(place)], kind, Seen(*seen))
    except pl.exceptions.PolarsError as error:
        raise layout.explain_failure() from error
    return tallies


def _add(tally: dict[str, Seen], kind: str, seen: Seen) -> None:
    tally[kind] = tally[kind].merge(seen) if kind in tally else seen


def _check_margins(file: File, layout: CsvLayout, tallies: list[dict[str, Seen]]) -> None:
    is_stray = [
        not name and tally.keys() - {"empty"} for name, tally in zip(layout.names, tallies, strict=True)
    ]
    if any(is_stray[1:]):
        raise layout.explain_failure()
    if is_stray[0]:
        warn(f"The first column of {file.path} has no name, so it is taken for row labels and left out.")
    if (total := tallies[0].get("total")) and total.cells == 1:
        warn(
            f"A row of {file.path} starts with {total.least!r} and is read as data. Delete it if it sums up."
        )
