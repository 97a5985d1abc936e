"""ClickHouse and MySQL SQL equals predict(), in chdb and in MariaDB."""

import datetime as dt
import math
import random
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from unittest import mock

import polars as pl
import pytest

import pltree
from pltree.dataset.feature import Feature
from pltree.errors import LimitError, SchemaError
from pltree.export.sql import to_sql
from tests.export.test_export_laws import SEEDS, check_sql, expected
from tests.oracles.rule_reader import labels_of
from tests.support.comparing import mixed_table
from tests.support.databases import in_clickhouse
from tests.support.export_trees import (
    LEARNERS,
    NOON,
    POOLS,
    TEXTS,
    balanced,
    build,
    categories,
    chain,
    cut,
    fit,
    fitted_case,
    random_case,
)

SAVED = Path(__file__).parents[1] / "saved" / "2"
slow = partial(pytest.param, marks=pytest.mark.slow)
MODELS = [
    *(f"kinds/{name}" for name in ("tree_with_costs", "rules", "boosted_trees")),
    slow("kinds/boosted_rules"),
    *(f"adding/{name}" for name in ("forest", "forest_of_numbers", "two_classes", "four_classes", "poisson")),
]
X, C = Feature("x", pl.Float64(), False), Feature("c", pl.String(), True)
ALIKE = [
    "a",
    "A",
    "a ",
    "á",
    "a\u0301",
    "a\t",
    "",
    " ",
    "ss",
    "ß",
    "😀",
    "😁",
    "\\",
    "\\n",
    "\n",
    "\\'",
    "a\\\nb",
]

# The hard columns, without the values that a database cannot store.
MORE_TEXTS = {"a or b": pl.Series(sorted({*TEXTS, *ALIKE}))}
STORABLE = {
    "clickhouse": MORE_TEXTS | {"weight": POOLS["weight"].clip(dt.date(1900, 1, 1))},
    "mysql": MORE_TEXTS | {'pipe 3"': POOLS['pipe 3"'][1:-1]},
}


@pytest.fixture(params=["clickhouse", "mysql"])
def dialect(request):
    return request.param


@pytest.fixture
def score(database):
    dialect, run = database
    return lambda model, **columns: run(pl.DataFrame(columns), to_sql(model, dialect))


def one_class_each(values):
    """A tree that gives the position of a category, and -1 for any other value."""
    branches = [({"categories": [label]}, [i]) for i, label in enumerate(labels_of(values))]
    unused = {"categories": [], "takes_missing": True}, [-1, -1]
    return build(("x", [*branches, unused]), [Feature("x", values.dtype, True)], "stop")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["follow_missing", "labels", "blend", *map(slow, ["stop", *LEARNERS])])
def test_hard_columns(kind, seed, database):
    with mock.patch.dict(POOLS, STORABLE[database[0]]):
        model, rows = (random_case if kind.islower() else fitted_case)(kind, seed)
    check_sql(model, rows, expected(model, rows), *database)


@cache
def saved(name):
    """A saved model. Two of an ensemble's rounds are enough to show how it combines them."""
    model = pltree.load(SAVED / f"{name}.parquet")
    return model.head(2) if isinstance(model, pltree.Ensemble) else model


@pytest.mark.parametrize("name", MODELS)
def test_rule_sets_and_ensembles(name, database):
    (dialect, run), model = database, saved(name)
    rows = mixed_table(150, seed=1).with_columns(pl.col("level").replace("e", "unseen"))
    questions = [({}, model.predict())]
    if model.classes:
        questions.append(({"output": "proba", "label": model.classes[1]}, model.predict_proba().struct[1]))
    for options, answer in questions:
        sql, wanted = model.to_sql(dialect, **options), rows.select(answer)[:, 0]
        assert run(rows, sql) == [pytest.approx(v, rel=1e-12) if isinstance(v, float) else v for v in wanted]


def after(start, dtype, steps):
    return pl.Series([start + dt.timedelta(microseconds=n) for n in steps], dtype=dtype)


