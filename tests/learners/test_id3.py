import random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pltree
from tests.oracles.id3 import FEATURES, OPTIONS, Node, outline, random_table
from tests.support.datasets import DATA

LOAN = pl.read_parquet(DATA / "loan.parquet")


@pytest.mark.parametrize(("criterion", "scores"), [("gain", [0.4200, 0.9183]), ("gain_ratio", [0.4325, 1.0])])
def test_loan_table(criterion, scores):
    tree = pltree.ID3(criterion=criterion).fit(LOAN, "approved")
    job = (
        "has_job",
        9,
        {"no": 6, "yes": 3},
        {"no": (None, 6, {"no": 6}, {}), "yes": (None, 3, {"yes": 3}, {})},
    )
    assert outline(tree) == (
        "owns_house",
        15,
        {"no": 6, "yes": 9},
        {"no": job, "yes": (None, 6, {"yes": 6}, {})},
    )
    assert tree.n_leaves == 3
    assert tree.nodes["gain"].drop_null().to_pylist() == pytest.approx(scores, abs=5e-5)


def test_quinlans_weather_table():
    weather = pl.read_parquet(DATA / "weather_nominal.parquet")
    tree = pltree.ID3().fit(weather, weather.columns[-1])
    splits = pl.from_arrow(tree.nodes).filter(~pl.col("is_leaf"))
    assert splits["feature"].to_list() == ["outlook", "windy", "humidity"]
    assert splits["gain"].to_list() == pytest.approx([0.2467, 0.9710, 0.9710], abs=5e-5)
    assert tree.n_leaves == 5


def test_cls_takes_the_features_in_the_order_given():
    tree = pltree.CLS().fit(LOAN, "approved", features=["has_job", "owns_house", "age"])
    assert tree.nodes["feature"].to_pylist() == ["has_job", "owns_house", None, None, None]


def test_xor_is_learned_unless_a_gain_is_asked_for():
    xor = pl.DataFrame({"p": [0, 0, 1, 1], "q": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    assert xor.select(pltree.ID3().fit(xor, "y").predict()).to_series().to_list() == [0, 1, 1, 0]
    assert pltree.ID3(min_gain=0.01).fit(xor, "y").n_leaves == 1


def test_a_value_with_no_branch_gets_the_prediction_of_the_node_where_it_stops():
    tree = pltree.ID3().fit(LOAN, "approved")
    new = pl.DataFrame({"owns_house": ["rents", "no"], "has_job": ["no", None]})
    assert new.select(tree.predict(), tree.leaf_id()).rows() == [("yes", 0), ("no", 1)]


@pytest.mark.parametrize("learner", [pltree.ID3, pltree.CLS, pltree.ID4, pltree.ID5R])
def test_a_float_column_is_refused(learner):
    with pytest.raises(pltree.SchemaError, match=r"'x'.*C45 or CART"):
        learner().fit(pl.DataFrame({"x": [0.5, 1.5], "y": ["a", "b"]}), "y")


@given(seed=st.integers(0, 10**6), options=OPTIONS)
def test_id3_and_cls_follow_their_definitions(seed, options):
    table = random_table(random.Random(seed), 1 + seed % 40)
    learner = pltree.ID3(**options)
    if seed % 3 == 0:
        options = {"criterion": None, "max_depth": options["max_depth"]}
        learner = pltree.CLS(max_depth=options["max_depth"])
    expected = Node().update(table.to_dicts(), FEATURES, **options)
    assert outline(learner.fit(table, "y", weight="w")) == expected.outline()
