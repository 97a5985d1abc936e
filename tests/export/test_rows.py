"""`predict_row` and the generated module on values and models that the agreement test does not draw."""

import datetime as dt
import math
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pltree
from pltree import Tree
from tests.model.test_predict import CUTS, categories, weather
from tests.support.datasets import DATA
from tests.support.elsewhere import in_bare_python
from tests.support.export_trees import as_regression, awkward, chain
from tests.support.node_builders import build, cut, node, split

NOON = dt.datetime(2024, 2, 28, 12)


def stump(dtype, bound="0.5"):
    return Tree(build(cut("x", bound), {"x": dtype}))


@pytest.mark.parametrize(("trained", "bound", "found", "left", "right"), CUTS, ids=str)
def test_a_cut_is_exact_for_any_type_of_value(trained, bound, found, left, right):
    values = pl.Series([*left, *right, None], dtype=found)
    # Python's own datetime would lose the nanoseconds.
    values = list(values.to_pandas()) if found == pl.Datetime("ns") else values.to_list()
    tree = stump(trained, bound)
    assert [tree.predict_row({"x": x}) for x in values] == ["a"] * len(left) + ["b"] * (len(right) + 1)


def test_a_blend_worked_by_hand():
    tree = Tree(weather())
    assert tree.predict_proba_row({"outlook": "snow", "humidity": 90}) == pytest.approx(
        {"no": 5 / 9, "yes": 4 / 9}
    )
    assert tree.predict_row({"outlook": None, "humidity": math.nan}) == "yes"


def test_labels_that_are_not_text_are_matched_by_value():
    prices = Tree(categories(pl.Decimal(4, 2), "1.00", "19.98"))
    values = [1, 1.0, Decimal("1.000"), 19.98, 1.001, math.inf, math.nan, Decimal("NaN")]
    assert [prices.predict_row({"x": x}) for x in values] == list("aaabccdd")


def test_values_of_numpy_and_pandas():
    number, text = stump(pl.Float64), Tree(categories(pl.String, "p", "q"))
    values = [np.float32(0.5), np.int64(1), np.float64("nan"), np.uint8(0)]
    assert [number.predict_row({"x": x}) for x in values] == list("abba")
    values = [np.str_("q"), b"p", math.nan, pd.NA]
    assert [text.predict_row({"x": x}) for x in values] == list("badd")
    assert stump(pl.Datetime("us")).predict_row(pd.Series({"x": pd.NaT})) == "b"


@pytest.mark.parametrize(
    ("tree", "value"),
    [
        *((stump(pl.Float64), value) for value in ("1.5", True, [1], dt.date(2024, 1, 1), np.zeros(2))),
        (stump(pl.Int64), np.datetime64("2020-01-01", "ns")),
        *((stump(pl.Date), value) for value in (NOON, "2024-02-28", 19_000)),
        (stump(pl.Datetime("us")), NOON.replace(tzinfo=ZoneInfo("Asia/Tokyo"))),
        (stump(pl.Datetime("us", "Asia/Tokyo")), NOON),
        *((Tree(categories(pl.String, "1", "2")), value) for value in (1, 1.0, b"\xff")),
        (Tree(categories(pl.Int64, "1", "2")), "1"),
        (Tree(categories(pl.Boolean, "false", "true")), 1),
    ],
    ids=str,
)
def test_a_value_of_another_kind_is_an_error_that_names_it(tree, value):
    for predict in tree.predict_row, tree.predict_proba_row:
        with pytest.raises(pltree.SchemaError, match=r"feature 'x' is .* but the model needs"):
            predict({"x": value})


def test_only_tested_features_are_needed_and_all_of_them_are():
    by_b = node({"q": 1}, upper="0.5"), node({"r": 1}, lower="0.5", missing=True)
    root = split("a", node({"p": 1}, upper="0.5"), split("b", *by_b, lower="0.5", missing=True))
    tree = Tree(build(root, dict.fromkeys(["a", "b", "unused"], pl.Int64)))
    assert tree.predict_row({"a": 0, "b": 0, "extra": object()}) == "p"
    with pytest.raises(pltree.SchemaError, match=r"The row lacks 'b'\. Give None"):
        tree.predict_row({"a": 0})
    with pytest.raises(pltree.SchemaError, match="a mapping from names to values, not a list"):
        tree.predict_row([0, 0])