NEIGHBOURS = [
    after(NOON, pl.Datetime("ms"), [0, 1000, 2000, 999_000]),
    after(NOON, pl.Datetime("us"), [0, 1, 2, 999_999]),
    after(NOON, pl.Datetime("ns"), [0, 1, 2, 999_999]),
    after(dt.datetime(1970, 1, 1), pl.Datetime("us"), [-1_000_001, -2, -1, 0]),
    after(dt.datetime(2299, 1, 1), pl.Datetime("ms"), [0, 1000, 2000]),
    # In Berlin the clocks showed the first and the last of these as the same time.
    after(
        dt.datetime(2023, 10, 29, 0, 30, tzinfo=dt.UTC), None, [0, 1, 2, 3600 * 10**6]
    ).dt.convert_time_zone("Europe/Berlin"),
    after(dt.timedelta(0), pl.Duration("us"), [-1, 0, 1, 10**15]),
    pl.Series([dt.date(1900, 1, 1), dt.date(1900, 1, 2), dt.date(2299, 12, 31)]),
    pl.Series([-(2**63), -(2**63) + 1, 0, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]),
    pl.Series([0, 2**64 - 3, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([-(2**126), 0, 2**126, 2**126 + 1], dtype=pl.Int128),
    pl.Series([2**127, 2**127 + 1, 2**127 + 2], dtype=pl.UInt128),
    pl.Series([Decimal(f"{10**37 + n}e-20") for n in range(3)], dtype=pl.Decimal(38, 20)),
    pl.Series([Decimal(10**37 + n) for n in range(3)], dtype=pl.Decimal(38, 0)),
    pl.Series([Decimal("-9.99"), Decimal("0.1"), Decimal("9.99")], dtype=pl.Decimal(3, 2)),
]
CLOCK = pl.Series([dt.time(9, 30, 0, n) for n in (0, 1, 2, 999_999)])


def staircase(cuts, dtype):
    """A tree that counts the cuts below x."""
    subtree = [len(cuts)]
    for i in reversed(range(len(cuts))):
        subtree = cut("x", cuts[i], [i], subtree)
    return build(subtree, [Feature("x", dtype, False)])


@pytest.mark.parametrize("x", [*NEIGHBOURS, CLOCK], ids=lambda x: str(x.dtype))
def test_cuts_between_neighbours(x, score):
    values = x.to_physical() if x.dtype.is_temporal() else x
    assert score(staircase([f"{Decimal(v):f}" for v in values[:-1]], x.dtype), x=x) == list(range(len(x)))


@pytest.mark.parametrize("x", NEIGHBOURS, ids=lambda x: str(x.dtype))
def test_neighbours_as_categories(x, score):
    assert score(one_class_each(x[:-1]), x=x) == [*range(len(x) - 1), -1]


def test_a_fitted_cut_within_a_second(score):
    x = after(NOON, None, [250_000, 750_000])
    assert score(fit("CART", pl.DataFrame({"x": x, "y": ["a", "b"]})), x=x) == ["a", "b"]


def test_a_cut_between_microseconds_is_rounded_down(score):
    x = pl.Series([10**18, 10**18 + 1000], dtype=pl.Datetime("ns"))
    assert score(staircase([str(10**18 + 999)], x.dtype), x=x) == [0, 1]


def test_clickhouse_has_nanoseconds_and_infinities():
    for x in pl.Series([10**18, 10**18 + 1], dtype=pl.Datetime("ns")), pl.Series([-math.inf, math.inf]):
        rows = pl.DataFrame({"x": x, "y": ["a", "b"]})
        assert in_clickhouse(rows, to_sql(fit("CART", rows), "clickhouse")) == ["a", "b"]


def test_a_double_is_read_back_to_the_last_bit(score):
    rng = random.Random(0)
    cuts = sorted(
        {*(rng.uniform(-1, 1) * 10.0 ** rng.randint(-320, 308) for _ in range(100)), 5e-324, 1e-310}
    )
    model = staircase(list(map(repr, cuts)), pl.Float64())
    assert score(model, x=cuts) == list(range(len(cuts)))
    assert score(model, x=[math.nextafter(x, math.inf) for x in cuts]) == list(range(1, len(cuts) + 1))


def test_a_float32_is_compared_as_a_double(score):
    x = pl.Series([0.14999999, 0.15, 0.15000002], dtype=pl.Float32)
    assert score(staircase(["0.15000000223517418"], x.dtype), x=x) == [0, 1, 1]


def test_labels_that_look_alike(score):
    x = pl.Series(ALIKE)
    assert score(one_class_each(x), x=[*ALIKE, "a  ", None]) == [*range(len(x)), -1, -1]


def test_null_is_not_an_unseen_label_whatever_clickhouse_is_set_to():
    listed, missing = {"categories": ["p", "q"]}, {"categories": ["r"], "takes_missing": True}
    sql = to_sql(build(("c", [(listed, ["a", "a"]), (missing, ["b"])]), [C], "stop"), "clickhouse")
    rows = pl.DataFrame({"c": ["p", "r", "new", None]})
    for setting in (0, 1):
        assert in_clickhouse(rows, sql, transform_null_in=setting) == list("abab")


@pytest.mark.parametrize("mode", ["NO_BACKSLASH_ESCAPES", "ANSI", "TRADITIONAL"])
def test_mysql_text_does_not_depend_on_the_mode(mode, in_mariadb):
    model = build(categories("c", **{label: [label] for label in ALIKE}), [C], "stop")
    assert in_mariadb(pl.DataFrame({"c": ALIKE}), to_sql(model, "mysql"), mode=mode) == ALIKE


def test_mariadb_goes_by_its_own_name_too(in_mariadb):
    assert in_mariadb(
        pl.DataFrame({"x": ALIKE}), to_sql(one_class_each(pl.Series(ALIKE)), "mariadb")
    ) == list(range(len(ALIKE)))


@pytest.mark.parametrize("text", ["TEXT CHARACTER SET latin1", "TEXT CHARACTER SET utf16"])
def test_mysql_text_does_not_depend_on_the_columns_encoding(text, in_mariadb):
    x = pl.Series("x", ["a", "á", "Á"])
    assert in_mariadb(x.to_frame(), to_sql(one_class_each(x), "mysql"), text=text) == [0, 1, 2]


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [-(2**63), 2**53 + 1],
        [-1, 2**63 - 1],
        [0.1, 1.0],
        [Decimal("-0.50"), Decimal("12345678901234567890.99")],
        [dt.date(1950, 1, 2), dt.date(2224, 2, 29)],
        [dt.datetime(1950, 1, 2), dt.datetime(2024, 2, 29, 1, 2, 3, 4)],
        ["'); DROP TABLE given; --", "\\"],
        ["a ", "年龄"],
    ],
    ids=lambda classes: type(classes[0]).__name__,
)
def test_classes_come_back_exactly(classes, score):
    assert score(build(cut("x", "0.5", classes[:1], classes[1:]), [X]), x=[0.0, 1.0]) == classes


