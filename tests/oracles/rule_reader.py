"""Reads a rule's text and applies it to a row, in plain Python, as a person would."""

import ast
import datetime as dt
import re
from decimal import Decimal

import polars as pl

WORD = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s'"(){},]+"""
CLAUSE = re.compile(
    rf"\(?(?:(?P<low>[^<>='\"(){{}}]+?) < )??(?P<name>{WORD}) "
    rf"(?:(?P<state>is missing|is not missing|is anything)|(?P<sign><=|>) (?P<cut>[^()]+?)"
    rf"|(?P<verb>=|!=|in|not in) (?P<labels>\{{(?:{WORD})(?:, (?:{WORD}))*\}}|{WORD}))"
    rf"(?P<or_missing> or missing)?\)?(?: and |$)"
)
SPANS = {
    "d": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "µs": "microseconds",
}


def rows_matching(rule, frame):
    """One bool for each row."""
    holds, at = [True] * frame.height, 0
    while rule != "true" and at < len(rule):
        clause = CLAUSE.match(rule, at)
        assert clause, f"cannot read {rule[at:]!r}"
        holds = [a and b for a, b in zip(holds, _holds(clause, frame), strict=True)]
        at = clause.end()
    return holds


def labels_of(column):
    return column.dt.to_string("iso") if column.dtype == pl.Duration else column.cast(pl.String)


def _holds(clause, frame):
    column = frame[_unquote(clause["name"])].alias("")
    if clause["verb"]:
        listed = set(map(_unquote, re.findall(WORD, clause["labels"])))
        values = labels_of(column)
    else:
        low, high = (clause["low"], clause["cut"]) if clause["sign"] == "<=" else (clause["cut"], None)
        low, high = (text and _value(text, column.dtype) for text in (low, high))
        values = column
    for value in values:
        if value is None or value != value:
            yield bool(clause["or_missing"]) or clause["state"] in ("is missing", "is anything")
        elif clause["verb"]:
            yield (value in listed) == (clause["verb"] in ("=", "in"))
        else:
            inside = (low is None or low < value) and (high is None or value <= high)
            yield inside and clause["state"] != "is missing"


def _unquote(word):
    return ast.literal_eval(word) if word[0] in "'\"" else word


def _value(text, dtype):
    if dtype == pl.Duration:
        parts = re.findall(r"(-?\d+)(\w+)", text)
        micros = sum(int(n) for n, unit in parts if unit == "ns") // 1000
        whole = {SPANS[unit]: int(n) for n, unit in parts if unit != "ns"}
        return dt.timedelta(**whole) + dt.timedelta(microseconds=micros)
    if dtype.is_temporal():
        return dtype.to_python().fromisoformat(text)
    return float(text) if dtype.is_float() else Decimal(text)
