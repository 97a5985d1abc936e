"""The split search is a lazy, native plan, and its frames are as their schemas say."""

import math
import re
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import pltree
from pltree.dataset.roles import RoleNames, resolve_roles
from pltree.engine import plan
from pltree.engine.multiway import MULTIWAY, score_multiway, with_shares
from pltree.engine.objectives.classes import Entropy, Gini, TwoClassGini
from pltree.engine.one_node import count_one_node
from pltree.learners.cart.splitter import TwoWaySplitter
from pltree.learners.id3 import MultiwaySplitter
from pltree.runtime.fixed_point import to_fixed_point, weight_in_fixed_point
from tests.support.budgets import COUNTING, budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TABLE = mixed_table(80)
SEARCHES = {
    "CART": (pltree.CART(class_weight="balanced", min_samples_leaf=0.1), "grade", ORDERED_AND_NOMINAL),
    "CARTRegressor": (pltree.CARTRegressor(), "score", ORDERED_AND_NOMINAL),
    "C45": (pltree.C45(), "y", ORDERED_AND_NOMINAL),
    "ID3": (pltree.ID3(), "y", ORDERED_AND_NOMINAL[1:]),
    "CHAID": (pltree.CHAID(min_samples_leaf=5), "y", ORDERED_AND_NOMINAL),
}


def search(name, data):
    learner, target, features = SEARCHES[name]
    return learner.candidate_splits(data, target, features=features, weight="w")


@pytest.mark.parametrize("name", SEARCHES)
def test_candidate_splits_reads_nothing_until_it_is_collected(name):
    reads = []

    def scan(columns, predicate, *_):
        reads.append(columns)
        rows = TABLE.select(columns or TABLE.columns)
        yield rows if predicate is None else rows.filter(predicate)

    candidates = search(name, register_io_source(scan, schema=TABLE.schema))
    assert "gain" in candidates.collect_schema()
    assert not reads
    assert_frame_equal(
        candidates.collect(engine="streaming"), search(name, TABLE).collect(engine="in-memory")
    )
    assert reads


@pytest.mark.parametrize("name", SEARCHES)
def test_only_chaid_has_python_in_its_plan(name):
    assert ("python" in search(name, TABLE).explain().lower()) == (name == "CHAID")


def test_the_architecture_page_shows_the_plan_that_a_default_fit_runs():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    shown = re.search(r"```text\n(FILTER.*?)```", page, re.DOTALL)[1]
    x = pl.int_range(300_000, eager=True)
    rows = pl.DataFrame({"x": x / 7, "z": x % 50, "y": (x % 100_000).sqrt()})
    with (
        budget("default", accelerations=COUNTING),
        mock.patch.object(plan, "collect", wraps=plan.collect) as collect,
    ):
        pltree.CARTRegressor(max_depth=1).fit(rows, "y")
    run = "".join(call.args[0].explain(optimized=False) for call in collect.call_args_list)
    pieces = [piece.strip() for line in shown.splitlines() for piece in line.split("  ")[0].split("...")]
    assert len(pieces) > 20
    assert [piece for piece in pieces if piece not in run] == []


@pytest.mark.parametrize("class_weight", ["balanced", {0: 4.0, 3: 0.0}])
def test_the_best_candidate_is_the_split_that_fit_makes(class_weight):
    learner = pltree.CART(max_depth=1, class_weight=class_weight)
    root = learner.fit(TABLE, "grade", features=ORDERED_AND_NOMINAL).nodes.to_pylist()[0]
    found = learner.candidate_splits(TABLE, "grade", features=ORDERED_AND_NOMINAL).collect()
    best = found.row(found["gain"].arg_max(), named=True)
    assert (best["feature"], best["threshold"]) == (root["feature"], root["threshold"])
    assert best["gain"] == pytest.approx(root["gain"])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"y": [0.5, 1.0]}, "'y' holds fractions"),
        ({"w": [1.0, -1.0]}, "weight 'w'"),
        ({"w": [1.0, None]}, "weight 'w'"),
    ],
)
def test_unusable_values_stop_the_plan_and_are_named(columns, cause):
    rows = pl.DataFrame({"x": [1, 2], "y": [0.0, 1.0], "w": [1.0, 1.0]} | columns)
    with pytest.raises(pl.exceptions.InvalidOperationError, match=cause):
        pltree.CART().candidate_splits(rows, "y", weight="w").collect()


