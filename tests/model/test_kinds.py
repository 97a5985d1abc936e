"""Rule sets and ensembles: their answers by plain arithmetic, in SQL, and after saving.

The files in `saved/2/kinds/` are never written again.
"""

import json
import pickle
from collections import Counter
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.model.test_storage import with_cell, write
from tests.support.all_learners import predictions, reloaded
from tests.support.comparing import mixed_table
from tests.support.databases import in_duckdb, in_sqlite, postgres_server

SAVED = Path(__file__).parents[1] / "saved" / "2" / "kinds"
NAMES = ["tree_with_costs", "rules", "boosted_trees", "boosted_rules"]
ROWS = mixed_table(150, seed=1).with_columns(pl.col("level").replace("e", "unseen"))

each_model = pytest.mark.parametrize("name", NAMES)


def saved(name):
    return pltree.load(SAVED / f"{name}.parquet")


def probabilities(model, rows=ROWS):
    return rows.select(model.predict_proba()).unnest("proba").rows()


def meets(row, feature, lower, upper, categories):
    if (value := row[feature]) is None or categories is not None:
        return value is not None and str(value).lower() in categories
    return float(lower or "-inf") < value <= float(upper or "inf")


def by_rules(rule_set, row):
    """The rules that fire, the winner and each class's score."""
    rules = [rule for rule in rule_set.table.to_pylist() if all(meets(row, **c) for c in rule["conditions"])]
    votes, narrowest = Counter(), Counter()
    for rule in sorted(rules, key=lambda rule: (-rule["cover"], rule["confidence"])):
        narrowest[rule["prediction"]] = round(rule["confidence"] * 1000)
        votes[rule["prediction"]] += narrowest[rule["prediction"]]
    winner = max([rule_set.default_class, *rule_set.classes], key=votes.__getitem__)
    scores = [
        (max if k == winner else min)(votes[k] / len(rules), narrowest[k]) if rules else 500
        for k in rule_set.classes
    ]
    return [rule["rule_id"] for rule in rules], winner, [score / 1000 for score in scores]


def test_rules_vote():
    rule_set = saved("rules")
    fired, winners, scores = zip(*(by_rules(rule_set, row) for row in ROWS.to_dicts()), strict=True)
    assert ROWS.select(rule_set.fired())["fired"].to_list() == list(fired)
    assert predictions(rule_set, ROWS) == list(winners)
    assert probabilities(rule_set) == [pytest.approx([each / sum(own) for each in own]) for own in scores]
    assert {0, 1, 2} <= set(map(len, fired))


@pytest.mark.parametrize("name", ["boosted_trees", "boosted_rules"])
def test_members_vote(name):
    ensemble = saved(name)
    votes = [[0.0] * len(ensemble.classes) for _ in range(len(ROWS))]
    for member in ensemble.members:
        is_tree = isinstance(member, pltree.Tree)
        scores = probabilities(member) if is_tree else [by_rules(member, row)[2] for row in ROWS.to_dicts()]
        for own, label, score in zip(votes, predictions(member, ROWS), scores, strict=True):
            own[label] += score[label]
    assert probabilities(ensemble) == [pytest.approx([each / sum(own) for each in own]) for own in votes]
    assert predictions(ensemble, ROWS) == [own.index(max(own)) for own in votes]


@each_model
def test_saved_files_give_their_answers_on_both_engines(name):
    model, expected = saved(name), pl.read_parquet(SAVED / "expected.parquet")
    for engine in ("streaming", "in-memory"):
        found = expected.lazy().select(model.predict(), model.predict_proba()).collect(engine=engine)
        assert_frame_equal(found, expected[name].struct.unnest(), rel_tol=1e-12)
    assert model.transform(expected.clear())["prediction"].dtype == pl.Int64


@each_model
def test_a_copy_is_the_same_model(name, tmp_path):
    model = saved(name)
    for copy in reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)):
        assert (type(copy), str(copy)) == (type(model), str(model))
        assert probabilities(copy) == [pytest.approx(each) for each in probabilities(model)]
    assert pq.read_table(tmp_path / "tree.parquet").equals(pq.read_table(SAVED / f"{name}.parquet"))


