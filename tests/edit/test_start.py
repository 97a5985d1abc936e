"""`fit(start=tree)`."""

import polars as pl
import pytest

import pltree
from tests.edit.cases import GROWING_ON, TABLE, fit, fitted, top_of, valid
from tests.runtime.test_large_data import client  # noqa: F401
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table


def forced_top():
    """Two splits that gain next to nothing."""
    root = pltree.CART(max_depth=0).fit(TABLE, "y", features=ORDERED_AND_NOMINAL)
    return root.split(0, TABLE, "flag", [True]).split(2, TABLE, "w", 0.7)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(
    ("name", "depth"),
    [*((name, 1) for name in GROWING_ON), ("cart", 0), ("cart", 9), ("chaid", 9), ("class_weight", 3)],
)
def test_growing_on_from_a_trees_own_top_gives_that_tree(name, depth):
    assert_same_tree(valid(fit(name, start=top_of(fitted(name), depth))), fitted(name))


@pytest.mark.parametrize(
    ("name", "sizes"), [("balanced", "disk"), ("poisson", "fine"), ("cart", "disk_then_lists")]
)
def test_so_it_does_under_any_budget(name, sizes):
    with budget(sizes, shard_rows=90):
        assert_same_tree(fit(name, start=top_of(fitted(name), 2)), fitted(name))


def test_so_it_does_on_a_cluster(client):  # noqa: F811
    with budget("sharded", shard_rows=130):
        assert_same_tree(fit("cart", start=top_of(fitted("cart"), 2), client=client), fitted("cart"))


def test_each_leaf_grows_the_tree_of_its_own_rows(tmp_path):
    start, other = forced_top(), mixed_table(300, seed=8)
    tree = reloaded(
        pltree.CART(max_depth=4).fit(other, "y", features=["real", "level"], start=start), tmp_path
    )
    assert tree.features == ["real", "level", "flag", "w"]
    for leaf, depth in nodes_of(start).filter("is_leaf")["node_id", "depth"].rows():
        rows = other.filter(start.node_filter(leaf))
        alone = pltree.CART(max_depth=4 - depth).fit(rows, "y", features=["real", "level"])
        assert rows.select(tree.predict_proba()).equals(rows.select(alone.predict_proba()))


@pytest.mark.parametrize(
    ("options", "n_leaves"),
    [({"ccp_alpha": 9.0}, 3), ({"max_depth": 1}, 3), ({"max_leaf_nodes": 2}, 3), ({"max_leaf_nodes": 5}, 5)],
    ids=str,
)
def test_limits_hold_for_the_new_splits_and_never_cut_the_kept_ones(options, n_leaves):
    tree = valid(pltree.CART(**options).fit(TABLE, "y", features=ORDERED_AND_NOMINAL, start=forced_top()))
    assert (tree.n_leaves, nodes_of(tree)["feature"][0], nodes_of(tree)["feature"][2]) == (
        n_leaves,
        "flag",
        "w",
    )


def test_the_start_may_have_another_target_and_nodes_that_no_row_reaches():
    rows = TABLE.filter("flag")
    tree = valid(pltree.CARTRegressor(max_depth=2).fit(rows, "score", features="real", start=forced_top()))
    assert nodes_of(tree)["feature"][2] == "w"
    assert nodes_of(tree)["n_rows"].to_list()[:3] == [rows.height, rows.height, 0]
    assert predictions(tree, TABLE.filter(~pl.col("flag"))[0]) == pytest.approx([rows["score"].mean()])


@pytest.mark.parametrize("name", ["cart", "chaid"])
def test_classes_below_a_node_that_no_row_reaches(name, tmp_path):
    start = fitted(name)
    inner = nodes_of(start).filter(~pl.col("is_leaf"), depth=1)["node_id"][-1]
    rows, others = (TABLE.filter(start.node_filter(inner) == reaches) for reaches in (False, True))
    tree = reloaded(fit(name, rows, start=start), tmp_path)
    assert not nodes_of(tree)["is_leaf"][inner]
    assert set(predictions(tree, others)) == {rows["y"].mode().item()}


def test_a_row_that_no_branch_takes_is_counted_where_it_stops():
    start = pltree.ID3(max_depth=1).fit(TABLE.filter(pl.col("level") < "c"), "y", features="level")
    nodes = nodes_of(valid(pltree.ID3().fit(TABLE, "y", features=["level", "flag"], start=start)))
    assert nodes["n_rows"][:3].to_list() == [240, *(TABLE.filter(level=each).height for each in "ab")]
    assert nodes["feature"][:3].to_list() == ["level", "flag", "flag"]


def test_columns_keep_their_roles():
    table = TABLE.with_columns(pl.col("level").cast(pl.Enum(list("edcba"))))
    learner, features = pltree.CART(max_depth=3), ["count", "level"]
    tree = learner.fit(table, "y", features=features, categorical="count", ordinal="level")
    assert_same_tree(learner.fit(table, "y", features=features, start=top_of(tree, 1)), tree)


def test_what_cannot_be_grown_on_is_refused():
    cart = top_of(fitted("cart"), 2)
    for name, start, message in [
        ("c45", fitted("c45"), "C45 cannot grow on"),
        ("c50", cart, "C50 cannot grow on"),
        ("cart", fitted("chaid"), "treat missing and unseen values differently"),
        ("cart", "tree.parquet", "start must be None or a Tree"),
    ]:
        with pytest.raises(pltree.OptionError, match=message):
            fit(name, start=start)
    with pytest.raises(pltree.OptionError, match="start= is not an option of"):
        pltree.fit(TABLE, "y", start=cart)
    with pytest.raises(pltree.OptionError, match="splits on 'flag', which is now the target"):
        pltree.CART().fit(TABLE, "flag", start=forced_top())
    with pytest.raises(pltree.SchemaError, match="feature 'w' is not in the data"):
        fit("cart", TABLE.drop("w"), start=forced_top())
    with pytest.raises(pltree.SchemaError, match="has split it as ordered values"):
        pltree.CART().fit(TABLE, "y", categorical="count", start=cart.split(0, TABLE, "count", 9))
