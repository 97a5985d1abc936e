"""Gradient boosting against hand-worked rounds, scikit-learn's histogram boosting and the plain plan."""

import math
import random

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import pltree
from pltree import GradientBoosting, GradientBoostingRegressor
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

ONE_STUMP = {"n_estimators": 1, "max_depth": 1, "min_samples_leaf": 1, "learning_rate": 0.5}
X = [1, 2, 3, 4, 5, 6]


def steps(model, member=0):
    return nodes_of(model.members[member])["prediction"].to_list()[1:]


def test_one_round_of_squared_error_by_hand():
    """The mean is 30, so the residuals add up to -80 on the left and 80 on the right."""
    rows = pl.DataFrame({"x": X, "y": [0.0, 10, 10, 20, 60, 80]})
    model = GradientBoostingRegressor(**ONE_STUMP).fit(rows, "y")
    assert steps(model) == pytest.approx([0.5 * -80 / (4 + 1), 0.5 * 80 / (2 + 1)], rel=1e-12)
    assert predictions(model, rows) == pytest.approx([22] * 4 + [30 + 40 / 3] * 2, rel=1e-12)
    assert model.initial_scores == [30]
    with pytest.raises(pltree.OptionError, match="cannot be shrunk"):
        model.members[0].shrink(1)
    nodes = nodes_of(model.members[0])
    assert (nodes["threshold"][0], nodes["n_rows"].to_list()) == (4.5, [6, 4, 2])
    assert nodes["mean"].to_list() == pytest.approx([0, -20, 40], abs=1e-9)
    assert nodes["impurity"].to_list() == pytest.approx([5200 / 6, 50, 100], rel=1e-5)
    assert nodes["gain"][0] == pytest.approx((6400 / 5 + 6400 / 3) / 6)


def test_one_round_of_log_loss_by_hand():
    """All start at p = 1/3, with a hessian of 2/9."""
    rows = pl.DataFrame({"x": X, "y": list("nnnnyy")})
    model = GradientBoosting(**ONE_STUMP).fit(rows, "y")
    left, right = 0.5 * (-4 / 3) / (8 / 9 + 1), 0.5 * (4 / 3) / (4 / 9 + 1)
    assert steps(model) == pytest.approx([left, right], rel=1e-10)
    expected = [1 / (1 + 2 * math.exp(-step)) for step in [left] * 4 + [right] * 2]
    assert rows.select(model.predict_proba()).unnest("proba")["y"].to_list() == pytest.approx(expected)


def test_one_round_of_three_classes_by_hand():
    """The hessian of a class with share p is p (1 - p) times 3/2."""
    rows = pl.DataFrame({"x": X, "y": list("aaabbc")})
    model = GradientBoosting(**ONE_STUMP, l2=0).fit(rows, "y")
    expected = [[2 / 3, -2 / 3], [-1 / 2, 1 / 2], [-2 / 5, 2]]
    assert [steps(model, k) for k in range(3)] == [pytest.approx(own) for own in expected]
    odds = [share * math.exp(own[1]) for share, own in zip([3, 2, 1], expected, strict=True)]
    last = rows.select(model.predict_proba()).unnest("proba").row(-1)
    assert last == pytest.approx([each / sum(odds) for each in odds])


def test_one_round_of_poisson_loss_with_exposures_by_hand():
    """The rate is 24 / 8. The left has 3 events where 18 are expected, and the right 21 for 6.

    The four rows that have events have 6 each, so that is what `l2` adds.
    """
    rows = pl.DataFrame({"x": X, "y": [0, 1, 0, 1, 10, 11], "w": [2, 1, 1, 2, 1, 1]})
    model = GradientBoostingRegressor(**ONE_STUMP, loss="poisson").fit(rows, "y", weight="w")
    assert steps(model) == pytest.approx([0.5 * -15 / 24, 0.5 * 15 / 12], rel=1e-10)
    assert predictions(model, rows)[-1] == pytest.approx(3 * math.exp(7.5 / 12))
    assert nodes_of(model.members[0])["weight"].to_list() == pytest.approx([24, 18, 6])


