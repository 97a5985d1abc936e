import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier

import pltree
from pltree.sklearn import TreeClassifier, TreeRegressor
from tests.support.all_learners import CLASSIFIERS, LEARNERS, fit, predictions
from tests.support.datasets import DATA

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
X, Y = PENGUINS.drop("species"), PENGUINS["species"]
ALTERNATING = list("abab")

no_names = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def branches(tree):
    return tree.nodes["categories"].to_pylist()[1:]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([1, 2, 3, 4], ["1", "2", "3", "4"]),
        ([1.0, 2.0, 3.0, 4.0], ["1", "2", "3", "4"]),
        ([0.5, 1.5, 2.5, 3.5], ["0.5", "1.5", "2.5", "3.5"]),
        (pd.cut([1, 2, 3, 4], range(5)), ["(0, 1]", "(1, 2]", "(2, 3]", "(3, 4]"]),
    ],
)
@no_names
def test_a_category_is_split_by_subsets(values, labels):
    frame = pd.DataFrame({"c": pd.Categorical(values), "y": ALTERNATING}, index=[9, 7, 7, 1])
    estimator = TreeClassifier().fit(frame[["c"]], frame["y"])
    tree = pltree.CART().fit(frame, "y")
    assert sorted(branches(tree)) == sorted(branches(estimator.tree_)) == [labels[::2], labels[1::2]]
    assert estimator.predict(frame[["c"]]).tolist() == ALTERNATING
    assert estimator.predict(frame[["c"]].to_numpy()).tolist() == ALTERNATING
    assert pltree.score_features(frame, "y").collect()["gain"].item() == pytest.approx(1)
    scored = tree.transform(frame)
    assert (scored["prediction"].tolist(), scored.index.tolist()) == (ALTERNATING, [9, 7, 7, 1])


def test_a_category_keeps_its_meaning_in_arrow_and_in_files(tmp_path):
    frame = pd.DataFrame({"c": pd.Categorical([1, 2, 3, 4]), "y": ALTERNATING})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    for data in pa.table(frame), tmp_path / "t.parquet", tmp_path / "t.feather":
        assert sorted(branches(pltree.CART().fit(data, "y"))) == [["1", "3"], ["2", "4"]]


def test_an_ordered_category_keeps_its_order():
    numbers = pd.DataFrame({"c": pd.Categorical([1, 2, 3, 4], ordered=True), "y": list("aabb")})
    assert pltree.CART().fit(numbers, "y").nodes["threshold"][0].as_py() == 2.5
    sizes = ["small", "medium", "large"]
    rows = {"c": sizes * 100, "y": list("aba") * 100}
    frame = pd.DataFrame(rows).astype({"c": pd.CategoricalDtype(sizes, ordered=True)})
    assert sorted(branches(pltree.CHAID().fit(frame, "y"))) == [["large"], ["medium"], ["small"]]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_whole_floats_may_be_categorical(name):
    integers = pl.DataFrame({"c": [1, 2, None, 4] * 3, "y": list("abca") * 3})
    floats = integers.with_columns(pl.col("c").cast(pl.Float64).fill_null(float("nan")))
    tree = fit(name, floats, categorical=["c"])
    assert tree.nodes == fit(name, integers, categorical=["c"]).nodes
    assert predictions(tree, floats) == predictions(tree, integers)
    with pytest.raises(pltree.DataError, match=r"whole numbers.*'c' and 'd'"):
        fit(name, floats.with_columns(pl.col("c") / 8, d=0.5), categorical=["c", "d"])


def test_one_error_names_every_column_at_fault_and_its_option_mends_them():
    rows = PENGUINS.select("species", "island", "bill_depth_mm", tags=[1], **{"a b": pl.struct("sex")})
    faulty = ["tags", "a b", "bill_depth_mm"]
    with pytest.raises(pltree.SchemaError, match=re.escape(f"exclude={faulty} (--exclude tags 'a b' bill")):
        pltree.ID3().fit(rows, "species")
    assert pltree.ID3().fit(rows, "species", exclude=faulty).features == ["island"]
    tree = pltree.CART().fit(PENGUINS, "species", features=["bill_depth_mm", "body_mass_g"])
    with pytest.raises(pltree.SchemaError, match=r"'bill_depth_mm' is String.*'body_mass_g' is String"):
        tree.transform(PENGUINS.cast(pl.String))


def test_sparse_columns_periods_and_a_named_index_are_read():
    frame = pd.DataFrame(
        {"s": pd.arrays.SparseArray([0, 1, 0, 1]), "p": pd.period_range("2020", periods=4, freq="M")}
    )
    assert TreeClassifier().fit(frame, ALTERNATING).predict(frame).tolist() == ALTERNATING
    named = frame.assign(y=ALTERNATING).set_index("p")
    assert pltree.CART().fit(named, "y").features == ["s", "p"]


