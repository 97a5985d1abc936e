"""Importance, explanations, scores and recounts, against scikit-learn and cases worked by hand."""

import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pltree
from tests.support.datasets import DATA

LOAN = pl.read_parquet(DATA / "loan.parquet")
PENGUINS = pl.read_parquet(DATA / "penguins.parquet").with_columns(w=pl.int_range(pl.len()) % 4 / 2)
WEIGHED = PENGUINS.drop_nulls("body_mass_g")
MEASURED = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]

LEARNERS = {
    "gini": (pltree.CART(max_depth=3), "species", None),
    "entropy": (pltree.CART(max_depth=3, criterion="entropy"), "species", None),
    "id3": (pltree.ID3(), "species", ["island", "sex"]),
    "c45": (pltree.C45(prune=False), "species", [*MEASURED, "sex"]),
    "chaid": (pltree.CHAID(min_samples_split=20, min_samples_leaf=10), "species", [*MEASURED, "sex"]),
    "regressor": (pltree.CARTRegressor(max_depth=3), "body_mass_g", None),
}


def fitted(name, rows=PENGUINS):
    learner, target, features = LEARNERS[name]
    return learner.fit(rows.drop_nulls(target), target, features=features, weight="w")


@pytest.fixture(scope="module")
def loan():
    return pltree.ID3().fit(LOAN, "approved")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("pltree.io.opening.batch_rows", lambda _: 100)


@pytest.mark.parametrize(
    ("ours", "peer"),
    [(pltree.CART, DecisionTreeClassifier), (pltree.CARTRegressor, DecisionTreeRegressor)],
)
def test_importance_equals_scikit_learns(ours, peer):
    random = np.random.default_rng(0)
    X, w = random.integers(0, 1000, (600, 4)), random.uniform(0.5, 2, 600)
    y = (X[:, 0] + 2 * X[:, 1] + X[:, 2] + random.normal(0, 200, 600)) // 1000
    frame = pl.DataFrame(X, schema=list("abcd")).with_columns(y=y, w=w)
    found = ours(max_depth=4, min_samples_leaf=15).fit(frame, "y", weight="w").feature_importance()
    expected = peer(max_depth=4, min_samples_leaf=15).fit(X, y, w).feature_importances_
    assert found.sort("feature")["importance"].to_list() == pytest.approx(expected)
    assert found["importance"].is_sorted(descending=True)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e152, 1e200])
@pytest.mark.parametrize(
    "learner",
    [
        pltree.CARTRegressor(max_depth=3),
        pltree.RandomForestRegressor(n_estimators=2, max_depth=3),
        pltree.GradientBoostingRegressor(n_estimators=3, max_depth=3, l2=20),
    ],
    ids=["tree", "forest", "boosting"],
)
def test_importance_does_not_depend_on_the_unit_of_the_target(learner, scale):
    scale = 2.0 ** round(math.log2(scale))  # A power of two changes no digit, and so no tree.
    plain, scaled = (
        learner.fit(rows, "body_mass_g", features=MEASURED, weight="w").feature_importance()
        for rows in (WEIGHED, WEIGHED.with_columns(pl.col("body_mass_g") * scale))
    )
    assert plain["importance"].sum() == pytest.approx(1)
    assert_frame_equal(scaled, plain, rel_tol=1e-9)


def test_importance_worked_by_hand(loan):
    found = loan.feature_importance()  # Of 0.971 bits, the house gains 0.420 and the job all the rest.
    assert found["feature"].to_list()[:2] == ["has_job", "owns_house"]
    assert found["importance"].to_list() == pytest.approx([0.551 / 0.971, 0.420 / 0.971, 0, 0], abs=1e-3)
    assert found["n_splits"].to_list() == [1, 1, 0, 0]
    assert loan.prune_loss(100).feature_importance()["importance"].to_list() == [0] * 4


def test_explanations_worked_by_hand(loan):
    rows = pl.DataFrame({"owns_house": ["yes", "no", "no", "rents"], "has_job": [None, "yes", None, "no"]})
    assert rows.select(loan.explain())["explanation"].to_list() == [
        "owns_house = yes",
        "owns_house = no -> has_job = yes",
        "owns_house = no -> has_job is missing or unseen, so the row stops here",
        "owns_house is missing or unseen, so the row stops here",
    ]
    assert rows.select(loan.prune_loss(100).explain())["explanation"].to_list() == ["all rows"] * 4


def test_an_explanation_lists_every_condition_above_the_leaf():
    tree = pltree.CARTRegressor(max_depth=9).fit(WEIGHED, "body_mass_g")
    nodes = tree.nodes.to_pylist()

    def path(at):
        return [*path(nodes[at]["parent_id"]), nodes[at]["condition"]] if at else []

    leaves, texts = WEIGHED.select(tree.leaf_id(), tree.explain())
    assert texts.to_list() == [" -> ".join(path(leaf)) for leaf in leaves]


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("name", ["gini", "id3", "c45", "chaid"])
def test_classification_scores_equal_scikit_learns(name, weight):
    tree = fitted(name, PENGUINS.filter(year=2007))
    rows = PENGUINS.with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then("flipper_length_mm"))
    scores = tree.evaluate(rows, weight=weight)

    rows = rows.filter(pl.col("w") > 0) if weight else rows
    predicted, proba = rows.select(tree.predict(), tree.predict_proba())
    actual, w = rows["species"].to_list(), {"sample_weight": rows["w"].to_numpy() if weight else None}
    assert scores.n_rows == rows.height
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(actual, predicted.to_list(), **w))
    assert scores.log_loss == pytest.approx(metrics.log_loss(actual, proba.struct.unnest().to_numpy(), **w))
    matrix = metrics.confusion_matrix(actual, predicted.to_list(), **w)
    cells = {(tree.classes[i], tree.classes[j]): cell for (i, j), cell in np.ndenumerate(matrix) if cell}
    assert {(a, p): weight for a, p, _, weight in scores.confusion.rows()} == cells


