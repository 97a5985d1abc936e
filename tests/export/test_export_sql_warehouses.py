"""The dialects that no test runs: their documented spellings, and their logic once translated for DuckDB."""

import math
from functools import cache
from unittest import mock

import polars as pl
import pytest
import sqlglot
from sqlglot import exp

import pltree
from pltree.dataset.feature import Feature
from pltree.errors import LimitError, SchemaError
from pltree.export.sql import to_sql, warehouses
from pltree.model.ensembles import Vote
from tests.export.test_export_sql_engines import ALIKE, MODELS, C, X, one_class_each, saved, staircase
from tests.support.comparing import mixed_table
from tests.support.databases import in_duckdb
from tests.support.export_trees import POOLS, balanced, build, categories, cut, fit, random_case

# Fabric's own rules are those of T-SQL, and are tested with them.
NAMES = [kind().name for kind in warehouses.KINDS if kind is not warehouses.Fabric]


def translated(rows, sql, dialect):
    return in_duckdb(rows, sqlglot.transpile(sql, read=dialect, write="duckdb")[0])


@pytest.fixture(scope="module")
def hard_models():
    """Four seeds in a row use every hard column."""
    with mock.patch.dict(POOLS, dict.fromkeys(("nanos", "zoned"), POOLS["back`tick"])):
        return [random_case("stop" if seed % 2 else "follow_missing", seed)[0] for seed in range(4)]


@pytest.mark.parametrize("dialect", NAMES)
def test_hard_columns_are_read_back(dialect, hard_models):
    for model in hard_models:
        tree = sqlglot.parse_one(f"SELECT {to_sql(model, dialect)}", read=dialect)
        found = {".".join(part.name.lower() for part in column.parts) for column in tree.find_all(exp.Column)}
        assert found == set(model.nodes["feature"]) - {None}


@pytest.mark.parametrize("dtype", [pl.Float32(), pl.Float64()], ids=str)
@pytest.mark.parametrize("dialect", NAMES)
def test_nan_is_missing_and_infinity_is_not(dialect, dtype):
    rows = pl.DataFrame({"x": pl.Series([-math.inf, 1.0, 9.0, math.inf, math.nan, None], dtype=dtype)})
    for side, label in ("left", "a"), ("right", "b"):
        model = build(cut("x", "5.0", ["a"], ["b"], missing=side), [Feature("x", dtype, False)])
        assert translated(rows, to_sql(model, dialect), dialect) == [*"aabb", label, label]


@pytest.mark.parametrize("dialect", NAMES)
def test_text_stays_text(dialect):
    labels = [*ALIKE, "'); DROP TABLE given; --", '"`', "\a\v\r"]
    model = build(categories("c", **{label: [label] for label in labels}), [C], "stop")
    assert translated(pl.DataFrame({"c": labels}), to_sql(model, dialect), dialect) == labels


@cache
def small_vote():
    """sqlglot would take seconds to translate the saved vote of trees, which has four classes to blend."""
    rows = mixed_table(60)["real", "count", "y"]
    trees = tuple(fit("C45", half, max_depth=2) for half in (rows[:30], rows[30:]))
    return pltree.Ensemble(Vote(trees, trees[0].info))


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dialect", ["snowflake", "redshift", "spark", "trino", "bigquery"])
def test_rule_sets_and_ensembles(dialect, name):
    model, rows = small_vote() if name == "kinds/boosted_trees" else saved(name), mixed_table(50, seed=1)
    wanted = [pytest.approx(v) if isinstance(v, float) else v for v in rows.select(model.predict())[:, 0]]
    assert translated(rows, model.to_sql(dialect), dialect) == wanted


NAIVE, ZONED, NANOS = pl.Datetime("ns"), pl.Datetime("ns", "Asia/Tokyo"), "1999999999.5"


