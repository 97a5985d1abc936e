"""Scores, importances and pruning where a shortcut or a float could lose the answer."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import pltree
from pltree.evaluate import ranking
from tests.support.all_learners import nodes_of
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

ROWS = mixed_table(300)
each_extreme = pytest.mark.parametrize("unit", [1e-200, 1e200])


def scaled(target_unit, weight_unit=1.0):
    rows = ROWS.with_columns(pl.col("score") * target_unit, pl.col("w") * weight_unit)
    return pltree.CARTRegressor(max_depth=3).fit(rows, "score", features=ORDERED_AND_NOMINAL), rows


@pytest.mark.parametrize("units", [(1e-200, 1), (1e-160, 1), (1e200, 1), (1e100, 1e200), (1e-100, 1e-200)])
def test_regression_scores_in_any_unit(units, tmp_path):
    tree, rows = scaled(*units)
    for number, part in enumerate(rows.sort("score").iter_slices(100)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    scores, pair = (
        tree.evaluate(tmp_path, weight="w"),
        (ROWS["score"], scaled(1)[0].transform(ROWS)["prediction"]),
    )
    peers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    expected = [peer(*pair, sample_weight=ROWS["w"]) for peer in peers]
    assert [scores.rmse / units[0], scores.mae / units[0], scores.r2] == pytest.approx(expected)


@each_extreme
def test_what_needs_no_unit_works_where_variances_are_lost(unit):
    def results(tree, rows):
        sides = [nodes_of(tree.split(0, rows, "real", at))["takes_missing"][1] for at in (-1, 1)]
        return sides, tree.prune_reduced_error(rows[:40]).n_leaves

    assert results(*scaled(unit)) == results(*scaled(1)) == ([False, True], results(*scaled(1))[1])
    assert "(sd" not in str(scaled(unit)[0])


@each_extreme
def test_pruning_by_an_alpha_that_no_float_holds_is_refused(unit):
    tree, _ = scaled(unit)
    for prune in tree.pruning_path, lambda: tree.prune_loss(0), lambda: tree.prune_cost_complexity(1e-3):
        with pytest.raises(pltree.DataError, match="Rescale it"):
            prune()


def test_a_far_off_target_leaves_the_other_features_in_order():
    rows = ROWS.with_columns(odd=pl.int_range(pl.len()) == 0).with_columns(
        pl.col("score") + pl.col("odd") * 1e15
    )
    tree = pltree.CARTRegressor(max_depth=4).fit(rows, "score", features=["flag", "level", "real", "odd"])
    assert tree.feature_importance()["importance"].is_sorted(descending=True)


def test_a_split_gets_no_credit_for_the_rows_that_stop_at_it():
    """After the refit, h tells nothing of the rows that it still divides."""
    rows = pl.DataFrame({"g": list("ppppqqqq"), "h": list("rrssrrss"), "y": list("aaabbbbb")})
    later = pl.DataFrame({"g": list("ppppppqq"), "h": list("rrssttrs"), "y": list("abababbb")})
    importance = pltree.ID3().fit(rows, "y").refit(later).feature_importance()
    assert importance.rows() == [("g", pytest.approx(1), 1), ("h", pytest.approx(0), 1)]


def test_a_class_with_a_narrow_range_keeps_its_ranking_among_many_wide_ones(monkeypatch):
    monkeypatch.setattr(ranking, "MOST_BINS", 1)
    random, is_own = np.random.default_rng(0), np.arange(2000) < 20
    probabilities = np.exp(random.normal(-30, 8, size=(5, 2000)))
    probabilities[0] = 1e-3 * (1 + 0.003 * (random.normal(size=2000) + 2 * is_own))
    histogram = ranking.Histogram(5)
    for k, probability in enumerate(probabilities):
        rows = pl.DataFrame({"p": probability, "own": is_own * 1.0, "others": 1.0 - is_own})
        ordinal = ranking.to_ordinal(pl.col("p")).alias("ordinal")
        histogram.add(rows.select(pl.lit(k, pl.Int64).alias("class_id"), ordinal, "own", "others"))
    auc = ranking.ranking_scores(histogram.total(), 2000).filter(class_id=0)["auc"].item()
    assert auc == pytest.approx(metrics.roc_auc_score(is_own, probabilities[0]), abs=1e-3)


@pytest.mark.parametrize("learner", [pltree.C45(prune=False), pltree.C50(trials=3)], ids=["C45", "C50"])
def test_equal_rows_that_are_blended_tie(learner, monkeypatch):
    """With the classes in order, a difference in the last digit would rank one above the other."""
    monkeypatch.setattr("pltree.model.routing.walk.PARTS_AT_ONCE", 2000)
    model = learner.fit(ROWS, "grade", features=ORDERED_AND_NOMINAL)
    blank = ROWS.clear(ROWS.height).with_columns(ROWS["grade"].sort())
    assert blank.select(model.predict_proba()).n_unique() == 1
    assert model.evaluate(blank).auc == 0.5