def test_a_regression_has_no_probabilities_and_keeps_its_type():
    tree = Tree(as_regression(build(cut("x", "0.5", 0.1, 0.3), {"x": pl.Int64}), pl.Float32))
    assert tree.predict_row({"x": 0}) == pl.select(x=0).select(tree.predict()).item() != 0.1
    with pytest.raises(pltree.OptionError, match="no classes or probabilities"):
        tree.predict_proba_row({"x": 0})


def test_a_model_that_has_scored_a_row_can_still_be_pickled():
    tree = stump(pl.Int64)
    tree.predict_proba_row({"x": 0})["a"] = 7
    assert pickle.loads(pickle.dumps(tree)).predict_proba_row({"x": 0}) == tree.predict_proba_row({"x": 0})


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [-(2**63), 7],
        [-1.0, 2.0],
        [Decimal("1.00"), Decimal("20.00")],
        [dt.date(1969, 12, 31), NOON.date()],
        pl.Series([NOON, NOON.replace(day=29)]).dt.replace_time_zone("Asia/Kolkata"),
        [dt.time(9), dt.time(9, 30, 0, 1)],
        [dt.timedelta(-1), dt.timedelta(0, 1)],
        ["'''\"\"\"\nimport os\\", "{model}\0 \U0001f600\u2028"],
    ],
    ids=lambda classes: type(classes[0]).__name__,
)
def test_the_module_gives_classes_in_their_own_type(classes, tmp_path):
    tree, rows = pltree.CART().fit(pl.DataFrame({"x": [0, 1], "y": classes}), "y"), [{"x": 0}, {"x": 1}]
    found, proba = in_bare_python(tree.to_python(), rows, tmp_path)
    assert list(map(repr, found)) == list(map(repr, classes)) == [repr(tree.predict_row(row)) for row in rows]
    assert proba[0] == {classes[0]: 1, classes[1]: 0}


def test_names_and_labels_stay_data_in_the_module(tmp_path):
    texts = ["'); raise SystemExit #", '"""\nraise SystemExit\n"""', "\\", "\r\n\0", "{0}{classes}", "\\N{x}"]
    frame = pl.DataFrame(dict.fromkeys(texts[:2], texts) | {texts[4]: texts[::-1]})
    for name in texts[:2]:
        tree = pltree.ID3().fit(frame, texts[4], features=[name])
        assert in_bare_python(tree.to_python(), frame.to_dicts(), tmp_path)[0] == texts[::-1]
    tree = Tree(awkward())
    row = dict.fromkeys(tree.features, 1.0) | {"c": "</script>"}
    assert in_bare_python(tree.to_python(), [row], tmp_path)[0] == ["</script>"]


def test_a_chain_deeper_than_the_recursion_limit(tmp_path):
    tree, rows = Tree(chain(1199)), [{"x": x} for x in (0, 1, 1198, 1199)]
    assert (
        in_bare_python(tree.to_python(), rows, tmp_path)[0]
        == list(map(tree.predict_row, rows))
        == list("abab")
    )


def test_the_module_raises_errors_of_the_standard_library():
    module = {}
    penguins = pl.read_parquet(DATA / "penguins.parquet").drop_nulls()
    exec(pltree.CARTRegressor(max_depth=1).fit(penguins, "body_mass_g").to_python(), module)
    with pytest.raises(ValueError, match="The row lacks 'species'"):
        module["predict"]({})
    with pytest.raises(TypeError, match="predicts a number"):
        module["predict_proba"]({"species": "Adelie"})


def test_classes_that_differ_by_a_fraction_of_a_second_are_never_merged():
    frame = pl.DataFrame({"x": [0, 1], "y": [dt.time(1, 0, 0, 5), dt.time(1, 0, 0, 7)]})
    proba = frame.select(pltree.CART().fit(frame, "y").predict_proba()).item(0, 0)
    assert proba == {"01:00:00.000005": 1, "01:00:00.000007": 0}
    nanoseconds = frame.with_columns(y=pl.col("x").cast(pl.Datetime("ns")))
    with pytest.raises(pltree.SchemaError, match="times that Python takes for equal"):
        pltree.CART().fit(nanoseconds, "y").predict_proba_row({"x": 0})
