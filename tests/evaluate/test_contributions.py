import io
import math
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_frame_equal

import pltree
from pltree.evaluate.contributions import frames
from tests.oracles.shapley import shapley_values
from tests.support.datasets import DATA
from tests.support.export_trees import chain
from tests.support.node_builders import ROWS, build, cut, models, node, split

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
FEW = ["island", "bill_length_mm", "flipper_length_mm", "sex"]
GAPPY = pl.concat([PENGUINS[::60], PENGUINS[3], PENGUINS[200].with_columns(island=pl.lit("Atlantis"))])
SMALL = {"n_estimators": 3, "max_depth": 3}


def answers_of(tree, label=None):
    nodes = pl.DataFrame(tree.nodes)
    if label is None:
        return nodes["prediction"].to_list()
    return [
        sum(e["probability"] for e in listed if e["label"] == label) for listed in nodes["proba"].to_list()
    ]


def by_definition(trees, answers, frame, start=0.0):
    values = sum(
        np.array([shapley_values(tree._model, own, row) for row in frame.to_dicts()])
        for tree, own in zip(trees, answers, strict=True)
    )
    values[:, -1] += start
    return pytest.approx(values, rel=1e-10, abs=1e-12)


def test_an_and_of_two_features_worked_by_hand():
    both = split("b", node({"no": 1}, upper="0.5"), node({"yes": 1}, lower="0.5", missing=True), lower="0.5")
    root = split("a", node({"no": 2}, upper="0.5", missing=True), both)
    tree = pltree.Tree(build(root, {"a": pl.Int64, "unused": pl.Int64, "b": pl.Int64}))
    expected = {"a": [3 / 8, -3 / 8], "unused": [0.0, 0.0], "b": [3 / 8, 1 / 8], "bias": [1 / 4, 1 / 4]}
    assert_frame_equal(tree.contributions(pl.DataFrame({"a": [1, 0], "b": [1, 1]})), pl.DataFrame(expected))


@given(model=models(), frame=ROWS)
def test_any_tree_gives_the_shapley_values_which_add_up_to_its_answer(model, frame):
    tree = pltree.Tree(model)
    label = tree.classes[0]
    found = tree.contributions(frame, label)
    assert found.shape == (frame.height, 5)
    if frame.height:
        assert found.to_numpy() == by_definition([tree], [answers_of(tree, label)], frame)
        assert found.sum_horizontal().to_list() == pytest.approx(
            frame.select(tree.predict_proba(label))["proba"]
        )


def test_forests_give_the_mean_of_their_trees():
    forest = pltree.RandomForest(**SMALL).fit(PENGUINS, "species", features=FEW)
    thirds = [np.divide(answers_of(tree, "Adelie"), 3) for tree in forest.members]
    assert forest.contributions(GAPPY, "Adelie").to_numpy() == by_definition(forest.members, thirds, GAPPY)
    forest = pltree.RandomForestRegressor(**SMALL).fit(PENGUINS, "year", features=FEW)
    thirds = [np.divide(answers_of(tree), 3) for tree in forest.members]
    assert forest.contributions(GAPPY).to_numpy() == by_definition(forest.members, thirds, GAPPY)


def test_boosting_explains_the_raw_score():
    def scores(model, label=None):
        return model.contributions(GAPPY, label).sum_horizontal().to_numpy()

    three = pltree.GradientBoosting(**SMALL).fit(PENGUINS, "species", features=FEW)
    own = three.members[1::3]
    expected = by_definition(own, map(answers_of, own), GAPPY, three.initial_scores[1])
    assert three.contributions(GAPPY, "Chinstrap").to_numpy() == expected
    odds = np.exp([scores(three, label) for label in three.classes]).T
    proba = GAPPY.select(three.predict_proba()).unnest("proba").to_numpy()
    assert odds / odds.sum(axis=1, keepdims=True) == pytest.approx(proba)

    two = pltree.GradientBoosting(**SMALL).fit(PENGUINS.drop_nulls("sex"), "sex")
    for label in None, *two.classes:
        proba = GAPPY.select(two.predict_proba(label or two.classes[1]))["proba"]
        assert 1 / (1 + np.exp(-scores(two, label))) == pytest.approx(proba)

    counts = pltree.GradientBoostingRegressor(**SMALL, loss="poisson").fit(PENGUINS, "year")
    assert np.exp(scores(counts)) == pytest.approx(GAPPY.select(counts.predict())["prediction"])


def test_c50_keeps_in_the_bias_what_smoothing_a_blend_adds():
    tree = pltree.C50().fit(PENGUINS, "species", features=FEW)
    found, whole = tree.contributions(GAPPY, "Gentoo"), GAPPY[:-2].drop_nulls()
    assert found.sum_horizontal().to_list() == pytest.approx(
        GAPPY.select(tree.predict_proba("Gentoo"))["proba"]
    )
    assert tree.contributions(whole, "Gentoo").to_numpy() == by_definition(
        [tree], [answers_of(tree, "Gentoo")], whole
    )

    voters = pltree.C50(trials=3).fit(PENGUINS, "species", features=FEW)
    assert len(voters.members) == 3
    votes = np.array([voters.contributions(GAPPY, label).sum_horizontal() for label in voters.classes]).T
    proba = GAPPY.select(voters.predict_proba()).unnest("proba").to_numpy()
    assert votes / votes.sum(axis=1, keepdims=True) == pytest.approx(proba)
    assert np.ptp(voters.contributions(whole, "Gentoo")["bias"].to_numpy()) < 1e-12


