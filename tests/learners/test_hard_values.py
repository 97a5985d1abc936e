"""Values, missing values and text that break other tree libraries, from the fit through to the exports."""

import datetime as dt
import math
import struct
from decimal import Decimal

import polars as pl
import pytest

from tests.oracles.rule_reader import rows_matching
from tests.support.all_learners import CUTTERS, DISTINCT, LEARNERS, fit, nodes_of, predictions, reloaded
from tests.support.comparing import assert_same_tree
from tests.support.databases import in_duckdb, in_sqlite

CLASSIFIERS = [name for name in DISTINCT if name != "CARTRegressor"]


def agreed(tree, rows):
    """The predictions, once the expression, the rules and two databases have picked the same leaves."""
    leaves = rows.select(tree.leaf_id()).to_series().to_list()
    for rule in tree.rules().to_dicts():
        assert rows_matching(rule["rule"], rows) == [leaf == rule["leaf_id"] for leaf in leaves]
    for dialect, run in ("duckdb", in_duckdb), ("sqlite", in_sqlite):
        assert run(rows, tree.to_sql(dialect, output="leaf_id")) == leaves
    return predictions(tree, rows)


PAIRS = {
    "tiny": [2e-9, 5e-9],
    "neighbouring doubles": [1.0, math.nextafter(1, 2)],
    "doubles whose midpoint rounds up": [math.nextafter(1, 0), 1.0],
    "past 2**53": [2**53, 2**53 + 1],
    "epoch seconds": [1_700_000_000, 1_700_000_001],
    "huge": [1.6e308, 1.7e308],
    "infinite": [-math.inf, math.inf],
    "eight digits": [0.12345671, 0.12345679],
    "dates": [dt.date(2024, 2, 28), dt.date(2024, 2, 29)],
    "decimals": [Decimal("19.98"), Decimal("19.99")],
}


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("name", ["CART", "C45", "CHAID"])  # Each places its thresholds in its own way.
def test_two_values_get_a_leaf_each(name, pair, tmp_path):
    rows = pl.DataFrame({"x": PAIRS[pair], "y": [0, 1]})
    tree = reloaded(fit(name, rows), tmp_path)
    nodes = nodes_of(tree)
    assert nodes["n_rows"].to_list() == [2, 1, 1]
    assert not nodes["threshold"].is_nan().any()
    assert agreed(tree, rows) == [0, 1]
    if pair in ("dates", "decimals"):  # A cut is shown in the column's own type.
        assert nodes["condition"][1].startswith(f"x <= {PAIRS[pair][0]}")


def test_a_stored_cut_reads_back_exactly(tmp_path):
    low, high = PAIRS["eight digits"]
    tree, cut = (
        reloaded(fit("CART", pl.DataFrame({"x": [low, high], "y": [0, 1]})), tmp_path),
        (low + high) / 2,
    )
    assert nodes_of(tree)["threshold"][0] == float(nodes_of(tree)["upper"][1]) == cut
    assert agreed(tree, pl.DataFrame({"x": [cut, math.nextafter(cut, 1)]})) == [0, 1]


@pytest.mark.parametrize("name", CUTTERS)
def test_a_float32_cut_and_its_neighbours(name):
    tree = fit(name, pl.DataFrame({"x": pl.Series([0.1, 0.2], dtype=pl.Float32), "y": [0, 1]}))
    cut = float(nodes_of(tree)["upper"][1])
    [bits] = struct.unpack("i", struct.pack("f", cut))
    near = pl.Series("x", [bits - 1, bits, bits + 1], dtype=pl.Int32).reinterpret(dtype=pl.Float32)
    assert agreed(tree, near.to_frame()) == [int(value > cut) for value in near]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_booleans_stay_booleans(name):
    rows = pl.DataFrame({"x": [True, True, False, False, None], "y": [True, True, False, False, False]})
    tree = fit(name, rows)
    assert rows.select(tree.predict()).dtypes == [pl.Boolean]
    assert agreed(tree, rows)[:4] == [True, True, False, False]
    assert "true" in " ".join(tree.rules()["rule"])
    assert "false" in " ".join(tree.rules()["rule"])


@pytest.mark.parametrize(
    ("y", "cuts"),
    [
        ([1e-12, 1e-12, 3e-12, 3e-12], [2.5]),
        ([1e-300, 1e-300, 3e-300, 3e-300], [2.5]),
        ([1e9, 1e9, 1e9 + 1, 1e9 + 1], [2.5]),
        ([0, 0, 1, 1, 1e9, 1e9, 1e9 + 1, 1e9 + 1], [4.5, 2.5, 6.5]),
        ([0.3] * 30, []),
    ],
)
def test_regression_at_any_scale_and_offset(y, cuts):
    rows = pl.DataFrame({"x": range(1, len(y) + 1), "y": pl.Series(y, dtype=pl.Float64)})
    tree = fit("CARTRegressor", rows)
    assert nodes_of(tree)["threshold"].drop_nulls().to_list() == cuts
    assert predictions(tree, rows) == y


