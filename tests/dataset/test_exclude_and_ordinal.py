import duckdb
import polars as pl
import polars.selectors as cs
import pytest

import pltree
from tests.support.all_learners import LEARNERS, fit, nodes_of, predictions, reloaded
from tests.support.budgets import budget
from tests.support.comparing import assert_same_tree, mixed_table

SIZE = pl.Enum(["tiny", "small", "middling", "large", "huge"])
# Small and huge are alike, so a subset would part them from the others at once. None is middling.
SIZES = pl.DataFrame(
    {
        "size": pl.Series(["tiny", "small", "small", "large", "large", "huge", None] * 3, dtype=SIZE),
        "y": [0, 1, 1, 0, 0, 1, 1] * 3,
    }
)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", LEARNERS)
def test_excluding_equals_choosing_the_rest(name):
    rows = mixed_table(16).select("real", "count", "level", "flag", y=(pl.col("y") == "yes").cast(pl.Int8))
    expected = fit(name, rows, features=["count", "flag"])
    assert_same_tree(fit(name, rows, exclude=["real", "level"]), expected)
    assert_same_tree(fit(name, rows, features=cs.exclude("real"), exclude=cs.string()), expected)


def test_plans_take_both_roles():
    rows = SIZES.with_columns(leak="y")
    scores = pltree.score_features(rows, "y", exclude="leak", ordinal="size").collect()
    by_number = pltree.score_features(SIZES.with_columns(pl.col("size").to_physical()), "y").collect()
    assert scores.equals(by_number)
    listed = pltree.CART().candidate_splits(rows, "y", exclude="leak", ordinal="size").collect()
    assert set(listed["threshold"]) == {0.5, 2.0, 3.5, float("inf")}


def test_an_ordinal_is_cut_in_its_declared_order_and_lists_every_label():
    tree = pltree.CART(max_depth=2).fit(SIZES.drop_nulls(), "y", ordinal="size")
    conditions = ["size <= tiny", "size > tiny or missing", "size <= middling", "size > middling or missing"]
    assert nodes_of(tree)["condition"].to_list()[1:] == conditions
    assert nodes_of(tree)["categories"].to_list()[3:] == [["tiny", "small", "middling"], ["large", "huge"]]


def test_one_cut_through_many_ordered_labels_is_not_taken_for_chance():
    labels = [f"L{index:03}" for index in range(400)]
    rows = pl.select(x=pl.Series(labels * 2, dtype=pl.Enum(labels)))
    rows = rows.with_columns(y=(pl.col("x") < "L200") ^ (pl.row_index() % 7 == 0))
    assert nodes_of(pltree.CART(max_depth=1).fit(rows, "y", ordinal="x"))["condition"][1] == "x <= L199"


@pytest.mark.parametrize(
    "learner", [pltree.CART(), pltree.CARTRegressor(), pltree.C45(prune=False)], ids=type
)
def test_an_ordinal_predicts_as_its_positions_do(learner, tmp_path):
    def as_numbers(rows):
        return rows.with_columns(pl.col("size").to_physical())

    new = pl.Series("size", [*SIZE.categories, None], dtype=SIZE).to_frame()
    expected = predictions(learner.fit(as_numbers(SIZES), "y"), as_numbers(new))
    SIZES.write_parquet(tmp_path / "sizes.parquet")
    with budget("disk", shard_rows=12):
        tree = reloaded(learner.fit(tmp_path / "sizes.parquet", "y", ordinal=cs.enum()), tmp_path)
    assert_same_tree(tree, learner.fit(SIZES, "y", ordinal="size"))
    assert predictions(tree, new) == predictions(tree, new.cast(pl.String)) == expected
    if not isinstance(learner, pltree.C45):
        assert [row[0] for row in duckdb.sql(f"SELECT {tree.to_sql()} FROM new").fetchall()] == expected


@pytest.mark.parametrize("name", ["CHAID", "ID3", "ID5R"])
def test_learners_that_make_no_cuts_are_unchanged_by_ordinal(name):
    assert_same_tree(fit(name, SIZES, ordinal="size"), fit(name, SIZES))


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"exclude": "sise"}, "'sise'.*Did you mean 'size'"),
        ({"exclude": ["size", "text"]}, "exclude= leaves none"),
        ({"ordinal": "text"}, "takes Enum columns.*'text' has type String"),
        ({"ordinal": "size", "categorical": "size"}, "Both ordinal= and categorical="),
    ],
)
def test_mistakes_are_named(roles, message):
    with pytest.raises(pltree.PltreeError, match=message):
        pltree.CART().fit(SIZES.with_columns(text=pl.lit("a")), "y", **roles)
