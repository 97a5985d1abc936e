import itertools
import math
import os
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import pltree
from pltree import Tree
from pltree.evaluate import explanation
from pltree.model.bounds import takes_branch
from pltree.model.routing import native, routes, walk
from tests.support.node_builders import ROWS, Reader, build, cut, models, node, split

ENGINES = ["streaming", "in-memory"]


def answers(model, **columns):
    return pl.DataFrame(columns).select(Tree(model).predict()).to_series().to_list()


def assert_agrees_with_reader(model, frame, engine="streaming"):
    tree, reader = Tree(model), Reader(model)
    found = frame.lazy().select(tree.leaf_id(), tree.predict(), tree.predict_proba()).collect(engine=engine)
    for row, (leaf, label, proba) in zip(frame.to_dicts(), found.rows(), strict=True):
        shares = reader.proba(row)
        assert leaf == reader.leaf_id(row)
        assert list(proba.values()) == pytest.approx(shares, abs=1e-12)
        assert label == next(c for c, p in zip(tree.classes, shares, strict=True) if max(shares) - p < 1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@given(model=models(), frame=ROWS)
def test_expressions_follow_the_node_table(engine, model, frame):
    assert_agrees_with_reader(model, frame, engine)


@given(model=models(), frame=ROWS, sparse=st.sampled_from([0, 16]))
def test_answers_do_not_depend_on_how_the_work_is_cut_up(model, frame, sparse):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "SMALL_TABLE", 0)
        patch.setattr(native, "CACHED_SLOTS", 8)
        patch.setattr(native, "PICKING_COST", -1)
        patch.setattr(native, "SPARSE_TABLE", sparse)
        patch.setattr(native, "SHORTEST_CHAIN", 1)
        patch.setattr(native, "LONGEST_CHAIN", 2)
        patch.setattr(walk, "PARTS_AT_ONCE", 12)
        assert_agrees_with_reader(model, frame)


@given(
    model=models(),
    frame=ROWS,
    few=st.sampled_from([0, 20, 10_000]),
    most_tabulated=st.sampled_from([0, 10_000]),
)
def test_the_walk_of_a_deep_tree_follows_the_node_table(model, frame, few, most_tabulated):
    explained = frame.select(Tree(model).explain())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "DEEPEST_PLAN", 0)
        patch.setattr(explanation, "DEEPEST_PLAN", 0)
        patch.setattr(routes, "_CODES_AT_ONCE", 20)
        patch.setattr(walk, "_STEPS_BEFORE_DOUBLING", 1)
        patch.setattr(walk, "MOST_TABULATED", most_tabulated)
        patch.setattr(walk, "KEYS_PER_NODE", 0)
        patch.setattr(walk, "FEW_PAIRS", few)
        assert_agrees_with_reader(model, frame)
        assert_frame_equal(frame.select(Tree(model).explain()), explained)


def weather():
    sunny = split(
        "humidity", node({"yes": 2}, upper="75.0"), node({"no": 3}, lower="75.0"), categories=["sunny"]
    )
    others = node({"yes": 4}, categories=["overcast"]), node({}, categories=["fog"])
    return build(
        split("outlook", sunny, *others), {"outlook": pl.String, "humidity": pl.Float64}, unmatched="blend"
    )


def test_blend_worked_by_hand():
    rows = pl.DataFrame(
        {"outlook": [None, "snow", "sunny", "fog", None], "humidity": [90, 90, None, 1, None]}
    )
    tree = Tree(weather())
    found = rows.select(tree.predict(), tree.leaf_id(), tree.predict_proba().struct.field("no"))
    assert found["no"].to_list() == pytest.approx([5 / 9, 5 / 9, 3 / 5, 3 / 9, 3 / 9])
    assert found["prediction"].to_list() == ["no", "no", "no", "yes", "yes"]
    assert found["leaf_id"].to_list() == [0, 0, 1, 3, 0]


@pytest.mark.parametrize(("lead", "label"), [(1e-6, "a"), (1e-5, "b")])
def test_a_blend_within_a_millionth_goes_to_the_first_class(lead, label):
    root = split("x", node({"a": 1}, upper="0"), node({"b": 1 + lead}, lower="0"))
    assert answers(build(root, {"x": pl.Int64}, unmatched="blend"), x=[None]) == [label]