@pytest.mark.parametrize("loss", ["log_loss", "squared_error", "poisson"])
def test_rounds_equal_those_of_scikit_learn(loss):
    """With few distinct values both have a bin for each. It keeps its gradients as 32-bit floats."""
    rng = np.random.default_rng(0)
    matrix, weight = rng.integers(30, size=(900, 3)).astype(float), rng.uniform(0.5, 2, 900)
    signal = np.sin(matrix[:, 0] / 4) + matrix[:, 1] * matrix[:, 2] / 500
    y = signal + rng.normal(size=900) > 0.5 if loss == "log_loss" else rng.poisson(np.exp(signal))
    matrix[rng.random(900) < 0.1, 1] = np.nan
    rows = pl.from_numpy(matrix).with_columns(y=y, w=weight)
    kind = HistGradientBoostingClassifier if loss == "log_loss" else HistGradientBoostingRegressor
    l2 = (weight * y)[y > 0].mean() if loss == "poisson" else weight.mean()
    peer = kind(loss=loss, max_iter=4, max_depth=3, l2_regularization=l2).fit(matrix, y, weight)
    if loss == "log_loss":
        model = GradientBoosting(n_estimators=4, max_depth=3).fit(rows, "y", weight="w")
        got, expected = rows.select(model.predict_proba().struct[1]), peer.predict_proba(matrix)[:, 1]
    else:
        model = GradientBoostingRegressor(loss=loss, n_estimators=4, max_depth=3).fit(rows, "y", weight="w")
        got, expected = rows.select(model.predict()), peer.predict(matrix)
    assert got.to_series().to_list() == pytest.approx(expected.tolist(), rel=1e-5)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("target", ["y", "grade", "score"])
def test_every_way_of_searching_gives_one_model(target, seed):
    kind = GradientBoostingRegressor if target == "score" else GradientBoosting
    options = {"max_samples": 150, "early_stopping": 5, "max_bins": 16} if seed else {"l2": 0.0}
    learner = kind(n_estimators=2, max_depth=2, min_samples_leaf=4, **options)

    def fit():
        return learner.fit(
            mixed_table(300, seed), target, features=ORDERED_AND_NOMINAL, weight=[None, "w"][seed]
        )

    expected = fit().nodes
    assert expected.num_rows > 10
    for name, more in ("plan", {}), ("disk", {"shard_rows": 200, "list_bytes": 10**5 * seed, "counts": 100}):
        with budget(name, **more):
            assert fit().nodes.equals(expected, check_metadata=True), name


@pytest.mark.parametrize("most_for_masks", [0, 255])
def test_the_steps_come_from_all_the_rows_though_the_splits_do_not(most_for_masks, monkeypatch):
    """So the rows that `predict` sends to each leaf must be those that the fit counted there."""
    monkeypatch.setattr("pltree.model.routing.masks.MOST_NODES", most_for_masks)
    rows = mixed_table(600).with_columns(rare=pl.int_range(600).hash() % 90).cast({"rare": pl.String})
    learner = GradientBoostingRegressor(
        n_estimators=2, max_samples=80, min_samples_leaf=2, l2=0, learning_rate=1, category_penalty=0
    )
    model = learner.fit(rows, "score", features=[*ORDERED_AND_NOMINAL, "rare"])
    residual = rows["score"] - rows["score"].mean()
    for tree in model.members:
        reached = rows.select(tree.leaf_id(), residual=residual).group_by("leaf_id")
        found = reached.agg(pl.len(), pl.mean("residual")).sort("leaf_id")
        leaves = nodes_of(tree).filter("is_leaf")
        assert found["len"].to_list() == leaves["n_rows"].to_list()
        assert found["residual"].to_list() == pytest.approx(leaves["prediction"].to_list())
        residual -= rows.select(tree.predict()).to_series()
    assert predictions(model, rows) == pytest.approx((rows["score"] - residual).to_list())


def test_a_column_that_is_mostly_one_value_keeps_bins_for_the_others():
    rows = pl.DataFrame({"x": [0.0] * 20_000 + [float(each) for each in range(1, 301)]}).with_columns(y="x")
    learner = GradientBoostingRegressor(
        n_estimators=1, learning_rate=1, l2=0, min_samples_leaf=1, max_depth=None, max_bins=31
    )
    leaves = nodes_of(learner.fit(rows, "y").members[0]).filter("is_leaf")
    assert sorted(leaves["n_rows"]) == [10] * 30 + [20_000]


