"""Inputs on which a default or a shortcut could give a poor model with no sign of it."""

import inspect
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import pltree
from pltree.engine.feature_sampling import FeatureSampler
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table


def chances(model, rows):
    return rows.select(model.predict_proba().struct[-1]).to_series()


def test_boosting_sees_a_flag_on_300_rows_in_a_million():
    rng, n = np.random.default_rng(0), 1_000_000
    flag = rng.permutation(n) < 300
    rows = pl.DataFrame(
        {"x": rng.normal(size=n), "flag": flag, "y": rng.random(n) < np.where(flag, 0.96, 0.5)}
    )
    model = pltree.GradientBoosting(n_estimators=4, learning_rate=0.5, max_depth=2).fit(rows, "y")
    assert chances(model, rows.filter("flag")).min() > 0.85


def test_boosting_sees_the_effects_of_10000_categories():
    rng, n = np.random.default_rng(0), 1_100_000
    c = rng.integers(10_000, size=n)
    chance = 1 / (1 + np.exp(-rng.normal(0, 0.5, 10_000)[c]))
    rows = pl.DataFrame({"c": c, "y": rng.random(n) < chance})
    learner = pltree.GradientBoosting(n_estimators=3, learning_rate=0.5, max_depth=2)
    model = learner.fit(rows[100_000:], "y", categorical="c")
    best = roc_auc_score(rows["y"][:100_000], chance[:100_000])
    assert model.evaluate(rows[:100_000]).auc > best - 0.02


@pytest.mark.parametrize("spread", [0, 0.3])
def test_boosting_learns_the_effects_of_many_categories_as_far_as_they_are_real(spread):
    """The mean of a category's 40 rows has an error of variance 1 / 40, which shrinking can bring to 0.02."""
    rng = np.random.default_rng(0)
    c, effects = np.arange(80_000) % 2000, rng.normal(0, spread, 2000)
    rows = pl.DataFrame({"c": c, "y": effects[c] + rng.normal(size=80_000)})
    learner = pltree.GradientBoostingRegressor(n_estimators=20, learning_rate=0.2, max_depth=1)
    model = learner.fit(rows, "y", categorical="c")
    assert np.mean((predictions(model, rows[:2000]) - effects) ** 2) < (0.03 if spread else 1e-4)
    with budget("plan"):
        plain = replace(learner, n_estimators=3).fit(rows, "y", categorical="c")
    assert plain.nodes.to_pydict() == model.head(3).nodes.to_pydict()


def test_a_sample_does_not_repeat_itself_along_the_rows():
    """With a period of 262,139 in the random numbers, both halves would be drawn alike."""
    rows = pl.select(x=pl.int_range(2 * 262_139)).with_columns(
        y=pl.col("x") % 262_139, x=pl.col("x") // 262_139
    )
    learner = pltree.GradientBoostingRegressor(n_estimators=1, max_samples=100, min_samples_leaf=1)
    assert learner.fit(rows, "y").members[0].n_leaves == 2


LEARNERS = {
    "boosting": pltree.GradientBoosting(n_estimators=2, max_depth=2),
    "C45": pltree.C45(max_depth=3),
    "CHAID": pltree.CHAID(max_depth=2),
    "C50": pltree.C50(max_depth=3),
}


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("weight", [1e-5, 1234.5])
@pytest.mark.parametrize("name", LEARNERS)
def test_equal_weights_give_the_unweighted_model(name, weight):
    rows, learner = mixed_table(400).with_columns(w=weight), LEARNERS[name]
    plain, weighted = (learner.fit(rows, "y", features=ORDERED_AND_NOMINAL, weight=w) for w in (None, "w"))
    assert chances(plain, rows).n_unique() > 3
    assert chances(weighted, rows).to_list() == pytest.approx(chances(plain, rows).to_list())
    if name != "boosting":
        listed = [
            learner.candidate_splits(rows, "y", features="real", weight=w).collect() for w in (None, "w")
        ]
        assert_frame_equal(*listed)


@pytest.mark.parametrize("name", ["C45", "CHAID"])
def test_whole_weights_are_counts_and_others_keep_their_unit_in_the_table(name):
    learner = pltree.C45() if name == "C45" else pltree.CHAID(min_samples_split=2, min_samples_leaf=1)
    rows = pl.DataFrame({"x": list("pq"), "y": list("ab"), "count": 500, "share": 0.25})
    assert learner.fit(rows, "y", features="x", weight="count").n_leaves == 2
    assert learner.fit(rows.with_columns(count=500 + 1e-13), "y", features="x", weight="count").n_leaves == 2
    assert (
        learner.fit(
            rows.with_columns(w=pl.Series([1e-300, 1e300 + 0.5])), "y", features="x", weight="w"
        ).n_leaves
        == 1
    )
    root = nodes_of(learner.fit(rows, "y", features="x", weight="share")).row(0, named=True)
    assert (root["is_leaf"], root["weight"], root["class_counts"][0]["weight"]) == (True, 0.5, 0.25)


@pytest.mark.parametrize("learner", [pltree.GradientBoosting(n_estimators=5), pltree.CHAID()], ids=type)
def test_36_separable_rows_are_learnt(learner):
    rows = pl.DataFrame({"x": [1.0, 2.0, 3.0] * 12}).with_columns(y=pl.col("x") > 2)
    assert predictions(learner.fit(rows, "y"), rows) == rows["y"].to_list()


