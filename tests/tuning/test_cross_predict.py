"""`cross_predict` against fitting each fold by hand, and `pltree.fit` on the user's own validation rows."""

import gc
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TABLE = mixed_table(150).with_columns(pl.col("real").round(1)).with_row_index("day")
ROLES = {"features": ORDERED_AND_NOMINAL}
FITS = {
    "CART": (pltree.CART(max_depth=2), "y", {}),
    "a number": (pltree.CARTRegressor(max_depth=2), "score", {"weight": "w"}),
    "by": (pltree.CART(max_depth=1), "y", {"by": "flag"}),
    "rules": (pltree.C50(rules=True, max_depth=1), "y", {}),
    "forest": (pltree.RandomForest(n_estimators=2, max_depth=1), "grade", {}),
    "boosting": (pltree.GradientBoosting(n_estimators=2, max_depth=1), "y", {}),
}


def by_hand(learner, training, rows, target, **options):
    model = learner.fit(
        training.drop("fold", "prediction", "proba", strict=False), target, **ROLES, **options
    )
    return rows.with_columns(model.predict(), *([model.predict_proba()] if model.classes else []))


@pytest.mark.parametrize("name", FITS)
def test_each_fold_is_predicted_by_a_model_of_the_others(name):
    learner, target, options = FITS[name]
    plan = pltree.cross_predict(learner, TABLE, target, folds=2, **ROLES, **options)
    scored = plan.collect()
    assert_frame_equal(scored[TABLE.columns], TABLE)
    for added in scored.drop(TABLE.columns).columns:  # Only the columns that a query uses are worked out.
        assert_frame_equal(plan.select(added).collect(), scored[[added]])
    for fold in 0, 1:
        own, others = scored.filter(fold=fold), scored.filter(pl.col("fold") != fold)
        assert 70 <= own.height <= 80
        assert_frame_equal(own, by_hand(learner, others, own, target, **options))


def test_rows_that_no_fold_holds_out_are_null_and_time_goes_forwards():
    rows, learner = TABLE.with_columns(pl.when(pl.col("day") % 10 > 0).then("y")), pltree.CART(max_depth=1)
    with pytest.warns(pltree.PltreeWarning, match="15 rows were left out"):
        scored = pltree.cross_predict(learner, rows, "y", folds=2, time="day", **ROLES).collect()
    is_left_out = (pl.col("day") < 50) | pl.col("y").is_null()
    assert scored.select(
        pl.all_horizontal(pl.col("fold", "prediction", "proba").is_null() == is_left_out).all()
    ).item()
    last = scored.filter(fold=1)
    assert_frame_equal(last, by_hand(learner, scored.head(100).drop_nulls("y"), last, "y"))


def test_a_one_shot_stream_on_disk_lasts_as_long_as_the_plan(tmp_path):
    learner = pltree.CART(max_depth=2)
    expected = pltree.cross_predict(learner, TABLE, "y", folds=2, **ROLES).collect()
    with budget("disk", shard_rows=60):
        plan = pltree.cross_predict(
            learner, TABLE.to_arrow().to_reader(), "y", folds=2, temp_dir=tmp_path, **ROLES
        )
    gc.collect()
    assert_frame_equal(plan.collect(), expected)
    assert_frame_equal(
        plan.filter(fold=1).select("prediction").collect(), expected.filter(fold=1)[["prediction"]]
    )
    assert list(tmp_path.iterdir())
    del plan
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_class_that_a_folds_model_lacks_has_probability_0():
    rows = TABLE.with_columns(y=pl.when(day=0).then(pl.lit("maybe")).otherwise("y"))
    scored = pltree.cross_predict(pltree.C45(max_depth=1), rows, "y", folds=2, **ROLES).collect()
    assert scored["proba"][0]["maybe"] == 0 and sum(scored["proba"][0].values()) == pytest.approx(1)


def test_no_skill_on_noise_even_with_copies():
    rng = random.Random(0)
    rows = pl.DataFrame([{"a": rng.random(), "b": rng.random(), "y": rng.random() < 0.5} for _ in range(300)])
    scored = pltree.cross_predict(pltree.CART(), pl.concat([rows, rows]), "y", folds=3)
    assert scored.select((pl.col("prediction") == pl.col("y")).mean()).collect().item() < 0.58


def test_bad_input_is_named():
    with pytest.raises(pltree.SchemaError, match="already has a column 'fold'"):
        pltree.cross_predict(pltree.CART(), TABLE.with_columns(fold=1), "y")
    with pytest.raises(pltree.OptionError, match="takes a learner"):
        pltree.cross_predict(TABLE, TABLE, "y")
    with pytest.raises(pltree.OptionError, match="folds must be"):
        pltree.cross_predict(pltree.CART(), TABLE, "y", folds=1)


def test_validation_rows_choose_the_size_and_train_nothing():
    later = mixed_table(200, seed=1)
    tree = pltree.fit(TABLE, "y", validation=later.lazy(), **ROLES)
    assert tree.nodes["n_rows"][0].as_py() == TABLE.height and tree.n_leaves > 1
    assert f"Validated Brier score {tree.evaluate(later).brier:.4g} " in str(tree)
    flipped = later.with_columns(pl.col("y").replace({"yes": "no", "no": "yes"}))
    assert pltree.fit(TABLE, "y", validation=flipped, **ROLES).n_leaves == 1


def test_the_first_call_takes_carts_options():
    tree = pltree.fit(TABLE, "grade", min_samples_leaf=30, class_weight="balanced", **ROLES)
    nodes = pl.DataFrame(tree.nodes)
    assert nodes["n_rows"].min() >= 30 and tree.n_leaves > 1
    assert [each["probability"] for each in nodes["proba"][0]] == pytest.approx([0.25] * 4)
    with pytest.raises(pltree.OptionError, match="class_weight is for classes"):
        pltree.fit(TABLE, "score", task="regression", class_weight="balanced")
