"""AUC, KS, Brier score, precision and recall against scikit-learn, and one class's probability."""

import math
from datetime import date
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics

import pltree
from pltree.evaluate import ranking
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TRAINING, HELD_OUT = mixed_table(200), mixed_table(300, seed=1)
LEARNERS = {
    "cart": pltree.CART(max_depth=4),
    "shrunk": pltree.CART(max_depth=4),
    "stops": pltree.ID3(),
    "blends": pltree.C45(),
    "rules": pltree.C50(rules=True),
    "ensemble": pltree.C50(trials=3),
    "forest": pltree.RandomForest(n_estimators=3, max_depth=2),
    "boosting": pltree.GradientBoosting(n_estimators=3, max_depth=2),
}


@cache
def fitted(name, target):
    rows, features = TRAINING, ORDERED_AND_NOMINAL
    if name == "stops":  # It has no branch for missing values, so those rows stop at inner nodes.
        rows, features = rows.drop_nulls(), ["level", "flag"]
    model = LEARNERS[name].fit(rows, target, features=features)
    return model.shrink(20) if name == "shrunk" else model


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr("pltree.io.opening.batch_rows", lambda _: 200)
    monkeypatch.setattr("pltree.runtime.totals.MERGE_PARTS", 1)
    monkeypatch.setattr("pltree.evaluate.classification.PREDICTED_AT_ONCE", 600)
    monkeypatch.setattr("pltree.evaluate.classification.COUNTED_AT_ONCE", 450)


def against_the_rest(is_own, probability, weight=None):
    """Brier score, AUC and KS."""
    false, true, _ = metrics.roc_curve(is_own, probability, sample_weight=weight)
    peers = metrics.brier_score_loss, metrics.roc_auc_score
    return [*(peer(is_own, probability, sample_weight=weight) for peer in peers), abs(true - false).max()]


def probabilities(model, rows):
    return rows.select(model.predict_proba().struct.unnest()).to_numpy()


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(("target", "weight"), [("y", None), ("y", "w"), ("grade", "w")])
@pytest.mark.parametrize("name", LEARNERS)
def test_the_scores_equal_scikit_learns(name, target, weight):
    model = fitted(name, target)
    scores, proba = model.evaluate(HELD_OUT, weight=weight), probabilities(model, HELD_OUT)
    actual, w = HELD_OUT[target].to_numpy(), HELD_OUT[weight].to_numpy() if weight else None
    each = np.array(
        [against_the_rest(actual == k, p, w) for k, p in zip(model.classes, proba.T, strict=True)]
    )
    assert len(np.unique(proba[:, 1])) < len(proba) / 2  # There are ties.

    given = proba[:, 1] if target == "y" else proba
    auc = metrics.roc_auc_score(actual, given, sample_weight=w, multi_class="ovr")
    brier = metrics.brier_score_loss(actual == "yes" if target == "y" else actual, given, sample_weight=w)
    assert [scores.brier, scores.auc, scores.ks] == pytest.approx([brier, auc, each[:, 2].mean()], abs=1e-10)

    predicted = model.transform(HELD_OUT)["prediction"].to_numpy()
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        actual, predicted, sample_weight=w, zero_division=np.nan
    )
    assert scores.by_class["label"].to_list() == model.classes
    found = scores.by_class["precision", "recall", "weight", "auc", "ks"].to_numpy()
    np.testing.assert_allclose(found, np.column_stack([precision, recall, support, each[:, 1:]]), atol=1e-10)

    first = model.evaluate(HELD_OUT, weight=weight, positive=model.classes[0])
    assert [first.brier, first.auc, first.ks] == pytest.approx(each[0], abs=1e-10)
    assert (first.accuracy, first.log_loss) == pytest.approx((scores.accuracy, scores.log_loss))


def test_the_old_fields_keep_their_places():
    scores = fitted("cart", "y").evaluate(HELD_OUT)
    assert type(scores).__match_args__[:4] == ("n_rows", "accuracy", "log_loss", "confusion")


@pytest.mark.parametrize("name", ["cart", "ensemble"])
def test_a_class_that_is_absent_or_new_is_left_out_of_the_average(name):
    model, rows = fitted(name, "grade"), HELD_OUT.with_columns(pl.col("grade").replace(2, 9))
    scores, proba, actual = model.evaluate(rows), probabilities(model, rows), rows["grade"].to_numpy()
    each = np.array([against_the_rest(actual == k, proba[:, k]) for k in (0, 1, 3)])
    assert [scores.auc, scores.ks] == pytest.approx(each.mean(axis=0)[1:])
    padded = np.column_stack([proba, np.zeros(len(rows))])
    assert scores.brier == pytest.approx(metrics.brier_score_loss(actual, padded, labels=[0, 1, 2, 3, 9]))
    assert scores.by_class.row(2) == (2, 0, 0.0, 0.0, None, None, None, None)
    assert scores.by_class.row(4) == (
        9,
        (actual == 9).sum(),
        (actual == 9).sum(),
        None,
        0.0,
        None,
        None,
        None,
    )
    absent = model.evaluate(rows, positive=2)
    assert math.isnan(absent.auc) and absent.brier == pytest.approx((proba[:, 2] ** 2).mean())


@pytest.mark.parametrize("name", ["cart", "rules"])
@pytest.mark.parametrize("only", ["no", "yes", "maybe"])
def test_rows_of_one_class_have_no_ranking(name, only):
    rows = HELD_OUT.with_columns(y=pl.lit(only), w=pl.col("score").exp())
    scores = fitted(name, "y").evaluate(rows, weight="w")
    assert math.isnan(scores.auc) and math.isnan(scores.ks) and 0 < scores.brier <= 1
    assert scores.by_class["auc"].is_null().all()