def test_blending_needs_no_spare_thread(tmp_path):
    Tree(weather()).save(tmp_path / "tree.parquet")
    script = (
        "import polars as pl, pltree; tree = pltree.load('tree.parquet');"
        "rows = pl.LazyFrame({'outlook': ['sunny', None] * 150_000, 'humidity': [None, 1.0] * 150_000});"
        "print(rows.select((tree.predict() == 'no').sum()).collect().item())"
    )
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, timeout=120
    )
    assert int(printed) == 150_000


DAY = (date(2024, 2, 28) - date(1970, 1, 1)).days
NOON = DAY * 86_400 + 43_200
CUTS = [
    # The type in training, a bound, the type now, the values on its left, and those on its right.
    (pl.Float64, "3.5e-09", pl.Float64, [2e-9, 3.5e-9], [math.nextafter(3.5e-9, 1), 5e-9]),
    (pl.Float64, "1.6e+308", pl.Float64, [-math.inf, 1.6e308], [1.7e308, math.inf]),
    (pl.Float64, "-inf", pl.Float64, [-math.inf], [-1.7e308, math.inf]),
    (pl.Float64, "-inf", pl.Int64, [], [-(2**63), 0]),
    (pl.Float64, "inf", pl.UInt128, [0, 2**128 - 1], []),
    (pl.Float64, "0.0", pl.Float32, [-0.0, 0.0], [1e-45]),
    (pl.Float64, "-1e-60", pl.Float32, [-1e-45], [-0.0, 0.0]),
    (pl.Float64, "1e+300", pl.Float32, [3.4028234e38], [math.inf]),
    (pl.Float64, "-1e+300", pl.Float32, [-math.inf], [-3.4028234e38]),
    (pl.Float32, "0.15000000223517418", pl.Float32, [0.14999999], [0.15]),
    (pl.Float32, "-0.14999999", pl.Float32, [-0.14999999], [-0.14999998]),
    (pl.Float64, "0.5", pl.Float16, [0.5], [0.501]),
    (pl.Float64, "0.3", pl.Decimal(5, 2), [Decimal("0.30")], [Decimal("0.31")]),
    (pl.Float64, "-2.5", pl.Int8, [-128, -3], [-2, 127]),
    (pl.Float64, "-2.5", pl.UInt8, [], [0, 255]),
    (pl.Float64, "-2.5", pl.UInt128, [], [0, 2**128 - 1]),
    (pl.Int64, "300.5", pl.Int8, [-128, 127], []),
    (pl.Int64, "2.5", pl.Float64, [2.0, 2.5], [2.6]),
    (pl.Int64, "9007199254740992.5", pl.Int64, [2**53], [2**53 + 1]),
    (pl.Int64, "9007199254740995.5", pl.Float64, [2.0**53 + 2], [2.0**53 + 4]),
    (pl.Int64, "16777216.5", pl.Float32, [2.0**24], [2.0**24 + 2]),
    (pl.UInt64, f"{2**64 - 2}.5", pl.UInt64, [2**64 - 2], [2**64 - 1]),
    (pl.Int128, f"{2**100}.5", pl.Int128, [2**100], [2**100 + 1]),
    (pl.Decimal(5, 2), "19.985", pl.Decimal(5, 2), [Decimal("19.98")], [Decimal("19.99")]),
    (pl.Decimal(5, 2), "19.985", pl.Decimal(9, 4), [Decimal("19.9850")], [Decimal("19.9851")]),
    (pl.Decimal(5, 2), "19.98", pl.Float64, [19.98], [19.99]),
    (pl.Decimal(5, 2), "19.985", pl.Int32, [19], [20]),
    (pl.Date, f"{DAY}.5", pl.Date, [date(2024, 2, 28)], [date(2024, 2, 29)]),
    (pl.Time, "1000.5", pl.Time, [time(microsecond=1)], [time(microsecond=2)]),
    (pl.Duration("ms"), "1.5", pl.Duration("us"), [timedelta(0, 0, 1500)], [timedelta(0, 0, 1501)]),
    (pl.Datetime("ns"), f"{NOON}000000000.5", pl.Datetime("ms"), [NOON * 1000], [NOON * 1000 + 1]),
    (
        pl.Datetime("ms"),
        f"{NOON}000.5",
        pl.Datetime("ns"),
        [NOON * 10**9 + 500_000],
        [NOON * 10**9 + 500_001],
    ),
    (
        pl.Datetime("ms", "UTC"),
        f"{NOON}000",
        pl.Datetime("ms", "Asia/Tokyo"),
        [NOON * 1000],
        [NOON * 1000 + 1],
    ),
    (pl.Datetime("ms"), f"{NOON}000", pl.Datetime("ms", "UTC"), [NOON * 1000], [NOON * 1000 + 1]),
    (pl.Float64, "1.5", pl.Null, [], []),
    (pl.Date, "1.5", pl.Null, [], []),
]