@pytest.mark.parametrize(("weight", "offset"), [(None, 0), ("w", 0), ("w", 10**12)])
def test_regression_scores_equal_scikit_learns(weight, offset):
    rows = WEIGHED.with_columns(pl.col("body_mass_g").cast(pl.Int64) + offset)
    tree = fitted("regressor", rows.filter(year=2007))
    scores = tree.evaluate(rows, weight=weight)
    pair = rows["body_mass_g"].to_numpy(), rows.select(tree.predict()).to_series().to_numpy()
    w = {"sample_weight": rows["w"].to_numpy() if weight else None}
    peers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert [scores.rmse, scores.mae, scores.r2] == pytest.approx([peer(*pair, **w) for peer in peers])


def test_a_new_class_is_a_mistake_and_a_missing_one_is_left_out(loan):
    rows = pl.DataFrame({"owns_house": "yes", "has_job": "no", "approved": ["yes", "maybe", None]})
    with pytest.warns(pltree.PltreeWarning, match="1 row was left out, because the target 'approved' is"):
        scores = loan.evaluate(rows)
    assert (scores.n_rows, scores.accuracy) == (2, 0.5)
    assert scores.log_loss == pytest.approx(52 * math.log(2) / 2)
    assert scores.confusion.rows() == [("maybe", "yes", 1, 1.0), ("yes", "yes", 1, 1.0)]


@pytest.mark.parametrize(
    ("rows", "weight", "message"),
    [
        (LOAN.clear(), None, "nothing to evaluate"),
        (LOAN.drop("approved"), None, "target 'approved' is not in the data"),
        (LOAN.with_columns(approved=1), None, "target 'approved' is Int32 here"),
        (LOAN.drop("has_job"), None, "feature 'has_job' is not in the data"),
        (LOAN.with_columns(w=-1), "w", "weight 'w' holds -1"),
        (LOAN, "age", "weight 'age' has type String"),
    ],
)
def test_what_cannot_be_scored_says_why(loan, rows, weight, message):
    with pytest.raises(pltree.PltreeError, match=message):
        loan.evaluate(rows, weight=weight)


@pytest.mark.parametrize("name", LEARNERS)
def test_recounting_the_training_rows_gives_the_node_table(name):
    tree = fitted(name)
    nodes = pl.DataFrame(tree.nodes)
    stats = tree.node_stats(PENGUINS.drop_nulls(tree.target), weight="w")
    reached = nodes["weight"] > 0
    assert_frame_equal(stats.select(nodes.columns).filter(reached), nodes.filter(reached))
    assert stats["share"].to_list() == pytest.approx(stats["training_share"].to_list())


def test_drift_worked_by_hand(loan):
    rows = pl.DataFrame({"owns_house": ["no"] * 4, "has_job": ["no", "no", "no", None], "approved": "yes"})
    stats = loan.node_stats(rows)
    assert stats.select("n_rows", "share", "observed").rows() == [
        (4, 1.0, "yes"),
        (4, 1.0, "yes"),
        (0, 0.0, None),
        (3, 0.75, "yes"),
        (0, 0.0, None),
    ]
    unlabelled = loan.node_stats(rows.drop("approved"))
    assert unlabelled["n_rows"].to_list() == [4, 4, 0, 3, 0]
    assert unlabelled["observed"].null_count() == 5
    assert loan.node_stats(rows.clear())["n_rows"].to_list() == [0] * 5


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", ["gini", "entropy", "id3", "regressor"])
def test_the_candidates_among_a_nodes_rows_are_that_nodes_search(name):
    learner, target, features = LEARNERS[name]
    rows = PENGUINS.drop_nulls(target).drop("w")
    tree = learner.fit(rows, target, features=features)
    for node in pl.DataFrame(tree.nodes).filter(~pl.col("is_leaf")).to_dicts():
        here = rows.filter(tree.node_filter(node["node_id"]))
        candidates = learner.candidate_splits(here, target, features=features).collect()
        assert here.height == node["n_rows"]
        share = 1 if name == "id3" else here.height / rows.height  # CART's gain is over the whole tree.
        assert candidates["gain"].max() * share == pytest.approx(node["gain"])
        assert candidates.filter(feature=node["feature"])["gain"].max() * share == pytest.approx(node["gain"])


@pytest.mark.parametrize("learner", [pltree.CART(), pltree.C45(), pltree.C50(rules=True)], ids=repr)
def test_a_class_that_training_lacked_counts_as_a_sure_mistake(learner):
    rows = pl.DataFrame({"x": list("aaaabbbb"), "y": list("ppppqqqq")})
    scores = learner.fit(rows, "y").evaluate(pl.DataFrame({"x": ["a", "b"], "y": ["p", "new"]}))
    assert (scores.accuracy, scores.log_loss) == pytest.approx((0.5, 52 * math.log(2) / 2))
