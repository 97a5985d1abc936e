"""Choosing a CSV column's reading from its census, or saying why none can be chosen."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from pltree.errors import listed
from pltree.expressions import is_text
from pltree.io.csv.census import Census, having, is_missing_mark, lacking
from pltree.io.csv.layout import Cell
from pltree.io.csv.readings import DAY_FIRST, MONTH_FIRST, POINT, Parse, Reading

_FAULTS_SHOWN = 5
_FORM_REMEDIES = {
    "numbers": "Write them all in one form, which agrees with any --decimal-comma or --thousands.",
    "dates": "Write them all in one form, and give it, as in --date-format '%d/%m/%y %H:%M'.",
}


class Fault(NamedTuple):
    """What a column holds, and the remedy unless that is only to keep it as text."""

    finding: str
    remedy: str = ""


@dataclass(frozen=True)
class Parsing:
    """How a column is read. If it is used, a `fault` is an error and a `doubt` a warning."""

    parse: Parse = lambda cell: cell
    fault: Fault | None = None
    doubt: Fault | None = None


class Chooser:
    """A column that two conventions fit follows the other columns of its file, if they show only one."""

    def __init__(self, readings: list[Reading], columns: Iterable[Census], has_semicolons: bool) -> None:
        self._readings, self._has_semicolons = readings, has_semicolons
        fitting = ({each.convention for each in self._fitting(_values(census))} for census in columns)
        self._conventions_shown = {convention for found in fitting if len(found) == 1 for convention in found}

    def choose(self, census: Census, expected: pl.DataType, first_cell: Cell) -> Parsing:
        """`expected` is Null unless the column's type is known. `first_cell` lies just under the header."""
        values, marks = _values(census), having(census, "mark")
        if is_text(expected):
            return Parsing()
        if not values and (expected != pl.Null or all("nan" in kind.least.lower() for kind in marks)):
            return Parsing(lambda cell: cell.replace_strict({}, default=None, return_dtype=pl.Null))
        if not values or not (fitting := self._fitting(values)):
            parsing = self._without_reading(census, first_cell)
            if values and expected.is_numeric() and not parsing.fault:
                words = _examples(values)[:1]
                return Parsing(
                    lambda cell: cell.cast(expected),
                    Fault(f"holds {words[0]!r}, where the model expects numbers", _null_hint(words)),
                )
            return parsing
        reading, fault = self._one_of(fitting, values)
        if len(symbols := sorted({kind.currency for kind in values if kind.currency})) > 1:
            fault = Fault(f"holds amounts in {listed(symbols)}", "Convert them to one currency.")
        is_whole = reading.family == "numbers" and reading.convention is None
        are_codes = is_whole and having(values, "padded") and not expected.is_numeric()
        parse = Parsing().parse if are_codes else reading.parse
        return Parsing(
            (lambda cell: parse(pl.when(~is_missing_mark(cell)).then(cell))) if marks else parse, fault
        )

    def _fitting(self, values: Census) -> list[Reading]:
        return [reading for reading in self._allowed(values) if not lacking(values, reading)]

    def _allowed(self, values: Census) -> list[Reading]:
        """If the user's date format fits some of the cells, no other order of day and month is tried."""
        if having(values, *(reading for reading in self._readings if reading.is_given)):
            return [each for each in self._readings if each.convention not in (DAY_FIRST, MONTH_FIRST)]
        return self._readings

    def _one_of(self, fitting: list[Reading], values: Census) -> tuple[Reading, Fault | None]:
        first = fitting[0]
        other = next((each for each in fitting if each.convention not in (None, first.convention)), None)
        two_valued = having(values, f"{first.family} by convention")
        if first.convention is None or other is None or not two_valued:
            return first, None
        shown = [each for each in (first, other) if each.convention in self._conventions_shown]
        # Programs write fractions as 1.250. Without semicolons, no other column may make that 1250 silently.
        if first.convention == POINT and not self._has_semicolons and not lacking(two_valued, "dotted"):
            shown = [] if shown == [other] else [first]
        if len(shown) == 1:
            return shown[0], None
        example = two_valued[0].least
        one, two = (_value_of(example, each) for each in (first, other))
        remedy = f"Pass {first.convention} for the first, or {other.convention} for the second."
        if first.family == "dates":
            remedy = remedy.removesuffix(".") + ", with the file's own separators and any time."
        return first, Fault(f"holds {example!r}, which may be {one} or {two}", remedy)

    def _without_reading(self, census: Census, first_cell: Cell) -> Parsing:
        """A column that is at least half numbers or dates has a fault. Any other is text.

        So has one word among fractions, however often it occurs, since fractions are no labels.
        """
        values = lacking(_values(census), "dash")
        for family in "dates", "numbers":
            own = [reading for reading in self._allowed(values) if reading.family == family]
            alike, words = having(values, family, *own), _examples(lacking(values, family, *own))
            is_among_fractions = (
                family == "numbers" and len(words) == 1 and having(alike, "numbers by convention")
            )
            if alike and (2 * _count(alike) >= _count(values) or is_among_fractions):
                best = max(own, key=lambda reading: _count(having(alike, reading)))
                return Parsing(best.parse, _misfit(_values(census), alike, best, first_cell))
        # Beside a plus, a minus is a label like any other.
        marks = _examples(having(census, "mark") + ([] if having(census, "plus") else having(census, "dash")))
        if marks:
            return Parsing(doubt=Fault(f"holds {marks[0]!r}, which is read as a category", _null_hint(marks)))
        if alike and len(words) == 1:
            return Parsing(
                doubt=Fault(
                    "is read as categories, since it holds a word among its numbers", _null_hint(words)
                )
            )
        quantities = lacking(having(values, "quantity"), "numbers")
        if quantities and 2 * _count(alike + quantities) >= _count(values):
            return Parsing(
                doubt=Fault(f"is read as categories, since {quantities[0].least!r} is not a bare number")
            )
        return Parsing()


