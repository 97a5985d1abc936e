"""The tests and values inside a CASE. How each database spells their parts is in `dialects`."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache

import polars as pl

from pltree.dataset.feature import Feature
from pltree.errors import LimitError
from pltree.export.regions import Region
from pltree.export.sql import dialects, warehouses
from pltree.export.sql.dialects import SECOND, Dialect
from pltree.expressions import in_pairs
from pltree.model.bounds import WHOLE_DOUBLES, exact_bound, label_ticks, nanoseconds_in
from pltree.model.info import ModelInfo
from pltree.model.likeliest import ROUNDING

_MOST_ARGUMENTS = 100
_MARK = re.compile("\0([0-9]+)\0")  # It stands for a shared part. No name or label can hold a NUL.
_MOST_COPIES = 2.5  # Up to here, shared parts are written out, as a plain expression can go in more places.
_MOST_REPEATED = 2**26  # This many characters make the longest query that MySQL takes by default.
_KINDS: tuple[type[Dialect], ...] = (*dialects.KINDS, *warehouses.KINDS)


class Terms:
    """Writes the pieces of one SQL expression in one dialect, and keeps the parts that they share."""

    def __init__(self, dialect: str) -> None:
        self.dialect = next(kind for kind in _KINDS if kind.__name__.lower() == dialect)()
        self.test = cache(self._test)
        self._shared: list[str] = []

    def _test(self, region: Region) -> str:
        """A test that is true for the rows in a region, and false or NULL for the others."""
        feature = region.feature
        raw = self.dialect.column(_without_nul(feature.name))
        if feature.takes_booleans and self.dialect.casts_booleans_to_doubles:
            raw = self.double(raw)
        value = self.dialect.without_nan(raw) if feature.dtype.is_float() else raw
        is_missing, tests = f"{value} IS NULL", []
        if region.only == frozenset():
            return is_missing
        if region.only:
            tests.append(self._among(value, feature, region.only))
        if region.barred:
            tests.append(self.dialect.negated(self._among(value, feature, region.barred)))
        if region.lower is not None:
            tests.append(f"{value} > {self._bound(region.lower, feature.dtype)}")
        if region.upper is not None:
            tests.append(f"{raw} <= {self._bound(region.upper, feature.dtype)}")
        if not tests or (region.barred and self.dialect.null_may_pass_not_in and not region.missing):
            tests.append(self.dialect.negated(is_missing))
        test = " AND ".join(tests)
        if not region.missing:
            return test
        return f"({test}) OR {is_missing}" if len(tests) > 1 else f"{test} OR {is_missing}"

    def value(self, value: object, dtype: pl.DataType) -> str:
        """A class or a number as a literal. A temporal one comes as its physical integer."""
        if isinstance(value, str):
            return self.dialect.text(_without_nul(value))
        if isinstance(value, bool):
            return str(value).upper() if self.dialect.has_booleans else str(int(value))
        if isinstance(value, float):
            return self.dialect.double(value)
        if isinstance(value, int) and dtype.is_temporal():
            return self._exact_temporal(value, dtype)
        if isinstance(value, int | Decimal):
            return self.dialect.exact_number(Decimal(value), dtype)
        assert value is None
        return "NULL"

    def classes(self, info: ModelInfo) -> list[str]:
        """Each class as a literal."""
        classes = info.class_list
        labels = classes.to_physical() if classes.dtype.is_temporal() else classes
        return [self.value(label, classes.dtype) for label in labels]

    def number(self, value: float) -> str:
        return self.dialect.double(float(value))

    def shared(self, sql: str) -> str:
        """A mark that stands for `sql`, a number that may be needed many times. `finished` fills it in."""
        self._shared.append(sql)
        return f"\0{len(self._shared) - 1}\0"

    def _with_shared(self, sql: str) -> str:
        """Fill in the marks. Parts that would often be repeated are named, if the database can do that."""
        uses = list(map(int, _MARK.findall(sql)))
        parts = {mark: self._shared[mark] for mark in uses}
        repeated = sum(len(parts[mark]) for mark in uses)
        if repeated > _MOST_COPIES * sum(map(len, parts.values())) and self.dialect.part_name:
            names = {mark: self.dialect.part_name.format(i) for i, mark in enumerate(parts, start=1)}
            body = _MARK.sub(lambda found: names[int(found[1])], sql)
            return self.dialect.with_parts(body, {names[mark]: part for mark, part in parts.items()})
        if repeated > _MOST_REPEATED:
            raise LimitError(
                f"The SQL for {self.dialect.name} would be {repeated / 1e6:,.0f} MB long, as it must repeat "
                "the model for each pair of classes. Fit fewer trials or a smaller model, or use predict()."
            )
        return _MARK.sub(lambda found: parts[int(found[1])], sql)

    def or_else(self, sql: str, blend: str) -> str:
        """`sql`, or where that is NULL, `blend`.

        Each side names its own parts, so that a row that needs no blend works out none of the blend's.
        """
        return self.dialect.or_else(self._with_shared(sql), self._with_shared(blend))

    def finished(self, sql: str, dtype: pl.DataType) -> str:
        """The whole expression: within the database's limits, and cast if its literals have another type."""
        sql, name = self._with_shared(sql), self.dialect.result_type(dtype)
        return self.dialect.checked(sql if name is None else f"CAST({sql} AS {name})")

    def double(self, sql: str) -> str:
        """Cast a whole number to a double, so that it can be divided without rounding."""
        return f"CAST({sql} AS {self.dialect.type_name(pl.Float64())})"

    def sum(self, numbers: Iterable[str]) -> str:
        """Add in pairs, as `predict` adds votes. A long chain would also pass the limit on nesting."""
        return in_pairs(lambda one, other: f"({one}\n+ {other})", list(numbers) or ["0"])

    def product(self, numbers: list[str]) -> str:
        return in_pairs(lambda one, other: f"({one}\n* {other})", numbers)

    def winner(self, scores: dict[int, str], answers: list[str], *, may_be_null: bool = False) -> str:
        """The entry in `answers` of the class with the highest score. The first match decides a tie."""
        arms = "".join(f"\nWHEN {score} THEN {answers[k]}" for k, score in scores.items())
        most = self.greatest(list(scores.values()))
        return f"CASE {self.dialect.case_operand(most) if may_be_null else most}{arms}\nEND"

    def with_tie_breaks(self, scores: dict[int, str]) -> dict[int, str]:
        """Lower each score a little more than the one before, so that earlier classes win near ties.

        SQL compares exactly, whereas `predict` takes scores that differ only by rounding for equal.
        """
        return {k: f"({scores[k]} - {self.number(place * ROUNDING)})" for place, k in enumerate(scores)}

    def least(self, numbers: list[str]) -> str:
        return self._extreme(self.dialect.extremes[0], numbers)

    def greatest(self, numbers: list[str]) -> str:
        return self._extreme(self.dialect.extremes[1], numbers)

    def _extreme(self, function: str, numbers: list[str]) -> str:
        """A call of LEAST or GREATEST.

        With one argument, SQLite would take the function for an aggregate. It allows at most 127.
        """
        if len(numbers) > _MOST_ARGUMENTS:
            half = len(numbers) // 2
            numbers = [self._extreme(function, some) for some in (numbers[:half], numbers[half:])]
        return f"{function}({', '.join(numbers)})" if len(numbers) > 1 else numbers[0]

    def _exact_temporal(self, ticks: int, dtype: pl.DataType) -> str:
        """A cut may be rounded down to what the database stores, but a label would become another label."""
        dialect = self.dialect
        is_finer = dtype != pl.Duration and ticks * nanoseconds_in(dtype) % 10 ** (9 - dialect.second_digits)
        if is_finer and dialect.refuses_finer_times:
            raise LimitError(
                f"{dialect.name} holds {dialect.second_digits} digits of a second, and a category or class "
                "of this model has more. Round the times and fit again."
            )
        return dialect.temporal(ticks, dtype)

    def _bound(self, text: str, dtype: pl.DataType) -> str:
        bound = exact_bound(text, dtype)
        if isinstance(bound, float):
            return self.dialect.double(bound)
        if dtype.is_temporal():
            return self.dialect.temporal(math.floor(bound), dtype)
        if isinstance(dtype, pl.Decimal) and dtype.scale:
            if not self.dialect.has_decimals:
                return self.dialect.double(float(bound))
            return self.value(Decimal(f"{math.floor(bound * 10**dtype.scale)}e-{dtype.scale}"), dtype)
        # A half is lost in a double, or overflows a DECIMAL, when the numbers are large.
        is_small = abs(bound) < WHOLE_DOUBLES // 2 and dtype not in (pl.Int128, pl.UInt128, pl.Decimal)
        return text if is_small else self.value(math.floor(bound), dtype)

    def _among(self, value: str, feature: Feature, labels: frozenset[str]) -> str:
        dtype, texts = feature.dtype, sorted(labels)
        if dtype == pl.Boolean:
            items = [self.value(text == "true", dtype) for text in texts]
        elif dtype.is_numeric():
            items = [self.value(Decimal(text), dtype) for text in texts]
        elif dtype.is_temporal():
            ticks = label_ticks(pl.Series(texts), dtype)
            if dtype == pl.Time or (self.dialect.times_are_text and dtype == pl.Datetime):
                # A long chain of ORs would pass the limit on an expression's depth.
                tests = [self._during(value, tick, dtype) for tick in ticks]
                return in_pairs(lambda one, other: f"({one} OR {other})", tests)
            items = [self.value(tick, dtype) for tick in ticks]
        else:
            value, items = self.dialect.exact_texts(value, list(map(_without_nul, texts)))
        return f"{value} = {items[0]}" if len(items) == 1 else f"{value} IN ({', '.join(items)})"

    def _during(self, value: str, tick: int, dtype: pl.DataType) -> str:
        """A Time's label stands for its whole second, and a time as text may end in any number of zeros."""
        first = self.dialect.temporal(tick, dtype)
        if self.dialect.times_are_text:
            first = self.dialect.text(self.dialect.moment_text(tick, dtype).rstrip("0").rstrip("."))
        last = tick + SECOND - 1 if dtype == pl.Time else tick
        return f"{value} BETWEEN {first} AND {self.dialect.temporal(last, dtype)}"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise LimitError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return text
