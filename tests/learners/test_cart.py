"""CART beside scikit-learn, and its options."""

import math

import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pltree
from tests.support.budgets import COUNTING, budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table
from tests.support.datasets import DATA, REFERENCE, public_set

# No two weights are equal, so that weighted cuts do not tie.
NUMBERS = (
    mixed_table(600)
    .select(
        "y",
        "grade",
        "score",
        "real",
        other=pl.col("real").shuffle(1),
        w=pl.col("w") + pl.row_index().sin() / 3,
    )
    .drop_nulls()
)


def training_impurity(tree):
    leaves = pl.from_arrow(tree.nodes).filter("is_leaf")
    return (leaves["weight"] * leaves["impurity"]).sum() / leaves["weight"].sum()


def peer_impurity(table, target, features, weight=None, **options):
    kind = DecisionTreeRegressor if options.get("criterion") == "squared_error" else DecisionTreeClassifier
    # scikit-learn works in Float32 and passes over small gaps, so it is given each value's rank.
    ranks = table.select(pl.col(features).rank("dense")).to_numpy()
    weights = None if weight is None else table[weight].to_numpy()
    tree = kind(random_state=0, **options).fit(ranks, table[target].to_numpy(), weights).tree_
    leaves = tree.children_left < 0
    reached = tree.weighted_n_node_samples
    return (reached * tree.impurity)[leaves].sum() / reached[0], leaves.sum()


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("name", ["iris", "segment", "letter"])
def test_training_impurity_equals_scikit_learns(name, criterion):
    table = public_set(name)
    expected, _ = peer_impurity(
        table, "target", table.drop("target").columns, criterion=criterion, max_depth=4
    )
    tree = pltree.CART(criterion=criterion, max_depth=4).fit(table, "target")
    assert training_impurity(tree) == pytest.approx(expected, rel=1e-10)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("target", ["y", "grade", "score"])
def test_bins_and_bounds_at_their_real_sizes_lose_nothing(target):
    table = mixed_table(60_000).select("real", target, other=pl.col("real").shuffle(1).exp()).drop_nulls()
    criterion = "squared_error" if target == "score" else "gini"
    expected, _ = peer_impurity(table, target, ["real", "other"], criterion=criterion, max_depth=4)
    with budget(
        "default", few_rows=0, accelerations=COUNTING, whole_values=0, shard_rows=20_000, sample_rows=15_000
    ):
        tree = (pltree.CARTRegressor if target == "score" else pltree.CART)(max_depth=4).fit(table, target)
    assert training_impurity(tree) == pytest.approx(expected, rel=1e-10)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "options",
    [
        {"min_samples_split": 90},
        {"min_samples_split": 0.3},
        {"min_samples_leaf": 25},
        {"min_samples_leaf": 0.07},
        {"min_impurity_decrease": 0.004},
        {"max_leaf_nodes": 9},
        {"max_leaf_nodes": 9, "max_depth": 3},
        {"ccp_alpha": 0.008, "max_depth": 6},
    ],
    ids=str,
)
def test_stopping_options_mean_what_scikit_learns_do(options, weight):
    for learner, target in (pltree.CART(**options), "y"), (pltree.CARTRegressor(**options), "score"):
        tree = learner.fit(NUMBERS, target, features=["real", "other"], weight=weight)
        peer = peer_impurity(
            NUMBERS, target, ["real", "other"], weight, criterion=learner.criterion, **options
        )
        assert (training_impurity(tree), tree.n_leaves) == pytest.approx(peer, rel=1e-9)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0, 2: 0.5}])
def test_class_weights_mean_what_scikit_learns_do(class_weight):
    options = {"class_weight": class_weight, "max_depth": 3}
    tree = pltree.CART(**options).fit(NUMBERS, "grade", features=["real", "other"])
    expected, _ = peer_impurity(NUMBERS, "grade", ["real", "other"], **options)
    assert training_impurity(tree) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("target", ["y", "grade", "score"])
def test_shuffled_rows_give_the_same_tree(target):
    table = mixed_table(300).with_columns(twin="real")
    learner = (pltree.CARTRegressor if target == "score" else pltree.CART)(max_depth=5)
    features = [*ORDERED_AND_NOMINAL, "twin"]
    tree = learner.fit(table, target, features=features, weight="w")
    shuffled = table.sample(fraction=1, shuffle=True, seed=1)
    assert_same_tree(learner.fit(shuffled, target, features=features, weight="w"), tree)
    assert "twin" not in tree.nodes["feature"].to_pylist()


@pytest.mark.parametrize("sizes", ["default", "disk"])
def test_max_bins_cuts_between_that_many_bins_and_counts_rows_where_they_land(sizes):
    with budget(sizes, shard_rows=200, sample_rows=100):
        tree = pltree.CART(max_bins=8).fit(NUMBERS, "y", features=["real"])
    nodes = pl.from_arrow(tree.nodes)
    assert 4 <= nodes["threshold"].drop_nulls().n_unique() <= 7
    landed = NUMBERS.group_by(tree.leaf_id()).len().sort("leaf_id")
    assert landed.rows() == nodes.filter("is_leaf").select("node_id", "n_rows").rows()


def test_max_bins_beyond_the_number_of_values_is_exact():
    table = mixed_table(300)
    binned, exact = (
        pltree.CART(max_bins=n, max_depth=5).fit(table, "y", features=["count", "level"]) for n in (64, None)
    )
    assert_same_tree(binned, exact)


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": -1},
        {"max_depth": 2.5},
        {"criterion": "squared_error"},
        {"min_samples_split": 1},
        {"min_samples_leaf": 0},
        {"min_samples_leaf": 1.5},
        {"min_impurity_decrease": math.nan},
        {"max_leaf_nodes": 1},
        {"ccp_alpha": -1},
        {"max_bins": 1},
        {"class_weight": "even"},
        {"class_weight": {"a": -1}},
    ],
    ids=str,
)
def test_a_bad_option_is_named_when_the_learner_is_made(options):
    with pytest.raises(pltree.OptionError, match=next(iter(options))):
        pltree.CART(**options)


def test_loan_table():
    tree = pltree.CART().fit(DATA / "loan.parquet", "approved")
    inner = pl.from_arrow(tree.nodes).filter(~pl.col("is_leaf"))
    assert inner["feature"].to_list() == ["owns_house", "has_job"]
    assert inner["gain"].to_list() == pytest.approx([0.48 - 4 / 15, 4 / 15])


@pytest.mark.filterwarnings("ignore::pltree.PltreeWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in REFERENCE.glob("data/*.parquet")))
@pytest.mark.slow
def test_every_public_set_fits_as_it_is(name):
    table = public_set(name).head(20_000)
    regression = table["target"].dtype.is_numeric()
    learners = [pltree.CARTRegressor] if regression else [pltree.CART, pltree.C45, pltree.CHAID]
    for learner in learners:
        tree = learner(max_depth=3).fit(table, "target")
        assert tree.nodes["n_rows"][0].as_py() == table["target"].count()
        assert table.select(tree.predict()).to_series().count() == table.height
