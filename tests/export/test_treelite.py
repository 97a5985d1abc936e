"""`to_treelite`, run by Treelite's own interpreter."""

import numpy as np
import polars as pl
import pytest
import treelite
from numpy.testing import assert_allclose

import pltree
from tests.oracles.rule_reader import labels_of
from tests.support.datasets import DATA
from tests.support.export_trees import random_case

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
FEW = {"n_estimators": 3, "max_depth": 4, "min_samples_leaf": 2}


def assert_same_answers(model, rows):
    exported = model.to_treelite()
    assert exported.attributes["features"] == model.features
    columns = []
    for name in model.features:
        if (known := exported.attributes["categories"].get(name)) is None:
            columns.append(rows[name].to_physical().cast(pl.Float64).to_list())
            continue
        found = labels_of(rows[name])
        columns.append(
            [None if each is None else known.index(each) if each in known else -1 for each in found]
        )
    answers = treelite.gtil.predict(exported, np.array(columns, dtype=float).T, nthread=1)[:, 0]
    if model.classes is None:
        expected = rows.select(model.predict())
    else:
        expected = rows.select(model.predict_proba()).unnest("proba")
        assert exported.attributes["classes"] == expected.columns
    assert_allclose(answers, expected.to_numpy()[:, -answers.shape[1] :], atol=1e-7)


@pytest.mark.parametrize(
    "learner, target",
    [
        (pltree.CART(), "species"),
        (pltree.CARTRegressor(max_depth=5), "body_mass_g"),
        (pltree.CHAID(min_samples_split=10, min_samples_leaf=5), "species"),
        (pltree.RandomForest(**FEW), "species"),
        (pltree.RandomForestRegressor(**FEW), "body_mass_g"),
        (pltree.GradientBoosting(**FEW), "species"),
        (pltree.GradientBoosting(**FEW), "sex"),
        (pltree.GradientBoostingRegressor(**FEW), "body_mass_g"),
        (pltree.GradientBoostingRegressor(**FEW, loss="poisson"), "body_mass_g"),
    ],
)
def test_treelite_answers_as_the_model_does(learner, target):
    model = learner.fit(PENGUINS.drop_nulls(target), target)
    assert_same_answers(model, pl.concat([PENGUINS, PENGUINS.with_columns(island=pl.lit("new"))]))


@pytest.mark.parametrize("kind", ["follow_missing", "stop", "labels"])
def test_any_shape_of_tree_is_exported(kind):
    for seed in range(12):
        model, rows = random_case(kind, seed)
        if kind == "labels" or not {"*", "nanos", "node"} & set(rows.columns):  # Doubles cannot hold those.
            assert_same_answers(pltree.Tree(model), rows)


def test_an_exported_model_comes_back():
    rows = PENGUINS.drop_nulls("body_mass_g")
    model = pltree.GradientBoostingRegressor(**FEW).fit(rows, "body_mass_g")
    exported = model.to_treelite()
    features = {name: exported.attributes["categories"].get(name) for name in model.features}
    assert rows.select(pltree.import_model(exported, features=features).predict()).equals(
        rows.select(model.predict())
    )


@pytest.mark.parametrize("learner", [pltree.C45(), pltree.C50(rules=True), pltree.C50(trials=2)])
def test_a_model_that_divides_rows_or_votes_is_refused(learner):
    with pytest.raises(pltree.OptionError, match="one leaf of each tree"):
        learner.fit(PENGUINS, "species", features="island").to_treelite()
