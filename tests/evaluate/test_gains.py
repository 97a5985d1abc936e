"""The gains table and the population stability index, against cases worked by hand and plain counting."""

import math
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.support.all_learners import reloaded
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table
from tests.support.datasets import ROOT

TRAINING, HELD_OUT = mixed_table(200), mixed_table(300, seed=1)
gains = pltree.Tree.gains


def segments(**counts):
    """For each value of `x`, so many bad rows and so many good ones."""
    rows = [(x, y) for x, (bad, good) in counts.items() for y in ["bad"] * bad + ["good"] * good]
    return pl.DataFrame(rows, schema=["x", "y"], orient="row")


@pytest.fixture(scope="module")
def tree():
    return pltree.ID3().fit(segments(a=(1, 9), b=(3, 1), c=(1, 5)), "y")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("pltree.io.opening.batch_rows", lambda _: 120)


def test_training_gains_worked_by_hand(tree):
    expected = {
        "leaf_id": [2, 3, 1],
        "rule": ["x = b", "x = c", "x = a"],
        "n_rows": [4, 6, 10],
        "rate": [3 / 4, 1 / 6, 1 / 10],
        "lift": [3, 2 / 3, 0.4],
        "woe": [math.log(9), math.log(3 / 5), math.log(1 / 3)],
        "cumulative_share": [0.2, 0.5, 1],
        "cumulative_captured": [0.6, 0.8, 1],
        "information_value": [8 / 15 * math.log(9), 2 / 15 * math.log(5 / 3), 6 / 15 * math.log(3)],
    }
    assert_frame_equal(gains(tree, positive="bad"), pl.DataFrame(expected, strict=False))


def test_new_rows_keep_the_order_of_training_and_are_all_accounted_for(tree):
    table = gains(tree, segments(a=(2, 0), b=(0, 4), new=(2, 2)), positive="bad")
    assert table.drop("leaf_id", "woe", "information_value").rows() == [
        ("x = b", 4, 0, 0, 0.4, 0),
        ("x not in {a, b, c} or missing", 4, 0.5, 1.25, 0.8, 0.5),
        ("x = c", 0, None, None, 0.8, 0.5),
        ("x = a", 2, 1, 2.5, 1, 1),
    ]
    assert table["woe"].to_list() == [-math.inf, pytest.approx(math.log(1.5)), None, math.inf]


@pytest.mark.parametrize(
    "rows", [segments(a=(2, 1), b=(1, 4), c=(1, 1), new=(0, 2)), segments(new=(1, 2))], ids=["some", "all"]
)
def test_training_rows_that_stopped_are_counted_too(tree, rows):
    refitted = tree.refit(rows)
    assert gains(refitted, positive="bad")["n_rows"].sum() == len(rows)
    assert_frame_equal(gains(refitted, positive="bad"), gains(refitted, rows, positive="bad"))


def test_rows_that_id4_forgot_are_not_taken_to_have_stopped():
    growing = pltree.ID4().start("y", features=["flag", "level"])
    for rows in HELD_OUT.iter_slices(10):
        growing.update(rows)
    table = gains(growing.tree, positive="yes")
    assert len(table) == growing.tree.n_leaves and table["n_rows"].sum() < len(HELD_OUT)


def test_without_a_positive_row_nothing_is_captured(tree):
    table = gains(tree, segments(a=(0, 1), b=(0, 1), c=(0, 2)), positive="bad")
    assert table["rate", "lift", "woe", "cumulative_captured"].rows() == [(0, None, None, None)] * 3


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("learner", [pltree.CART(max_depth=4), pltree.C45(), pltree.C50()], ids=repr)
def test_each_row_of_the_table_tells_of_the_rows_that_end_there(learner, weight):
    tree = learner.fit(TRAINING, "grade", features=ORDERED_AND_NOMINAL)
    rows = HELD_OUT.with_columns(tree.leaf_id(), w=pl.col("w") if weight else 1.0)
    table = gains(tree, rows, positive=2, weight=weight)
    seen = found = 0
    for leaf in table.filter(pl.col("n_rows") > 0).to_dicts():
        here = rows.filter(leaf_id=leaf["leaf_id"])
        size, positives = here["w"].sum(), here.filter(grade=2)["w"].sum()
        seen, found = seen + size / rows["w"].sum(), found + positives / rows.filter(grade=2)["w"].sum()
        measures = leaf["n_rows"], leaf["rate"], leaf["cumulative_share"], leaf["cumulative_captured"]
        assert measures == pytest.approx((len(here), positives / size, seen, found))
    assert table["n_rows"].sum() == len(rows)

    trained = gains(tree, positive=2)
    assert len(trained) == tree.n_leaves and trained["n_rows"].sum() == len(TRAINING)
    assert trained["rate"].drop_nulls().round(10).is_sorted(descending=True)
    assert table.filter(pl.col("leaf_id").is_in(trained["leaf_id"].implode()))["rule"].equals(trained["rule"])


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 7.0, 2: 0.5}], ids=str)
def test_without_data_it_is_the_table_of_the_training_rows(class_weight):
    learner = pltree.CART(max_depth=4, class_weight=class_weight)
    tree = learner.fit(TRAINING, "grade", features=ORDERED_AND_NOMINAL, weight="w")
    expected = gains(tree, TRAINING, positive=2, weight="w")
    assert_frame_equal(gains(tree, positive=2), expected)
    assert_frame_equal(gains(tree.shrink(50), positive=2), expected)
    assert tree.node_stats(TRAINING, weight="w")["psi"].sum() == pytest.approx(0, abs=1e-12)


