"""T-SQL is not run in SQL Server. It is parsed by sqlglot and held to the server's documented rules."""

import math
import re
import sys
from dataclasses import replace
from unittest import mock

import polars as pl
import pytest
import sqlglot
from sqlglot import exp

import pltree
from pltree.dataset.feature import Feature
from pltree.errors import LimitError, SchemaError
from pltree.export.sql import to_sql
from tests.export.test_export_sql_engines import MODELS, MORE_TEXTS, C, X, one_class_each, saved, staircase
from tests.support.export_trees import POOLS, balanced, build, categories, chain, cut, random_case

STORABLE = MORE_TEXTS | {'pipe 3"': POOLS['pipe 3"'][1:-1]}
CONDITIONS = (exp.Predicate, exp.Connector, exp.Not)


def nesting(node):
    below = max(map(nesting, node.iter_expressions()), default=0)
    return below + isinstance(node, exp.Case | exp.Nullif | exp.Coalesce)


def checked(sql, *, is_unicode=True):
    """The parsed expression, which must keep every rule."""
    query = sqlglot.parse_one(f"SELECT {sql}", read="tsql")
    assert nesting(query) <= 10
    assert not query.find(exp.Boolean, exp.Interval)
    for node in query.walk():
        if isinstance(node, exp.If) and node.parent.this is None:  # A BIT is a number, not a condition.
            assert isinstance(node.this.unnest(), CONDITIONS)
        if isinstance(node, exp.Connector | exp.Not):
            assert all(isinstance(part.unnest(), CONDITIONS) for part in node.iter_expressions())
        if isinstance(node, exp.If | exp.Case):  # Nor is a condition a value.
            assert not isinstance(node.args.get("true") or node.args.get("default"), CONDITIONS)
        if isinstance(node, exp.Greatest | exp.Least):
            assert len(node.expressions) < 254
        if isinstance(node, exp.National):
            assert "\\\n" not in node.name and "\\\r\n" not in node.name
        if (
            is_unicode and isinstance(node, exp.Literal) and node.is_string
        ):  # Only a date or a time may lack the N.
            assert node.parent.to.is_type(*exp.DataType.TEMPORAL_TYPES)
            assert len(node.name.removesuffix("+00:00").partition(".")[2]) <= 7
        if isinstance(node, exp.Literal) and node.is_number:
            if "e" in node.name:
                assert float(node.name) == 0 or sys.float_info.min <= float(node.name) < math.inf
            else:
                assert len(node.name.replace(".", "").lstrip("0")) <= 38
    return query


def written(model):
    sql = to_sql(model, "tsql")
    checked(sql)
    return " ".join(line.strip(" ") for line in sql.splitlines())


@pytest.mark.parametrize("kind", ["follow_missing", "stop", "blend", "labels"])
def test_hard_columns(kind):
    for seed in range(4):
        with mock.patch.dict(POOLS, STORABLE):
            model, _ = random_case(kind, seed)
        names = {column.name for column in checked(to_sql(model, "tsql")).find_all(exp.Column)}
        assert names == set(model.nodes["feature"]) - {None}


@pytest.mark.parametrize("name", MODELS)
def test_rule_sets_and_ensembles(name):
    model = saved(name)
    checked(model.to_sql("tsql"))
    if model.classes:
        checked(model.to_sql("tsql", output="proba", label=model.classes[1]))


@pytest.mark.parametrize("kind", ["follow_missing", "labels", "kinds/rules", "adding/poisson"])
def test_fabric_has_the_same_rules_and_only_its_own_types(kind):
    if "/" in kind:
        texts = [saved(kind).to_sql("fabric")]
    else:
        with mock.patch.dict(POOLS, STORABLE):
            texts = [to_sql(random_case(kind, seed)[0], "fabric") for seed in range(4)]
    for sql in texts:
        assert not checked(sql, is_unicode=False).find(exp.National)
        assert not re.search(r"NVARCHAR|DATETIMEOFFSET|\(7\)|\+00:00|BIN2(?!_UTF8)", sql)


def test_fabric_compares_text_exactly_in_utf8():
    model = build(categories("c", **{"it's ": ["年\\\n"], "b": ["b", "b"]}), [C], "stop")
    assert (
        "WHEN (CAST([c] AS VARCHAR(MAX)) + '|') COLLATE Latin1_General_100_BIN2_UTF8 = 'it''s |' "
        "THEN (CAST('年\\' AS VARCHAR(MAX)) + '\n')"
    ) in to_sql(model, "fabric")


