"""`tree.learner` and `tree.refit`."""

import datetime as dt
import pickle
from dataclasses import replace
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.edit.cases import CASES, TABLE, fitted, valid, weight_of
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table
from tests.support.databases import in_duckdb
from tests.support.datasets import ROOT

STEPS = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": list("aabbcc"), "amount": [1.0, 1, 2, 2, 9, 9]})


@pytest.mark.parametrize("name", CASES)
def test_a_saved_tree_has_its_learner(name, tmp_path):
    assert reloaded(fitted(name), tmp_path).learner == fitted(name).learner == CASES[name][0]


@pytest.mark.parametrize(
    "classes",
    [
        [True, False],
        ["1", "it's (2, 3)"],
        [1.0, 2.0],
        [dt.date(2024, 1, 1), dt.date(2024, 2, 1)],
        [Decimal("1.00"), Decimal("2.00")],
    ],
    ids=str,
)
def test_classes_in_options_come_back_in_their_own_type(classes, tmp_path):
    table, (one, other) = pl.DataFrame({"x": range(4), "y": classes * 2}), classes
    weights = reloaded(pltree.CART(class_weight={one: 2}).fit(table, "y"), tmp_path).learner.class_weight
    costs = reloaded(pltree.C50(costs={(one, other): 4}).fit(table, "y"), tmp_path).learner.costs
    assert (weights, costs) == ({one: 2}, {(one, other): 4})
    assert {type(label) for label in (*weights, *next(iter(costs)))} == {type(one)}


def test_a_class_that_the_rows_lacked_comes_back_too():
    learner = pltree.CART(class_weight={0: 1, 1.0: 2, 7: 3})
    assert learner.fit(pl.DataFrame({"x": [1, 2], "y": [0, 1]}), "y").learner == learner


def test_the_learners_of_old_files_members_and_chosen_trees():
    saved = ROOT / "tests" / "saved"
    assert pltree.load(saved / "cart.parquet").learner == pltree.CART(
        max_leaf_nodes=28, class_weight={"high": 2}
    )
    assert pltree.load(saved / "2/kinds/tree_with_costs.parquet").learner.costs == {(0, 1): 3}
    assert pltree.load(saved / "2/kinds/boosted_trees.parquet").members[1].learner.trials == 3
    assert pltree.load(saved / "2/chosen.parquet").learner == pltree.CART(category_penalty=1)


@pytest.mark.parametrize(
    "learner",
    [
        pltree.RandomForest(n_estimators=2, max_depth=2, class_weight={1: 2}),
        pltree.GradientBoosting(n_estimators=1, max_depth=2),
    ],
    ids=["forest", "boosting"],
)
def test_a_member_has_its_ensembles_learner_and_can_only_be_a_start(learner, tmp_path):
    member = reloaded(learner.fit(TABLE, "grade", features=ORDERED_AND_NOMINAL), tmp_path).members[1]
    assert member.learner == learner
    with pytest.raises(pltree.OptionError, match="cannot be changed on its own"):
        member.refit(TABLE)
    with pytest.raises(pltree.OptionError, match=r"cannot grow on|gradient boosting has fitted"):
        learner.fit(TABLE, "grade", start=member)
    tree = valid(pltree.CART(max_depth=0).fit(TABLE, "grade", start=member))
    assert TABLE.select(tree.leaf_id()).equals(TABLE.select(member.leaf_id()))


@pytest.mark.parametrize(
    "changes", [{"learner": "load"}, {"options": {"colour": 1}}, {"options": {"max_depth": -1}}]
)
def test_a_learner_that_this_version_lacks_is_reported(changes):
    model = fitted("cart")._model
    with pytest.raises(pltree.ModelFileError, match=r"no learner|cannot use the options"):
        _ = pltree.Tree(replace(model, info=replace(model.info, **changes))).learner