def test_a_time_as_a_class(database, score):
    found = score(build([dt.time(0, 0, 3, 5)], [X]), x=[0.0])
    assert found == [dt.time(0, 0, 3, 5) if database[0] == "clickhouse" else dt.timedelta(0, 3, 5)]


def test_long_and_deep_trees(score):
    assert score(chain(300), x=[0, 1, 177, 300]) == list("abba")
    assert score(balanced(8), x=[0.0, 100.0, 254.0]) == list("abc")


@pytest.mark.parametrize(
    ("dialect", "model", "message"),
    [
        ("mysql", staircase(["-inf"], pl.Float64()), "no infinity"),
        ("mysql", build([math.inf], [X]), "no infinity"),
        ("mysql", one_class_each(pl.Series([1], dtype=pl.Datetime("ns"))), "6 digits of a second"),
        ("clickhouse", staircase(["-30000"], pl.Date()), "years 1900 to 2299"),
        ("clickhouse", build([dt.datetime(2300, 1, 1)], [X]), "years 1900 to 2299"),
    ],
)
def test_what_a_database_cannot_hold_is_refused(dialect, model, message):
    with pytest.raises(LimitError, match=message):
        to_sql(model, dialect)


def test_only_clickhouse_tells_names_apart_by_case():
    model = balanced(2, names=("é", "É"))
    assert in_clickhouse(pl.DataFrame({"é": [0.0], "É": [1.0]}), to_sql(model, "clickhouse")) == ["b"]
    with pytest.raises(SchemaError, match="'é' and 'É'"):
        to_sql(model, "mysql")
