"""`by=`: one tree, with each group's own tree under its branch."""

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.support.budgets import budget
from tests.support.comparing import assert_same_tree, mixed_table

TABLE = mixed_table(400).with_columns(
    shop=pl.Series(["a", "a", "b", "c", "b"] * 80), events=(pl.col("grade") * pl.col("flag")).cast(pl.Float64)
)
FEATURES = ["real", "count", "level"]
FITS = {
    "CART": (pltree.CART(max_depth=3, min_samples_leaf=0.1), "grade", {}),
    "best first": (pltree.CART(max_leaf_nodes=4, class_weight={"no": 2}), "y", {}),
    "pruned": (pltree.CARTRegressor(max_depth=3, ccp_alpha=0.05), "score", {"weight": "w"}),
    "monotonic": (pltree.CART(max_depth=3, monotonic={"real": 1, "count": 1}), "y", {}),
    "C45": (pltree.C45(max_depth=2), "y", {}),
    "CHAID": (pltree.CHAID(max_depth=1), "y", {}),
    "ID3": (pltree.ID3(), "y", {"features": ["level", "flag"]}),
}


def answers(tree, rows):
    return rows.select(tree.predict(), *([tree.predict_proba(tree.classes[-1])] if tree.classes else []))


def reloaded(tree, tmp_path):
    tree.save(tmp_path / "tree.parquet")
    return pltree.load(tmp_path / "tree.parquet")


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", FITS)
def test_each_group_gets_its_own_tree(name, tmp_path):
    learner, target, options = FITS[name]
    options = {"features": FEATURES} | options
    tree = reloaded(learner.fit(TABLE, target, by="shop", **options), tmp_path)
    own = {shop: (rows, learner.fit(rows, target, **options)) for (shop,), rows in TABLE.group_by("shop")}
    for rows, alone in own.values():
        assert_frame_equal(answers(tree, rows), answers(alone, rows))
    n_for_unseen = isinstance(learner, pltree.CART | pltree.CARTRegressor)
    assert tree.n_leaves == sum(alone.n_leaves for _, alone in own.values()) + n_for_unseen > 5
    assert tree.nodes["n_rows"][0].as_py() == TABLE.height


@pytest.fixture(scope="module")
def tree():
    """Two columns, one of which is sometimes missing."""
    return pltree.CART(max_depth=1).fit(TABLE, "y", by=["flag", "level"], features=["real", "count"])


def test_the_budget_does_not_change_the_tree(tree):
    with budget("disk", shard_rows=150):
        on_disk = pltree.CART(max_depth=1).fit(TABLE, "y", by=["flag", "level"], features=["real", "count"])
    assert_same_tree(on_disk, tree)


def test_an_unseen_group_goes_with_the_missing_one_or_gets_the_roots_answer(tree):
    unseen, missing = (TABLE.with_columns(level=pl.lit(label, pl.String)) for label in ("new", None))
    assert_frame_equal(answers(tree, unseen), answers(tree, missing))
    shares = TABLE.with_columns(flag=None).select(tree.predict_proba("yes"))["proba"]
    assert shares.unique().to_list() == [pytest.approx((TABLE["y"] == "yes").mean())]


def test_it_is_an_ordinary_tree(tree):
    rows = pl.concat([TABLE.head(60), TABLE.head(5).with_columns(flag=pl.lit(None, pl.Boolean))])
    expected = rows.select(tree.predict_proba("yes"))["proba"].to_list()
    sql = tree.to_sql(output="proba", label="yes")
    assert duckdb.sql(f"SELECT {sql} AS p FROM rows").pl()["p"].to_list() == expected
    assert [tree.predict_proba_row(row)["yes"] for row in rows.to_dicts()] == expected
    assert tree.contributions(rows, "yes").sum_horizontal().to_list() == pytest.approx(expected)
    leaves = rows.select(tree.leaf_id())["leaf_id"]
    assert all(
        rows.select(tree.node_filter(leaf)).to_series().equals(leaves == leaf) for leaf in leaves.unique()
    )
    assert "level is missing" in str(tree) and "level" in tree.to_svg() and "level" in tree.to_html()
    assert tree.gains(positive="yes")["n_rows"].sum() == TABLE.height
    assert_frame_equal(answers(tree.refit(TABLE), rows), answers(tree, rows))


def test_pruning_and_steering_keep_the_groups(tree, tmp_path):
    groups = tree.prune_cost_complexity(float("inf"))
    assert (groups.depth, groups.n_leaves) == (2, 2 * 6 + 1) == (2, tree.pruning_path()["n_leaves"][-1])
    assert reloaded(groups.split(5, TABLE, "real"), tmp_path).n_leaves == groups.n_leaves + 1
    regrown = pltree.CART(max_depth=3).fit(TABLE, "y", features=["real", "count"], start=groups)
    assert_frame_equal(answers(reloaded(regrown, tmp_path), TABLE), answers(tree, TABLE))
    with pytest.raises(pltree.OptionError, match="above the trees of the groups"):
        tree.split(1, TABLE, "real", 0.0)


