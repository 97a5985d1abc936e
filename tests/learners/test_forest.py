"""Random forests against CART, plain arithmetic over their trees, and the plain plan."""

from collections import Counter

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree import RandomForest, RandomForestRegressor
from pltree.engine.feature_sampling import FeatureSampler
from pltree.learners.forest.bootstrap import Bootstrap
from tests.support.all_learners import nodes_of, predictions
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

ROWS = mixed_table(160)
FITS = {
    "two classes": (RandomForest, pltree.CART, "y", {}),
    "four classes": (RandomForest, pltree.CART, "grade", {"criterion": "entropy", "class_weight": {0: 3.0}}),
    "a number": (RandomForestRegressor, pltree.CARTRegressor, "score", {"min_samples_leaf": 3}),
    "a count": (RandomForestRegressor, pltree.CARTRegressor, "grade", {"criterion": "poisson"}),
}

each_fit = pytest.mark.parametrize("name", FITS)


def fit(name, rows=ROWS, **options):
    kind, _, target, own = FITS[name]
    return kind(**own, **options).fit(rows, target, features=ORDERED_AND_NOMINAL, weight="w")


def cart(name, rows=ROWS, features=ORDERED_AND_NOMINAL, **options):
    _, kind, target, own = FITS[name]
    return kind(category_penalty=1, **own, **options).fit(rows, target, features=features, weight="w")


def draws(tree, n_rows=ROWS.height):
    return Bootstrap(n_rows, n_rows, True, 0).choice(tree)(pl.int_range(n_rows, eager=True))


def answers(model, rows=ROWS):
    return rows.select(model.predict() if model.classes is None else model.predict_proba().struct.unnest())


@each_fit
def test_one_tree_with_all_rows_and_features_is_cart(name):
    forest = fit(name, n_estimators=1, bootstrap=False, max_features=None, max_depth=4)
    tree = cart(name, max_depth=4)
    assert_same_tree(forest.members[0], tree)
    assert_frame_equal(answers(forest), answers(tree))
    assert forest.oob_score is None


def test_a_bootstrap_is_a_weight_for_each_row():
    forest = fit("a number", n_estimators=2, max_features=1.0, max_depth=4)
    for number, member in enumerate(forest.members):
        assert_same_tree(
            member, cart("a number", ROWS.with_columns(pl.col("w") * draws(number)), max_depth=4)
        )


def test_the_draws_are_poisson_and_unrelated():
    one, other = draws(0, 100_000), draws(1, 100_000)
    assert [(one == k).mean() for k in range(4)] == pytest.approx([0.368, 0.368, 0.184, 0.061], abs=0.005)
    related = pl.select(trees=pl.corr(one, other), rows=pl.corr(one.head(-1), one.tail(-1))).row(0)
    assert related == pytest.approx((0, 0), abs=0.01)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_max_samples_sets_the_size_of_the_draw(bootstrap):
    rows = pl.DataFrame({"x": range(4000), "y": [0, 1] * 2000})
    forest = RandomForest(n_estimators=1, max_depth=0, max_samples=0.25, bootstrap=bootstrap).fit(rows, "y")
    n_rows, weight = nodes_of(forest.members[0])["n_rows", "weight"].row(0)
    assert weight == pytest.approx(1000, abs=100)
    assert (n_rows < weight) == bootstrap


def test_each_root_takes_the_best_split_of_its_drawn_features():
    forest = fit("two classes", n_estimators=6, max_features=2, max_depth=1, bootstrap=False)
    drawing = FeatureSampler(4, 2, 0)
    drawn = drawing.drawn(pl.int_range(6, dtype=pl.UInt32, eager=True), drawing.root_seeds(range(6)))
    for member, own in zip(forest.members, drawn.partition_by("node"), strict=True):
        features = [ORDERED_AND_NOMINAL[each] for each in own["feature"]]
        assert_same_tree(member, cart("two classes", features=features, max_depth=1))
    assert len({member.nodes["feature"][0] for member in forest.members}) > 1


def test_a_node_whose_features_cannot_split_it_tries_the_others():
    rows = pl.DataFrame({"x": range(20), "y": [0, 0, 1, 1] * 5}).with_columns(a=1, b=pl.lit("b"), c=1.5)
    forest = RandomForest(n_estimators=3, max_features=1, bootstrap=False).fit(rows, "y")
    assert [tree.n_leaves for tree in forest.members] == [10] * 3


