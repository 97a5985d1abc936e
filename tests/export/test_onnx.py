"""The form of the ONNX model, and what it refuses. Its answers are checked in `test_agreement.py`."""

import datetime as dt
import json
from itertools import product

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

import pltree
from pltree import Tree, cli
from pltree.dataset.feature import Feature
from pltree.export.onnx import graph
from tests.model.test_predict import categories, weather
from tests.support import export_trees as trees
from tests.support.datasets import DATA
from tests.support.elsewhere import in_bare_python, in_onnxruntime
from tests.support.node_builders import build, cut, node

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")


def session_of(model):
    return onnxruntime.InferenceSession(model.to_onnx().SerializeToString())


def test_inputs_are_the_tested_features_and_the_first_output_is_the_prediction():
    tree = Tree(weather())
    session = session_of(tree)
    assert [(each.name, each.type, each.shape) for each in session.get_inputs()] == [
        ("outlook", "tensor(string)", ["N", 1]),
        ("humidity", "tensor(double)", ["N", 1]),
    ]
    assert [each.name for each in session.get_outputs()] == ["prediction", "proba"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["no", "yes"]
    rows = {"outlook": np.array([[""], ["sunny"], ["fog"]]), "humidity": np.array([[90], [np.nan], [1]])}
    prediction, proba = session.run(None, rows)
    assert prediction.tolist() == ["no", "no", "yes"]
    assert proba[:, 0] == pytest.approx([5 / 9, 3 / 5, 3 / 9])


@pytest.mark.parametrize(
    "learner",
    [
        pltree.C45(),
        pltree.C50(rules=True),
        pltree.RandomForest(n_estimators=2),
        pltree.GradientBoosting(n_estimators=2),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_no_rows_one_row_and_rows_that_need_no_blend(learner):
    model, whole = learner.fit(PENGUINS[::4], "species"), PENGUINS.drop_nulls()
    exported = model.to_onnx()
    for rows in whole[:0], whole[:1], whole:
        assert in_onnxruntime(exported, rows)[0] == rows.select(model.predict())["prediction"].to_list()


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([False, True], [False, True]),
        ([-(2**63), 7], [-(2**63), 7]),
        ([-1.0, 2.0], [-1.0, 2.0]),
        (pl.Series([1, 2**64 - 1], dtype=pl.UInt64), ["1", str(2**64 - 1)]),
        ([dt.date(2024, 2, 28), dt.date(2024, 2, 29)], ["2024-02-28", "2024-02-29"]),
    ],
)
def test_classes_keep_their_type_where_onnx_has_it(classes, expected):
    frame = pl.DataFrame({"x": [0, 1], "y": classes})
    assert repr(in_onnxruntime(pltree.CART().fit(frame, "y").to_onnx(), frame)[0]) == repr(expected)


def test_models_that_test_nothing_take_their_first_feature_to_count_the_rows():
    frame = pl.DataFrame({"c": ["p"] * 6, "x": 1.0, "y": list("aabbbb")})
    for learner in (
        pltree.CART(),
        pltree.C45(),
        pltree.C50(rules=True),
        pltree.GradientBoosting(n_estimators=2),
    ):
        model = learner.fit(frame, "y")
        labels, proba = in_onnxruntime(model.to_onnx(), frame[["c"]])
        assert labels == ["b"] * 6
        assert proba[0] == pytest.approx(list(model.predict_proba_row({}).values()))
        assert proba[0] == pytest.approx(list(frame.select(model.predict_proba()).item(0, 0).values()))


def test_a_deep_chain_and_a_wide_fan():
    assert in_onnxruntime(Tree(trees.chain(1199)).to_onnx(), pl.DataFrame({"x": [0, 1198, 1199]}))[0] == list(
        "aab"
    )
    assert in_onnxruntime(Tree(trees.fan(8000)).to_onnx(), pl.DataFrame({"c": ["v7999", "v2"]}))[0] == list(
        "bc"
    )


def test_the_model_is_too_new_for_the_runtimes_that_would_answer_wrongly():
    """onnxruntime 1.23, which gets this tree's blend wrong, loads no version above 11."""
    assert Tree(weather()).to_onnx().ir_version > 11


def test_all_the_trees_of_an_ensemble_are_one_operator():
    model = pltree.GradientBoosting(n_estimators=2).fit(PENGUINS, "species")
    assert [each.op_type for each in model.to_onnx().graph.node].count("TreeEnsemble") == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (trees.cut("x", "0.5", [1.0], [2.0], "left"), trees.cut("x", "0.5", [1.0], [2.0], "right")),
        (trees.categories("c", p=[1.0], q=[2.0]), trees.categories("c", q=[1.0], p=[2.0])),
    ],
    ids=["missing", "labels"],
)
def test_subtrees_that_are_nearly_alike_are_not_merged_by_the_runtime(one, other):
    features = [Feature(name, pl.Float64(), False) for name in "zx"] + [Feature("c", pl.String(), True)]
    tree = Tree(trees.as_regression(trees.build(trees.cut("z", "0.5", one, other), features, "stop")))
    rows = pl.DataFrame(product([0.0, 1.0], [0.0, 1.0, None], "pqr"), list("zxc"), orient="row")
    assert in_onnxruntime(tree.to_onnx(), rows)[0] == rows.select(tree.predict())["prediction"].to_list()


