"""Forests and boosted trees as models: prediction, SQL, files, and what both learners promise.

The files in `saved/2/adding/` are never written again.
"""

import datetime as dt
import json
import math
import pickle
import random
from decimal import Decimal
from functools import cache
from pathlib import Path
from unittest import mock

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree import GradientBoosting, GradientBoostingRegressor, RandomForest, RandomForestRegressor, cli
from pltree.sklearn import TreeClassifier, TreeRegressor
from tests.support.all_learners import predictions, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table
from tests.support.databases import in_duckdb, in_sqlite, postgres_server

SAVED = Path(__file__).parents[1] / "saved" / "2" / "adding"
ROWS = mixed_table(150, seed=1).with_columns(pl.col("level").replace("e", "unseen"))
SMALL = {"n_estimators": 3, "max_depth": 3, "min_samples_leaf": 3}
FITS = {
    "forest": (RandomForest(**SMALL), "grade"),
    "forest_of_numbers": (RandomForestRegressor(**SMALL), "score"),
    "two_classes": (GradientBoosting(**SMALL, learning_rate=0.7, early_stopping=5), "y"),
    "four_classes": (GradientBoosting(**SMALL, learning_rate=0.7), "grade"),
    "squared_error": (GradientBoostingRegressor(**SMALL), "score"),
    "poisson": (GradientBoostingRegressor(**SMALL, loss="poisson"), "grade"),
}

each_model = pytest.mark.parametrize("name", FITS)
each_kind = pytest.mark.parametrize("kind", [RandomForest, GradientBoosting])


@cache
def saved(name):
    return pltree.load(SAVED / f"{name}.parquet")


def answers(model, rows=ROWS):
    answer = model.predict() if model.classes is None else model.predict_proba().struct.unnest()
    return rows.select(answer).rows()


def by_arithmetic(model, rows):
    """From the members alone, each of which predicts by a plan of its own."""
    fields = json.loads(model.table.schema.metadata[b"pltree"])
    start, how = fields["start"], fields["combination"]
    for row in zip(*(answers(tree, rows) for tree in model.members), strict=True):
        if how == "mean":
            yield [sum(own) / len(row) for own in zip(*row, strict=True)]
            continue
        scores = [first + sum(step for (step,) in row[k :: len(start)]) for k, first in enumerate(start)]
        odds = [1.0] * (len(model.classes or ()) == 2) + [math.exp(each) for each in scores if how != "sum"]
        yield {"sum": scores, "exp": odds}.get(how) or [each / sum(odds) for each in odds]


def assert_predicts_as_its_members(model, rows):
    assert answers(model, rows) == [pytest.approx(own, rel=1e-12) for own in by_arithmetic(model, rows)]


@each_model
def test_saved_models_predict_as_their_members_and_as_they_did(name):
    model = saved(name)
    assert_predicts_as_its_members(model, ROWS)
    expected = pl.read_parquet(SAVED / "expected.parquet")[name].to_list()
    assert answers(model) == [pytest.approx(own, rel=1e-12) for own in expected]
    if model.classes:
        assert predictions(model, ROWS) == [model.classes[own.index(max(own))] for own in answers(model)]


@each_model
def test_a_model_survives_saving_and_pickling(name, tmp_path):
    learner, target = FITS[name]
    model = learner.fit(mixed_table(200), target, features=ORDERED_AND_NOMINAL)
    for copy in reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)):
        assert copy.nodes.equals(model.nodes, check_metadata=True)
        assert (str(copy), answers(copy)) == (str(model), answers(model))
    importance = model.feature_importance()
    assert importance["importance"].sum() == pytest.approx(1)
    assert importance["n_splits"].sum() == sum(tree.n_leaves - 1 for tree in model.members)
    assert importance["feature"][0] == "real"
    assert "<svg" in model.members[-1].to_svg() and "1) " in str(model.members[-1])
    scores = model.evaluate(mixed_table(150, seed=1))
    assert scores.r2 > 0 if model.classes is None else scores.accuracy > 1.3 / len(model.classes)


