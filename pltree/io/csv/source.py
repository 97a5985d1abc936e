"""CSV files as a source. One pass over the whole file decides the types, so no late cell is a surprise."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl
import polars.selectors as cs

from pltree.errors import unknown_column, warn
from pltree.expressions import column, is_text
from pltree.io.buckets import StorageOptions, connector
from pltree.io.csv.census import having, take_census
from pltree.io.csv.choosing import Chooser, Parsing, describe_faults
from pltree.io.csv.layout import Cell, CsvLayout
from pltree.io.csv.options import CsvOptions, csv_error
from pltree.io.csv.readings import readings
from pltree.io.files import File, downloaded, reading, reading_files
from pltree.io.listing import find_files
from pltree.io.many_files import FilesSource
from pltree.io.writing import PathLike


def scan_csv(
    source: PathLike | Sequence[PathLike],
    *,
    separator: str | None = None,
    skip_rows: int = 0,
    header: bool | None = None,
    decimal_comma: bool = False,
    thousands: str | None = None,
    null: str | Iterable[str] = (),
    date_format: str | None = None,
    text: str | Iterable[str] = (),
    encoding: str = "utf-8",
    storage_options: StorageOptions | None = None,
) -> pl.LazyFrame:
    """Scan a CSV file, folder or glob as `fit` does, with options for files that need them.

    The data is read through once, now, to find each column's type. A column of numbers or dates
    that has two readings, or none, is an error that names the option to pass.

    Args:
        separator: The character between cells. By default `,`, `;`, tab or `|` is recognised.
        skip_rows: The number of lines above the header. A short title is skipped without it.
        header: Whether the first line names the columns. If not, they are column_1, column_2 and so on.
            By default it does, and a first line that looks like data is an error.
        decimal_comma: Numbers are written `1,5`.
        thousands: The character that groups digits, as in `1,500`.
        null: Cells that mean missing in every column. Among numbers and dates, NA and its kin always do.
        date_format: The strftime form of dates that could be read in two ways, such as `%d/%m/%Y`.
        text: Columns to keep as text, whatever they look like.
        encoding: Any encoding that Python knows.
        storage_options: The keys, region and endpoint for an s3://, gs:// or az:// path.
    """
    options = CsvOptions(
        separator=separator,
        skip_rows=skip_rows,
        header=header,
        decimal_comma=decimal_comma,
        thousands=thousands,
        null=(str(null),) if isinstance(null, str | int | float) else tuple(map(str, null)),
        date_format=date_format,
        text=(text,) if isinstance(text, str) else tuple(text),
        encoding=encoding,
    )
    paths = [source] if isinstance(source, str | os.PathLike) else source
    return CsvSource(downloaded(find_files(paths, connector(storage_options)), None), options).lazy()


class CsvSource(FilesSource):
    def __init__(self, files: Sequence[File], options: CsvOptions) -> None:
        self._layouts: dict[File, CsvLayout] = {}
        for file in files:
            with reading_files([file]):
                self._layouts[file] = CsvLayout(file, options)
        table, layouts = readings(options), [self._layouts[file] for file in files]
        self._censuses = take_census(self._blocks(files), table)
        typed = (census for name, census in self._censuses.items() if name not in options.text)
        self._chooser = Chooser(table, typed, any(each.separator == ";" for each in layouts))
        self._where = files[0].name + (" and the other files" if len(files) > 1 else "")
        self._parsings: dict[str, Parsing] = {}
        self._warned: set[str] = set()
        self._may_have_totals = True
        super().__init__(files, [{name: pl.String() for name in each.names if name} for each in layouts])
        if absent := [name for name in options.text if name not in self.stored]:
            raise unknown_column(absent, self.stored, "text column")
        if options.text:
            self.read_as(dict.fromkeys(options.text, pl.String()))

    def read_as(self, dtypes: Mapping[str, pl.DataType]) -> None:
        first_cells = self._layouts[self.files[0]].first_cells()
        for name in self.stored:
            if name in dtypes or name not in self._parsings:
                first_cell = first_cells.get(name, Cell(0, ""))
                census, expected = self._censuses.get(name, []), dtypes.get(name, pl.Null())
                with reading(self._where):  # A cell that is quoted in a message is parsed here.
                    self._parsings[name] = self._chooser.choose(census, expected, first_cell)
        no_cells = pl.DataFrame(schema=dict.fromkeys(self.stored, pl.String))
        self.stored = dict(self._parsed(no_cells, list(self.stored)).collect_schema())
        super().read_as(dtypes)

    def _file_batches(self, file: File, columns: list[str]) -> Iterator[pl.DataFrame]:
        for cells in self._layouts[file].blocks():
            yield self._parsed(cells, columns).collect(engine="in-memory")

    def _blocks(self, files: Sequence[File]) -> Iterator[pl.DataFrame]:
        for file in files:
            with reading_files([file]):
                yield from self._layouts[file].blocks()

    def _parsed(self, cells: pl.DataFrame, columns: Sequence[str]) -> pl.LazyFrame:
        return cells.lazy().select(self._parsings[name].parse(column(name)).alias(name) for name in columns)

    def _check(self, columns: Sequence[str]) -> None:
        super()._check(columns)
        if self._may_have_totals:
            self._check_totals()
            self._may_have_totals = False
        used = {name: self._parsings[name] for name in columns if name in self._parsings}
        if faults := {name: each.fault for name, each in used.items() if each.fault}:
            raise csv_error(describe_faults(faults, self._where))
        if doubts := {
            name: each.doubt for name, each in used.items() if each.doubt and name not in self._warned
        }:
            self._warned.update(doubts)
            warn(describe_faults(doubts, self._where))

    def _check_totals(self) -> None:
        """Spreadsheets often have a row of totals. It is known by holding the sum of two or more numbers."""
        labels = self._layouts[self.files[0]].names[0]
        if is_text(self._known.get(labels, pl.Null())):
            return
        for kind in having(self._censuses.get(labels, []), "total"):
            if kind.cells > len(self.files) or not all(
                labels in each.names for each in self._layouts.values()
            ):
                return
            sums = []
            for cells in self._blocks(self.files):
                is_total = cells[labels].eq_missing(kind.least)
                sound = [name for name in cells.columns if name and not self._parsings[name].fault]
                for numbers in self._parsed(cells, sound).select(cs.numeric().cast(pl.Float64)).collect():
                    own, rest = numbers.filter(is_total).sum(), numbers.filter(~is_total).sum()
                    sums.append((numbers.name, own, rest, (numbers != 0).sum()))
            schema = {"name": pl.String, "own": pl.Float64, "rest": pl.Float64, "terms": pl.Int64}
            found = (
                pl.DataFrame(sums, schema, orient="row").group_by("name").sum().filter(pl.col("terms") > 2)
            )
            row = f"A row of {self._where} starts with {kind.least!r}"
            is_mean = kind.least.lower() in ("mean", "average")
            if not is_mean and found["own"].is_close(found["rest"], rel_tol=1e-6).any():
                remedy = f", or if it is an observation, pass --text {shlex.quote(labels)}" if labels else ""
                raise csv_error(f"{row} and holds the sum of the others. Delete it{remedy}.")
            warn(f"{row} and is read as data. Delete it if it sums up.")