@pytest.mark.parametrize("name", CUTTERS)
def test_nan_and_null_behave_alike(name):
    rows = pl.DataFrame({"x": [1, 2, math.nan, None], "y": [0, 0, 1, 1]}, {"x": pl.Float64, "y": pl.Int64})
    tree = fit(name, rows)
    assert_same_tree(tree, fit(name, rows.fill_nan(None)))
    *_, for_nan, for_null = agreed(tree, rows)
    assert for_nan == for_null


@pytest.mark.parametrize("name", DISTINCT)
def test_a_first_missing_value_gets_the_answer_of_the_many(name):
    tree = fit(name, pl.DataFrame({"x": [-1, 5, 6, 7], "y": [0, 1, 1, 1]}))
    assert agreed(tree, pl.DataFrame({"x": [None]}, {"x": pl.Int64})) == [1]


@pytest.mark.parametrize("name", [name for name in DISTINCT if name != "C45"])
def test_being_missing_can_be_the_split(name):
    rows = pl.DataFrame({"x": [7, 7, None, None], "y": [0, 0, 1, 1]})
    assert agreed(fit(name, rows), rows) == [0, 0, 1, 1]


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("name", CUTTERS)
def test_a_missing_value_goes_to_either_side(name, last):
    rows = pl.DataFrame({"x": [1, 2, 8, 9, None], "y": [0, 0, 1, 1, last]})
    assert agreed(fit(name, rows), rows) == rows["y"].to_list()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_an_unseen_category_gets_a_real_class(name):
    tree = fit(name, pl.DataFrame({"c": ["red", "red", "blue"], "y": ["a", "a", "b"]}))
    green = pl.DataFrame({"c": ["green"]})
    assert agreed(tree, green) == in_duckdb(green, tree.to_sql()) == ["a"]


@pytest.mark.parametrize("name", DISTINCT)
def test_a_category_is_known_by_its_label(name, tmp_path):
    animals = pl.Series(["ant", "bee", "cow"] * 2, dtype=pl.Enum(["ant", "bee", "cow"]))
    tree = fit(name, pl.DataFrame({"c": animals, "y": [0, 0, 1] * 2}))
    for each in tree, reloaded(tree, tmp_path):
        for dtype in pl.String, pl.Categorical, pl.Enum(["cow", "ant"]):
            assert predictions(each, pl.DataFrame({"c": ["cow", "ant"]}, {"c": dtype})) == [1, 0]


@pytest.mark.parametrize("name", DISTINCT)
def test_labels_that_look_like_syntax_or_like_missing_stay_apart(name, tmp_path):
    rows = pl.DataFrame({"c": ["a,b", "it's", "?", "", "null", None], "y": range(6)})
    rows = rows.head(5) if name == "C45" else rows  # It has no branch for missing values.
    assert agreed(reloaded(fit(name, rows), tmp_path), rows) == rows["y"].to_list()


NAMES = ['pipe 3"', "end\\", "order", "*", "^a.*$", "node", "weight", "y", "w", "code0", "raw0", "n", ""]


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", ["CART", "C45", "CHAID", "ID5R"])
def test_any_name_can_have_any_role(name):
    for feature, target, weight, decoy in zip(*(NAMES[i:] + NAMES[:i] for i in range(4)), strict=True):
        rows = pl.DataFrame({decoy: [0, 0], feature: [1, 2], target: ["a", "b"], weight: [2, 3]})
        tree = fit(name, rows, target, weight=weight)
        assert nodes_of(tree).select("feature", "weight").rows() == [(feature, 5), (None, 2), (None, 3)]
        assert predictions(tree, rows) == ["a", "b"]


def test_a_column_with_no_name_is_read_from_every_source(tmp_path):
    rows = pl.DataFrame({"": [1, 2], "y": ["a", "b"]})
    rows.write_parquet(tmp_path / "rows.parquet")
    rows.write_ipc(tmp_path / "rows.arrow")
    for data in rows.lazy(), rows.to_arrow(), *tmp_path.iterdir():
        assert predictions(fit("CART", data), rows) == ["a", "b"]


def test_durations_can_be_labels():
    rows = pl.DataFrame({"x": [dt.timedelta(0), dt.timedelta(days=-1, microseconds=1)], "y": [0, 1]})
    assert agreed(fit("ID3", rows), rows) == [0, 1]
    assert LEARNERS["ID3"].candidate_splits(rows, "y").collect()["gain"].to_list() == [1]
