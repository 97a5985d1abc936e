"""Rules, node filters and SQL send every row where prediction sends it."""

import polars as pl
import pytest
from hypothesis import settings

import pltree
from pltree.export.rules import node_filter, rules
from pltree.export.sql import to_sql
from tests.oracles.rule_reader import rows_matching
from tests.support.databases import in_duckdb, in_sqlite
from tests.support.datasets import DATA, public_set
from tests.support.export_trees import LEARNERS, NOMINAL_ONLY, fit, fitted_case, random_case

# Four seeds in a row use every hard column. `--hypothesis-profile=thorough` tries many more.
SEEDS = range(settings().max_examples // 10)
LIKE_ID3 = ("CLS", "ID4", "ID5R")  # Their splits are of the same kind as ID3's.
CASES = [
    *((random_case, kind, seed) for kind in ("follow_missing", "blend", "stop", "labels") for seed in SEEDS),
    *((fitted_case, learner, seed) for learner in LEARNERS for seed in SEEDS if learner not in LIKE_ID3),
    *((fitted_case, learner, 0) for learner in LIKE_ID3),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[1]}-{case[2]}")
def case(request):
    make, kind, seed = request.param
    model, rows = make(kind, seed)
    return model, rows, expected(model, rows)


def expected(model, rows):
    """What prediction says, and whether the row needs C4.5's blend of subtrees, which rules leave null."""
    tree = pltree.Tree(model)
    shares = {"last_share": tree.predict_proba(tree.classes[-1])} if tree.classes else {}
    found = rows.select(tree.leaf_id(), tree.predict(), **shares)
    inner = model.nodes.filter(~pl.col("is_leaf"))
    blending = inner["parent_id"].drop_nulls().to_list() if model.info.unmatched == "blend" else []
    return found.with_columns(blends=pl.col("leaf_id").is_in(blending))


def unless_blended(values, found):
    return [None if blends else value for value, blends in zip(values, found["blends"], strict=True)]


def check_sql(model, rows, found, dialect, run):
    assert run(rows, to_sql(model, dialect, output="leaf_id")) == found["leaf_id"].to_list()
    assert run(rows, to_sql(model, dialect)) == found["prediction"].to_list()
    if model.info.classes is not None:
        sql = to_sql(model, dialect, output="proba", label=model.info.classes[-1])
        assert run(rows, sql) == pytest.approx(found["last_share"].to_list(), abs=1e-12)


def test_every_row_matches_exactly_one_rule_and_it_gives_the_prediction(case):
    model, rows, found = case
    matched = [[] for _ in range(rows.height)]
    for node, rule, prediction in rules(model).select("leaf_id", "rule", "prediction").iter_rows():
        for row in pl.Series(rows_matching(rule, rows)).arg_true():
            matched[row].append((node, prediction))
    pairs = zip(found["leaf_id"], unless_blended(found["prediction"], found), strict=True)
    assert matched == [[pair] for pair in pairs]


def test_a_node_filter_keeps_the_rows_that_pass_through_the_node(case):
    model, rows, found = case
    parents, ends = model.nodes["parent_id"].to_list(), found["leaf_id"]

    def passes(end, node):
        return end is not None and (end == node or passes(parents[end], node))

    for node in range(0, len(parents), max(1, len(parents) // 5)):
        kept = rows.select(node_filter(model, node)).to_series().to_list()
        assert kept == [passes(end, node) for end in ends]


def test_duckdb_equals_predict(case):
    check_sql(*case, "duckdb", in_duckdb)


def test_sqlite_equals_predict(case):
    check_sql(*case, "sqlite", in_sqlite)


def test_postgres_equals_predict(case, in_postgres):
    check_sql(*case, "postgres", in_postgres)


@pytest.mark.parametrize(
    ("learner", "name"),
    [
        ("C45", "penguins"),
        ("CART", "adult"),
        ("CARTRegressor", "auto_mpg"),
        ("ID3", "vote"),
        ("C45", "audiology"),
        ("CHAID", "titanic"),
    ],
)
def test_sql_equals_predict_on_real_data(learner, name, in_postgres):
    if name == "penguins":
        rows = pl.read_parquet(DATA / "penguins.parquet").rename({"species": "target"})
    else:
        rows = public_set(name).head(600)
    if learner in NOMINAL_ONLY:
        rows = rows.drop(pl.selectors.float())
    model = fit(learner, rows.gather_every(2), "target", max_depth=5)
    assert model.nodes.height > 3
    found = expected(model, rows)
    for dialect, run in {"postgres": in_postgres, "duckdb": in_duckdb, "sqlite": in_sqlite}.items():
        check_sql(model, rows, found, dialect, run)