def test_the_steps_give_the_columns_of_their_schemas():
    roles = resolve_roles(TABLE.schema, RoleNames("y", ORDERED_AND_NOMINAL))
    node = count_one_node(TABLE.lazy(), roles, Gini(None))
    nodes = node.summary.with_columns(least_rows=pl.lit(1, pl.Int64), tolerance=0.0)
    frames = [
        (node.counts, plan.COUNTS),
        (nodes, plan.NODES),
        (plan.candidates(node.counts, nodes, TwoWaySplitter(Gini(None), node.is_nominal)), plan.CUTS),
        (score_multiway(with_shares(node.counts.filter(feature=2), nodes)), MULTIWAY),
    ]
    for frame, schema in frames:
        assert frame.collect().select(schema.names()).schema == schema


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_short_form_of_gini_for_two_classes_scores_as_the_plain_one(weight):
    roles = resolve_roles(TABLE.schema, RoleNames("y", ORDERED_AND_NOMINAL, weight=weight))
    node = count_one_node(TABLE.lazy(), roles, Gini(None))
    nodes = node.summary.with_columns(least_rows=pl.lit(1, pl.Int64), tolerance=0.0)
    plain, short = (
        plan.candidates(node.counts, nodes, TwoWaySplitter(objective, node.is_nominal), shortlist=False)
        for objective in (Gini(2), TwoClassGini(2))
    )
    columns = "feature", "value", "missing_branch", "n_left", "gain"
    assert plain.collect().height > 100
    assert_frame_equal(short.select(columns), plain.select(columns), rel_tol=1e-9, abs_tol=1e-12)


@pytest.mark.parametrize("nan_feature", [0, 2])
@pytest.mark.parametrize(
    "splitter",
    [
        TwoWaySplitter(Gini(2), pl.Series([False] * 3)),
        MultiwaySplitter(Entropy(2), pl.Series([True] * 3), "gain"),
    ],
    ids=type,
)
def test_a_nan_score_neither_wins_nor_counts_as_zero(splitter, nan_feature):
    found = pl.DataFrame(
        {"node": [0, 0, 1], "feature": [nan_feature, 1, 0], "gain": [math.nan, 0.0, math.nan]}
    )
    candidates = pl.concat([splitter.no_candidates(pl.Int64()), found], how="diagonal")
    assert splitter.best(candidates.lazy(), pl.LazyFrame()).collect()["node", "feature"].rows() == [(0, 1)]


@pytest.mark.parametrize("share", [math.nan, math.inf, 9.0])
def test_a_share_that_is_no_share_cannot_enter_fixed_point(share):
    with pytest.raises(pl.exceptions.InvalidOperationError):
        to_fixed_point(pl.Series([0.5, share]))


def test_the_lightest_row_still_weighs_something():
    assert weight_in_fixed_point(pl.Series([5e-324])).item() == 1


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("sizes", ["default", "plan", "coarse"])
@pytest.mark.parametrize(
    "learner", [pltree.CART(), pltree.CART(criterion="entropy"), pltree.CARTRegressor()], ids=str
)
@pytest.mark.parametrize("light", [1e-12, 1e-40, 5e-324])
def test_a_row_of_almost_no_weight_gives_no_nan(light, learner, sizes):
    rows = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [1, 0, 0, 1, 1], "w": [light, 1.0, 1.0, 1.0, 1.0]})
    with budget(sizes):
        nodes = pl.DataFrame(learner.fit(rows, "y", weight="w").nodes)
    assert nodes["threshold"][0] == 3.5
    assert not nodes.select(pl.any_horizontal(pl.col("gain", "impurity", "weight").is_nan()).any()).item()
    assert (nodes["weight"] > 0).all()


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", SEARCHES)
def test_the_plan_can_be_built_on(name):
    candidates = search(name, TABLE)
    whole = candidates.collect()
    steps = [
        lambda frame: frame.filter(feature="level"),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.head(1),
        lambda frame: frame.join(frame.select("gain").top_k(1, by="gain"), how="cross").select("gain_right"),
    ]
    for step in steps:
        assert_frame_equal(step(candidates).collect(), step(whole), check_row_order=False)