@pytest.mark.parametrize(("trained", "bound", "found", "left", "right"), CUTS, ids=str)
def test_a_cut_is_exact_in_any_type(trained, bound, found, left, right, monkeypatch):
    values = pl.Series("x", [*left, *right, None], dtype=found)
    expected = ["a"] * len(left) + ["b"] * (len(right) + 1)
    model = build(cut("x", bound), {"x": trained})
    assert answers(model, x=values) == expected

    empty = node({"b": 1}, lower=bound, upper=bound)
    three = split("x", node({"a": 1}, upper=bound), empty, node({"b": 1}, lower=bound, missing=True))
    assert answers(build(three, {"x": trained}), x=values) == expected

    goes_left = values.to_frame().select(takes_branch(model.info.features[0], None, bound, None, False))
    assert goes_left.to_series().to_list() == [label == "a" for label in expected]

    monkeypatch.setattr(native, "DEEPEST_PLAN", 0)
    assert answers(model, x=values) == answers(build(three, {"x": trained}), x=values) == expected


@given(bound=st.floats(allow_nan=False), values=st.lists(st.floats(width=32, allow_nan=False), max_size=5))
def test_float32_is_compared_as_if_widened(bound, values):
    column = pl.concat([pl.Series(values, dtype=pl.Float32), pl.Series([bound]).cast(pl.Float32)])
    expected = ["a" if value <= bound else "b" for value in column]
    assert answers(build(cut("x", repr(bound)), {"x": pl.Float64}), x=column) == expected


def test_nan_and_null_both_follow_the_missing_branch():
    left = split("x", node({"a": 1}, upper="1.5", missing=True), node({"b": 1}, lower="1.5"))
    present = split("x", node({"a": 1}), node({"b": 1}, categories=[], missing=True))
    values = [1.0, math.inf, math.nan, None]
    assert answers(build(left, {"x": pl.Float64}), x=values) == ["a", "b", "a", "a"]
    assert answers(build(present, {"x": pl.Float64}), x=values) == ["a", "a", "b", "b"]


def categories(trained, first, second):
    """Stops at the root, which says c, for anything unseen."""
    children = [node({"a": 3, "c": 2}, categories=[first]), node({"b": 3, "c": 2}, categories=[second])]
    root = split("x", *children, node({"d": 1}, categories=[], missing=True))
    return build(root, {"x": trained}, nominal=["x"], unmatched="stop")


TEXT = [pl.String, pl.Categorical(), pl.Enum(["cow", "yak", "ant"])]


