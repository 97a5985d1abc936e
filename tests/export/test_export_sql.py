"""SQL at its edges. That it equals predict() in general is in test_export_laws.py."""

import datetime as dt
import math
import random
import sqlite3
import sys
from decimal import Decimal

import polars as pl
import pytest

from pltree.dataset.feature import Feature
from pltree.errors import LimitError, MissingExtraError, OptionError, SchemaError
from pltree.export.sql import DIALECTS, dialects, to_sql, warehouses
from pltree.export.sql.dialects import SQLite
from tests.support.databases import find_program, in_duckdb, in_sqlite
from tests.support.export_trees import (
    as_regression,
    balanced,
    build,
    categories,
    chain,
    cut,
    fan,
    fit,
)

X, C = Feature("x", pl.Float64(), False), Feature("c", pl.String(), True)


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def dialect(request):
    return request.param


@pytest.fixture
def score(database):
    dialect, run = database
    return lambda model, **columns: run(pl.DataFrame(columns), to_sql(model, dialect))


def test_the_text():
    model = build(
        cut("x", "2.5", categories("c", red=["a"], blue=["it's"]), ["b"], missing="left"), [X, C], "stop"
    )
    assert to_sql(model, "sqlite").splitlines() == [
        "CASE",
        "  WHEN `x` > 2.5 THEN 'b'",
        "  WHEN `c` = 'red' THEN 'a'",
        "  WHEN NOT `c` IN ('blue', 'red') OR `c` IS NULL THEN 'a'",
        "  ELSE 'it''s'",
        "END",
    ]


@pytest.mark.parametrize(
    "x",
    [
        pl.Series([2e-9, 5e-9]),
        pl.Series([1.0, math.nextafter(1, 2)]),
        pl.Series([2**53, 2**53 + 1]),
        pl.Series([1_700_000_000, 1_700_000_001]),
        pl.Series([0.1, 0.2], dtype=pl.Float32),
        pl.Series([1.6e308, 1.7e308]),
        pl.Series([-math.inf, math.inf]),
        pl.Series([0.12345671, 0.12345679]),
        pl.Series([dt.date(2024, 2, 28), dt.date(2024, 2, 29)]),
        pl.Series([Decimal("19.98"), Decimal("19.99")]),
    ],
    ids=lambda x: str(x[0]),
)
def test_two_close_or_extreme_values_are_told_apart(x, score):
    assert score(fit("CART", pl.DataFrame({"x": x, "y": ["a", "b"]})), x=x) == ["a", "b"]


def test_a_float32_is_compared_as_a_double(score):
    # The cut rounds up to the middle value as a Float32, though it lies below it.
    x = pl.Series([0.14999999, 0.15, 0.15000002], dtype=pl.Float32)
    model = build(cut("x", "0.15000000223517418", ["a"], ["b"]), [Feature("x", pl.Float32(), False)])
    assert score(model, x=x) == ["a", "b", "b"]


def test_a_double_is_read_back_to_the_last_bit(score):
    rng = random.Random(0)
    wide = [rng.random() * 10.0 ** rng.randint(-320, 308) for _ in range(150)]
    cuts = sorted({*wide, *(round(rng.uniform(-99, 99), 6) for _ in range(150)), 5e-324})
    subtree = [len(cuts)]
    for i in reversed(range(len(cuts))):
        subtree = cut("x", repr(cuts[i]), [i], subtree)
    model = build(subtree, [X])
    assert score(model, x=cuts) == list(range(len(cuts)))
    assert score(model, x=[math.nextafter(x, math.inf) for x in cuts]) == list(range(1, len(cuts) + 1))


@pytest.mark.parametrize(("side", "label"), [("left", "a"), ("right", "b")])
def test_nan_and_null_are_both_missing(side, label, score):
    model = build(cut("x", "5.0", ["a"], ["b"], missing=side), [X])
    assert score(model, x=[1.0, math.inf, math.nan, None]) == ["a", "b", label, label]


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [-(2**63), 2**53 + 1],
        [0.0, 1.0],
        [Decimal("-0.50"), Decimal("19.99")],
        [dt.date(1999, 1, 2), dt.date(2024, 2, 29)],
        [dt.datetime(1999, 1, 2), dt.datetime(2024, 2, 29, 1, 2, 3, 4)],
        [dt.time(1), dt.time(2, 3, 4, 5)],
        [dt.timedelta(0), dt.timedelta(seconds=90)],
        ["'); DROP TABLE given; --", "\\"],
    ],
    ids=lambda classes: type(classes[0]).__name__,
)
def test_predictions_have_the_targets_type(classes, database):
    dialect, run = database
    model = build(cut("x", "0.5", classes[:1], classes[1:]), [X])
    found = run(pl.DataFrame({"x": [0.0, 1.0]}), to_sql(model, dialect))
    if dialect != "sqlite":
        assert (found, type(found[0])) == (classes, type(classes[0]))
    elif isinstance(classes[0], dt.date | dt.time):
        assert list(map(type(classes[0]).fromisoformat, found)) == classes
    else:
        stored = pl.Series(classes)
        assert found == (stored.cast(float) if stored.dtype == pl.Decimal else stored.to_physical()).to_list()