@pytest.mark.parametrize(
    ("dialect", "dtype", "bound", "literal"),
    [
        ("fabric", NAIVE, NANOS, "CAST('1970-01-01 00:00:01.999999' AS DATETIME2(6))"),
        ("fabric", ZONED, NANOS, "CAST('1970-01-01 00:00:01.999999' AS DATETIME2(6))"),
        ("fabric", pl.Time(), NANOS, "CAST('00:00:01.999999' AS TIME(6))"),
        ("snowflake", NAIVE, NANOS, "CAST('1970-01-01 00:00:01.999999999' AS TIMESTAMP_NTZ)"),
        ("snowflake", ZONED, NANOS, "CAST('1970-01-01 00:00:01.999999999+00:00' AS TIMESTAMP_TZ)"),
        ("snowflake", pl.Float64(), "-inf", "CAST('-inf' AS DOUBLE)"),
        ("snowflake", pl.Float32(), "0.1", "CAST('0.1' AS DOUBLE)"),
        ("redshift", pl.Float32(), "0.1", "CAST('0.1' AS FLOAT8)"),
        ("redshift", ZONED, NANOS, "CAST('1970-01-01 00:00:01.999999+00:00' AS TIMESTAMP WITH TIME ZONE)"),
        ("spark", NAIVE, NANOS, "CAST('1970-01-01 00:00:01.999999' AS TIMESTAMP_NTZ)"),
        ("spark", pl.Time(), NANOS, "1999999999"),
        ("databricks", ZONED, NANOS, "CAST('1970-01-01 00:00:01.999999+00:00' AS TIMESTAMP)"),
        ("databricks", pl.Duration("ms"), "1500.5", "INTERVAL '1500000' MICROSECOND"),
        ("trino", ZONED, NANOS, "CAST('1970-01-01 00:00:01.999999999 UTC' AS TIMESTAMP(9) WITH TIME ZONE)"),
        ("trino", pl.Time(), NANOS, "CAST('00:00:01.999999999' AS TIME(9))"),
        ("trino", pl.UInt64(), f"{2**63}.5", f"DECIMAL '{2**63}'"),
        ("trino", pl.Float64(), "-inf", "-INFINITY()"),
        ("athena", NAIVE, NANOS, "CAST('1970-01-01 00:00:01.999999' AS TIMESTAMP(6))"),
        ("athena", pl.Decimal(12, 2), "19.985", "DECIMAL '19.98'"),
        ("presto", NAIVE, NANOS, "CAST('1970-01-01 00:00:01.999' AS TIMESTAMP)"),
        ("bigquery", NAIVE, NANOS, "CAST('1970-01-01 00:00:01.999999' AS DATETIME)"),
        ("bigquery", ZONED, NANOS, "CAST('1970-01-01 00:00:01.999999+00:00' AS TIMESTAMP)"),
        ("bigquery", pl.Decimal(12, 2), "19.985", "BIGNUMERIC '19.98'"),
        ("bigquery", pl.Float64(), "-inf", "CAST('-inf' AS FLOAT64)"),
        *(
            (dialect, pl.Duration("ms"), "1500.5", "1500")
            for dialect in ("fabric", "snowflake", "redshift", "trino", "athena", "presto", "bigquery")
        ),
    ],
)
def test_cuts(dialect, dtype, bound, literal):
    assert f" <= {literal} THEN 0" in to_sql(staircase([bound], dtype), dialect)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("age", '"AGE"'),
        ("_Net$2", '"_NET$2"'),
        ("left", '"LEFT"'),
        ("order", '"order"'),
        ("Net pay", '"Net pay"'),
        ("2nd", '"2nd"'),
        ("größe", '"größe"'),
        ("age\n", '"age\n"'),
        ('pipe 3"', '"pipe 3"""'),
    ],
)
def test_snowflake_finds_a_column_that_was_created_with_quotes_only_if_it_needs_them(name, written):
    model = build(categories(name, red=["a"], blue=["b", "b"]), [Feature(name, pl.String(), True)], "stop")
    assert f"WHEN {written} = 'red' THEN 'a'" in to_sql(model, "snowflake")


def test_redshift_counts_trailing_spaces_and_doubles_backslashes():
    model = build(categories("c", **{"a ": ["it's \\"], "b": ["b", "b"]}), [C], "stop")
    assert """WHEN ("c" || '|') = 'a |' THEN 'it''s \\\\'""" in to_sql(model, "redshift")


def test_spark_does_not_take_text_for_a_variable():
    assert to_sql(build(["${env:HOME}"], [X]), "spark") == r"'$\u007Benv:HOME}'"
    with pytest.raises(LimitError, match="for a variable"):
        to_sql(balanced(1, names=("${x}",)), "spark")


@pytest.mark.parametrize("dialect", NAMES)
def test_names_that_differ_only_in_case_are_refused(dialect):
    with pytest.raises(SchemaError, match="'x' and 'X'"):
        to_sql(balanced(2, names=("x", "X")), dialect)


@pytest.mark.parametrize(
    ("dialect", "model", "message"),
    [
        ("snowflake", staircase([str(2**127)], pl.UInt128()), "38 digits"),
        ("trino", staircase([str(2**127)], pl.UInt128()), "38 digits"),
        ("presto", one_class_each(pl.Series([1], dtype=pl.Datetime("us"))), "3 digits of a second"),
        ("fabric", one_class_each(pl.Series([100], dtype=pl.Datetime("ns"))), "6 digits of a second"),
        ("fabric", staircase(["-inf"], pl.Float64()), "no infinity"),
    ],
)
def test_what_a_warehouse_cannot_hold_is_refused(dialect, model, message):
    with pytest.raises(LimitError, match=message):
        to_sql(model, dialect)
