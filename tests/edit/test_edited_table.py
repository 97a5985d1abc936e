"""`tree.with_nodes`: an edited node table comes back as the tree that it describes."""

import datetime as dt
import math

import polars as pl
import pytest

import pltree
from pltree.dataset.feature import Feature
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.databases import in_duckdb
from tests.support.datasets import DATA
from tests.support.export_trees import build

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
ROWS = pl.DataFrame({"x": [1.0, 3.0, 3.0, 3.0, 7.0, None], "c": ["p", "p", "q", "r", "p", "p"]})


@pytest.fixture(scope="module")
def tree():
    """Node 1 is x <= 5, and is split into 3 (x <= 2) and 4. That is split into 5 (c = p) and 6."""
    rows = [(1.0, c, "a") for c in "pqr" * 2] + [(3.0, "p", "b"), (3.0, "q", "c"), (3.0, "r", "c")]
    rows += [(7.0, c, "d") for c in "pqr" * 4]
    fitted = pltree.CART(category_penalty=0).fit(pl.DataFrame(rows, ["x", "c", "y"], orient="row"), "y")
    assert predictions(fitted, ROWS) == [*"abccdd"]
    return fitted


def edited(tree, node, **cells):
    nodes = nodes_of(tree)
    own = {
        name: pl.when(node_id=node).then(pl.lit(new, nodes[name].dtype)).otherwise(name)
        for name, new in cells.items()
    }
    return nodes.with_columns(**own)


def child(tree, label):
    return nodes_of(tree).filter(pl.col("categories").list.contains(label))["node_id"].item()


def assert_answers(tree, expected, folder):
    """The edit holds in a saved file, and in every way of predicting."""
    tree = reloaded(tree, folder)
    assert predictions(tree, ROWS) == in_duckdb(ROWS, tree.to_sql()) == [*expected]
    assert list(map(tree.predict_row, ROWS.to_dicts())) == [*expected]


def test_a_moved_cut_keeps_its_subtrees_and_its_counts_until_a_refit(tree, tmp_path):
    moved = tree.with_nodes(edited(tree, 0, threshold=8))
    assert_answers(moved, "abccbd", tmp_path)
    assert nodes_of(moved)["condition"][1:3].to_list() == ["x <= 8", "x > 8 or missing"]
    assert nodes_of(moved)["n_rows"].equals(nodes_of(tree)["n_rows"])
    assert nodes_of(moved.refit(ROWS.with_columns(y=pl.lit("a"))))["n_rows"][1] == 5
    assert_answers(tree.with_nodes(edited(tree, 0, threshold=0.5)), "dddddd", tmp_path)


def test_a_change_to_one_branch_carries_over_to_its_sibling(tree, tmp_path):
    assert_answers(tree.with_nodes(edited(tree, child(tree, "p"), categories=["q", "p"])), "abbcdd", tmp_path)
    assert_answers(tree.with_nodes(edited(tree, child(tree, "q"), categories=["q"])), "abcbdd", tmp_path)
    assert_answers(tree.with_nodes(edited(tree, 1, takes_missing=True)), "abccda", tmp_path)
    assert_answers(tree.with_nodes(edited(tree, 2, takes_missing=False)), "abccda", tmp_path)


def test_a_leaf_gets_another_answer(tree, tmp_path):
    assert_answers(tree.with_nodes(edited(tree, 2, prediction="b")), "abccbb", tmp_path)
    numbers = pltree.CARTRegressor(max_depth=1).fit(ROWS.with_columns(y=pl.Series([0.0, 0, 0, 0, 9, 9])), "y")
    assert_answers(numbers.with_nodes(edited(numbers, 2, prediction=2.5)), [0, 0, 0, 0, 2.5, 2.5], tmp_path)


def test_a_subtree_is_filtered_out(tree, tmp_path):
    nodes = nodes_of(tree)
    for table in nodes.filter(pl.col("depth") < 2), nodes.filter(pl.col("parent_id").ne_missing(1)).reverse():
        assert tree.with_nodes(table).nodes.equals(tree.prune(pl.col("node_id") == 1).nodes)
    table = edited(tree, 1, prediction="c", is_leaf=True, feature=None).head(3)
    assert_answers(tree.with_nodes(table), "ccccdd", tmp_path)


