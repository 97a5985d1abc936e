"""The dialects of warehouses and query engines. They follow their makers' documents, as no test runs them."""

import math
import re
from decimal import Decimal
from typing import ClassVar

import polars as pl

from pltree.errors import LimitError
from pltree.export.sql.dialects import TSQL, Dialect, quoted


class Fabric(TSQL):
    """T-SQL whose tables hold text as VARCHAR in UTF-8, and times to the microsecond with no zone."""

    second_digits = 6
    utc_suffix = ""
    type_names: ClassVar = {"timestamp": "DATETIME2(6)", "timestamptz": "DATETIME2(6)", "time": "TIME(6)"}
    _UNICODE = ""
    _COLLATION = "Latin1_General_100_BIN2_UTF8"
    ignores_case_of = "nothing"  # The default collation tells case apart, in names too.


class _Warehouse(Dialect):
    ignores_case_of = "all"
    refuses_finer_times = True
    most_digits = 38
    has_intervals = False


class _CastsDoubles(_Warehouse):
    """A database in which a literal with an exponent may still be a decimal, whose products overflow."""

    def double(self, value: float) -> str:
        return super().double(value) if math.isinf(value) else self.cast(repr(value), pl.Float64())


class Snowflake(_CastsDoubles):
    nan_equals_itself = True
    second_digits = 9
    infinity = "inf"
    # What a plain TIMESTAMP means depends on the session.
    type_names: ClassVar = {"timestamp": "TIMESTAMP_NTZ", "timestamptz": "TIMESTAMP_TZ"}
    _PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
    _RESERVED_WORD = re.compile(
        "ALL|ALTER|AND|ANY|AS|BETWEEN|BY|CHECK|COLUMN|CONNECT|CONSTRAINT|CREATE|CURRENT|CURRENT_DATE|"
        "CURRENT_TIME|CURRENT_TIMESTAMP|CURRENT_USER|DELETE|DISTINCT|DROP|ELSE|EXISTS|FOLLOWING|FOR|FROM|"
        "GRANT|GROUP|HAVING|ILIKE|IN|INCREMENT|INSERT|INTERSECT|INTO|IS|LIKE|LOCALTIME|LOCALTIMESTAMP|MINUS|"
        "NOT|NULL|OF|ON|OR|ORDER|QUALIFY|REGEXP|REVOKE|RLIKE|ROW|ROWS|SAMPLE|SELECT|SET|SOME|START|TABLE|"
        "TABLESAMPLE|THEN|TO|TRIGGER|UNION|UNIQUE|UPDATE|VALUES|WHENEVER|WHERE|WINDOW|WITH"
    )

    def column(self, name: str) -> str:
        return super().column(self.folded(name))

    def folded(self, name: str) -> str:
        """A column that was created without quotes is stored in capitals. One that needs them is as given."""
        needs_quotes = not self._PLAIN_NAME.fullmatch(name) or self._RESERVED_WORD.fullmatch(name.upper())
        return name if needs_quotes else name.upper()


class Redshift(_CastsDoubles):
    ignores_case_of = "ascii"
    type_names: ClassVar = {"double": "FLOAT8"}

    def without_nan(self, column: str) -> str:
        """This test fails for NaN whether it is above every number or unordered, which is not documented."""
        return f"CASE WHEN {column} <= {self.double(math.inf)} THEN {column} END"

    def text(self, text: str) -> str:
        return quoted(text.replace("\\", "\\\\"))

    def exact_texts(self, column: str, labels: list[str]) -> tuple[str, list[str]]:
        """Comparisons ignore trailing spaces, so both sides get a last character."""
        return super().exact_texts(f"({column} || '|')", [f"{label}|" for label in labels])


class Spark(_Warehouse):
    """Before Spark parses a query, it replaces `${name}` with a setting's value, even inside quotes."""

    nan_equals_itself = True
    has_intervals = True
    type_names: ClassVar = {"timestamp": "TIMESTAMP_NTZ", "timestamptz": "TIMESTAMP"}

    def column(self, name: str) -> str:
        if "${" in name:
            raise LimitError(f"{self.name} would take part of {name!r} for a variable. Rename the feature.")
        return super().column(name)

    def text(self, text: str) -> str:
        return super().text(text).replace("${", r"$\u007B")

    def temporal(self, ticks: int, dtype: pl.DataType) -> str:
        """Most versions have no type for a time of day, so it is a number of nanoseconds."""
        if dtype == pl.Time:
            return self.exact_number(Decimal(ticks), pl.Int64())
        return super().temporal(ticks, dtype)

    def type_name(self, dtype: pl.DataType) -> str | None:
        return None if dtype == pl.Time else super().type_name(dtype)


class Databricks(Spark):
    pass


class _NamesDecimals(_Warehouse):
    """A database in which a literal with a point may be a double, and one beyond 64 bits is an error."""

    _DECIMAL = "DECIMAL"

    def without_nan(self, column: str) -> str:
        return f"IF(IS_NAN({column}), NULL, {column})"

    def exact_number(self, value: Decimal, dtype: pl.DataType) -> str:
        plain = super().exact_number(value, dtype)
        if dtype.is_decimal() or not -(2**63) < value < 2**63:
            return f"{self._DECIMAL} '{value:f}'"
        return plain


class Presto(_NamesDecimals):
    second_digits = 3
    utc_suffix = " UTC"

    def double(self, value: float) -> str:
        return "-" * (value < 0) + "INFINITY()" if math.isinf(value) else super().double(value)


class Trino(Presto):
    second_digits = 9

    def type_name(self, dtype: pl.DataType) -> str | None:
        """With no precision, a cast would round a time to the millisecond."""
        name = super().type_name(dtype)
        return name and re.sub("^TIME(STAMP)?", rf"\g<0>({self.second_digits})", name)


class Athena(Trino):
    second_digits = 6


class BigQuery(_NamesDecimals):
    most_digits = 76
    infinity = "inf"
    _DECIMAL = "BIGNUMERIC"


KINDS = Fabric, Snowflake, Redshift, Spark, Databricks, Trino, Athena, Presto, BigQuery