def test_a_float32_target_is_rounded_as_predict_rounds_it(score):
    model = as_regression(build(cut("x", "0.5", [0.1], [2.0]), [X]), pl.Float32)
    assert score(model, x=[0.0, 1.0]) == [0.10000000149011612, 2.0]


def test_one_leaf_answers_every_row(score):
    assert score(build(["a"], [X]), x=[1.0, None]) == ["a", "a"]


def test_a_chain_of_1200_categories_is_one_flat_case(score):
    assert score(chain(1200), x=[0, 1, 777, 1199, 1200]) == list("abbba")


@pytest.mark.slow
def test_8000_branches(score):
    assert score(fan(8000), c=["v1", "v7997", "v7999", "new", None]) == list("bcbaa")


def test_sqlite_carries_its_stated_nesting_and_no_more(monkeypatch):
    x = [0.0, 1000.0, 2.0**SQLite.max_nesting - 1]
    sql = to_sql(balanced(SQLite.max_nesting), "sqlite")
    assert in_sqlite(pl.DataFrame({"x": x}), sql) == ["abc"[int(value) % 3] for value in x]
    monkeypatch.setattr(SQLite, "max_nesting", 2)
    with pytest.raises(LimitError, match="3 nested CASE"):
        to_sql(balanced(3), "sqlite")


def test_sqlite_does_not_take_an_absent_column_for_a_string():
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        in_sqlite(pl.DataFrame({"other": [1]}), to_sql(chain(1), "sqlite"))


def test_duckdb_tells_apart_nanoseconds_and_128_bit_integers():
    for dtype, low in [(pl.Datetime("ns"), 1_700_000_000 * 10**9), (pl.UInt64(), 2**64 - 2)]:
        model = build(cut("x", f"{low}.5", ["a"], ["b"]), [Feature("x", dtype, False)])
        assert in_duckdb(pl.DataFrame({"x": pl.Series([low, low + 1], dtype=dtype)}), to_sql(model)) == [
            "a",
            "b",
        ]
    model = build(cut("x", f"{2**126}.5", ["a"], ["b"]), [Feature("x", pl.Int128(), False)])
    sql = f"(SELECT list({to_sql(model)} ORDER BY x) FROM (VALUES ({2**126}), ({2**126 + 1})) AS t(x))"
    assert in_duckdb(pl.DataFrame({"one": [1]}), sql) == [["a", "b"]]


def test_the_dialects_that_are_listed_are_those_that_have_a_class():
    assert tuple(kind().name for kind in (*dialects.KINDS, *warehouses.KINDS)) == DIALECTS
    assert to_sql(chain(1), "postgresql") == to_sql(chain(1), "postgres")


@pytest.mark.parametrize("dialect", ["oracle", "hive", "spark2", "", "duckdb, version=1"])
def test_a_dialect_that_nobody_has_checked_is_refused(dialect):
    with pytest.raises(OptionError, match=r"Those that work are 'duckdb', .* 'fabric', .* and 'bigquery'"):
        to_sql(chain(1), dialect)


def test_a_class_may_be_named_by_its_text():
    model = build(cut("x", "0.5", [False, True, True, True], [False]), [X])
    assert to_sql(model, output="proba", label="true") == to_sql(model, output="proba", label=True)
    assert in_duckdb(pl.DataFrame({"x": [0.0, 1.0]}), to_sql(model, output="proba", label=True)) == [0.75, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dialect": "duckbd"}, "Unknown dialect 'duckbd'"),
        ({"dialect": None}, "dialect"),
        ({"output": "class"}, "output must be"),
        ({"output": "proba"}, "They are 'a', 'b'"),
        ({"output": "proba", "label": "z"}, "not 'z'"),
        ({"label": "a"}, "needs output='proba'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        to_sql(chain(1), **options)


def test_what_sql_cannot_say_is_refused():
    with pytest.raises(OptionError, match="regression"):
        to_sql(as_regression(build([1.5], [X])), output="proba", label=1.5)
    with pytest.raises(SchemaError, match="'x' and 'X'"):
        to_sql(balanced(2, names=("x", "X")))
    with pytest.raises(LimitError, match="NUL"):
        to_sql(build(["a\0"], [X]))
    with pytest.raises(LimitError, match="years 1 to 9999"):
        to_sql(build(cut("x", "4000000", ["a"], ["b"]), [Feature("x", pl.Date(), False)]))


def test_without_sqlglot_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(MissingExtraError, match=r"\[sql\]"):
        to_sql(chain(1))


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)])
def test_an_absent_program_skips_a_test_except_in_ci(ci, outcome, monkeypatch):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome):
        find_program("a-program-that-is-not-installed")