def typed_rows(count, seed):
    rng = random.Random(seed)
    makers = {
        "float32": (pl.Float32, lambda: rng.choice([rng.gauss(0, 1), math.nan, math.inf, -math.inf, 0.0])),
        "byte": (pl.UInt8, lambda: rng.randrange(256)),
        "huge": (pl.Int64, lambda: 2**62 + rng.randrange(9)),
        "money": (pl.Decimal(9, 2), lambda: Decimal(rng.randrange(999)) / 100),
        "day": (pl.Date, lambda: dt.date(2020, 1, 1) + dt.timedelta(rng.randrange(400))),
        "size": (pl.Enum(list("smlx")), lambda: rng.choice("smlx"[: 3 + seed])),
        "zip": (pl.Int32, lambda: rng.randrange(5 + seed)),
        "^name.*$": (pl.String, lambda: str(rng.randrange(40 + 9 * seed))),
        "flag": (pl.Boolean, lambda: rng.random() < 0.5),
    }
    columns = [
        pl.Series(name, [None if rng.random() < 0.1 else make() for _ in range(count)], dtype)
        for name, (dtype, make) in makers.items()
    ]
    return pl.DataFrame([*columns, pl.Series("y", [rng.random() for _ in range(count)])])


@pytest.mark.parametrize("kind", [RandomForestRegressor, GradientBoostingRegressor])
def test_every_type_of_feature_and_every_way_of_walking(kind):
    own = {"max_features": 1} if kind is RandomForestRegressor else {"max_samples": 150, "max_bins": 20}
    learner = kind(n_estimators=3, max_depth=12, min_samples_leaf=1, category_penalty=0, **own)
    model, rows = (
        learner.fit(typed_rows(300, 0), "y", ordinal=["size"], categorical=["zip"]),
        typed_rows(200, 1),
    )
    assert model.feature_importance()["n_splits"].min() > 0
    assert_predicts_as_its_members(model, rows)
    narrower = rows.with_columns(
        (pl.col("byte") // 2).cast(pl.Int8), pl.col("float32").cast(pl.Float64), day=None
    )
    assert_predicts_as_its_members(model, narrower.with_columns(huge=pl.lit(7, pl.UInt8)))
    for bits in 0, 128:
        with mock.patch.multiple("pltree.model.routing.walk", MOST_TABULATED=0, KEYS_PER_NODE=bits):
            assert answers(pickle.loads(pickle.dumps(model)), rows) == answers(model, rows)


@pytest.mark.parametrize("name", ["forest", "four_classes"])
def test_prediction_is_an_elementwise_expression(name, tmp_path):
    model = saved(name)
    whole = ROWS.with_columns(model.predict(), model.predict_proba())
    with pl.Config(streaming_chunk_size=7):
        ROWS.lazy().with_columns(model.predict(), model.predict_proba()).sink_parquet(
            tmp_path / "out.parquet"
        )
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), whole, check_exact=True)
    assert_frame_equal(ROWS.clear().with_columns(model.predict(), model.predict_proba()), whole.clear())
    by_group = ROWS.group_by("level", maintain_order=True).agg(model.predict().mean())
    assert_frame_equal(by_group, whole.group_by("level", maintain_order=True).agg(pl.mean("prediction")))
    with pytest.raises(pltree.SchemaError, match="'real'"):
        model.transform(ROWS.lazy().drop("real"))


@pytest.fixture(scope="module")
def in_postgres():
    with postgres_server() as run:
        yield run


@pytest.mark.sampled(one_in=2)
@each_model
def test_sql_gives_the_same_answers(name, in_postgres):
    model, expected = saved(name), predictions(saved(name), ROWS)
    expected = expected if model.classes else pytest.approx(expected, rel=1e-12)
    for dialect, run in ("duckdb", in_duckdb), ("sqlite", in_sqlite), ("postgres", in_postgres):
        assert run(ROWS, model.to_sql(dialect)) == expected
        for k, label in enumerate(model.classes or ()):
            sql = model.to_sql(dialect, output="proba", label=label)
            assert run(ROWS, sql) == pytest.approx([own[k] for own in answers(model)], rel=1e-12)