@pytest.mark.parametrize(("trained", "found"), list(itertools.product(TEXT, TEXT)), ids=str)
def test_text_is_matched_by_label(trained, found):
    values = pl.Series(["ant", "cow", "yak", None], dtype=found)
    assert answers(categories(trained, "ant", "cow"), x=values) == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("trained", "first", "second", "values"),
    [
        (pl.Int64, "1", "2", pl.Series([1, 2, 3, None], dtype=pl.UInt8)),
        (pl.Int8, "1", "2", pl.Series([1, 2, 257, None])),
        (pl.Int64, "1", "2", pl.Series([1.0, 2.0, 1.5, math.nan])),
        (pl.Decimal(4, 2), "1.00", "19.98", pl.Series([1.0, 19.98, 1.001, None])),
        (pl.Date, "1970-01-01", "1970-01-02", pl.Series([0, 1, 2, None], dtype=pl.Date)),
        (
            pl.Duration("ms"),
            "PT1S",
            "PT2S",
            pl.Series([10**6, 2 * 10**6, 10**6 + 1, None], dtype=pl.Duration("us")),
        ),
        (
            pl.Datetime("ms", "UTC"),
            *pl.Series([datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2)])
            .dt.cast_time_unit("ms")
            .cast(str),
            pl.Series(
                [datetime(2024, 1, 1, 9), datetime(2024, 1, 2, 9), datetime(2024, 1, 1), None]
            ).dt.replace_time_zone("Asia/Tokyo"),
        ),
    ],
)
def test_other_nominal_values_are_matched_by_value(trained, first, second, values):
    assert answers(categories(trained, first, second), x=values) == ["a", "b", "c", "d"]


def test_booleans_and_a_column_of_only_nulls():
    model = categories(pl.Boolean, "false", "true")
    assert answers(model, x=[False, True, None]) == ["a", "b", "d"]
    assert answers(model, x=[None]) == answers(categories(pl.String, "p", "q"), x=[None]) == ["d"]


@pytest.mark.parametrize(
    ("model", "found"),
    [
        *(
            (build(cut("x", "1.5"), {"x": pl.Float64}), found)
            for found in (pl.String, pl.Date, pl.Boolean, pl.List(pl.Int8))
        ),
        (build(cut("x", "1.5"), {"x": pl.Date}), pl.Int32),
        (build(cut("x", "1.5"), {"x": pl.Datetime("us")}), pl.Duration("us")),
        (build(cut("x", "1.5"), {"x": pl.Datetime("us")}), pl.Datetime("us", "Asia/Tokyo")),
        (categories(pl.String, "1", "2"), pl.Int64),
        (categories(pl.Int64, "1", "2"), pl.String),
        (categories(pl.Boolean, "false", "true"), pl.Int8),
    ],
)
def test_another_kind_of_column_is_an_error_unless_all_missing(model, found):
    values = pl.Series([None, [1] if found.is_nested() else 1]).cast(found)
    frame, tree = values.to_frame("x"), Tree(model)
    for expression in tree.predict(), tree.predict_proba(), tree.leaf_id(), tree.explain():
        assert_frame_equal(frame.head(1).select(expression), pl.select(x=None).select(expression))
        with pytest.raises(pltree.SchemaError, match=r"feature 'x' is .* but the tree was fitted on"):
            frame.lazy().select(expression).collect()
    with pytest.raises(pltree.SchemaError, match="'x'"):
        tree.transform(frame.lazy())


def test_columns_are_matched_by_name_and_only_tested_ones_are_needed():
    tree = Tree(build(cut("price", "1.5"), {"price": pl.Int64, "unused": pl.Int64}))
    frame = pl.DataFrame({"extra": [9, 0], "price": [1, 2]})
    assert_frame_equal(tree.transform(frame), frame.with_columns(prediction=pl.Series(["a", "b"])))
    assert_frame_equal(tree.transform(frame.lazy()), tree.transform(frame).lazy())
    with pytest.raises(pltree.SchemaError, match=r"'price' is not in the data\. Did you mean 'Price'"):
        frame.rename({"price": "Price"}).select(tree.predict())
    with pytest.raises(pltree.SchemaError, match="already has a column 'prediction'"):
        tree.transform(tree.transform(frame))
    with pytest.raises(pltree.DataError, match="takes a polars DataFrame"):
        tree.transform("rows.parquet")


@pytest.mark.parametrize("name", ["*", "^a.*$", "node", "x0", "tested", 'pipe 3"', ""])
def test_awkward_names_of_columns_and_classes(name):
    root = split(name, node({name: 1}, upper="1.5"), node({"~": 1}, lower="1.5"))
    frame = pl.DataFrame({"ab": [5, 0, 0], name: [1, 2, None]})
    for unmatched in "stop", "blend":
        assert_agrees_with_reader(build(root, {name: pl.Int64}, unmatched=unmatched), frame)


