"""What differs between databases: how each must be given a name or a value, and its limits.

`Dialect` is standard SQL, in which sqlglot quotes names and texts and spells types. A subclass, here or in
`warehouses`, holds only what its database does otherwise. A temporal value arrives as its physical integer,
called ticks.
"""

import datetime as dt
import math
import re
import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import ClassVar

import polars as pl
import sqlglot
from sqlglot import exp

from pltree.errors import LimitError
from pltree.model.bounds import nanoseconds_in

SECOND = 10**9  # Nanoseconds in a second.
_EPOCH = dt.datetime(1970, 1, 1)
_MOST_COLUMNS = 1000  # The most columns in one SELECT. PostgreSQL allows 1,664.


class Dialect:
    grammar: str | None = None  # Its name in sqlglot, if that is not its own.
    max_nesting: int | None = None  # How deeply CASE expressions may be nested.
    extremes = ("LEAST", "GREATEST")
    years = range(1, 10_000)
    second_digits = 6  # How many digits of a second it stores after the point.
    refuses_finer_times = False  # Whether a label or class with more digits is refused, or cut short.
    most_digits = math.inf  # The most digits in an integer or a decimal.
    has_booleans = has_intervals = has_decimals = True
    infinity: str | None = "Infinity"  # The text that casts to infinity, or None if there is no infinity.
    utc_suffix = "+00:00"
    type_names: ClassVar[dict[str, str]] = {}  # The names that replace sqlglot's, by `_standard_type`.
    times_are_text = False
    casts_booleans_to_doubles = False  # Whether a Boolean needs that cast to meet a number, and allows it.
    null_may_pass_not_in = False  # Whether `NULL NOT IN (...)` can be true.
    nan_equals_itself = False  # Where it does, NaN is also above every number.
    ignores_case_of = "nothing"  # Which letters of a column's name: "nothing", "ascii" or "all".
    part_name: str | None = None  # The name of part 1, 2... of an expression, if `with_parts` can give one.
    _ONE_ROW = "LIMIT 1"

    def __init__(self) -> None:
        self.name = type(self).__name__.lower()
        self._write = sqlglot.Dialect.get_or_raise(self.grammar or self.name).generator().generate

    def checked(self, sql: str) -> str:
        """A finished expression, unless the database would refuse it."""
        return sql

    def negated(self, test: str) -> str:
        return f"NOT {test}"

    def case_operand(self, sql: str) -> str:
        """A double for `CASE x WHEN ...`, in a form that matches no arm if it is NULL."""
        return sql

    def or_else(self, sql: str, fallback: str) -> str:
        """The `fallback` for the rows for which `sql` is NULL. The other rows should not pay for it."""
        return f"COALESCE({sql},\n{fallback})"

    def with_parts(self, body: str, parts: dict[str, str]) -> str:
        """`body` with names for its parts. The LIMIT keeps a planner from copying them back into it."""
        named = [f"{part} AS {name}" for name, part in parts.items()]
        groups = (_lines(named[i : i + _MOST_COLUMNS]) for i in range(0, len(named), _MOST_COLUMNS))
        tables = (f"(SELECT{group}{self._ONE_ROW}) AS parts{i}" for i, group in enumerate(groups))
        return f"(SELECT {body}\nFROM {', '.join(tables)})"

    def column(self, name: str) -> str:
        return self._write(exp.to_identifier(name, quoted=True))

    def folded(self, name: str) -> str:
        """The same text for any two names that the database takes for one column."""
        if self.ignores_case_of == "ascii":
            return name.encode().lower().decode()
        return name.lower() if self.ignores_case_of == "all" else name

    def without_nan(self, column: str) -> str:
        """A float column with NULL in place of NaN."""
        return f"NULLIF({column}, {self.cast('NaN', pl.Float64())})" if self.nan_equals_itself else column

    def text(self, text: str) -> str:
        return self._write(exp.Literal.string(text))

    def exact_texts(self, column: str, labels: list[str]) -> tuple[str, list[str]]:
        """A column and its labels, in forms that are equal only if every character is."""
        return column, list(map(self.text, labels))

    def double(self, value: float) -> str:
        if math.isinf(value):
            if self.infinity is None:
                raise LimitError(f"{self.name} has no infinity, and this model holds one. Clip the data.")
            return self.cast("-" * (value < 0) + self.infinity, pl.Float64())
        # With no exponent it would be a DECIMAL, which DuckDB compares with a FLOAT column as a FLOAT.
        return repr(value) if "e" in repr(value) else f"{value!r}e0"

    def exact_number(self, value: Decimal, dtype: pl.DataType) -> str:
        """A cut, label or class of an integer or decimal column."""
        if len(value.as_tuple().digits) > self.most_digits:
            raise LimitError(
                f"{self.name} holds {self.most_digits} digits, and {value} has more. Clip the data."
            )
        return f"{value:f}"

    def temporal(self, ticks: int, dtype: pl.DataType) -> str:
        """The last value that the database can store at or before this one."""
        if not isinstance(dtype, pl.Duration):
            return self.moment(self.moment_text(ticks, dtype), dtype)
        if not self.has_intervals:
            return self.exact_number(Decimal(ticks), pl.Int64())
        microseconds = exp.Literal.string(str(ticks * nanoseconds_in(dtype) // 1000))
        return self._write(exp.Interval(this=microseconds, unit=exp.var("MICROSECOND")))

    def moment(self, text: str, dtype: pl.DataType) -> str:
        return self.cast(text, dtype)

    def cast(self, text: str, dtype: pl.DataType) -> str:
        """A number or a time from its text, which needs no escapes."""
        return f"CAST('{text}' AS {self.type_name(dtype)})"

    def moment_text(self, ticks: int, dtype: pl.DataType) -> str:
        """A date, a time or both, such as `2024-02-28 13:05:00.25+00:00`."""
        seconds, fraction = divmod(ticks * nanoseconds_in(dtype), SECOND)
        try:
            moment = _EPOCH + dt.timedelta(seconds=seconds)
        except OverflowError:
            moment = None
        if moment is None or moment.year not in self.years:
            raise LimitError(
                f"SQL for {self.name} holds dates in the years {self.years[0]} to {self.years[-1]}. "
                "Clip the feature."
            )
        if dtype == pl.Date:
            return str(moment.date())
        text = f"{moment.time() if dtype == pl.Time else moment}.{f'{fraction:09}'[: self.second_digits]}"
        if self.times_are_text:  # It must sort after every shorter spelling of the same time.
            return text
        return text.rstrip("0").rstrip(".") + (self.utc_suffix if _is_zoned(dtype) else "")

    def type_name(self, dtype: pl.DataType) -> str | None:
        """What to cast to, for the types that literals alone do not give."""
        name = _standard_type(dtype)
        return name and (self.type_names.get(name) or self._write(exp.DataType.build(name)))

    def result_type(self, dtype: pl.DataType) -> str | None:
        """What the whole expression must be cast to."""
        return self.type_name(dtype)


class _InfersTimeTypes(Dialect):
    """A database in which a bare string takes the type of the column beside it, whatever its precision."""

    def moment(self, text: str, dtype: pl.DataType) -> str:
        return quoted(text)


class Postgres(_InfersTimeTypes):
    nan_equals_itself = True
    part_name = "part{}"

    def double(self, value: float) -> str:
        return super().double(value) if math.isinf(value) else repr(value)


class DuckDB(_InfersTimeTypes):
    casts_booleans_to_doubles = True
    nan_equals_itself = True
    ignores_case_of = "ascii"
    second_digits = 9
    part_name = "parts[{}]"

    def or_else(self, sql: str, fallback: str) -> str:
        """In a COALESCE, the terms that the fallback repeats would be worked out for every row."""
        return f"CASE WHEN {sql} IS NOT NULL\nTHEN {sql}\nELSE {fallback}\nEND"

    def with_parts(self, body: str, parts: dict[str, str]) -> str:
        """A subquery would be worked out for every row, and not only for those that need it."""
        return f"[{body}\nFOR parts IN [[{_lines(parts.values())}]]][1]"

    def result_type(self, dtype: pl.DataType) -> str | None:
        return None if dtype.is_float() else self.type_name(dtype)


class SQLite(_InfersTimeTypes):
    ignores_case_of = "ascii"
    max_nesting = 12  # Until version 3.46 its parser had a stack of 100 entries.
    extremes = ("MIN", "MAX")
    second_digits = 9
    has_booleans = False  # TRUE may be a column's name.
    has_intervals = has_decimals = False
    times_are_text = True
    part_name = "part{}"

    def column(self, name: str) -> str:
        return _backticked(name)  # SQLite would take an absent "column" for a string, and carry on.

    def double(self, value: float) -> str:
        """SQLite can misread a double's shortest text by a bit. 17 digits are safe, unless it is tiny."""
        if math.isinf(value):
            return "9e999" if value > 0 else "-9e999"
        if 0 < abs(value) < 1e-250:
            return f"({self.double(value * 2.0**400)} * {self.double(2.0**-400)})"
        return repr(value) if Decimal(repr(value)) == value else f"{value:.16e}"

    def exact_number(self, value: Decimal, dtype: pl.DataType) -> str:
        is_whole = value == value.to_integral_value()
        return super().exact_number(value, dtype) if is_whole else self.double(float(value))

    def result_type(self, dtype: pl.DataType) -> str | None:
        return None


class ClickHouse(Dialect):
    years = range(1900, 2300)  # Older versions move any other date into these, and say nothing.
    second_digits = 9
    has_intervals = False
    utc_suffix = ""
    null_may_pass_not_in = True  # With the setting `transform_null_in`.
    part_name = "parts.{}"

    def with_parts(self, body: str, parts: dict[str, str]) -> str:
        return f"arrayMap(parts -> {body},\n[tuple({_lines(parts.values())})])[1]"

    def negated(self, test: str) -> str:
        return f"NOT ({test})"  # NOT is also a function here, so brackets leave no doubt of its reach.

    def case_operand(self, sql: str) -> str:
        return f"ifNull({sql}, nan)"  # Here NULL would match the first arm that is NULL too.

    def column(self, name: str) -> str:
        return _backticked(name.replace("\\", "\\\\"))

    def without_nan(self, column: str) -> str:
        """NaN equals nothing here, so NULLIF would not find it."""
        return f"if(isNaN({column}), NULL, {column})"

    def exact_number(self, value: Decimal, dtype: pl.DataType) -> str:
        """A literal with a point, or beyond 64 bits, would be read as a double."""
        if isinstance(dtype, pl.Decimal):
            return f"toDecimal128('{value:f}', {dtype.scale})"
        if dtype in (pl.Int128, pl.UInt128):
            return f"to{dtype}('{value:f}')"
        return super().exact_number(value, dtype)

    def moment(self, text: str, dtype: pl.DataType) -> str:
        if not _is_zoned(dtype):  # A bare string is read in the column's type and zone, not the server's.
            return quoted(text)
        return f"toDateTime64('{text}', {_unit_digits(dtype)}, 'UTC')"

    def type_name(self, dtype: pl.DataType) -> str | None:
        if isinstance(dtype, pl.Datetime):
            return f"Nullable(DateTime64({_unit_digits(dtype)}, 'UTC'))"
        if dtype in (pl.Date, pl.Time):
            return "Nullable(Date32)" if dtype == pl.Date else "Nullable(Time64(9))"
        return super().type_name(dtype)


class MySQL(Dialect):
    ignores_case_of = "all"
    refuses_finer_times = True
    has_intervals = False
    infinity = None
    utc_suffix = ""
    # With no precision these types hold whole seconds.
    type_names: ClassVar = {"timestamp": "DATETIME(6)", "timestamptz": "DATETIME(6)", "time": "TIME(6)"}

    def text(self, text: str) -> str:
        """The meaning of a backslash depends on the session's `sql_mode`, so such text is in hexadecimal."""
        return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text else f"_utf8mb4{quoted(text)}"

    def exact_texts(self, column: str, labels: list[str]) -> tuple[str, list[str]]:
        """Texts are compared as bytes, since usual collations ignore case, accents and trailing spaces."""
        return super().exact_texts(f"CAST(CONVERT({column} USING utf8mb4) AS BINARY)", labels)


class MariaDB(MySQL):
    grammar = "mysql"


class TSQL(Dialect):
    ignores_case_of = "all"
    max_nesting = 10
    second_digits = 7
    refuses_finer_times = True
    most_digits = 38
    has_booleans = has_intervals = False
    infinity = None
    type_names: ClassVar = {
        "timestamp": "DATETIME2(7)",
        "timestamptz": "DATETIMEOFFSET(7)",
        "time": "TIME(7)",
    }
    part_name = "part{}"
    _ONE_ROW = ""
    _UNICODE = "N"  # The prefix of text literals and types.
    _COLLATION = "Latin1_General_100_BIN2"
    _TOKEN = re.compile(r"'[^']*'|\[(?:[^\]]|\]\])*\]|\b(?:CASE|END|NULLIF|COALESCE)\b|[()]")

    def checked(self, sql: str) -> str:
        """Refuse too deep an expression. NULLIF and COALESCE count too, as each stands for a CASE."""
        depths, deepest, previous = [0], 0, ""
        for token in self._TOKEN.findall(sql):
            if token in ("CASE", "("):
                depths.append(depths[-1] + (token == "CASE" or previous in ("NULLIF", "COALESCE")))
                deepest = max(deepest, depths[-1])
            elif token in ("END", ")"):
                depths.pop()
            previous = token
        if deepest > self.max_nesting:
            raise LimitError(
                f"This model needs {deepest} nested CASE expressions, and T-SQL allows {self.max_nesting}. "
                f"Lower max_depth to {self.max_nesting - 1}."
            )
        return sql

    def column(self, name: str) -> str:
        return "[" + name.replace("]", "]]") + "]"

    def text(self, text: str) -> str:
        """The server drops a backslash with the line break after it, so the two go in separate literals."""
        parts = [self._UNICODE + quoted(part) for part in re.split(r"(?<=\\)(?=\r?\n)", text)]
        return self._joined(*parts) if len(parts) > 1 else parts[0]

    def _joined(self, first: str, *rest: str) -> str:
        return f"(CAST({first} AS {self._UNICODE}VARCHAR(MAX)) + {' + '.join(rest)})"

    def exact_texts(self, column: str, labels: list[str]) -> tuple[str, list[str]]:
        """Even a binary collation ignores trailing spaces, so both sides get a last character."""
        ended = self._joined(column, f"{self._UNICODE}'|'") + f" COLLATE {self._COLLATION}"
        return super().exact_texts(ended, [f"{label}|" for label in labels])

    def double(self, value: float) -> str:
        if 0 < abs(value) < sys.float_info.min:
            raise LimitError(f"T-SQL has no float as near to zero as {value!r}. Round the data.")
        return super().double(value)

    def type_name(self, dtype: pl.DataType) -> str | None:
        return "BIT" if dtype == pl.Boolean else super().type_name(dtype)


KINDS = DuckDB, SQLite, Postgres, ClickHouse, MySQL, MariaDB, TSQL


def _lines(items: Iterable[str]) -> str:
    return "\n" + ",\n".join(items) + "\n"


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _is_zoned(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Datetime) and dtype.time_zone is not None


def _unit_digits(dtype: pl.DataType) -> int:
    return round(math.log10(SECOND // nanoseconds_in(dtype)))


def _standard_type(dtype: pl.DataType) -> str | None:
    if dtype.is_float():
        return "double"
    if dtype == pl.Datetime:
        return "timestamptz" if _is_zoned(dtype) else "timestamp"
    return "date" if dtype == pl.Date else "time" if dtype == pl.Time else None
