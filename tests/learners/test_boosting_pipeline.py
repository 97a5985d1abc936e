"""Boosting's `validation`, `start`, `head`, `class_weight` and quantile loss."""

import math
import random
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TABLE, LATER = mixed_table(300), mixed_table(150, seed=1).with_columns(pl.col("level").replace("a", "new"))
ROLES = {"features": ORDERED_AND_NOMINAL, "weight": "w"}
SMALL = {"n_estimators": 3, "max_depth": 1, "learning_rate": 0.5}
FITS = {
    "two classes": (pltree.GradientBoosting(**SMALL), "y"),
    "four classes": (pltree.GradientBoosting(**SMALL), "grade"),
    "a number": (pltree.GradientBoostingRegressor(**SMALL, max_samples=0.5), "score"),
    "poisson": (pltree.GradientBoostingRegressor(**SMALL, loss="poisson"), "grade"),
    "quantile": (pltree.GradientBoostingRegressor(**SMALL, loss="quantile", quantile=0.8), "score"),
}


def answers(model, rows=LATER):
    return rows.select(model.predict_proba() if model.classes else model.predict())


def loss_by_hand(name, model, target):
    if model.classes:
        return model.evaluate(LATER, weight="w").log_loss
    y, mean = pl.col(target), model.predict()
    loss = {
        "a number": (y - mean) ** 2,
        "poisson": 2 * ((y * (y / mean).log()).fill_nan(0) - y + mean),
        "quantile": pl.max_horizontal(0.8 * (y - mean), 0.2 * (mean - y)),
    }[name]
    return LATER.select((loss * pl.col("w")).sum() / pl.sum("w")).item()


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", FITS)
def test_validation_rows_train_nothing_and_more_rounds_go_on_from_fewer(name, tmp_path):
    learner, target = FITS[name]
    validated = learner.fit(TABLE, target, validation=LATER, **ROLES)
    by_hand = [loss_by_hand(name, validated.head(n), target) for n in (1, 2, 3)]
    assert validated.validation_curve["loss"][1:].to_list() == pytest.approx(by_hand)

    first = replace(learner, n_estimators=2).fit(TABLE, target, **ROLES)
    assert first.nodes.to_pydict() == validated.head(2).nodes.to_pydict()
    with budget("disk", shard_rows=200):
        both = replace(learner, n_estimators=1).fit(
            TABLE, target, start=first, validation=LATER.lazy(), **ROLES
        )
    both.save(tmp_path / "model.parquet")
    both = pltree.load(tmp_path / "model.parquet")
    assert_frame_equal(answers(both), answers(validated), rel_tol=1e-9)
    assert_frame_equal(both.validation_curve, validated.validation_curve[2:], rel_tol=1e-9)


def test_rounds_are_added_to_a_model_of_an_older_version(tmp_path):
    old = pltree.load(Path(__file__).parents[1] / "saved" / "2" / "adding" / "two_classes.parquet")
    model = pltree.GradientBoosting(**SMALL).fit(TABLE, "y", features=["real"], start=old)
    model.save(tmp_path / "model.parquet")
    model = pltree.load(tmp_path / "model.parquet")
    assert_frame_equal(answers(model.head(len(old.members))), answers(old))
    assert model.evaluate(TABLE).log_loss < old.evaluate(TABLE).log_loss


def test_validation_rows_stop_the_rounds():
    flipped = LATER.with_columns(pl.col("y").replace({"yes": "no", "no": "yes"}))
    model = pltree.GradientBoosting(early_stopping=2, max_depth=1).fit(
        TABLE, "y", validation=flipped, **ROLES
    )
    assert (len(model.members), model.validation_curve.height) == (1, 4)


