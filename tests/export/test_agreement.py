"""Every way of predicting gives the same answers, for every kind of model."""

import math
import random
import warnings
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import settings
from polars.testing import assert_frame_equal

import pltree
from pltree.export.plain import to_plain
from pltree.model.ensembles import Vote
from tests.support.databases import in_duckdb
from tests.support.elsewhere import OtherProcess, in_bare_python, in_onnxruntime
from tests.support.export_trees import POOLS, draw_rows, random_case
from tests.support.node_builders import build, node

CLASSES, TWO, NUMBERS = ["R&D", "<=50K", "it's"], ["no", "yes"], [0.0, 0.1, 2.5, 7.0]
SMALL = {"n_estimators": 3, "max_depth": 3, "min_samples_leaf": 1}
C50 = {"min_samples_leaf": 1, "confidence": 0.9}
KINDS = {
    "CART": (pltree.CART(), CLASSES),
    "CARTRegressor": (pltree.CARTRegressor(), NUMBERS),
    "ID3": (pltree.ID3(), CLASSES),
    "C45": (pltree.C45(min_samples_leaf=1, prune=False), CLASSES),
    "CHAID": (
        pltree.CHAID(min_samples_split=2, min_samples_leaf=1, alpha_merge=0.6, alpha_split=1.0),
        CLASSES,
    ),
    "C50": (pltree.C50(**C50), CLASSES),
    "C50 with costs": (pltree.C50(**C50, costs={("R&D", "it's"): 4}), CLASSES),
    "rules": (pltree.C50(**C50, rules=True), CLASSES),
    "voting trees": (pltree.C50(**C50, trials=3), CLASSES),
    "voting rules": (pltree.C50(**C50, trials=3, rules=True), CLASSES),
    "forest": (pltree.RandomForest(**SMALL), CLASSES),
    "forest of numbers": (pltree.RandomForestRegressor(**SMALL), NUMBERS),
    "boosted classes": (pltree.GradientBoosting(**SMALL), CLASSES),
    "boosted pair": (pltree.GradientBoosting(**SMALL), TWO),
    "boosted numbers": (pltree.GradientBoostingRegressor(**SMALL), NUMBERS),
    "boosted counts": (pltree.GradientBoostingRegressor(**SMALL, loss="poisson"), NUMBERS),
}
TOO_FINE_FOR_DOUBLES = {"*", "nanos"}
MISSING = "(no label)"


@pytest.fixture(scope="module")
def other_process():
    with OtherProcess() as process:
        yield process


def fitted(kind, seed):
    """A model of a few hard columns, and rows with gaps, unseen labels and values on and beside its cuts."""
    rng, (learner, outcomes) = random.Random(f"{kind} {seed}"), KINDS[kind]
    usable = [name for name, pool in POOLS.items() if not (kind == "ID3" and pool.dtype.is_float())]
    names = rng.sample(usable, 4)
    rows = draw_rows(rng, names, 30, missing=rng.choice([0, 0.1]))
    by_value = [{value: rng.choice(outcomes) for value in map(str, rows[name])} for name in names[:3]]
    target = [rng.choice([own[str(v)] for own, v in zip(by_value, row, strict=False)]) for row in rows.rows()]
    with warnings.catch_warnings(action="ignore", category=pltree.PltreeWarning):
        model = learner.fit(rows.with_columns(y=pl.Series([*outcomes, *target[len(outcomes) :]])), "y")
    rows = pl.concat([rows, draw_rows(rng, names, 60, missing=0.2)])
    return model, pl.concat([rows, *on_the_cuts(model, rows, rng)])


def on_the_cuts(model, rows, rng):
    for feature in to_plain(model._model)["features"]:
        column = rows[feature["name"]]
        if cuts := feature.get("float_cuts"):
            if column.dtype.is_float():
                near = [
                    math.nextafter(cut, towards) for cut in cuts for towards in (-math.inf, cut, math.inf)
                ]
            elif column.dtype.is_decimal():
                near = [Decimal(f"{cut:.2f}") for cut in cuts]
            else:
                near = [math.floor(cut) for cut in cuts if abs(cut) < 2**62]
            values = pl.Series(near, dtype=None if near else pl.Int64).cast(column.dtype)
            others = rows[rng.choices(range(rows.height), k=len(near))]
            yield pl.DataFrame(others.to_dict() | {column.name: values})


def assert_all_agree(model, frame, other_process, folder):
    is_classifier = model.classes is not None
    expressions = [model.predict(), *([model.predict_proba()] if is_classifier else [])]
    expressions += [model.leaf_id(), model.explain()] if isinstance(model, pltree.Tree) else []
    expressions += [model.fired()] if isinstance(model, pltree.RuleSet) else []
    expected = frame.select(expressions)
    predictions = expected["prediction"].to_list()
    shares = [list(each.values()) for each in expected["proba"]] if is_classifier else None

    def check(found, proba=None):
        assert found == (predictions if is_classifier else pytest.approx(predictions, rel=1e-12, abs=1e-12))
        if is_classifier:
            assert proba == [pytest.approx(each, abs=1e-12) for each in shares]

    def in_order(dicts):
        return dicts and [[each[label] for label in model.classes] for each in dicts]

    for travelled in other_process.select(frame, expressions):
        assert_frame_equal(travelled, expected, rel_tol=1e-12, abs_tol=1e-12)

    rows = frame.to_dicts()
    proba = list(map(model.predict_proba_row, rows)) if is_classifier else None
    check(list(map(model.predict_row, rows)), in_order(proba))
    found, proba = in_bare_python(model.to_python(), rows, folder)
    check(found, in_order(proba))

    try:
        graph = model.to_onnx(missing=MISSING)
    except pltree.LimitError as error:
        assert "cannot tell its values apart" in str(error)
        assert TOO_FINE_FOR_DOUBLES & {feature.name for feature in model._model.tested_features}
    else:
        check(*in_onnxruntime(graph, frame, MISSING))

    check(in_duckdb(frame, model.to_sql()), shares)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(settings().max_examples // 20))
def test_fitted_models(kind, seed, other_process, tmp_path):
    assert_all_agree(*fitted(kind, seed), other_process, tmp_path)


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("kind", ["follow_missing", "stop", "blend", "labels"])
@pytest.mark.parametrize("seed", range(4))
def test_trees_of_any_shape_on_every_type(kind, seed, other_process, tmp_path):
    model, frame = random_case(kind, seed)
    tree = pltree.Tree(model)
    assert_all_agree(
        tree, pl.concat([frame, *on_the_cuts(tree, frame, random.Random(0))]), other_process, tmp_path
    )


def test_rounding_does_not_decide_a_tie_of_votes(other_process, tmp_path):
    """0.55 + 0.65 is a little more than 0.6 + 0.6 in floats, but the favoured class wins the tie."""
    leaves = [{"a": 11, "b": 9}, {"a": 13, "b": 7}, {"a": 8, "b": 12}, {"a": 8, "b": 12}]
    members = tuple(build(node(counts), {"x": pl.Int64}) for counts in leaves)
    model, frame = pltree.Ensemble(Vote(members, members[0].info, favoured=1)), pl.select(x=1)
    assert frame.select(model.predict()).item() == "b"
    assert_all_agree(model, frame, other_process, tmp_path)
