"""`category_penalty`, and the warning for splits that win by chance."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import pltree
from tests.oracles import cart
from tests.support.all_learners import nodes_of
from tests.support.budgets import budget
from tests.support.comparing import assert_same_tree, mixed_table
from tests.support.datasets import public_set

TABLE = mixed_table(80).with_columns(
    few=pl.int_range(pl.len()).shuffle(1).mod(7).cast(pl.String),
    many=pl.int_range(pl.len()).shuffle(2).mod(23).cast(pl.String),
)
FEATURES = {"many": True, "few": True, "level": True, "count": False}
CASES = [("gini", "y"), ("entropy", "y"), ("gini", "grade"), ("entropy", "grade"), ("squared_error", "score")]


def learner_for(criterion, **options):
    kind = pltree.CARTRegressor if criterion == "squared_error" else pltree.CART
    return kind(criterion=criterion, category_penalty=0.7, **options)


def penalized_decreases(rows, criterion, classes):
    """Of every split, with its feature."""
    whole = Fraction(cart.cost(rows, criterion))
    weight = Fraction(sum(row["w"] for row in rows))
    heaviest = max(
        Fraction(sum(row["w"] for row in rows if row["y"] == y)) for y in {row["y"] for row in rows}
    )
    charged = min(whole, {"gini": heaviest, "entropy": weight}.get(criterion, whole))
    for after, name, _, _ in cart.all_splits(rows, FEATURES, criterion, 1, classes):
        n_categories = len(cart.categories_of(rows, name)) if FEATURES[name] else 2
        yield float(whole - after - Fraction(0.7) * (n_categories - 2) * charged / len(rows)), name


@pytest.mark.parametrize(("criterion", "target"), CASES)
def test_each_split_is_the_best_once_penalized(criterion, target):
    learner = learner_for(criterion, max_depth=2)
    tree = learner.fit(TABLE, target, features=list(FEATURES), weight="w")
    for node in nodes_of(tree).filter(~pl.col("is_leaf")).to_dicts():
        own = TABLE.filter(tree.node_filter(node["node_id"]))
        rows = own.select(*FEATURES, "w", y=target).to_dicts()
        decrease, feature = max(penalized_decreases(rows, criterion, tree.classes))
        assert (node["feature"], node["gain"]) == (feature, pytest.approx(decrease / TABLE["w"].sum()))
    listed = learner.candidate_splits(TABLE, target, features=list(FEATURES), weight="w").collect()
    assert listed["gain"].max() == pytest.approx(nodes_of(tree)["gain"][0])


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("sizes", ["plan", "coarse", "disk_then_lists"])
@pytest.mark.parametrize(("criterion", "target"), CASES)
def test_every_search_gives_one_tree(criterion, target, sizes):
    learner = learner_for(criterion, max_leaf_nodes=5)
    with budget(sizes, shard_rows=60):
        tree = learner.fit(TABLE, target, features=list(FEATURES))
    assert_same_tree(tree, learner.fit(TABLE, target, features=list(FEATURES)))


def test_a_split_that_earns_no_more_than_its_penalty_is_a_last_resort():
    """Four categories in four rows remove the whole cost, and are charged half of it for each unit."""
    rows = pl.DataFrame({"c": list("pqrs"), "x": [0, 1, 0, 1], "y": list("aabb")})
    roots = [nodes_of(pltree.CART(category_penalty=p).fit(rows, "y"))["feature"][0] for p in (1.9, 2, 50)]
    assert roots == ["c", "x", "x"]
    alone = pltree.CART(category_penalty=50).fit(rows.drop("x"), "y")
    assert (alone.n_leaves, nodes_of(alone)["gain"][0]) == (2, 0)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("sizes", ["default", "plan", "coarse"])
@pytest.mark.parametrize("target", ["y", "grade", "score"])
def test_a_fully_grown_tree_fits_its_rows(target, sizes):
    rows = TABLE.unique(["many", "few"], keep="first", maintain_order=True).head(40)
    learner = (pltree.CARTRegressor if target == "score" else pltree.CART)(category_penalty=9)
    with budget(sizes):
        tree = learner.fit(rows, target, features=["many", "few"])
    assert rows.select(tree.predict()).to_series().to_list() == rows[target].to_list()


def with_many_categories(signal):
    rng = np.random.default_rng(0)
    x, c = rng.normal(size=6000), rng.integers(600, size=6000)
    y = 0.3 * x + signal * (c % 2) + rng.normal(size=6000) > signal / 2
    return pl.DataFrame({"x": x, "c": c.astype(str), "y": y})


def test_a_useless_column_of_many_categories_is_kept_out_by_default():
    rows = with_many_categories(0)
    assert nodes_of(pltree.CART(max_depth=2, category_penalty=0).fit(rows, "y"))["feature"][0] == "c"
    assert set(nodes_of(pltree.CART(max_depth=2).fit(rows, "y"))["feature"]) == {"x", None}


@pytest.mark.parametrize("learner", [pltree.CART(max_depth=1), pltree.ID3()], ids=type)
def test_it_is_named_where_it_takes_the_splits_all_the_same(learner):
    with pytest.warns(pltree.PltreeWarning, match="'c'.*chance.*exclude="):
        learner.fit(with_many_categories(0).drop("x"), "y")


def test_pruning_takes_its_splits_before_the_real_ones():
    rows = with_many_categories(0).with_columns(pl.col("x") > 0)
    pruned = pltree.fit_pruned(pltree.CART(max_depth=3), rows, "y", folds=3)
    for tree in pltree.fit(rows, "y", max_depth=3), pruned.tree:
        assert set(nodes_of(tree)["feature"]) == {"x", None}


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_column_that_tells_many_classes_is_not_charged_more_than_two_branches_can_gain(criterion):
    rng = np.random.default_rng(0)
    c = rng.integers(300, size=1200)
    rows = pl.DataFrame({"c": c.astype(str), "x": rng.random(1200), "y": (c % 20).astype(str)})
    tree = pltree.CART(criterion=criterion).fit(rows, "y")
    assert (tree.n_leaves, set(nodes_of(tree)["feature"])) == (20, {"c", None})
    assert nodes_of(tree.refit(rows))["gain"].to_list() == pytest.approx(nodes_of(tree)["gain"].to_list())


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_noise_loses_to_a_weak_real_cut_among_many_uneven_classes(criterion):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(1500) < 0.2, 0, rng.integers(1, 26, size=1500))
    rows = pl.DataFrame(
        {
            "c": rng.integers(1000, size=1500).astype(str),
            "x": (y == 1) * (rng.random(1500) < 0.4),
            "y": y.astype(str),
        }
    )
    tree = pltree.CART(criterion=criterion, max_depth=1).fit(rows, "y", features=["c", "x"])
    assert nodes_of(tree)["feature"][0] == "x"


@pytest.mark.parametrize("unit", [1, 1.0001, 1e-6])
def test_a_table_of_counts_is_judged_by_its_cases_and_not_by_its_rows(unit):
    cells = [
        (f"c{c}", x, y, 700 if c % 2 == y else 300 + x) for c in range(50) for x in (0, 1) for y in (0, 1)
    ]
    rows = pl.DataFrame(cells, ["c", "x", "y", "w"], orient="row").with_columns(pl.col("w") * unit)
    for learner in [pltree.CART(max_depth=1), pltree.CART(max_depth=2, ccp_alpha=1e-3), pltree.C45()][
        : 2 + (unit >= 1)
    ]:
        assert nodes_of(learner.fit(rows, "y", weight="w"))["feature"][0] == "c"
    assert pltree.score_features(rows, "y", weight="w").collect()["feature"][0] == "c"


def test_uneven_weights_leave_more_to_chance_in_the_scores():
    rows = with_many_categories(0).with_columns(w=np.random.default_rng(1).lognormal(size=6000))
    assert pltree.score_features(rows, "y", weight="w").collect()["feature"][0] == "x"


def test_tail_numbers_do_not_take_the_splits_of_late_flights():
    rows = public_set("flights_late").drop("dep_time", "dep_delay").sample(fraction=1, shuffle=True, seed=0)
    tree = pltree.CART(max_depth=8).fit(rows[80_000:], "target")
    assert tree.evaluate(rows[:80_000]).auc > 0.69


def test_many_categories_that_matter_get_no_warning_and_survive_the_penalty():
    for penalty in 0, 1:
        tree = pltree.CART(max_depth=2, category_penalty=penalty).fit(with_many_categories(3), "y")
        assert nodes_of(tree)["feature"][0] == "c"
