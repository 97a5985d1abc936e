"""Rule sets, boosting, winnowing and costs: by hand, on hard input, and wherever the rows are kept."""

import datetime as dt
import random
import warnings
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree.learners.c50.costs import class_factors
from tests.learners.c50.test_tree import table_of
from tests.runtime.test_large_data import client  # noqa: F401
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

MODES = {
    "tree": {},
    "rules": {"rules": True},
    "boosted": {"trials": 3, "winnow": True},
    "boosted rules": {"trials": 3, "rules": True},
}
each_mode = pytest.mark.parametrize("mode", MODES)


def table(model):
    return pl.from_arrow(model.nodes if isinstance(model, pltree.Tree) else model.table)


def test_a_rule_drops_the_conditions_that_it_does_not_need():
    """The tree for (a and b) or (c and d) must repeat itself, and the rules need not."""
    a, b, c, d = map(pl.col, "abcd")
    rows = pl.select((pl.int_range(320) // 2**i % 2 == 1).alias(name) for i, name in enumerate("abcd"))
    rules = (
        pltree.C50(rules=True).fit(rows.with_columns(y=(a & b) | (c & d)), "y").rules().filter("prediction")
    )
    assert sorted(rules["rule"]) == ["a = true and b = true", "c = true and d = true"]
    assert rules.select("cover", "errors", "confidence", "lift").row(0) == pytest.approx(
        (80, 0, 81 / 82, 81 / 82 * 16 / 7)
    )


def test_a_rules_counts_are_those_of_the_rows_that_it_fires_for():
    rows = mixed_table(400)
    rule_set = pltree.C50(rules=True, max_depth=4).fit(
        rows, "grade", features=ORDERED_AND_NOMINAL, weight="w"
    )
    fired = rows.select("grade", w=pl.col("w") / pl.mean("w"), rule_id=rule_set.fired()).explode("rule_id")
    is_wrong = pl.col("grade") != pl.col("prediction")
    counts = fired.join(rule_set.rules().select("rule_id", "prediction"), on="rule_id").group_by("rule_id")
    counts = counts.agg(
        n_rows=pl.len().cast(pl.Int64), cover=pl.sum("w"), errors=pl.col("w").filter(is_wrong).sum()
    )
    assert_frame_equal(counts.sort("rule_id"), rule_set.rules().select(counts.columns))
    assert len(rule_set.rules()) > 4


def test_the_default_class_need_have_no_rule():
    rows = pl.DataFrame({"x": ["a"] * 10 + ["b"] * 10 + [None] * 5, "y": ["p"] * 10 + ["q"] * 10 + ["r"] * 5})
    rule_set = pltree.C50(rules=True).fit(rows, "y")
    assert (rule_set.default_class, rule_set.rules()["prediction"].to_list()) == ("r", ["p", "q"])
    assert predictions(rule_set, rows) == rule_set.transform(rows)["prediction"].to_list() == list(rows["y"])


def test_boosting_adds_an_equal_weight_to_each_wrong_row():
    """A quarter of the right rows' lead in weight moves to the wrong ones."""
    rows = mixed_table(200).drop_nulls().with_columns(pl.col("w") / pl.mean("w"))
    first, second, *_ = (
        pltree.C50(trials=3, max_depth=3).fit(rows, "y", features=ORDERED_AND_NOMINAL, weight="w").members
    )
    w, is_wrong = pl.col("w"), pl.col("prediction") != pl.col("y")
    moved = (w.filter(~is_wrong).sum() - w.filter(is_wrong).sum()) / 4
    new = (
        pl.when(is_wrong)
        .then(w + moved / is_wrong.sum())
        .otherwise(w - w * moved / w.filter(~is_wrong).sum())
    )
    expected = first.transform(rows).with_columns(w=new)
    assert_frame_equal(
        second.node_stats(expected, weight="w").select("weight"), nodes_of(second).select("weight")
    )
    assert second.n_leaves > 2


def test_boosting_stops_at_a_perfect_tree_which_then_answers_alone():
    rows = table_of({"a": {"no": 9}, "b": {"yes": 9}})
    boosted, tree = (pltree.C50(trials=trials).fit(rows, "y") for trials in (10, 1))
    assert len(boosted.members) == 1
    assert_frame_equal(rows.select(boosted.predict_proba()), rows.select(tree.predict_proba()))


def test_winnowing_drops_features_of_noise():
    rng = random.Random(0)
    rows = pl.DataFrame({f"noise{i}": rng.choices("abc", k=300) for i in range(6)})
    rows = rows.with_columns(
        x=pl.int_range(300), y=pl.Series([(i < 150) != (rng.random() < 0.15) for i in range(300)])
    )
    plain, winnowed = (
        pltree.C50(winnow=each, confidence=1, max_depth=5).fit(rows, "y") for each in (False, True)
    )
    assert winnowed.features == plain.features
    assert {"x"} < set(nodes_of(winnowed)["feature"]) < set(nodes_of(plain)["feature"])


def test_the_label_is_the_class_of_least_expected_cost():
    rows = table_of({"a": {"no": 80, "yes": 20}, "b": {"no": 99, "yes": 1}, "c": {"no": 5, "yes": 45}})
    each = pl.DataFrame({"x": ["a", "b", "c", None]})
    assert predictions(pltree.C50().fit(rows, "y"), each) == ["no", "no", "yes", "no"]
    tree = pltree.C50(costs={("no", "yes"): 5}).fit(rows, "y")
    assert predictions(tree, each) == ["yes", "no", "yes", "yes"]
    assert predictions(tree.shrink(1), each) == ["yes", "no", "yes", "yes"]
    tiny = pltree.C50(costs={("no", "yes"): 5e-9, ("yes", "no"): 1e-9}).fit(rows, "y")
    assert predictions(tiny, each) == ["yes", "no", "yes", "yes"]
    assert nodes_of(tree)["class_counts"][0].struct["weight"].to_list() == [184, 66]
    assert predictions(pltree.C50(costs={("no", "yes"): 0}).fit(rows, "y"), each) == ["no"] * 4


def test_two_classes_are_weighted_by_the_cost_of_missing_them():
    found = class_factors(((0, 1), (5, 0)), pl.Series([232.0, 286.0]))
    assert found.to_list() == pytest.approx([1.7911, 0.3582], abs=1e-4)


def test_a_cost_for_an_unknown_class_is_refused():
    with pytest.raises(pltree.OptionError, match=r"the class 'Yes', which no training row.*'no', 'yes'"):
        pltree.C50(costs={("no", "Yes"): 5}).fit(mixed_table(20), "y")


@pytest.mark.sampled(one_in=2)
@each_mode
@pytest.mark.parametrize(
    "rows",
    [
        pl.DataFrame({"x": [1.0], "y": ["a"]}),
        pl.DataFrame({"x": range(9), "y": "a"}),
        pl.DataFrame({"x": [None] * 9, "z": pl.Series([None] * 9, dtype=pl.String), "y": list("aaaaaabbb")}),
    ],
    ids=["one row", "one class", "no values"],
)
def test_with_nothing_to_learn_the_commonest_class_is_predicted(mode, rows, tmp_path):
    with warnings.catch_warnings(action="ignore", category=pltree.PltreeWarning):
        model = reloaded(pltree.C50(**MODES[mode]).fit(rows, "y"), tmp_path)
    assert model.transform(rows)["prediction"].to_list() == ["a"] * len(rows)
    assert model.evaluate(rows).accuracy == (rows["y"] == "a").mean()
    assert "'a'" in model.to_sql() and "'y'" in str(model)
    assert model.feature_importance()["importance"].sum() == 0


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("rules", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        pl.Series([float("-inf"), -1e308, 1e308, float("inf")]),
        pl.Series([1e-320, 2e-320, 3e-320, 4e-320]),
        pl.Series([-(2**63), 0, 2**63 - 2, 2**63 - 1]),
        pl.Series([2**64 - 4, 2**64 - 3, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([Decimal(text) for text in ("0.01", "0.02", "0.03", "9.99")]),
        pl.Series([dt.date(2020, 1, day) for day in (1, 2, 3, 9)]),
        pl.Series(list("zyxw"), dtype=pl.Enum(list("zyxw"))),
        pl.Series(["", "*", "^a.*$", "it's"]),
    ],
    ids=lambda values: str(values.dtype)[:7],
)
def test_every_type_is_split_exactly(values, rules, tmp_path):
    rows = pl.concat([pl.DataFrame({"^x.*$": values, "*": [1, 2, 2, 3]})] * 12)
    ordinal = ["^x.*$"] if values.dtype == pl.Enum else []
    model = reloaded(pltree.C50(rules=rules).fit(rows, "*", ordinal=ordinal), tmp_path)
    assert predictions(model, rows[:4]) == [1, 2, 2, 3]


COSTLY = [("grade", {(0, 1): 3}), ("y", {("no", "yes"): 3})]


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(("target", "costs"), COSTLY, ids=["four classes", "two"])
@pytest.mark.parametrize("mode", ["boosted rules", "boosted"])
def test_disk_and_dask_give_the_same_model(mode, target, costs, client):  # noqa: F811
    rows, learner = mixed_table(120, seed=3), pltree.C50(**MODES[mode], costs=costs, max_depth=3)
    fit = {"features": ORDERED_AND_NOMINAL, "weight": "w"}
    expected = learner.fit(rows, target, **fit)
    with budget("disk", shard_rows=70):
        found = learner.fit(
            rows, target, **fit, client=client if (target == "y") == (mode == "boosted") else None
        )
    assert_frame_equal(table(found), table(expected), rel_tol=1e-9)
    assert len(expected.members) == 3


def test_rules_that_cannot_be_selected_within_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr("pltree.learners.c50.rules.building._ENTRIES_PER_COUNT", 0)
    with pytest.raises(pltree.LimitError, match=r"candidate rules.*min_samples_leaf"):
        pltree.C50(rules=True).fit(table_of({"a": {"no": 9}, "b": {"yes": 9}}), "y")