@each_kind
def test_one_class_and_no_split(kind, tmp_path):
    rows = pl.DataFrame({"x": [1, 2, 3], "y": ["a"] * 3})
    model = reloaded(kind(n_estimators=2).fit(rows, "y"), tmp_path)
    assert (predictions(model, rows), answers(model, rows)) == (["a"] * 3, [(1.0,)] * 3)
    assert in_duckdb(rows, model.to_sql(output="proba", label="a")) == [1.0] * 3


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("four_classes", {"start": [0.0]}, "wrong number of starting scores"),
        ("poisson", {"start": [math.inf]}, "start is no number"),
        ("poisson", {"combination": "softmax"}, "does not suit"),
        ("two_classes", {"validation_losses": [1.0]}, "lacks a round"),
        ("forest", {"oob_score": "high"}, "out-of-bag"),
        ("forest", {"unmatched": "stop"}, "two-way"),
    ],
)
def test_a_damaged_file_is_refused(name, change, message, tmp_path):
    table = saved(name).table
    fields = json.loads(table.schema.metadata[b"pltree"]) | change
    pq.write_table(table.replace_schema_metadata({"pltree": json.dumps(fields)}), tmp_path / "model.parquet")
    with pytest.raises(pltree.ModelFileError, match=message):
        pltree.load(tmp_path / "model.parquet")


@each_kind
def test_the_seed_decides_the_model(kind):
    one, again, other = (
        kind(**SMALL, max_samples=0.5, seed=seed).fit(ROWS, "y", features=ORDERED_AND_NOMINAL)
        for seed in (1, 1, 2)
    )
    assert answers(one) == answers(again) != answers(other)


@each_kind
def test_trees_that_outgrow_the_limit_are_refused(kind):
    with budget("default", model_bytes=10_000), pytest.raises(pltree.LimitError, match="Grow smaller trees"):
        kind(max_depth=3).fit(ROWS, "y", features=ORDERED_AND_NOMINAL)


@each_kind
def test_progress_counts_the_trees(kind, capsys):
    kind(**SMALL).fit(ROWS, "y", features=ORDERED_AND_NOMINAL, progress=True)
    assert " 3 of 3, depth 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        *[(RandomForest, "max_features", each) for each in (0, 1.5, "all", True, [1])],
        *[(RandomForest, name, -1) for name in ("n_estimators", "seed", "max_samples", "min_samples_leaf")],
        *[(GradientBoosting, name, 0) for name in ("learning_rate", "early_stopping", "max_bins")],
        (RandomForest, "bootstrap", "yes"),
        (RandomForestRegressor, "criterion", "gini"),
        (GradientBoosting, "l2", math.nan),
        (GradientBoosting, "max_bins", None),
        (GradientBoostingRegressor, "loss", "absolute_error"),
    ],
)
def test_bad_options_are_named(kind, option, value):
    with pytest.raises(pltree.OptionError, match=f"^{option} must be"):
        kind(**{option: value})


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", ["forest", "squared_error"])
def test_the_wrapper_and_the_command_line_take_ensembles(name, tmp_path):
    (learner, target), features = FITS[name], ROWS[ORDERED_AND_NOMINAL]
    expected = predictions(learner.fit(ROWS, target, features=ORDERED_AND_NOMINAL), ROWS)
    wrapper = (TreeClassifier if name == "forest" else TreeRegressor)(learner).fit(features, ROWS[target])
    assert wrapper.predict(features).tolist() == expected
    data, model, scored = (str(tmp_path / f"{each}.parquet") for each in ("data", "model", "scored"))
    features.with_columns(ROWS[target]).write_parquet(data)
    algorithm = "random-forest" if name == "forest" else "gradient-boosting-regressor"
    flags = ["--n-estimators", "3", "--max-depth", "3", "--min-samples-leaf", "3"]
    assert cli.main(["fit", data, "--target", target, "-a", algorithm, *flags, "--output", model]) == 0
    assert cli.main(["predict", model, data, "--output", scored]) == 0
    assert pl.read_parquet(scored)["prediction"].to_list() == expected