def test_a_small_group_is_shrunk_towards_the_root_by_its_own_rows():
    rows = pl.DataFrame({"shop": ["big"] * 98 + ["small"] * 2, "x": 0, "y": [0.0] * 98 + [50.0] * 2})
    tree = pltree.CARTRegressor().fit(rows, "y", by="shop").shrink(8)
    assert tree.predict_row({"shop": "small"}) == pytest.approx(1 + 49 * 2 / (2 + 8))
    assert tree.predict_row({"shop": "big"}) == pytest.approx(1 - 98 / (98 + 8))


def test_the_first_call_with_groups_and_a_constraint(tmp_path):
    rows = TABLE.with_columns(shop=pl.when(pl.int_range(pl.len()) > 0).then("shop").otherwise(pl.lit("one")))
    tree = reloaded(
        pltree.fit(rows, "y", by="shop", features=FEATURES, monotonic={"real": 1}, max_depth=2), tmp_path
    )
    assert pl.DataFrame(tree.nodes).filter(depth=1)["n_rows"].to_list() == [159, 160, 80, 1, 0]
    assert 0.1 < tree.predict_proba_row(rows.row(0, named=True))["yes"] < 0.9
    assert tree.evaluate(rows).auc > 0.75
    grid = (
        rows.head(20)
        .drop("real")
        .join(pl.select(real=pl.linear_space(-3, 3, 30)), how="cross", maintain_order="left_right")
    )
    assert (grid.select(tree.predict_proba("yes").diff().over("score"))["proba"].min()) >= 0


@pytest.mark.parametrize("learner", [pltree.CHAID(max_depth=1), pltree.C45(max_depth=1)], ids=type)
def test_a_group_of_one_row_lacks_splits_and_classes(learner, tmp_path):
    rows = pl.concat([TABLE.head(1).with_columns(shop=pl.lit("a")), TABLE.filter(shop="b")])
    tree = reloaded(learner.fit(rows, "y", by="shop", features=FEATURES), tmp_path)
    assert tree.depth == 2 and tree.predict_proba_row(rows.row(0, named=True))[rows["y"][0]] == 1


def test_c50_and_a_poisson_group_with_no_events(tmp_path):
    tree = reloaded(pltree.C50(max_depth=1).fit(TABLE, "grade", by="shop", features=["real"]), tmp_path)
    alone = pltree.C50(max_depth=1).fit(TABLE.filter(shop="a"), "grade", features=["real"])
    assert tree.nodes["threshold"][1] == alone.nodes["threshold"][0]
    learner = pltree.CARTRegressor(criterion="poisson", max_depth=1)
    rates = reloaded(learner.fit(TABLE, "events", by="flag", features=FEATURES), tmp_path)
    assert 0 < TABLE.filter(flag=False).select(rates.predict().max()).item() < 0.01


@pytest.mark.parametrize(
    ("learner", "by", "message"),
    [
        (pltree.RandomForest(), "shop", "by= is for a single tree"),
        (pltree.GradientBoosting(), "shop", "by= is for a single tree"),
        (pltree.C50(rules=True), "shop", "by= is for a single tree"),
        (pltree.C45(max_depth=0), "level", "fill_null"),
        (pltree.CART(), "shops", "'shops'"),
        (pltree.CART(), "y", "which is the target"),
        (pltree.CART(), [], "names no column"),
        (pltree.CART(), "real", "no feature to split on"),
        (pltree.CART(), "score", "whole numbers"),
    ],
)
def test_bad_groups_are_named(learner, by, message):
    with pytest.raises(pltree.PltreeError, match=message):
        learner.fit(TABLE, "y", by=by, features=["real"])


def test_growing_on_keeps_every_group_and_a_pruned_root_can_grow(tree):
    assert (
        pltree.CART(max_leaf_nodes=2).fit(TABLE, "y", features=["real"], start=tree).n_leaves == tree.n_leaves
    )
    assert tree.prune(pl.col("depth") == 0).split(0, TABLE, "real").n_leaves == 2


def test_balanced_classes_leave_the_true_rates_and_costs_may_name_a_class_that_a_group_lacks():
    tree = pltree.CART(max_depth=0, class_weight="balanced").fit(TABLE, "y", by="shop", features=["real"])
    rates = TABLE.group_by("shop").agg((pl.col("y") == "yes").mean())["y"].sort(descending=True)
    assert tree.gains(positive="yes")["rate"].drop_nulls().to_list() == pytest.approx(rates.to_list())
    rows = TABLE.filter((pl.col("shop") != "a") | (pl.col("y") == "yes"))
    costly = pltree.C50(max_depth=0, costs={("yes", "no"): 50}).fit(rows, "y", by="shop", features=["real"])
    assert [costly.predict_row({"shop": shop}) for shop in "ab"] == ["yes", "no"]


def test_folds_cannot_hold_out_the_groups_themselves():
    with pytest.raises(pltree.OptionError, match="names only columns of by="):
        pltree.fit(TABLE, "y", by="shop", groups="shop")


def test_too_many_groups_are_refused():
    rows = pl.select(shop=pl.int_range(3_003) // 3, x=1, y=pl.int_range(3_003) % 2)
    with pytest.raises(pltree.LimitError, match="at most 1,000 groups"):
        pltree.CART().fit(rows, "y", by="shop")