def test_text_is_unicode_and_compared_exactly():
    model = build(
        (
            "c",
            [({"categories": ["年龄", "it's "]}, ["年"]), ({"takes_missing": True, "categories": []}, ["b"])],
        ),
        [C],
    )
    assert written(model) == (
        "CASE WHEN (CAST([c] AS NVARCHAR(MAX)) + N'|') COLLATE Latin1_General_100_BIN2 "
        "IN (N'it''s |', N'年龄|') THEN N'年' ELSE N'b' END"
    )


def test_a_backslash_does_not_continue_a_line():
    assert to_sql(build(["a\\\nb"], [X]), "tsql") == "(CAST(N'a\\' AS NVARCHAR(MAX)) + N'\nb')"


def test_booleans_are_bits():
    model = build(categories("a]b", false=[True], true=[False]), [Feature("a]b", pl.Boolean(), True)], "stop")
    assert written(model) == "CAST(CASE WHEN [a]]b] = 0 THEN 1 WHEN [a]]b] IS NULL THEN 0 ELSE 0 END AS BIT)"


@pytest.mark.parametrize(
    ("dtype", "bound", "literal"),
    [
        (pl.Datetime("ns"), "1999999999.5", "CAST('1970-01-01 00:00:01.9999999' AS DATETIME2(7))"),
        (pl.Datetime("ns"), "-1", "CAST('1969-12-31 23:59:59.9999999' AS DATETIME2(7))"),
        (pl.Datetime("ms", "Asia/Tokyo"), "250", "CAST('1970-01-01 00:00:00.25+00:00' AS DATETIMEOFFSET(7))"),
        (pl.Time(), "150", "CAST('00:00:00.0000001' AS TIME(7))"),
        (pl.Date(), "1.5", "CAST('1970-01-02' AS DATE)"),
        (pl.Duration("ms"), "1500.5", "1500"),
        (pl.Float32(), "0.15000000223517418", "0.15000000223517418e0"),
    ],
)
def test_cuts(dtype, bound, literal):
    assert written(staircase([bound], dtype)) == f"CASE WHEN [x] <= {literal} THEN 0 ELSE 1 END"


def test_a_tree_may_nest_ten_deep():
    assert nesting(sqlglot.parse_one(to_sql(balanced(10), "tsql"), read="tsql")) == 10
    assert nesting(checked(to_sql(chain(50), "tsql"))) == 1
    for output in ("prediction", "leaf_id"):
        with pytest.raises(LimitError, match="11 nested CASE"):
            to_sql(balanced(11), "tsql", output=output)


def test_the_case_that_picks_an_ensembles_winner_counts_too():
    forest = pltree.RandomForest(n_estimators=1).fit(pl.DataFrame({"x": [0.0, 1, 2], "y": list("abc")}), "y")
    nine, ten = (replace(forest._model, tables=(balanced(depth),)) for depth in (9, 10))
    assert to_sql(nine, "tsql", output="prediction", label=None)
    assert to_sql(ten, "tsql", output="proba", label="a")
    with pytest.raises(LimitError, match="11 nested CASE"):
        to_sql(ten, "tsql", output="prediction", label=None)


def test_keywords_in_names_and_labels_are_not_counted_as_nesting():
    words = "] ' ) END END " + "CASE NULLIF( " * 11
    model = build(cut(words, "0.5", [words], ["["]), [Feature(words, pl.Float64(), False)])
    assert nesting(checked(to_sql(model, "tsql"))) == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (staircase(["-inf"], pl.Float64()), "no infinity"),
        (staircase(["5e-324"], pl.Float64()), "near to zero"),
        (staircase([str(2**127)], pl.UInt128()), "38 digits"),
        (one_class_each(pl.Series([150], dtype=pl.Datetime("ns"))), "7 digits of a second"),
    ],
)
def test_what_the_server_cannot_hold_is_refused(model, message):
    with pytest.raises(LimitError, match=message):
        to_sql(model, "tsql")


def test_names_that_differ_only_in_case_are_refused():
    with pytest.raises(SchemaError, match="'x' and 'X'"):
        to_sql(balanced(2, names=("x", "X")), "tsql")