@pytest.mark.parametrize("size", [2000, 0.1])
def test_large_leaves_are_sized_by_all_the_rows(size):
    rows = pl.DataFrame({"x": range(20_000)}).with_columns(y=pl.col("x") < 300)
    model = GradientBoosting(n_estimators=1, max_samples=1500, min_samples_leaf=size).fit(rows, "y")
    assert nodes_of(model.members[0])["n_rows"].min() == pytest.approx(2000, rel=0.2)


def test_narrow_numpy_options_do_not_overflow():
    rows = pl.DataFrame({"x": range(600), "y": range(600)})
    narrow = GradientBoostingRegressor(n_estimators=np.int8(1), max_bins=np.uint8(255)).fit(rows, "y")
    assert narrow.nodes.equals(GradientBoostingRegressor(n_estimators=1).fit(rows, "y").nodes)


def test_an_empty_sample_gives_a_leaf(tmp_path):
    model = GradientBoostingRegressor(n_estimators=8, max_samples=1).fit(mixed_table(50), "score")
    assert [tree.n_leaves for tree in reloaded(model, tmp_path).members] == [1] * 8


def test_a_sample_finds_a_rare_class():
    rng = random.Random(0)
    rows = pl.DataFrame({name: [rng.random() for _ in range(20_000)] for name in "ab"})
    rows = rows.with_columns(y=pl.col("b") > 0.996)
    model = GradientBoosting(n_estimators=1, max_depth=1, max_samples=100, min_samples_leaf=5).fit(rows, "y")
    assert nodes_of(model.members[0])["feature", "threshold"].row(0) == ("b", pytest.approx(0.996, abs=0.02))


def test_early_stopping_keeps_the_best_round_and_its_curve():
    rows = mixed_table(500)
    learner = GradientBoostingRegressor(learning_rate=1, min_samples_leaf=2, max_depth=3, early_stopping=3)
    model = learner.fit(rows, "score", features=ORDERED_AND_NOMINAL)
    curve, best = model.validation_curve, model.validation_curve["loss"].arg_min()
    assert curve["round"].to_list() == list(range(best + 4))
    assert len(model.members) == best == curve["is_kept"].sum() - 1
    # The rows that are learnt from and the others make up all of them.
    first, everyone = nodes_of(model.members[0]), rows["score"]
    n_learnt, start = first["n_rows"][0], predictions(model, rows[0])[0]
    start -= sum(predictions(tree, rows[0])[0] for tree in model.members)
    held_out = ((everyone - start) ** 2).sum() - first["impurity"][0] * n_learnt
    assert n_learnt == 450
    assert curve["loss"][0] == pytest.approx(held_out / (500 - n_learnt), rel=1e-4)
    assert GradientBoosting(n_estimators=1).fit(rows, "y").validation_curve is None


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize(("scale", "weight"), [(1e150, 1e-100), (1e-150, 1e100)])
def test_the_units_of_the_target_and_the_weights_do_not_matter(scale, weight, loss):
    rows = mixed_table(200).with_columns(pl.col("score").abs())
    learner = GradientBoostingRegressor(n_estimators=2, max_depth=1, loss=loss)
    scaled = rows.with_columns(pl.col("score") * scale, pl.col("w") * weight)
    plain, other = (
        learner.fit(each, "score", features=["real", "level"], weight="w") for each in (rows, scaled)
    )
    assert [each / scale for each in predictions(other, rows)] == pytest.approx(predictions(plain, rows))


def test_a_heavy_tail_does_not_blow_up_poisson_loss():
    rows = pl.DataFrame({"x": [0] * 1999 + [1], "y": [1] * 1999 + [10**9]})
    learner = GradientBoostingRegressor(loss="poisson", n_estimators=12, learning_rate=1, min_samples_leaf=1)
    assert predictions(learner.fit(rows, "y"), rows)[-1] == pytest.approx(10**9, rel=0.01)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"loss": "poisson"}, [1, -1, 2], "'y' is negative"),
        ({"loss": "poisson"}, [0, 0, 0], "'y' is 0 in every row"),
        ({"early_stopping": 2}, [1], "too few"),
    ],
)
def test_targets_that_cannot_be_boosted(options, y, message):
    with pytest.raises(pltree.DataError, match=message):
        GradientBoostingRegressor(**options).fit(pl.DataFrame({"x": range(len(y)), "y": y}), "y")