def test_mixed_objects_are_named_and_may_be_left_out():
    frame = pd.DataFrame({"m": [1, "u", 1, "u"], "x": [0, 1, 0, 1], "n": [{}, 2, 3, 4]})
    with pytest.raises(pltree.SchemaError, match=r"'m' has values of mixed.*'n' has"):
        TreeClassifier().fit(frame, ALTERNATING)
    with pytest.raises(pltree.SchemaError, match="mixed in 'x0'"):
        TreeClassifier().fit(frame[["m", "x"]].to_numpy(), ALTERNATING)
    assert pltree.CART().fit(frame.assign(y=ALTERNATING), "y", features="x").n_leaves == 2


@pytest.mark.sampled(one_in=2)
@no_names
@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_pandas])
@pytest.mark.parametrize("columns", [X.columns, ["heavy", "bill_depth_mm"], ["code"], ["day", "sex"]])
def test_an_array_gets_the_predictions_of_its_frame(convert, columns):
    mass = pl.col("body_mass_g")
    more = {"heavy": mass > 4000, "code": (mass // 500).cast(pl.String), "day": mass.cast(pl.Datetime("us"))}
    frame = convert(X.with_columns(**more).select(columns))
    estimator = TreeClassifier(pltree.CART(max_depth=3)).fit(frame, Y)
    np.testing.assert_array_equal(estimator.predict_proba(frame.to_numpy()), estimator.predict_proba(frame))


DAYS = pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01"])
COLUMNS = {
    "ordered integers": pd.Categorical([3, 1, 2], [3, 1, 2], ordered=True),
    "rising integers": pd.Categorical([3, 1, 2], ordered=True),
    "integers": pd.Categorical([3, 1, 2]),
    "narrow floats": pd.Categorical(np.array([3, 0.1, 2.5], "float32")),
    "ordered booleans": pd.Categorical([True, False, True], [True, False], ordered=True),
    "days": pd.Categorical(DAYS),
    "ordered zoned days": pd.Categorical(zoned := DAYS.tz_localize("Europe/Paris"), zoned, ordered=True),
    "durations": pd.Categorical(DAYS - DAYS[1]),
    "intervals": pd.cut([3, 1, 2], 3),
    "periods": DAYS.to_period("M"),
    "bytes": [b"c", b"a", b"b"],
    "nullable integers": pd.array([3, 1, 2], "Int64"),
    "nullable booleans": pd.array([True, False, True], "boolean"),
}


@no_names
@pytest.mark.parametrize("name", COLUMNS)
def test_an_array_of_any_pandas_column_gets_the_predictions_of_its_frame(name):
    column = pd.DataFrame({"c": COLUMNS[name]}).reindex(range(4))
    for frame in column, column.assign(other=0.5):
        estimator = TreeClassifier().fit(frame, list("abcd"))
        expected, array = estimator.predict_proba(frame), frame.to_numpy()
        assert len(np.unique(expected, axis=0)) > 2
        np.testing.assert_array_equal(estimator.predict_proba(array), expected)
        np.testing.assert_array_equal(estimator.predict_proba(array[-1:]), expected[-1:])
        rebuilt = pd.DataFrame(array, columns=frame.columns)  # As explainers pass it.
        np.testing.assert_array_equal(estimator.predict_proba(rebuilt), expected)


@no_names
@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Datetime("us", "Asia/Tokyo"), pl.Duration("ns")])
def test_so_does_an_array_of_polars_times_beside_text(dtype):
    frame = pl.DataFrame({"t": pl.Series([3, 1, 2, None]).cast(dtype), "other": "a"})
    assert TreeClassifier().fit(frame, list("abcd")).predict(frame.to_numpy()).tolist() == list("abcd")


def test_bagging_takes_text_and_numbers():
    frame = X.to_pandas()
    bagging = BaggingClassifier(TreeClassifier(pltree.CART(max_depth=3)), n_estimators=2, random_state=0).fit(
        frame, Y
    )
    assert bagging.score(frame, Y) > 0.9
    assert TreeClassifier().fit([["a", 1], ["b", 1]], [0, 1]).predict([["b", 2]]).tolist() == [1]


def test_a_scalar_weight_is_that_of_every_row():
    assert TreeRegressor().fit([[0], [1]], [0, 1], sample_weight=2.5).tree_.nodes["weight"][0].as_py() == 5


@pytest.mark.parametrize("learner", [pltree.C45(max_depth=2), pltree.CHAID(max_depth=2)])
def test_weights_that_add_up_to_one(learner):
    numbers = X.select(pl.selectors.float()).fill_null(0).to_numpy()
    boosted = AdaBoostClassifier(TreeClassifier(learner), n_estimators=2).fit(numbers, Y)
    assert str(boosted.estimators_[0].tree_.rules()["rule"]) == str(
        TreeClassifier(learner).fit(numbers, Y).tree_.rules()["rule"]
    )


def test_a_single_leaf_transforms_a_pandas_frame():
    tree = LEARNERS["CART"].fit(pl.DataFrame({"x": [1, 2], "y": [7, 7]}), "y")
    assert tree.transform(pd.DataFrame({"other": [0, 0, 0]}))["prediction"].tolist() == [7, 7, 7]