def describe_faults(faults: Mapping[str, Fault], where: str) -> str:
    """One message for all these columns, so that one more try is enough."""
    findings = [f"{name!r} {fault.finding}" for name, fault in faults.items()]
    if len(faults) == 1:
        [(name, fault)] = faults.items()
        opening = f"The column {name!r} of {where} {fault.finding}."
    else:
        more = f"; and likewise {listed(list(faults)[_FAULTS_SHOWN:])}" if len(faults) > _FAULTS_SHOWN else ""
        opening = f"In {where}, {'; '.join(findings[:_FAULTS_SHOWN])}{more}."
    remedies = dict.fromkeys(fault.remedy for fault in faults.values() if fault.remedy)
    text = [name for name, fault in faults.items() if not fault.remedy] or list(faults)
    subject = "the column is" if len(faults) == 1 else f"{listed(text)} {'is' if len(text) == 1 else 'are'}"
    return " ".join([opening, *remedies, f"If {subject} text, pass --text {shlex.join(text)}."])


def _misfit(values: Census, alike: Census, best: Reading, first_cell: Cell) -> Fault:
    """Why the reading that fits most cells does not fit them all."""
    family, strays = best.family, lacking(values, best)
    if odd := lacking(alike, best):
        examples = [kind.least for kind in having(alike, best)[:1] + odd[:1]]
        return Fault(f"holds {family} written like {listed(examples)}", _FORM_REMEDIES[family])
    words = _examples(strays)
    if _count(strays) == 1 and words == [first_cell.text]:
        remedy = f"If line {first_cell.line} is a row of units or a second header, delete it."
        return Fault(f"has {first_cell.text!r} above its {family}", remedy)
    # One word among numbers may mean missing. Several, or one with a digit, are codes.
    are_codes = len(_examples(lacking(strays, "dash"))) > 1 or any(map(str.isdigit, "".join(words)))
    return Fault(f"holds {family}, but also {words[0]!r}", "" if are_codes else _null_hint(words))


def _values(census: Census) -> Census:
    return lacking(census, "mark")


def _count(census: Census) -> int:
    return sum(kind.cells for kind in census)


def _examples(census: Census) -> list[str]:
    return list(dict.fromkeys(cell for kind in census for cell in (kind.least, kind.greatest)))


def _value_of(cell: str, reading: Reading) -> object:
    return pl.DataFrame({"cell": [cell]}).select(reading.parse(pl.col("cell"))).item()


def _null_hint(cells: list[str]) -> str:
    flags = (f"--null{'=' if cell[0] == '-' else ' '}{shlex.quote(cell)}" for cell in cells)
    return f"If {listed(cells)} {'means' if len(cells) == 1 else 'mean'} missing, pass {' '.join(flags)}."
