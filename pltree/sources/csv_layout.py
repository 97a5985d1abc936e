"""From a CSV file to a table of text cells: its encoding, separator, header and stray spaces."""

import codecs
import csv
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from pltree.errors import DataError, OptionError

PYTHON_NOTE = " (In Python, the flags are options of pltree.scan_csv.)"

_SEPARATORS = ",;\t|"
_SAMPLE_CHARACTERS = 2**20
_SAMPLE_ROWS = 100

Row = tuple[int, list[str]]  # The number of the line on which it ends, and its cells.


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """The options of `pltree.scan_csv`."""

    separator: str | None = None
    skip_rows: int = 0
    decimal_comma: bool = False
    thousands: str | None = None
    null: tuple[str, ...] = ()
    date_format: str | None = None
    text: tuple[str, ...] = ()
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise OptionError(f"The separator must be one ASCII character, not {self.separator!r}.")
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise OptionError(f"The number of rows to skip must be 0 or more, not {self.skip_rows!r}.")
        marks = ["." if self.decimal_comma else ",", " ", "'", "’", "_"]  # noqa: RUF001
        if self.thousands is not None and self.thousands not in marks:
            raise OptionError(
                f"The thousands separator must be one of {', '.join(map(repr, marks))}. "
                "A point goes with --decimal-comma, and a comma without it."
            )
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise OptionError(f"{self.encoding!r} is not an encoding. Try cp1252 or utf-16.") from error


def csv_error(message: str) -> DataError:
    return DataError(message + PYTHON_NOTE)


class CsvLayout:
    """Where the table lies in one file, judged from its first lines."""

    def __init__(self, path: Path, options: CsvOptions) -> None:
        self._path, self._options = path, options
        self._is_utf8 = codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig")
        with self._open() as stream:
            try:
                sample = stream.read(_SAMPLE_CHARACTERS)
            except UnicodeError as error:
                raise self._wrong_encoding() from error
        if "\0" in sample:
            raise csv_error(f"{path} holds NUL characters. If it is UTF-16, pass --encoding utf-16-le.")
        self._line_end = "\n" if "\n" in sample else "\r"
        lines = sample.removeprefix("\ufeff").split(self._line_end)
        self.separator = options.separator or _sniff(lines[options.skip_rows :])
        self._has_spaced_quotes = f'{self.separator} "' in sample
        rows = list(islice(self._rows(line + "\n" for line in lines), _SAMPLE_ROWS))
        if not rows:
            raise DataError(f"{path} is empty{' below the skipped rows' if options.skip_rows else ''}.")
        self._header_line, header = rows[0]
        width = max(len(cells) for _, cells in rows)
        self.names = header + [""] * (width - len(header))  # "" is a column without a name.
        self._check_header(rows)

    def cells(self) -> pl.LazyFrame:
        """One String column for each of `names`, named by position, stripped, and null where empty."""
        cell = pl.all()
        if self._has_spaced_quotes:
            cell = cell.str.replace(r'^\s+"(.*)"$', "$1")
        if self._is_utf8:
            plan = self._scan(self._path)
        else:
            with self._open() as stream, tempfile.TemporaryFile() as copy:  # polars reads only UTF-8.
                try:
                    shutil.copyfileobj(stream, codecs.getwriter("utf-8")(copy))
                except UnicodeError as error:
                    raise self._wrong_encoding() from error
                copy.seek(0)
                plan = self._scan(copy)
        return plan.select(cell.str.strip_chars().replace("", None))

    def explain_failure(self) -> DataError:
        """Find the line that polars refused, which its own errors do not give."""
        try:
            with self._open() as stream:
                self._check_widths(self._rows(stream))
        except UnicodeError:
            return self._wrong_encoding()
        except DataError as error:
            return error
        return DataError(
            f"{self._path} has a stray or unclosed quotation mark, or rows of uneven length. "
            'A cell that holds one is written in quotes with the mark doubled: "3"" pipe".'
        )

    def _open(self) -> IO[str]:
        return self._path.open(encoding=self._options.encoding, newline="")

    def _scan(self, source: Path | IO[bytes]) -> pl.LazyFrame:
        return pl.scan_csv(
            source,
            has_header=False,
            skip_lines=self._header_line,
            separator=self.separator,
            eol_char=self._line_end,
            schema={str(index): pl.String for index in range(len(self.names))},
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
        )

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        skip = self._options.skip_rows
        reader = csv.reader(islice(lines, skip, None), delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield skip + reader.line_num, stripped
        except csv.Error as error:
            raise DataError(f"Cannot read line {skip + reader.line_num} of {self._path}: {error}") from error

    def _check_header(self, rows: list[Row]) -> None:
        filled = [sum(map(bool, cells)) for _, cells in rows]
        if 2 * filled[0] < max(filled):
            line = next(line for (line, _), n in zip(rows, filled, strict=True) if 2 * n > max(filled))
            raise csv_error(
                f"Line {self._header_line} of {self._path} looks like a title, not a header. "
                f"If the header is line {line}, pass --skip-rows {line - 1}."
            )
        self._check_widths(rows)
        for name, count in Counter(filter(None, self.names)).items():
            if count > 1:
                raise csv_error(
                    f"{self._path} has {count} columns named {name!r}. Line {self._header_line} must be "
                    "a header that gives each its own name; if the header is lower, pass --skip-rows."
                )

    def _check_widths(self, rows: Iterable[Row]) -> None:
        for line, cells in rows:
            for index, cell in enumerate(cells[1:], 1):  # The first column may be unnamed row labels.
                if cell and not any(self.names[index : index + 1]):
                    raise csv_error(
                        f"Line {line} of {self._path} has {cell!r} in column {index + 1}, for which the "
                        f"header on line {self._header_line} has no name. Name it, or put cells that hold "
                        f"{self.separator!r} in quotes, or pass --separator or --skip-rows."
                    )

    def _wrong_encoding(self) -> DataError:
        return csv_error(
            f"{self._path} is not {self._options.encoding} text. Name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        )


def _sniff(lines: list[str]) -> str:
    lines = list(islice(filter(str.strip, lines), 20)) or [""]
    sample = "\n".join(lines)[: 2**14]
    # Decimal commas can outnumber the separator, but they are not in the header.
    candidates = "".join(mark for mark in _SEPARATORS if mark in lines[0] and mark in sample[len(lines[0]) :])
    try:
        return csv.Sniffer().sniff(sample, candidates or _SEPARATORS).delimiter
    except csv.Error:  # One column, or rows of uneven length.
        return max(candidates or _SEPARATORS, key=sample.count)