@pytest.mark.parametrize("name", CASES)
def test_refitting_on_the_training_rows_changes_nothing(name):
    tree = fitted(name)
    again = valid(tree.refit(TABLE, weight=weight_of(name)))
    # Where C5.0 has merged two leaves, its `n_rows` counts twice a row that was divided between them.
    assert_frame_equal(
        *(nodes_of(each).drop(["n_rows"] if name == "c50" else []) for each in (again, tree)), rel_tol=1e-9
    )
    assert again._model.info.class_factors == pytest.approx(tree._model.info.class_factors)


def test_a_shrunk_tree_stays_shrunk_and_loses_its_validation():
    tree = pltree.fit(TABLE, "y", features=ORDERED_AND_NOMINAL)
    again = pickle.loads(pickle.dumps(tree.refit(TABLE)))
    assert_same_tree(again, tree)
    assert "Validated" in str(tree) and "Validated" not in str(again) and "shrunk" in str(again)


def test_each_node_is_counted_on_the_rows_that_reach_it(monkeypatch, tmp_path):
    monkeypatch.setattr("pltree.runtime.totals.MERGE_ROWS", 0)
    monkeypatch.setattr("pltree.model.counting.ROWS_AT_ONCE", 50)
    tree, other = fitted("regressor"), mixed_table(900, seed=1)
    for number, part in enumerate(other.iter_slices(300)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    again = valid(tree.refit(tmp_path, weight="w"))
    assert nodes_of(again)["condition"].equals(nodes_of(tree)["condition"])
    for node in nodes_of(again).rows(named=True):
        y, w = other.filter(tree.node_filter(node["node_id"]))["score", "w"]
        mean = y.dot(w) / w.sum()
        expected = len(y), w.sum(), mean, w.dot((y - mean) ** 2) / w.sum()
        assert (node["n_rows"], node["weight"], node["prediction"], node["impurity"]) == pytest.approx(
            expected
        )


@pytest.mark.parametrize(("learner", "target"), [(pltree.CART(), "y"), (pltree.CARTRegressor(), "amount")])
def test_an_empty_leaf_answers_as_its_parent(learner, target, tmp_path):
    tree = learner.fit(STEPS, target, features="x")
    again = reloaded(tree.refit(STEPS.filter(pl.col("x") != 3, pl.col("x") != 4)), tmp_path)
    empty = nodes_of(again).filter(n_rows=0).row(0, named=True)
    assert again.n_leaves == 3
    assert predictions(again, STEPS[2]) == [nodes_of(again)["prediction"][empty["parent_id"]]]
    assert valid(again.shrink(2).prune_cost_complexity(1e-9)).n_leaves == 2


def test_splits_that_no_row_reaches_are_kept():
    tree = pltree.CART().fit(STEPS, "y", features="x")
    again = valid(tree.refit(STEPS[:2]))
    assert nodes_of(again)["n_rows"].to_list() == [2, 2, 0, 0, 0]
    assert (again.classes, predictions(again, STEPS)) == (["a", "b", "c"], ["a"] * 6)
    assert_same_tree(again.refit(STEPS), tree)


@pytest.mark.parametrize("name", ["cart", "regressor", "chaid", "id3", "c45", "c50"])
def test_an_empty_subtree_answers_as_an_empty_leaf_would(name, tmp_path):
    tree = fitted(name)
    inner = nodes_of(tree).filter(~pl.col("is_leaf"), depth=1)["node_id"][-1]
    rows = TABLE.drop_nulls().filter(~tree.node_filter(inner))
    kept = reloaded(tree.refit(rows), tmp_path)
    cut = kept.prune(pl.col("weight") == 0)
    assert kept.n_leaves == tree.n_leaves > cut.n_leaves

    def answers(model):
        label = model.classes and model.classes[-1]
        found = TABLE.select(model.predict(), *([model.predict_proba()] if model.classes else []))
        return found.hstack(model.contributions(TABLE, label))

    for change in (lambda each: each), (lambda each: each.shrink(5)), (lambda each: each.refit(rows)):
        assert_frame_equal(answers(change(kept)), answers(change(cut)), abs_tol=1e-12)
    assert (
        in_duckdb(TABLE, kept.to_sql())
        == predictions(kept, TABLE)
        == list(map(kept.predict_row, TABLE.to_dicts()))
    )
    assert_frame_equal(*(each.feature_importance().drop("n_splits") for each in (kept, cut)))
    assert str(kept.prune_cost_complexity(1e-9)) == str(cut.prune_cost_complexity(1e-9))
    assert kept.node_stats(rows, weight=weight_of(name))["psi"].sum() == pytest.approx(0, abs=1e-9)
    assert "nan" not in (str(kept) + kept.to_svg() + kept.to_dot()) and ":NaN" not in kept.to_html()
    assert str(reloaded(kept.refit(TABLE), tmp_path)) != str(kept)


@pytest.mark.parametrize("name", ["regressor", "poisson", "c45"])
def test_the_trees_own_weights_count_unless_the_rows_lack_them(name, tmp_path):
    tree = reloaded(fitted(name), tmp_path)
    assert_same_tree(tree.refit(TABLE), tree)
    assert nodes_of(tree.split(0, TABLE, "real", 0))["weight"][0] == pytest.approx(TABLE["w"].sum())
    plain = tree.refit(TABLE.drop("w"))
    assert nodes_of(plain)["weight"][0] == nodes_of(plain.refit(TABLE))["weight"][0] == TABLE.height


def test_a_new_class_is_added_with_the_usual_weight_and_cost():
    new = STEPS.with_columns(y=pl.col("y").replace("b", "aa"))
    weighted = valid(pltree.CART(class_weight={"c": 2}).fit(STEPS, "y", features="x").refit(new))
    assert (weighted.classes, nodes_of(weighted)["weight"][0]) == (["a", "aa", "b", "c"], 8)
    assert predictions(weighted, new) == new["y"].to_list()
    costly = valid(pltree.C50(costs={("a", "c"): 9}).fit(STEPS, "y", features="x").refit(new))
    assert costly.learner.costs == {("a", "c"): 9}


@pytest.mark.parametrize(
    ("name", "data", "error", "message"),
    [
        ("cart", TABLE.drop("y"), pltree.SchemaError, "target 'y' is not in the data"),
        ("cart", TABLE.drop("real"), pltree.SchemaError, "feature 'real' is not in the data"),
        ("cart", TABLE.clear(), pltree.DataError, "no rows to count"),
        ("balanced", TABLE.with_columns(grade=0.5), pltree.DataError, "cannot be a class"),
        ("class_weight", TABLE.filter(grade=0), pltree.DataError, "With class_weight"),
        ("regressor", TABLE.with_columns(score=float("inf")), pltree.DataError, "infinite"),
        ("poisson", TABLE.with_columns(rate=-1), pltree.DataError, "holds -1"),
    ],
)
def test_unusable_rows_are_refused(name, data, error, message):
    with pytest.raises(error, match=message):
        fitted(name).refit(data)


def test_a_poisson_tree_never_predicts_a_rate_of_zero(tmp_path):
    """The leaf of four zeros gets a seventh of the rate of all six rows, which is 3."""
    learner = pltree.CARTRegressor(criterion="poisson", max_depth=1)
    tree = learner.fit(STEPS, "amount", features="x")
    rows = STEPS.with_columns(pl.col("amount") * (pl.col("x") > 4))
    grown_on = learner.fit(rows, "amount", features="x", start=tree)
    for again in tree.refit(rows), tree.split(0, rows, "x", 4), grown_on:
        assert predictions(reloaded(again, tmp_path), rows[0]) == pytest.approx([3 / 7])
        assert predictions(again.shrink(0), rows[0]) == [0]
    with pytest.raises(pltree.DataError, match="0 in every row"):
        tree.refit(rows[:4])