@pytest.mark.parametrize("unmatched", ["stop", "blend"])
@pytest.mark.parametrize("engine", ENGINES)
def test_expressions_mix_with_others(unmatched, engine):
    root = split("x", node({"a": 2}, upper="1.5"), node({"b": 1}, lower="1.5"))
    is_a = Tree(build(root, {"x": pl.Int64}, unmatched=unmatched)).predict() == "a"
    rows = pl.LazyFrame({"g": [1, 1, 2, 2], "x": [1, 2, None, 1]})

    def values(plan):
        return plan.collect(engine=engine)["prediction"].to_list()

    assert rows.filter(~is_a).collect(engine=engine)["x"].to_list() == [2]
    assert values(rows.group_by("g").agg(is_a.sum()).sort("g")) == [1, 2]
    assert values(rows.select(is_a.sum().over("g"))) == [1, 1, 2, 2]
    assert values(rows.group_by(is_a).len().sort("len")) == [False, True]


def test_prediction_streams_natively_and_reads_only_what_it_needs(tmp_path):
    tree = Tree(build(cut("x", "99999.5"), {"x": pl.Int64, "unused": pl.Int64}))
    pl.select(x=pl.int_range(300_000), unused=0).write_parquet(tmp_path / "in.parquet", row_group_size=50_000)
    plan = pl.scan_parquet(tmp_path / "in.parquet").select("x", tree.predict(), tree.predict_proba())
    graph = plan.show_graph(raw_output=True, plan_stage="physical", engine="streaming")
    assert "python" not in graph.lower()
    assert "in-memory-map" not in graph
    assert "PROJECT 1/2" in plan.explain()
    plan.sink_parquet(tmp_path / "out.parquet")
    scored = pl.read_parquet(tmp_path / "out.parquet")
    assert scored.select(((pl.col("x") < 100_000) == (pl.col("prediction") == "a")).sum()).item() == 300_000


@pytest.mark.parametrize("rows", [0, 1, 3])
@pytest.mark.parametrize("root", [node({"a": 1, "b": 3}), cut("x", "-1")], ids=["leaf", "split"])
def test_one_answer_of_the_right_type_for_each_row(root, rows):
    target = pl.Enum(["b", "a"])
    tree = Tree(build(root, {"x": pl.Int64}, target_dtype=target))
    found = pl.select(x=pl.int_range(rows)).select(tree.predict(), tree.predict_proba(), tree.leaf_id())
    proba = pl.Struct({"a": pl.Float64, "b": pl.Float64})
    assert found.schema == pl.Schema({"prediction": target, "proba": proba, "leaf_id": pl.Int64})
    assert found["prediction"].to_list() == ["b"] * rows


def test_a_single_leaf_needs_no_feature():
    assert answers(build(node({"a": 1}), {"x": pl.Int64}), other=[[1], [2]]) == ["a", "a"]


def test_a_node_with_8000_branches():
    root = split("c", *(node({k % 7: 1}, categories=[f"v{k}"]) for k in range(8000)))
    model = build(root, {"c": pl.String}, unmatched="stop")
    assert answers(model, c=[f"v{k}" for k in range(8001)]) == [k % 7 for k in range(8000)] + [0]


def test_a_chain_deeper_than_the_recursion_limit(tmp_path):
    below = node({1: 1}, lower="1198.5", missing=True)
    for k in reversed(range(1199)):
        below = split("x", node({k % 2: 1}, upper=f"{k}.5"), below, lower=f"{k - 1}.5", missing=True)
    Tree(build(below, {"x": pl.Int64})).save(tmp_path / "chain.parquet")
    tree = pickle.loads(pickle.dumps(pltree.load(tmp_path / "chain.parquet")))
    assert tree.transform(pl.select(x=pl.int_range(1200)))["prediction"].to_list() == [0, 1] * 600
    assert str(tree).splitlines()[-1].strip() == "[1199] 2398) x > 1198.5 or missing  n=1  1 (100.0%) *"