def test_early_stopping_holds_out_the_latest_rows_or_whole_groups():
    rows = TABLE.with_row_index("day").with_columns(shop=pl.col("day") // 30)
    learner = pltree.GradientBoostingRegressor(n_estimators=1, early_stopping=1, max_depth=1)
    by_time = learner.fit(rows, "score", features=["real"], time="day")
    assert by_time.initial_scores == pytest.approx([rows["score"][:270].mean()])
    by_group = learner.fit(rows, "score", features=["real"], groups="shop")
    means = [rows.filter(pl.col("shop") != shop)["score"].mean() for shop in range(10)]
    assert pytest.approx(by_group.initial_scores[0]) in means


def test_class_weight_is_a_weight_for_each_row():
    learner, roles = pltree.GradientBoosting(**SMALL), {"features": ORDERED_AND_NOMINAL}
    weight = pl.col("y").replace_strict({"yes": 1.0, "no": 5.0}).alias("by_class")
    named = replace(learner, class_weight={"no": 5}).fit(TABLE, "y", validation=LATER, **roles)
    by_rows = learner.fit(TABLE, "y", weight=weight, validation=LATER, **roles)
    assert_frame_equal(answers(named), answers(by_rows))
    assert_frame_equal(named.validation_curve, by_rows.validation_curve)
    balanced = replace(learner, class_weight="balanced", n_estimators=1).fit(TABLE, "y", **roles)
    assert balanced.initial_scores == pytest.approx([0], abs=1e-12)


@pytest.mark.parametrize("quantile", [0.1, 0.5])
def test_a_leafs_step_is_the_weighted_quantile_of_its_residuals(quantile):
    def by_hand(rows):
        rows = rows.sort("score")
        return rows.filter(pl.col("w").cum_sum() >= quantile * pl.sum("w"))["score"][0]

    rows = TABLE.with_columns(pl.col("score").round(1) + pl.int_range(pl.len()) % 3 * 1e-13)  # Near ties.
    learner = pltree.GradientBoostingRegressor(
        loss="quantile", quantile=quantile, n_estimators=1, learning_rate=1, max_depth=2
    )
    model = learner.fit(rows, "score", **ROLES)
    assert model.initial_scores == [by_hand(rows)]
    leaves = rows.with_columns(model.predict(), model.members[0].leaf_id()).partition_by("leaf_id")
    assert len(leaves) > 1
    assert [own["prediction"][0] for own in leaves] == pytest.approx(list(map(by_hand, leaves)), abs=1e-14)


def test_a_quantile_covers_its_share_of_new_rows():
    rng = random.Random(0)
    rows = pl.DataFrame(
        [{"x": (x := rng.random()), "y": math.exp(rng.gauss(x, 0.1 + x))} for _ in range(6_000)]
    )
    learner = pltree.GradientBoostingRegressor(
        loss="quantile", quantile=0.9, n_estimators=10, learning_rate=0.4, max_depth=2
    )
    model = learner.fit(rows[:3_000], "y")
    covered = rows[3_000:].group_by(pl.col("x") > 0.5).agg((pl.col("y") <= model.predict()).mean())["y"]
    assert covered.to_list() == pytest.approx([0.9, 0.9], abs=0.03)


def test_the_head_of_a_forest():
    few, more = (pltree.RandomForest(n_estimators=n, max_depth=2).fit(TABLE, "y", **ROLES) for n in (2, 3))
    assert_frame_equal(answers(more.head(2)), answers(few))
    assert (more.head(2).oob_score, more.head(9).oob_score) == (None, more.oob_score)
    with pytest.raises(pltree.OptionError, match="n must be a whole number"):
        more.head(0)


@pytest.mark.parametrize("fit", [pltree.fit, pltree.GradientBoosting(**SMALL).fit], ids=["fit", "boosting"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": LATER.drop("flag")}, "validation= cannot be used.*'flag'"),
        ({"validation": LATER.drop("y")}, "validation= cannot be used.*'y'"),
        ({"validation": LATER.drop("w")}, "validation= cannot be used.*'w'"),
        ({"validation": LATER.with_columns(pl.col("y").replace("no", "maybe"))}, "the class 'maybe'"),
        ({"validation": LATER.clear()}, "no row has"),
        ({"validation": LATER, "time": "count"}, "groups= and time="),
    ],
)
def test_bad_validation_rows_are_named(fit, options, message):
    with pytest.raises(pltree.PltreeError, match=message):
        fit(TABLE.head(40), "y", **ROLES, **options)


def test_a_bad_start_is_named():
    learner = pltree.GradientBoosting(n_estimators=1, max_depth=1)
    model = learner.fit(TABLE, "grade", **ROLES)
    with pytest.raises(pltree.DataError, match="only with the same classes"):
        learner.fit(TABLE.filter(pl.col("grade") > 0), "grade", start=model, **ROLES)
    with pytest.raises(pltree.OptionError, match="another kind of score"):
        pltree.GradientBoostingRegressor().fit(TABLE, "grade", start=model, **ROLES)
    with pytest.raises(pltree.OptionError, match="gradient boosting has fitted"):
        learner.fit(TABLE, "grade", start=model.members[0], **ROLES)
