"""A target or a weight that is an expression gives what the same column, added beforehand, gives."""

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.support.budgets import budget
from tests.support.comparing import assert_same_tree, mixed_table

TABLE = mixed_table(200).drop("y", "grade")
HIGH, DOUBLE = (pl.col("score") > 1).alias("high"), pl.col("w") * 2
ADDED = TABLE.with_columns(HIGH, DOUBLE).drop("score")
CART = pltree.CART(max_depth=2)


@pytest.fixture(scope="module")
def expected():
    return CART.fit(ADDED, "high", weight="w")


@pytest.mark.parametrize("form", ["frame", "plan", "parquet", "csv"])
def test_every_source(form, expected, tmp_path):
    data = {"frame": TABLE, "plan": TABLE.lazy()}.get(form, tmp_path / f"rows.{form}")
    if form in ("parquet", "csv"):
        getattr(TABLE, f"write_{form}")(data)
    with budget("disk" if form == "parquet" else "default", shard_rows=100):
        tree = CART.fit(data, HIGH, weight=DOUBLE)
    assert (tree.target, tree.features) == ("high", ["real", "count", "level", "flag"])
    assert_same_tree(tree, expected)


def test_what_an_expression_reads_is_a_feature_only_by_name():
    assert CART.fit(TABLE, HIGH, features=cs.float()).features == ["real", "w"]
    assert CART.fit(TABLE, HIGH, features=["score", "real"]).features == ["score", "real"]
    assert CART.fit(TABLE, "flag", weight=pl.lit(2)).features == TABLE.drop("flag").columns
    by_selector = pl.sum_horizontal(cs.starts_with("sc")) + pl.nth(4) > 2
    tree = CART.fit(TABLE, by_selector.alias("high"))
    assert tree.features == ["real", "count", "level", "flag"]
    assert_same_tree(tree, CART.fit(TABLE.with_columns(high=by_selector).drop("score", "w"), "high"))


def test_the_other_calls_that_fit():
    given, named = {"target": HIGH, "weight": DOUBLE}, {"target": "high", "weight": "w"}
    for call in CART.candidate_splits, pltree.score_features:
        assert_frame_equal(call(TABLE, **given), call(ADDED, **named))
    small = {"features": "real", "max_depth": 1}
    assert_same_tree(pltree.fit(TABLE, **given, **small), pltree.fit(ADDED, **named, **small))


@pytest.mark.parametrize(
    "use",
    [
        lambda tree, data, **roles: tree.evaluate(data, **roles).by_class,
        lambda tree, data, **roles: tree.gains(data, positive=True, **roles),
        lambda tree, data, **roles: tree.node_stats(data, **roles),
        lambda tree, data, **roles: pl.DataFrame(tree.refit(data, **roles).nodes),
        lambda tree, data, **roles: pl.DataFrame(tree.split(1, data, "flag", **roles).nodes),
        lambda tree, data, **roles: pl.DataFrame(tree.prune_reduced_error(data, **roles).nodes),
    ],
)
def test_a_model_takes_a_target_for_data_that_lacks_it(use, expected):
    wanted = use(expected, ADDED, weight="w")
    assert_frame_equal(use(expected, TABLE, target=HIGH, weight=DOUBLE), wanted)
    assert_frame_equal(use(expected, ADDED.rename({"high": "other"}), target="other", weight="w"), wanted)


def test_a_target_that_took_a_columns_name_is_never_mistaken_for_that_column(tmp_path):
    squared = pl.col("score") ** 2
    pltree.CARTRegressor(max_depth=1).fit(TABLE, squared).save(tmp_path / "tree.parquet")
    tree = pltree.load(tmp_path / "tree.parquet")
    with pytest.raises(pltree.OptionError, match="took the name of the column 'score'"):
        tree.evaluate(TABLE)
    assert (
        tree.evaluate(TABLE, target=squared).rmse
        == tree.evaluate(TABLE.with_columns(squared), target="score").rmse
    )


def test_a_weight_or_a_start_is_not_confused_with_the_targets_column():
    tree = pltree.CARTRegressor(max_depth=0).fit(TABLE, pl.col("w") * 10, weight="w")
    assert tree.nodes["weight"][0].as_py() == pytest.approx(TABLE["w"].sum())
    with pytest.raises(pltree.OptionError, match="splits on 'score'"):
        CART.fit(TABLE, HIGH, start=CART.fit(TABLE, HIGH, features=["score"]))


def test_a_refit_does_not_take_a_column_for_the_expression_that_read_it():
    assert CART.fit(TABLE, HIGH, weight=DOUBLE).refit(TABLE, target=HIGH).nodes["weight"][0].as_py() == 200


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (pl.col("score") > pl.col("score").mean(), "aggregates or reads other rows"),
        (pl.col("score").shift() > 0, "aggregates or reads other rows"),
        (pl.col("score").rank().over("flag") > 5, "aggregates or reads other rows"),
        (pl.col("real").drop_nulls() > 0, "aggregates or reads other rows"),
        (cs.float() > 0, "gives 3"),
        (pl.col("scor") > 0, "'scor'"),
    ],
)
def test_a_bad_expression_is_named(target, message):
    with pytest.raises(pltree.PltreeError, match=message):
        CART.fit(TABLE, target)


def test_data_that_lacks_an_expressions_column_is_told_of_the_target_option():
    rows = pl.DataFrame({"x": [1, 2, 3, 4], "delay": [0, 0, 20, 30]})
    tree = pltree.CART().fit(rows, (pl.col("delay") > 15).alias("late"))
    with pytest.raises(pltree.SchemaError, match=r"'late' is not in the data.*target= takes"):
        tree.evaluate(rows)
