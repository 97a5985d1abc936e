import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
)

import pltree
from pltree.sklearn import TreeClassifier, TreeRegressor
from tests.support.datasets import DATA

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
X, Y = PENGUINS.drop("species"), PENGUINS["species"]


CHECKS = [pair for kind in (TreeClassifier, TreeRegressor) for pair in estimator_checks_generator(kind())]


@pytest.mark.parametrize(("estimator", "check"), CHECKS, ids=lambda x: getattr(x, "func", type(x)).__name__)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


C50_MODES = [pltree.C50(), pltree.C50(rules=True), pltree.C50(trials=3)]


@pytest.mark.sampled(one_in=8)
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pair
        for learner in C50_MODES
        for pair in estimator_checks_generator(TreeClassifier(learner))
        if "sample_weight_equivalence" not in pair[1].func.__name__  # In C5.0, a weight of 2 is not two rows.
    ],
    ids=lambda x: getattr(x, "func", type(x)).__name__,
)
def test_c50_passes_them_too(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("TreeClassifier", TreeClassifier(pltree.CART(max_depth=1)))


@pytest.mark.parametrize("convert", [lambda data: data, lambda data: data.to_pandas()])
def test_frames_with_text_and_nulls_give_the_learners_own_tree(convert):
    learner = pltree.CART(max_depth=3)
    estimator = TreeClassifier(learner, categorical=["year"]).fit(convert(X), convert(Y))
    tree = learner.fit(PENGUINS, "species", categorical=["year"])
    assert estimator.classes_.tolist() == tree.classes
    assert estimator.predict(convert(X)).tolist() == X.select(tree.predict()).to_series().to_list()
    expected = X.select(tree.predict_proba()).unnest("proba")
    np.testing.assert_allclose(estimator.predict_proba(convert(X)), expected)


def test_a_pipeline_matches_scikit_learns_tree():
    data = load_diabetes(return_X_y=True)
    ours = make_pipeline(StandardScaler(), TreeRegressor(pltree.CARTRegressor(max_depth=3))).fit(*data)
    theirs = make_pipeline(StandardScaler(), DecisionTreeRegressor(max_depth=3)).fit(*data)
    np.testing.assert_allclose(ours.predict(data[0]), theirs.predict(data[0]))
    np.testing.assert_allclose(ours[-1].feature_importances_, theirs[-1].feature_importances_)


def test_a_grid_searches_the_learners_options():
    search = GridSearchCV(TreeClassifier(), {"learner__max_depth": [1, 2]}, cv=2).fit(X, Y)
    assert search.best_estimator_.learner == pltree.CART(max_depth=2)
    assert cross_val_score(search.best_estimator_, X, Y, cv=2).mean() == search.best_score_


def test_setting_an_option_replaces_the_learner():
    learner = pltree.CART(criterion="entropy")
    estimator = clone(TreeClassifier(learner)).set_params(learner__max_depth=2)
    assert (estimator.learner, learner.max_depth) == (pltree.CART(criterion="entropy", max_depth=2), None)
    assert estimator.set_params(learner__min_gain=0.1, learner=pltree.ID3()).learner == pltree.ID3(
        min_gain=0.1
    )
    with pytest.raises(pltree.OptionError, match="learner__max_depth"):
        estimator.set_params(learner__depth=2)


def test_a_class_of_no_weight_keeps_its_column_and_names_may_be_the_wrappers_own():
    frame = pl.DataFrame({"target": [1, 2, 3], "weight": [0, 0, 0]})
    estimator = TreeClassifier().fit(frame, ["a", "b", "c"], sample_weight=[1, 0, 1])
    assert estimator.predict_proba(frame).tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "estimator",
    [TreeClassifier(pltree.CARTRegressor()), TreeRegressor(pltree.CART()), TreeClassifier("cart")],
)
def test_the_wrong_kind_of_learner_is_refused(estimator):
    with pytest.raises(pltree.OptionError, match="takes a learner such as"):
        estimator.fit([[0], [1]], [0, 1])


def test_apply_and_log_proba_equal_those_of_scikit_learn():
    X, y = np.array([[0.0], [1], [2], [3], [3]]), [0, 0, 1, 1, 0]
    ours, peer = (
        TreeClassifier(pltree.CART(max_depth=1)).fit(X, y),
        DecisionTreeClassifier(max_depth=1).fit(X, y),
    )
    assert ours.apply(X).tolist() == peer.apply(X).tolist() == [1, 1, 2, 2, 2]
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(ours.predict_log_proba(X), peer.predict_log_proba(X))
    forest = TreeRegressor(pltree.RandomForestRegressor(n_estimators=3)).fit(X, y)
    answers = [
        tree.nodes["prediction"].take(own)
        for tree, own in zip(forest.tree_.members, forest.apply(X).T, strict=True)
    ]
    np.testing.assert_allclose(np.mean(answers, axis=0), forest.predict(X))
    with pytest.raises(pltree.OptionError, match="no leaves"):
        TreeClassifier(pltree.C50(rules=True)).fit(X, y).apply(X)