@pytest.mark.parametrize("seed", range(6))
def test_early_stopping_holds_out_each_class_by_its_share(seed):
    rows = pl.DataFrame({"x": np.random.default_rng(0).normal(size=1000), "y": np.arange(1000) < 15})
    model = pltree.GradientBoosting(n_estimators=1, max_depth=0, early_stopping=1, seed=seed).fit(rows, "y")
    n_rows, odds = nodes_of(model.members[0])["n_rows"][0], np.exp(model.initial_scores[0])
    assert round(n_rows * odds / (1 + odds)) == 13
    assert n_rows == 900


@pytest.mark.parametrize(
    ("fit", "extremes", "n_rows"),
    [
        (lambda *data: pltree.fit(*data, max_depth=0), [1e15], 2000),
        (lambda *data: pltree.fit_pruned(pltree.CARTRegressor(max_depth=0), *data), [1e15], 44),
        (pltree.GradientBoostingRegressor(n_estimators=1, max_depth=0).fit, [999_999.0] * 60, 2000),
        (pltree.RandomForestRegressor(n_estimators=1, max_depth=0).fit, [1e15], 2000),
    ],
    ids=["fit", "fit_pruned", "boosting", "forest"],
)
def test_extreme_targets_are_named(fit, extremes, n_rows):
    rng = np.random.default_rng(0)
    y = [*extremes, *rng.normal(1, 0.1, n_rows)]
    with pytest.warns(pltree.PltreeWarning, match="extreme values.*'y'"):
        fit(pl.DataFrame({"x": rng.normal(size=len(y)), "y": y}), "y")


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-900, 0), (2.0**900, 0), (1, 2.0**44)])
def test_early_stopping_keeps_the_same_rounds_in_any_unit(scale, offset, tmp_path):
    rows = pl.DataFrame({"x": range(200)}).with_columns(y=(pl.col("x") > 99) * scale + offset)
    learner = pltree.GradientBoostingRegressor(n_estimators=6, max_depth=1, early_stopping=2)
    assert len(reloaded(learner.fit(rows, "y"), tmp_path).members) == 6


@pytest.mark.parametrize(("scale", "code"), [(1e-30, 0), (1e-8, 999), (1e-3, 0)])
def test_c45_cuts_values_that_lie_close_together(scale, code):
    x = np.random.default_rng(0).normal(size=20_000) * scale
    rows = pl.DataFrame({"x": [float(code), *x]}).with_columns(y=pl.col("x") > 0)
    assert pltree.C45(max_depth=1).fit(rows, "y").evaluate(rows).accuracy > 0.999


@pytest.mark.parametrize("sizes", ["default", "coarse"])
@pytest.mark.parametrize("sign", [1, -1])
def test_chaid_tells_a_nearly_constant_column_from_its_other_values(sign, sizes):
    rows = pl.DataFrame({"x": [0.0] * 2000 + [sign * (1 + i / 7) for i in range(60)]}).with_columns(
        y=pl.col("x") != 0
    )
    with budget(sizes):
        assert predictions(pltree.CHAID().fit(rows, "y"), rows) == rows["y"].to_list()


def test_every_feature_has_an_equal_chance_at_every_node():
    nodes = pl.int_range(3000, dtype=pl.UInt32, eager=True)
    for n_features, n_drawn in (3000, 15), (40, 1):
        drawing = FeatureSampler(n_features, n_drawn, 0)
        drawn = drawing.drawn(nodes, drawing.root_seeds(range(3000)))
        counts, expected = drawn["feature"].unique_counts(), 3000 * n_drawn / n_features
        assert (len(counts), drawn.is_unique().all()) == (n_features, True)
        assert counts.var() == pytest.approx(expected, rel=0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pltree.CART(max_dept=3), "max_dept= is not an option of CART. Did you mean max_depth=?"),
        (lambda: pltree.RandomForest(random_state=0), "Did you mean seed="),
        (lambda: pltree.C45(n_jobs=2), "Leave it out. The options are max_depth, confidence"),
        (lambda: pltree.CART(weight="w"), "Give it to fit"),
        (lambda: pltree.CART(3), "by name"),
        (lambda: pltree.CART().fit("t.parquet", "y", max_depth=3), r"pltree.CART\(max_depth=...\)"),
        (lambda: pltree.CART().fit("t.parquet", "y", sample_weight="w"), "Did you mean weight="),
        (lambda: pltree.ID3().candidate_splits("t.parquet", "y", weights="w"), "Did you mean weight="),
        (lambda: pltree.ID5R().start("y", feature="x"), "Did you mean features="),
        (lambda: pltree.score_features("t.parquet", "y", excluded="x"), "Did you mean exclude="),
        (lambda: pltree.fit("t.parquet", "y", ccp_alpha=0.1), "Use pltree.fit_pruned"),
        (lambda: pltree.fit("t.parquet", "y", group="x"), "Did you mean groups="),
        (lambda: pltree.fit_pruned(pltree.CART(), "t.parquet", "y", cv=3), "Did you mean folds="),
    ],
)
def test_an_unknown_option_gets_advice(call, message):
    with pytest.raises(pltree.OptionError, match=message) as caught:
        call()
    assert isinstance(caught.value, TypeError)


def test_a_learner_still_shows_its_options_and_pickles():
    assert "max_depth" in inspect.signature(pltree.CART).parameters
    assert pickle.loads(pickle.dumps(pltree.CART(max_depth=2))) == pltree.CART(max_depth=2)