@pytest.mark.parametrize("learner", [pltree.CART(), pltree.C45(), pltree.C50(), pltree.CHAID()])
def test_an_unchanged_table_of_any_kind_gives_the_same_tree(learner):
    tree = learner.fit(PENGUINS, "species")
    nodes = nodes_of(tree)
    for table in (
        tree.nodes,
        nodes.lazy(),
        nodes["node_id", "threshold"].to_pandas(),
    ):
        assert tree.with_nodes(table).nodes.equals(tree.nodes)


def test_a_cut_of_another_type_is_in_its_physical_unit(tmp_path):
    days = pl.DataFrame({"day": [dt.date(1970, 1, n) for n in (1, 2, 3, 4)], "y": [*"aaab"]})
    for learner in pltree.CART(), pltree.C45(min_samples_leaf=1):
        tree = learner.fit(days, "y")
        assert predictions(reloaded(tree.with_nodes(edited(tree, 0, threshold=1)), tmp_path), days) == [
            *"aabb"
        ]


def test_a_test_for_missing_values_can_become_a_cut():
    root = "x", [({}, ["a"]), ({"categories": [], "takes_missing": True}, ["b"])]
    tree = pltree.Tree(build(root, [Feature("x", pl.Float64(), False)]))
    assert predictions(tree.with_nodes(edited(tree, 0, threshold=2)), ROWS) == [*"abbbbb"]
    with pytest.raises(pltree.OptionError, match="node 2, the change to 'takes_missing'"):
        tree.with_nodes(edited(tree, 1, takes_missing=True))


def test_an_ordinal_feature_keeps_its_order():
    rows = pl.DataFrame({"size": pl.Series([*"sml"], dtype=pl.Enum([*"sml"])), "y": [*"abb"]})
    tree = pltree.CART().fit(rows, "y", ordinal=["size"])
    assert nodes_of(tree.with_nodes(edited(tree, 1, categories=["m", "s"])))["condition"][1] == "size <= m"
    for labels in ["s", "l"], ["s", "xl"]:
        with pytest.raises(pltree.OptionError, match="node 1, the change to 'categories'"):
            tree.with_nodes(edited(tree, 1, categories=labels))


@pytest.mark.parametrize(
    "node, column, value",
    [
        (2, "threshold", 1.0),
        (4, "threshold", 1.0),
        (0, "threshold", None),
        (0, "threshold", math.nan),
        (1, "categories", ["p"]),
        (0, "categories", ["p"]),
        (5, "categories", None),
        (5, "categories", [None]),
        (1, "takes_missing", None),
        (1, "prediction", "b"),
        (2, "prediction", "new"),
        (0, "feature", "c"),
        (1, "upper", "4"),
        (1, "condition", "x <= 4"),
        (1, "is_leaf", True),
        (3, "n_rows", 0),
        (3, "parent_id", 0),
    ],
)
def test_a_change_that_cannot_be_honoured_names_its_node_and_column(tree, node, column, value):
    with pytest.raises(pltree.OptionError, match=f"At node {node}, the change to '{column}'"):
        tree.with_nodes(edited(tree, node, **{column: value}))


def test_a_table_whose_rows_make_no_tree_is_refused(tree):
    nodes = nodes_of(tree)
    for table, fault in [
        (nodes.filter(pl.col("node_id") != 3), "At node 1.*all its children: 3, 4"),
        (nodes[1:], "root must stay"),
        (pl.concat([nodes, nodes[2]]), "At node 2.*twice"),
        (edited(tree, 6, node_id=9), "At node 9.*no such node"),
        (nodes.with_columns(treshold=4.0), "no column 'treshold'"),
        (nodes[0].with_columns(threshold=4.0), "At node 0.*children are not in the table"),
        (nodes.drop("node_id"), "needs the column 'node_id'"),
        (nodes.with_columns(threshold=pl.lit("high")), "'threshold' must be Float64"),
    ]:
        with pytest.raises(pltree.OptionError, match=fault):
            tree.with_nodes(table)


def test_an_edited_class_is_refused_where_it_would_be_lost(tree):
    with pytest.raises(pltree.OptionError, match="would lose the predictions"):
        tree.with_nodes(edited(tree, 2, prediction="a")).to_treelite()
    blending = pltree.C45(max_depth=1).fit(PENGUINS, "species", features="body_mass_g")
    with pytest.raises(pltree.OptionError, match="node 1, the change to 'prediction'"):
        blending.with_nodes(edited(blending, 1, prediction="Gentoo"))