def test_a_tree_of_one_leaf_and_an_empty_leaf(tree):
    assert gains(tree.prune_loss(100), positive="bad").rows() == [(0, "true", 20, 0.25, 1, 0, 1, 1, 0)]
    rows = pl.concat(
        [
            segments(a=(8, 0), b=(0, 4)).with_columns(z=pl.lit("p")),
            segments(a=(0, 30), b=(0, 20), c=(0, 5)).with_columns(z=pl.lit("q")),
        ]
    )
    table = gains(pltree.C45(prune=False).fit(rows, "y"), positive="bad")
    assert table["n_rows", "rate"].rows() == [(8, 1), (0, None), (55, 0), (4, 0)]


def test_class_weights_are_undone_in_a_file_that_lacks_the_factors():
    old = pltree.load(ROOT / "tests" / "saved" / "cart.parquet")
    assert old.learner.class_weight == {"high": 2}
    table, nodes = gains(old, positive="high"), pl.DataFrame(old.nodes).filter("is_leaf")
    positives = (nodes["weight"] - nodes["n_rows"]).sum()  # Each of those rows weighs one more than others.
    assert (table["rate"] * table["n_rows"]).sum() == pytest.approx(positives)


def test_balanced_classes_with_no_factors_need_data(tmp_path):
    rows = segments(a=(8, 2), b=(1, 30))
    forest = pltree.RandomForest(n_estimators=1, bootstrap=False, class_weight="balanced").fit(rows, "y")
    member = reloaded(forest, tmp_path).members[0]
    assert gains(member, positive="bad")["rate"].to_list() == pytest.approx([8 / 10, 1 / 31])
    old = pltree.Tree(replace(member._model, info=replace(member._model.info, class_factors=None)))
    with pytest.raises(pltree.OptionError, match="Pass data"):
        gains(old, positive="bad")


def test_what_has_no_gains_says_why(tree):
    with pytest.raises(pltree.OptionError, match="They are 'bad', 'good'"):
        gains(tree, positive=None)
    with pytest.raises(pltree.OptionError, match="need data"):
        gains(tree, positive="bad", weight="w")
    with pytest.raises(pltree.DataError, match="no row has a 'y'"):
        gains(tree, segments(a=(1, 1)).clear(), positive="bad")
    with pytest.raises(pltree.SchemaError, match="target 'y' is not in the data"):
        gains(tree, segments(a=(1, 1)).drop("y"), positive="bad")
    with pytest.raises(pltree.OptionError, match="predicts a number"):
        gains(pltree.CARTRegressor(max_depth=1).fit(TRAINING, "score"), positive=1)


def term(now, then):
    return (now - then) * math.log(now / then)


def test_stability_worked_by_hand(tree):
    rows = pl.DataFrame({"x": list("aabc"), "w": [1, 1, 5, 3]})
    expected = [None, term(0.2, 0.5), term(0.5, 0.2), 0]
    assert tree.node_stats(rows, weight="w")["psi"].to_list() == pytest.approx(expected)
    assert tree.node_stats(rows.clear())["psi"].to_list() == [None] * 4
    assert tree.prune_loss(100).node_stats(rows)["psi"].to_list() == [0]


def test_an_empty_group_counts_as_half_a_row_and_rows_that_stop_are_a_group(tree):
    rows = pl.DataFrame({"x": ["a"] * 5 + ["b"] * 2 + ["new"] * 3})
    expected = [term(0.3, 0.5 / 20), 0, 0, term(0.5 / 10, 0.3)]
    assert tree.node_stats(rows)["psi"].to_list() == pytest.approx(expected)
    assert tree.node_stats(rows[:1])["psi"].to_list() == pytest.approx([None, term(1, 0.5), 0, 0])


def test_a_tree_that_blends_has_terms_only_at_its_leaves():
    stats = pltree.C45().fit(TRAINING, "y", features=ORDERED_AND_NOMINAL).node_stats(HELD_OUT)
    leaves = stats.filter("is_leaf", pl.col("share") > 0)
    assert stats["psi"].is_not_null().equals(stats["is_leaf"])
    assert leaves["psi"].to_list() == pytest.approx(list(map(term, *leaves["share", "training_share"])))
