"""The type of a CSV column, decided from every one of its cells, and the doubts that they raise."""

import re
import shlex
from dataclasses import dataclass

import polars as pl

from pltree.sources.csv_cells import DATES, DAY, INTEGERS, NUMBERS, Seen, Tally, formatted_date, plain_number
from pltree.sources.csv_layout import CsvOptions


@dataclass(frozen=True)
class Reading:
    """How a column is read. One with an `error` is refused, though only when it is used."""

    dtype: pl.DataType
    value: pl.Expr
    error: str | None = None
    warning: str | None = None


def choose_reading(name: str, cell: pl.Expr, tally: Tally, options: CsvOptions) -> Reading:
    if "null" in tally:
        cell = cell.replace(list(options.null), None)
    tally = {kind: seen for kind, seen in tally.items() if kind not in ("empty", "null")}
    if name in options.text:
        return Reading(pl.String(), cell)
    kinds = tally.keys() - {"nan"}
    known = pl.when(~cell.str.contains("(?i)nan")).then(cell) if "nan" in tally else cell
    as_text = f"If the column is text, pass --text {shlex.quote(name)}."
    if not kinds:
        return Reading(pl.Null(), known.cast(pl.Null))
    if kinds <= NUMBERS:
        dtype = _number_dtype(tally)
        error = None
        if kinds - INTEGERS == {"dotted"}:
            error = (
                f"holds numbers such as {tally['dotted'].least}. If the point marks thousands, pass "
                "--decimal-comma --thousands '.'; if it marks decimals, pass --thousands ','."
            )
        return Reading(dtype, plain_number(known, options).cast(dtype), error)
    if value := _typed_value(known, kinds, options):
        return value

    def count(*wanted: str) -> int:
        return sum(tally[kind].cells for kind in wanted if kind in tally)

    values = count(*kinds - {"marker"})
    numbers, dates = count(*NUMBERS, "odd_number"), count(*DATES, "odd_date")
    if numbers and 2 * numbers >= values:
        return Reading(_number_dtype(tally), cell, f"{_not_numbers(tally, options)} {as_text}")
    if dates and 2 * dates >= values:
        return Reading(pl.Date(), cell, f"{_not_dates(tally)} {as_text}")
    warning = None
    if marker := tally.get("marker") or tally.get("nan"):
        warning = f"holds {marker.least!r}, which is read as a category. {_null_hint(marker)} {as_text}"
    elif numbers and "text" in tally and tally["text"].least == tally["text"].greatest:
        hint = _null_hint(tally["text"])
        warning = f"is read as categories, since it holds a word among its numbers. {hint} {as_text}"
    elif "quantity" in tally and 2 * (numbers + count("quantity")) >= values:
        warning = f"is read as categories, since {tally['quantity'].least!r} is not a bare number. {as_text}"
    return Reading(pl.String(), cell, warning=warning)


def _number_dtype(tally: Tally) -> pl.DataType:
    if tally.keys() & {"float", "dotted"}:
        return pl.Float64()
    return pl.Int128() if "wide_integer" in tally else pl.Int64()


def _typed_value(cell: pl.Expr, kinds: set[str], options: CsvOptions) -> Reading | None:
    moment = cell.str.replace("[Tt]", " ")
    if kinds == {"boolean"}:
        value = cell.str.to_lowercase() == "true"
    elif kinds == {"formatted_date"} and options.date_format:
        value = formatted_date(cell, options.date_format, strict=True)
    elif kinds == {"date"}:
        value = cell.str.to_date("%Y-%m-%d")
    elif kinds <= {"date", "datetime"}:
        moment = moment.str.replace(f"^({DAY})$", "${1} 00:00:00")
        value = moment.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us")
    elif kinds == {"instant"}:
        value = moment.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", time_zone="UTC")
    elif kinds == {"time"}:
        value = cell.str.to_time("%H:%M:%S%.f")
    else:
        return None
    no_rows = pl.LazyFrame(schema=dict.fromkeys(cell.meta.root_names(), pl.String))
    return Reading(no_rows.select(value).collect_schema().dtypes()[0], value)


def _null_hint(seen: Seen) -> str:
    return (
        f"If that means missing, pass --null{'=' if seen.least[0] == '-' else ' '}{shlex.quote(seen.least)}."
    )


def _not_numbers(tally: Tally, options: CsvOptions) -> str:
    if "odd_number" not in tally:
        stray = tally[min(tally.keys() - NUMBERS - {"nan"})]
        return f"holds numbers, but also {stray.least!r}. {_null_hint(stray)}"
    example = tally["odd_number"].least
    fixes = {
        r"\d*,\d+(e[+-]?\d+)?": "--decimal-comma",
        r"\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?": "--thousands ','",
        r"\d{1,3}(\.\d{3})+(,\d+)?": "--decimal-comma --thousands '.'",
        r"\d{1,3}(\s\d{3})+([.,]\d+)?": "--thousands ' '",
        r"\d{1,3}('\d{3})+([.,]\d+)?": '--thousands "\'"',
    }
    flags = [flag for pattern, flag in fixes.items() if re.fullmatch(f"[+-]?{pattern}", example, re.I)]
    if options.decimal_comma and re.fullmatch(r"[+-]?\d*\.\d+", example):
        flags.append("no --decimal-comma")
    fix = f"Pass {' or '.join(flags)}" if flags else "Write them with digits, a sign and a decimal point only"
    return f"holds numbers written like {example!r}. {fix}."


def _not_dates(tally: Tally) -> str:
    if "odd_date" in tally:
        return (
            f"holds dates written like {tally['odd_date'].least!r}. "
            "Give their form, such as --date-format '%d/%m/%Y' or --date-format '%m/%d/%Y %H:%M'."
        )
    if strays := tally.keys() - DATES - {"nan"}:
        return f"holds dates, but also {tally[min(strays)].least!r}. {_null_hint(tally[min(strays)])}"
    first, second, *_ = (tally[kind].least for kind in sorted(tally.keys() & DATES))
    return f"holds dates in two forms, {first!r} and {second!r}. Write them all in one."