def test_booleans_may_be_spelt_as_python_spells_them():
    session = session_of(Tree(categories(pl.Boolean, "false", "true")))
    assert session.run(None, {"x": np.array([["False"], ["true"], ["True"], [""]])})[0].tolist() == list(
        "abbd"
    )


def test_whole_numbers_that_are_labels_may_be_spelt_as_floats():
    session, texts = (
        session_of(Tree(categories(pl.Int64, "0", "2"))),
        ["0", "-0.0", "2.0", "2.5", "NaN", "nan"],
    )
    assert session.run(None, {"x": np.array(texts)[:, None]})[0].tolist() == list("aabcdd")


@pytest.mark.parametrize("name", ["_0", "__1", "N", "年龄", "a b/c:0"])
def test_a_features_name_never_clashes_with_the_graphs_own(name):
    tree = Tree(build(cut(name, "0.5"), {name: pl.Float64}))
    assert in_onnxruntime(tree.to_onnx(), pl.DataFrame({name: [0.5, 0.6]}))[0] == ["a", "b"]


def test_the_text_for_a_missing_label_must_not_be_a_label():
    tree = Tree(categories(pl.String, "", "q"))
    with pytest.raises(pltree.OptionError, match=r"also a label of 'x'.*missing="):
        tree.to_onnx()
    frame = pl.DataFrame({"x": ["", "q", "unseen", None]})
    assert in_onnxruntime(tree.to_onnx(missing="?"), frame, "?")[0] == list("abcd")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (build(cut("x", "9007199254740992.5"), {"x": pl.Int64}), "cannot tell its values apart.*Float64"),
        (
            build(cut("x", "1709121600000000000"), {"x": pl.Datetime("ns")}),
            "2024-02-28 12:00:00.*cast_time_unit",
        ),
        (
            build(cut("x", "1.00000000000000000005"), {"x": pl.Decimal(30, 20)}),
            "cannot tell its values apart",
        ),
        *((build(cut(name, "0.5"), {name: pl.Int64}), "cannot be named") for name in ("", "prediction")),
        (categories(pl.String, "a\0b", "a"), "NUL"),
        (build(node({"\0": 1}), {"x": pl.Int64}), "NUL"),
    ],
)
def test_what_onnx_cannot_express_is_refused(model, cause):
    with pytest.raises(pltree.LimitError, match=cause):
        Tree(model).to_onnx()


def test_a_model_that_would_be_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MOST_BYTES", 1000)
    with pytest.raises(pltree.LimitError, match="cannot pass 2 GB"):
        Tree(trees.fan(100)).to_onnx()


def test_the_command_line_writes_both_forms(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = pltree.RandomForest(n_estimators=3).fit(PENGUINS, "species")
    model.save("model.parquet")
    expected = PENGUINS.select(model.predict())["prediction"].to_list()
    assert cli.main(["export", "model.parquet", "-o", "model.onnx", "--missing", "?"]) == 0
    assert in_onnxruntime(onnx.load("model.onnx"), PENGUINS, "?")[0] == expected
    assert cli.main(["export", "model.parquet", "--format", "python"]) == 0
    assert in_bare_python(capsys.readouterr().out, PENGUINS.to_dicts(), tmp_path)[0] == expected
    assert cli.main(["export", "model.parquet", "--format", "onnx"]) != 0
    assert "--output" in capsys.readouterr().err