def test_they_equal_the_shap_packages_on_a_numeric_tree():
    with warnings.catch_warnings(action="ignore"):
        import shap

    x = np.random.default_rng(0).normal(size=(2000, 12))
    frame = pl.DataFrame(x).with_columns(y=np.sin(x * 2).sum(axis=1) + x[:, 0] * x[:, 1])
    tree = pltree.CARTRegressor(min_samples_leaf=2).fit(frame, "y")
    nodes = pl.DataFrame(tree.nodes)
    left = np.full(nodes.height, -1)
    left[nodes["parent_id"][1::2]] = nodes["node_id"][1::2]
    theirs = {
        "children_left": left,
        "children_right": np.where(left < 0, -1, left + 1),
        "children_default": left,
        "features": np.array(
            [-2 if name is None else tree.features.index(name) for name in nodes["feature"]]
        ),
        "thresholds": nodes["threshold"].fill_null(-2).to_numpy(),
        "values": nodes["prediction"].to_numpy().reshape(-1, 1),
        "node_sample_weight": nodes["weight"].to_numpy(),
    }
    explainer, found = shap.TreeExplainer({"trees": [theirs]}), tree.contributions(frame[:200])
    assert tree.depth > 12
    assert found.drop("bias").to_numpy() == pytest.approx(explainer.shap_values(x[:200]), abs=1e-10)
    assert found["bias"][0] == pytest.approx(frame["y"].mean())


def test_the_values_do_not_depend_on_how_the_work_is_cut_up(monkeypatch):
    forest = pltree.RandomForest(**SMALL).fit(PENGUINS, "species")
    whole = forest.contributions(PENGUINS[:50], "Adelie")
    for name, size in {"NODES_AT_ONCE": 20, "PAIRS_AT_ONCE": 100, "ROWS_AT_ONCE": 17}.items():
        monkeypatch.setattr(frames, name, size)
    assert_frame_equal(forest.contributions(PENGUINS[:50], "Adelie"), whole, abs_tol=1e-14, rel_tol=0)


def test_the_frame_that_comes_out_is_of_the_kind_that_went_in(tmp_path):
    tree = pltree.CARTRegressor(max_depth=3).fit(PENGUINS, "year")
    eager = tree.contributions(PENGUINS)
    assert eager.columns == [*tree.features, "bias"]
    plan = tree.contributions(pl.scan_parquet(tmp_path / "later.parquet", schema=PENGUINS.schema))
    PENGUINS.write_parquet(tmp_path / "later.parquet")
    pl.LazyFrame.deserialize(io.BytesIO(plan.serialize())).sink_parquet(tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), eager)
    in_pandas = tree.contributions(PENGUINS.to_pandas()[10:20])
    assert list(in_pandas.index) == list(range(10, 20))
    assert_frame_equal(pl.DataFrame(in_pandas), eager[10:20])


@pytest.mark.parametrize("name", ["*", "^a.*$", "", "values", "actual", "bias"])
def test_awkward_names(name):
    tree = pltree.Tree(build(cut(name, "0.5"), {name: pl.Float64}))
    found = tree.contributions(pl.DataFrame({name: [0.0, math.nan]}))
    assert found.columns == [name, "bias_" if name == "bias" else "bias"]
    assert found.rows() == [(-0.5, 0.5), (0.5, 0.5)]


def test_one_leaf_and_a_chain_deeper_than_the_recursion_limit():
    leaf = pltree.Tree(build(node({"a": 1, "b": 3}), {"x": pl.Int64}))
    assert leaf.contributions(pl.DataFrame({"other": [1, 2]})).rows() == [(0.0, 0.75)] * 2
    found = pltree.Tree(chain(1199)).contributions(pl.DataFrame({"x": [0, 1199]}))
    assert found.to_numpy() == pytest.approx(np.array([[-0.5, 0.5], [0.5, 0.5]]))


def test_errors_name_their_cause():
    tree = pltree.CART(max_depth=2).fit(PENGUINS, "species")
    with pytest.raises(pltree.OptionError, match=r"which class .* 'Adelie', 'Chinstrap'"):
        tree.contributions(PENGUINS)
    with pytest.raises(pltree.OptionError, match="not 'Emperor'"):
        tree.contributions(PENGUINS, "Emperor")
    with pytest.raises(pltree.SchemaError, match="'flipper_length_mm' is not in the data"):
        tree.contributions(PENGUINS.lazy().drop("flipper_length_mm"), "Adelie")
    with pytest.raises(pltree.DataError, match=r"contributions\(\) takes a polars"):
        tree.contributions({"island": "Dream"}, "Adelie")
    with pytest.raises(pltree.OptionError, match=r"rule set, use fired\(\)"):
        pltree.C50(rules=True).fit(PENGUINS, "species").contributions(PENGUINS, "Adelie")