@each_model
def test_scores_and_importance(name):
    model, rows = saved(name), mixed_table(100, seed=2)
    scores, importance = model.evaluate(rows), model.feature_importance()
    own = pl.Series(
        [max(p[label], 2**-52) for p, label in zip(probabilities(model, rows), rows["grade"], strict=True)]
    )
    assert scores.accuracy == pytest.approx((model.transform(rows)["prediction"] == rows["grade"]).mean())
    assert scores.log_loss == pytest.approx(-own.log().mean())
    assert importance["importance"].sum() == pytest.approx(1) and importance["feature"][0] == "real"
    with pytest.raises(pltree.SchemaError, match="'real'"):
        rows.drop("real").select(model.predict())


def test_other_types_stand_in():
    rule_set = saved("rules")
    changed = ROWS.cast({"count": pl.Float32, "level": pl.Categorical}).with_columns(
        pl.col("real", "count").fill_null(float("nan"))
    )
    assert probabilities(rule_set, changed) == probabilities(rule_set)


@pytest.fixture(scope="module")
def in_postgres():
    with postgres_server() as run:
        yield run


@pytest.mark.sampled(one_in=3)
@each_model
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", "postgres"])
def test_sql_gives_the_same_answers(name, dialect, request):
    model, run = saved(name), {"duckdb": in_duckdb, "sqlite": in_sqlite}.get(dialect)
    run = run or request.getfixturevalue("in_postgres")
    assert run(ROWS, model.to_sql(dialect)) == predictions(model, ROWS)
    shares = [own[1] for own in probabilities(model)]
    assert run(ROWS, model.to_sql(dialect, output="proba", label=1)) == pytest.approx(shares, abs=1e-12)


def test_an_ensemble_has_its_members_tables():
    trees, rules = saved("boosted_trees"), saved("boosted_rules")
    second = pl.from_arrow(trees.nodes).filter(tree_id=1).drop("tree_id")
    assert_frame_equal(second, pl.from_arrow(trees.members[1].nodes))
    assert rules.table["set_id"].unique().to_pylist() == list(range(len(rules.members)))
    assert not hasattr(rules, "nodes")


def condition(**changes):
    return [{"feature": "real", "lower": "0.5", "upper": None, "categories": None} | changes]


@pytest.mark.parametrize(
    ("name", "fields", "cell", "message"),
    [
        ("rules", {"default": 9}, None, "default is no class"),
        ("rules", {}, ("prediction", 9), "rule 1, prediction is not a class"),
        ("rules", {}, ("confidence", 1.5), "rule 1, confidence"),
        ("rules", {}, ("conditions", []), "rule 1, there is no condition"),
        ("rules", {}, ("conditions", condition(feature="other")), "feature is unknown"),
        ("rules", {}, ("conditions", condition(feature="level")), "does not suit"),
        ("rules", {}, ("conditions", condition(lower="1 OR 1=1")), "rule 1, a bound is not a number"),
        ("tree_with_costs", {"costs": [[0, 1]]}, None, "costs are wrong"),
        ("boosted_trees", {"combination": "median"}, None, "'median'. Upgrade"),
        ("boosted_trees", {"members": []}, None, "members are not"),
        ("boosted_trees", {"members": [{"kind": "tree"}]}, None, "names a member"),
        ("boosted_trees", {"favoured": -1}, None, "no class"),
        ("boosted_trees", {}, ("parent_id", 5), "cycle"),
        ("boosted_rules", {}, ("set_id", 2), "out of order"),
    ],
)
def test_a_damaged_file_is_refused(name, fields, cell, message, tmp_path):
    table = pq.read_table(SAVED / f"{name}.parquet")
    metadata = json.loads(table.schema.metadata[b"pltree"]) | fields
    write(tmp_path / "bad.parquet", with_cell(table, cell[0], 1, cell[1]) if cell else table, metadata)
    with pytest.raises(pltree.ModelFileError, match=message):
        pltree.load(tmp_path / "bad.parquet")


@each_model
def test_a_fitted_model_cannot_be_changed(name):
    with pytest.raises(AttributeError, match="cannot assign"):
        saved(name).note = "changed"