def test_copies_of_a_feature_share_its_splits():
    rows = ROWS.select("y", **dict.fromkeys("abcd", "real"))
    forest = RandomForest(n_estimators=20, max_features=3).fit(rows, "y")
    n_splits = Counter(dict(forest.feature_importance()["feature", "n_splits"].rows()))
    assert min(n_splits.values()) > 0.7 * max(n_splits.values())


@pytest.mark.sampled(one_in=2)
@each_fit
def test_every_way_of_searching_gives_one_forest(name):
    options = {
        "n_estimators": 2,
        "max_depth": 3,
        "max_features": 2,
        "max_bins": 9 if name == "a count" else None,
    }
    expected = fit(name, **options)
    for way, more in (
        ("plan", {}),
        ("fine", {"counts": 300}),
        ("disk_then_lists", {"shard_rows": 100, "list_bytes": 40_000}),
    ):
        with budget(way, **more):
            forest = fit(name, **options)
        for tree, wanted in zip(forest.members, expected.members, strict=True):
            assert_same_tree(tree, wanted)
        assert forest.oob_score == pytest.approx(expected.oob_score, rel=1e-12)


@pytest.mark.parametrize("name", ["four classes", "a number"])
def test_the_mean_and_the_out_of_bag_score_by_arithmetic(name):
    forest = fit(name, n_estimators=4, max_depth=3)
    each = [answers(tree) for tree in forest.members]
    assert_frame_equal(answers(forest), sum(each[1:], each[0]) / 4)
    left_out = [(draws(tree) == 0).cast(pl.Float64) for tree in range(4)]
    own = [frame * mask for frame, mask in zip(each, left_out, strict=True)]
    total, count = sum(own[1:], own[0]), sum(left_out)
    w = ROWS["w"] * (count > 0)
    if name == "a number":
        y, predicted = ROWS["score"], total.to_series() / count.clip(1)
        score = 1 - w.dot((predicted - y) ** 2) / w.dot((y - w.dot(y) / w.sum()) ** 2)
    else:
        score = (
            w.filter(pl.Series([row.index(max(row)) for row in total.rows()]) == ROWS["grade"]).sum()
            / w.sum()
        )
    assert forest.oob_score == pytest.approx(score)


def test_classes_are_balanced_by_all_the_rows():
    forest = RandomForest(n_estimators=1, max_depth=0, class_weight="balanced").fit(ROWS, "y")
    expected = (
        ROWS.with_columns(drawn=draws(0))
        .group_by("y")
        .agg(pl.mean("drawn") * ROWS.height / 2)
        .sort("y")["drawn"]
    )
    counts = nodes_of(forest.members[0])["class_counts"][0].struct["weight"]
    assert counts.to_list() == pytest.approx(expected.to_list())


def test_no_tree_of_a_tiny_table_is_empty():
    rows = pl.DataFrame({"x": [1.0], "y": [2.5]})
    assert predictions(RandomForestRegressor(n_estimators=20).fit(rows, "y"), rows) == [2.5]


def test_more_samples_than_rows_are_refused():
    with pytest.raises(pltree.OptionError, match="only 160 rows"):
        fit("two classes", max_samples=161)


def test_a_draw_whose_classes_all_weigh_0_is_explained():
    rows = pl.DataFrame({"x": range(12), "y": ["common"] * 11 + ["rare"]})
    with pytest.raises(pltree.DataError, match="class_weight is 0 for every class among the rows of a tree"):
        RandomForest(n_estimators=20, class_weight={"common": 0, "rare": 1}).fit(rows, "y")


def test_a_negative_count_is_refused():
    with pytest.raises(pltree.DataError, match="holds -2"):
        RandomForestRegressor(criterion="poisson").fit(pl.DataFrame({"x": [1, 2], "y": [1, -2]}), "y")


def test_cross_validation_is_refused():
    with pytest.raises(pltree.OptionError, match="RandomForest makes many trees, not one to prune"):
        pltree.fit_pruned(pltree.RandomForest(), pl.DataFrame({"x": [1, 2], "y": ["a", "b"]}), "y")