@pytest.mark.parametrize("learner", [pltree.CART(), pltree.C45(), pltree.C50(rules=True)], ids=repr)
def test_a_model_of_one_class_ranks_by_chance(learner):
    model = learner.fit(TRAINING.filter(y="no"), "y", features=["real"])
    scores = model.evaluate(HELD_OUT)
    assert (scores.auc, scores.ks) == (0.5, 0)
    assert scores.brier == pytest.approx((HELD_OUT["y"] == "yes").mean())
    assert HELD_OUT.select(model.predict_proba("no"))["proba"].to_list() == [1] * len(HELD_OUT)


def histogram_of(is_own, probability, batches):
    rows = pl.DataFrame({"class_id": 0, "p": probability, "own": is_own * 1.0, "others": ~is_own * 1.0})
    rows = rows.select(
        pl.col("class_id").cast(pl.Int64), ranking.to_ordinal(pl.col("p")).alias("ordinal"), "own", "others"
    )
    histogram = ranking.Histogram(1)
    for batch in rows.iter_slices(len(rows) // batches):
        histogram.add(batch)
    return histogram.total().sort("ordinal")


@pytest.mark.parametrize(("centre", "spread"), [(0, 3), (-25, 1), (25, 1), (0.3, 1e-6)])
def test_the_grid_blurs_no_probabilities_however_extreme_or_close(centre, spread, monkeypatch):
    monkeypatch.setattr(ranking, "MOST_BINS", 2000)
    random = np.random.default_rng(0)
    is_own = random.random(20_000) < 0.02
    probability = 1 / (1 + np.exp(-centre - spread * (random.normal(size=len(is_own)) + is_own)))
    histogram = histogram_of(is_own, probability, 10)
    assert 1000 < len(histogram) <= 2000 < len(np.unique(probability))
    assert_frame_equal(histogram, histogram_of(is_own[::-1], probability[::-1], 3))
    _, auc, ks, _ = ranking.ranking_scores(histogram, len(is_own)).row(0)
    _, exact_auc, exact_ks = against_the_rest(is_own, probability)
    assert auc == pytest.approx(exact_auc, abs=1e-4) and ks == pytest.approx(exact_ks, abs=2e-3)


def test_a_thousand_classes(monkeypatch):
    monkeypatch.undo()
    random = np.random.default_rng(0)
    y = np.arange(4000) % 1000
    rows = pl.DataFrame({"x": y // 100 + random.integers(2, size=4000), "y": y})
    with pytest.warns(pltree.PltreeWarning, match="1,000 classes"):
        tree = pltree.CART(max_depth=3).fit(rows, "y")
    scores, proba = tree.evaluate(rows), rows.select(tree.predict_proba()).unnest("proba").to_numpy()
    assert scores.brier == pytest.approx(metrics.brier_score_loss(y, proba))
    for k in 0, 437, 999:
        assert scores.by_class["auc", "ks"].row(k) == pytest.approx(against_the_rest(y == k, proba[:, k])[1:])


@pytest.mark.parametrize("name", LEARNERS)
def test_the_probability_of_one_class_is_its_field(name):
    model = fitted(name, "grade")
    found = HELD_OUT.lazy().select(model.predict_proba(0), last=model.predict_proba("3")).collect()
    every = HELD_OUT.select(model.predict_proba().struct.unnest())
    assert_frame_equal(found, every.select(proba="0", last="3"))


@pytest.mark.parametrize("learner", [pltree.CART(), pltree.C45()], ids=repr)
@pytest.mark.parametrize(
    ("classes", "spellings"),
    [
        ([False, True], [False, "false", "False"]),
        ([date(2020, 1, 1), date(2021, 1, 1)], [date(2020, 1, 1), "2020-01-01"]),
        (["*", "a"], ["*"]),
        (["^.*$", "a"], ["^.*$"]),
        (["", "a"], [""]),
        (pl.Series(["z", "a"], dtype=pl.Enum(["z", "a"])), ["z"]),
    ],
)
def test_a_class_is_named_by_its_value_or_its_text(learner, classes, spellings, monkeypatch):
    monkeypatch.undo()
    rows = pl.DataFrame({"x": range(8), "y": pl.Series(classes)[[0] * 4 + [1] * 4]})
    tree = learner.fit(rows, "y")
    for label in spellings:
        assert rows.select(tree.predict_proba(label)).to_dict(as_series=False) == {"proba": [1] * 4 + [0] * 4}
    assert tree.evaluate(rows, positive=spellings[0]).auc == 1


@pytest.mark.parametrize("label", ["Yes", 1, ["yes"], pl.col("y")], ids=str)
def test_a_label_that_is_no_class_says_so(label):
    tree = fitted("cart", "y")
    with pytest.raises(pltree.OptionError, match=r"label must be one of the classes.*'no', 'yes'"):
        tree.predict_proba(label)
    with pytest.raises(pltree.OptionError, match="positive must be one of the classes"):
        tree.evaluate(HELD_OUT, positive=label)


def test_a_regression_has_no_positive_class():
    tree = pltree.CARTRegressor(max_depth=1).fit(TRAINING, "score")
    for ask in lambda: tree.predict_proba(1), lambda: tree.evaluate(HELD_OUT, positive=1):
        with pytest.raises(pltree.OptionError, match="predicts a number"):
            ask()
