"""Partial dependence, against scikit-learn's and against cases worked by hand."""

import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import partial_dependence

import pltree
from tests.support.datasets import DATA
from tests.support.export_trees import POOLS

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
SQUARE = pl.DataFrame({"x": [1, 1, 4, 4], "c": ["p", "q"] * 2, "y": [0.0, 1, 10, 15], "w": [3, 1, 0, 0]})


@pytest.fixture(scope="module")
def tree():
    return pltree.CARTRegressor(category_penalty=0).fit(SQUARE.with_columns(z=0.0), "y", exclude=["w"])


def test_a_case_worked_by_hand(tree):
    assert tree.partial_dependence(SQUARE, "x").rows() == [(2, 0.5), (3, 12.5)]
    assert tree.partial_dependence(SQUARE.lazy(), "c").rows() == [("p", 5.0), ("q", 8.0)]
    assert tree.partial_dependence(SQUARE, "x", values=[0, 2.75], weight="w").rows() == [
        (0, 0.25),
        (2.75, 11.25),
    ]
    assert tree.partial_dependence(SQUARE, "z").rows() == [(None, 6.5)]
    assert tree.partial_dependence(SQUARE, "x", values=[None]).rows() == [(None, 12.5)]


def test_it_equals_that_of_scikit_learn():
    rows = PENGUINS.select("species", "bill_length_mm", pl.col("body_mass_g") * 1.0).drop_nulls()
    inputs = rows.drop("species").to_pandas()
    peer = RandomForestClassifier(5, random_state=0).fit(inputs, rows["species"])
    expected = partial_dependence(peer, inputs, "bill_length_mm", grid_resolution=7)
    found = pltree.import_model(peer).partial_dependence(
        rows, "bill_length_mm", label="Gentoo", values=expected["grid_values"][0]
    )
    assert found["answer"].to_list() == pytest.approx(expected["average"][2])


@pytest.mark.parametrize("name", POOLS)
def test_the_default_values_of_any_type_reach_every_step(name):
    pool = POOLS[name].filter(POOLS[name].is_finite()) if POOLS[name].dtype.is_float() else POOLS[name]
    rows = pl.DataFrame({name: pool[:5], "y": pl.int_range(len(pool[:5]), eager=True) * 1.0})
    model = pltree.CARTRegressor(category_penalty=0).fit(rows, "y")
    assert model.partial_dependence(rows, name)["answer"].sort().equals(rows["y"])


def test_many_cuts_are_thinned():
    rows = pl.DataFrame({"x": range(200)}).with_columns(y=pl.col("x") * 1.0)
    found = pltree.CARTRegressor().fit(rows, "y").partial_dependence(rows, "x")
    assert (
        found.height == 51
        and found["answer"].to_list() == found["value"].to_list()
        and found["value"][-1] == 199
    )


def test_bad_arguments_are_named(tree):
    with pytest.raises(pltree.OptionError, match="no feature 'y'"):
        tree.partial_dependence(SQUARE, "y")
    for values in [], 3, "pq", ["p", 1]:
        with pytest.raises(pltree.OptionError, match="values must be"):
            tree.partial_dependence(SQUARE, "c", values=values)
    with pytest.raises(pltree.OptionError, match="which has type Int64"):
        tree.partial_dependence(SQUARE, "x", values=["p"])
    with pytest.raises(pltree.DataError, match="nothing to average"):
        tree.partial_dependence(SQUARE.clear(), "x")
    with pytest.raises(pltree.OptionError, match="which class"):
        pltree.CART(max_depth=1).fit(PENGUINS, "species").partial_dependence(PENGUINS, "island")
