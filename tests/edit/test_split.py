"""`tree.split`."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.edit.cases import CASES, TABLE, fitted, top_of, valid, weight_of
from tests.support.all_learners import nodes_of, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree

BRANCH = ["lower", "upper", "categories", "takes_missing", "n_rows"]
PARIS = ZoneInfo("Europe/Paris")


def root_of(table, learner=pltree.CART, target="y", **roles):
    return learner(max_depth=0).fit(table, target, **roles)


def children(tree, node):
    return nodes_of(tree).filter(parent_id=node)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("feature", ORDERED_AND_NOMINAL)
@pytest.mark.parametrize(("learner", "target"), [(pltree.CART, "grade"), (pltree.CARTRegressor, "score")])
def test_the_best_cut_is_carts_on_that_nodes_rows_and_that_feature(learner, target, feature):
    tree = learner(max_depth=3).fit(TABLE, target, features=ORDERED_AND_NOMINAL, weight="w")
    split = valid(tree.split(2, TABLE.lazy(), feature, weight="w"))
    alone = learner(max_depth=1).fit(TABLE.filter(tree.node_filter(2)), target, features=feature, weight="w")
    assert children(split, 2)[BRANCH].equals(children(alone, 0)[BRANCH])
    assert children(split, 2)["is_leaf"].all()
    assert (split.features, split.learner) == (tree.features, tree.learner)
    assert_same_tree(split.prune(pl.col("node_id") == 2), tree.prune(pl.col("node_id") == 2))


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("c45", "c50")])
def test_splitting_a_node_as_the_fit_did_gives_the_fits_tree(name):
    tree = top_of(fitted(name), 2).shrink(3)
    node = nodes_of(tree).filter(depth=1, is_leaf=False).row(-1, named=True)
    with budget("default") if name == "binned" else budget("disk", shard_rows=130):  # Bins follow the sample.
        again = tree.split(node["node_id"], TABLE, node["feature"], weight=weight_of(name))
    assert_same_tree(valid(again), tree)
    assert again._model.info.class_factors == pytest.approx(tree._model.info.class_factors)


@pytest.mark.parametrize("name", ["cart", "balanced", "class_weight", "regressor", "poisson", "c45", "c50"])
def test_so_does_naming_the_fits_threshold(name):
    """The missing values must then be put on the side that the fit chose, or be divided as it did."""
    tree = top_of(fitted(name), 2)
    for node in nodes_of(tree).drop_nulls("threshold").rows(named=True):
        below = tree.prune(pl.col("parent_id") == node["node_id"])
        again = tree.split(node["node_id"], TABLE, node["feature"], node["threshold"], weight=weight_of(name))
        unknown = ["margin", *(["gain"] if name in ("c45", "c50") else [])]
        assert_frame_equal(*(nodes_of(each).drop(unknown, strict=False) for each in (valid(again), below)))


@pytest.mark.parametrize(
    ("values", "dtype", "at", "condition"),
    [
        ([1, 2, 3], pl.Int8, 2, "x <= 2"),
        ([-3, -2, -1], pl.Int64, -1.5, "x <= -1.5"),
        ([2**62, 2**62 + 1, 2**62 + 2], pl.Int64, 2**62 + 1, f"x <= {2**62 + 1}"),
        ([2, 3, 4], pl.Int64, Decimal("3." + "9" * 30), "x <= 3"),
        ([0.05, 0.1, 0.2], pl.Float32, 0.1, "x <= 0.1"),
        ([-1.0, 0.0, 1.0], pl.Float64, 0, "x <= 0"),
        ([1.0, 2.0, None], pl.Float64, float("inf"), "x is not missing"),
        ([Decimal("19.97"), Decimal("19.98"), Decimal("19.99")], pl.Decimal(6, 2), 19.98, "x <= 19.98"),
        ([dt.date(2024, 1, day) for day in (1, 2, 3)], pl.Date, dt.date(2024, 1, 2), "x <= 2024-01-02"),
        ([dt.date(1960, 1, day) for day in (1, 2, 3)], pl.Date, "1960-01-02T18:00", "x <= 1960-01-02"),
        (
            [dt.datetime(2024, 1, 1, hour, tzinfo=PARIS) for hour in (8, 9, 10)],
            pl.Datetime("ms", "Europe/Paris"),
            "2024-01-01 09:00",
            "x <= 2024-01-01 09:00:00+01:00",
        ),
        (
            [dt.datetime(2024, 1, 1, hour, tzinfo=dt.UTC) for hour in (7, 8, 9)],
            pl.Datetime("ns", "UTC"),
            dt.datetime(2024, 1, 1, 9, tzinfo=PARIS),
            "x <= 2024-01-01 08:00:00+00:00",
        ),
        ([dt.time(8), dt.time(9), dt.time(10)], pl.Time, dt.time(9), "x <= 09:00:00"),
        ([dt.timedelta(days) for days in (1, 2, 3)], pl.Duration("ms"), dt.timedelta(2), "x <= 2d"),
        (["a", "b", "c"], pl.Categorical, {"b", "a"}, "x in {a, b}"),
        (["a", None, "c"], pl.String, ["a", None], "x = a or missing"),
        ([None, None, "c"], pl.String, [None], "x is missing"),
        ([True, True, False], pl.Boolean, True, "x = true"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_first_two_values_go_left(values, dtype, at, condition, tmp_path):
    table = pl.DataFrame({"x": pl.Series(values, dtype=dtype), "y": ["no", "no", "yes"]})
    tree = reloaded(root_of(table).split(0, table, "x", at), tmp_path)
    assert table.select(tree.leaf_id()).to_series().to_list() == [1, 1, 2]
    assert nodes_of(tree)["n_rows"].to_list() == [3, 2, 1]
    assert nodes_of(tree)["condition"][1] in (condition, f"{condition} or missing")


def test_all_that_a_list_leaves_out_goes_right():
    with pytest.warns(pltree.PltreeWarning, match="No row has 'z'"):
        tree = valid(root_of(TABLE).split(0, TABLE, "level", ["b", "z", "d"]))
    assert children(tree, 0)["categories"].to_list() == [["b", "d", "z"], ["a", "c", "e"]]
    new = pl.DataFrame({"level": ["z", "unseen", None]})
    assert new.select(tree.leaf_id()).to_series().to_list() == [1, 2, 2]


def test_a_category_that_other_rows_have_or_the_type_declares_is_no_misspelling():
    top = root_of(TABLE).split(0, TABLE, "level", ["a", "b"])
    assert children(valid(top.split(1, TABLE, "level", ["a", "c"])), 1)["categories"][0].to_list() == [
        "a",
        "c",
    ]
    declared = TABLE.cast({"level": pl.Enum(list("abcdez"))})
    assert valid(root_of(declared).split(0, declared, "level", ["a", "z"])).n_leaves == 2


def test_an_ordinal_feature_is_cut_after_a_label():
    table = TABLE.with_columns(pl.col("level").cast(pl.Enum(list("edcbaf"))))
    tree = valid(root_of(table, ordinal="level").split(0, table, "level", "d"))
    assert children(tree, 0)["categories"].to_list() == [["e", "d"], ["c", "b", "a", "f"]]
    assert nodes_of(tree)["condition"][1].startswith("level <= d")
    with pytest.raises(pltree.OptionError, match="the last label that goes left"):
        tree.split(0, table, "level", ["d"])


def test_a_column_that_the_fit_left_out_becomes_a_feature_and_a_stream_is_read_once():
    for at in None, [1, 2], 1:
        stream = pa.RecordBatchReader.from_stream(TABLE.to_arrow())
        tree = valid(root_of(TABLE, features="real").split(0, stream, "grade", at))
        assert (tree.features, nodes_of(tree)["feature"][0]) == (["real", "grade"], "grade")


@pytest.mark.parametrize("name", ["id3", "chaid", "c45", "c50"])
def test_a_list_splits_the_tree_of_any_learner(name):
    tree = valid(fitted(name).split(0, TABLE.drop("w"), "level", ["a", "c"]))
    left, known = TABLE["level"].is_in(["a", "c"]).sum(), TABLE["level"].count()
    share = TABLE.height / known if name in ("c45", "c50") else 1
    assert children(tree, 0)["weight"].to_list() == pytest.approx([left * share, TABLE.height - left * share])


def test_the_best_cut_keeps_the_classes_that_the_rows_lack():
    rows = TABLE.drop("w").filter(pl.col("grade") > 0).cast({"grade": pl.Int8})
    tree = valid(fitted("balanced").split(0, rows, "real"))
    assert (tree.classes, tree._model.info.class_factors[0]) == ([0, 1, 2, 3], 0)
    assert nodes_of(tree)["weight"][0] == pytest.approx(rows.height)


@pytest.mark.parametrize(
    ("name", "node", "feature", "at", "error", "message"),
    [
        ("cart", 999, "real", 0, pltree.OptionError, "no node 999"),
        ("cart", -1, "real", None, pltree.OptionError, "no node -1"),
        ("cart", 0, "rael", None, pltree.SchemaError, "Did you mean 'real'"),
        ("cart", 0, "y", "yes", pltree.OptionError, "'y' is the target"),
        ("cart", 0, "real", "high", pltree.OptionError, "at must be one number"),
        ("cart", 0, "real", float("nan"), pltree.OptionError, "at must be one number"),
        ("cart", 0, "real", 2**1024, pltree.OptionError, "at must be one number"),
        ("cart", 0, "count", [1, 2], pltree.OptionError, "at must be one number"),
        ("cart", 0, "level", 3, pltree.OptionError, "at must be a list of values"),
        ("cart", 0, "level", [], pltree.OptionError, "at must be a list of values"),
        ("cart", 0, "level", ["a", 1], pltree.OptionError, "at must be a list of values"),
        ("cart", 0, "real", 1e9, pltree.DataError, "would go left"),
        ("cart", 0, "count", -1e300, pltree.DataError, "would go right"),
        ("cart", 0, "level", "z", pltree.DataError, "Its values there are 'a', 'b'"),
        ("id3", 1, "level", None, pltree.DataError, "finds no split of node 1 on 'level'"),
        ("c45", 0, "real", None, pltree.OptionError, "Give at="),
        ("c45", 0, "level", ["a", None], pltree.OptionError, "cannot list None"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_what_cannot_be_split_is_refused(name, node, feature, at, error, message):
    with pytest.raises(error, match=message):
        fitted(name).split(node, TABLE, feature, at)


@pytest.mark.parametrize("at", [None, 0.0])
def test_a_node_that_no_row_reaches_is_refused(at):
    tree = root_of(TABLE).split(0, TABLE, "flag", True)
    with pytest.raises(pltree.DataError, match="No row of the data reaches node 2"):
        tree.split(2, TABLE.filter("flag"), "real", at)
