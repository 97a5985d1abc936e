"""The Poisson criterion, beside scikit-learn and brute force."""

import math
import random
from itertools import permutations

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import mean_poisson_deviance
from sklearn.tree import DecisionTreeRegressor

import pltree
from pltree.engine.objectives.poisson import Poisson
from pltree.runtime.fixed_point import ONE, to_fixed_point, weight_in_fixed_point
from tests.engine.test_exactness import SCHEMA, check_every_node, tables
from tests.oracles import cart as oracle
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.bounds import bounds_of_counts
from tests.support.budgets import BUDGETS, COUNTING, budget
from tests.support.comparing import assert_same_tree


def claims(rows, seed=0, rate=0.7):
    """`y` is a rate of events over the exposure `w`. No two weights are equal, so that cuts do not tie."""
    rng, table = random.Random(seed), []
    for _ in range(rows):
        age, power, w = rng.randrange(10**6), rng.randrange(10**6), rng.uniform(0.2, 2)
        left, events = w * rate * math.exp(1 - age / 5e5 + (power > 7e5)), 0
        while (left := left - rng.expovariate(1)) > 0:
            events += 1
        table.append({"age": age, "power": power, "w": w, "y": events / w})
    return pl.DataFrame(table)


CLAIMS = claims(500)


def learner(**options):
    return pltree.CARTRegressor(criterion="poisson", **{"category_penalty": 0} | options)


def peer(table, weight, **options):
    tree = DecisionTreeRegressor(criterion="poisson", random_state=0, **options)
    return tree.fit(table["age", "power"].to_numpy(), table["y"], None if weight is None else table[weight])


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "options",
    [{"max_depth": 4}, {"max_leaf_nodes": 9}, {"min_impurity_decrease": 0.008}, {"ccp_alpha": 0.012}],
    ids=str,
)
def test_trees_equal_scikit_learns(options, weight):
    options = options | {"min_samples_leaf": 8}
    tree = learner(**options).fit(CLAIMS, "y", features=["age", "power"], weight=weight)
    theirs = peer(CLAIMS, weight, **options)
    assert tree.n_leaves == theirs.get_n_leaves() > 3
    assert predictions(tree, CLAIMS) == pytest.approx(theirs.predict(CLAIMS["age", "power"].to_numpy()))
    assert sorted(nodes_of(tree)["impurity"]) == pytest.approx(sorted(theirs.tree_.impurity), rel=1e-9)
    assert sorted(tree.feature_importance()["importance"]) == pytest.approx(
        sorted(theirs.feature_importances_)
    )


@pytest.mark.parametrize("rate", [0.02, 30])
def test_bins_at_their_real_sizes_lose_nothing(rate):
    table = claims(6_000, rate=rate)
    with budget("default", few_rows=0, accelerations=COUNTING):
        tree = learner(max_depth=3, min_samples_leaf=20).fit(table, "y", weight="w")
    theirs = peer(table, "w", max_depth=3, min_samples_leaf=20)
    assert predictions(tree, table) == pytest.approx(theirs.predict(table["age", "power"].to_numpy()))


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("sizes", BUDGETS)
@settings(max_examples=settings().max_examples // 10)
@given(rows=tables("poisson"), least_rows=st.sampled_from([1, 3]))
def test_every_node_is_split_as_brute_force_splits_it(sizes, rows, least_rows):
    rows[0]["y"] += 1
    with budget(sizes):
        tree = learner(max_depth=3, min_samples_leaf=least_rows).fit(
            pl.DataFrame(rows, SCHEMA | {"y": pl.Float64}), "y", weight="w"
        )
    check_every_node(tree, rows, "poisson", least_rows, 3)


ROW = st.fixed_dictionaries({"y": st.sampled_from([0, 0, 1, 5, 6]), "w": st.sampled_from([1.0, 0.25, 9.0])})


@settings(max_examples=3 * settings().max_examples)
@given(bins=st.lists(st.lists(ROW, min_size=1, max_size=3), min_size=2, max_size=6))
def test_no_order_of_a_bins_rows_has_a_cut_above_its_bound(bins):
    rows = [row | {"value": place} for place, own in enumerate(bins) for row in own]
    if len({row["y"] for row in rows}) == 1:
        return
    table, cost, mean = pl.DataFrame(rows), oracle.cost(rows, "poisson"), float(oracle.mean(rows))
    share = table["w"] / table["w"].sum()
    sums = {name: to_fixed_point(each) for name, each in Poisson().moments(share, table["y"] / mean)}
    counts = table.select("value", n=1, w=weight_in_fixed_point(share), **sums).group_by("value").sum()
    node_cost = ONE * cost / table["w"].sum() / mean
    for place, bound in enumerate(bounds_of_counts(counts.sort("value"), Poisson(), ONE, node_cost)):
        before, after = [row for row in rows if row["value"] < place], [r for r in rows if r["value"] > place]
        for order in permutations(bins[place]):
            for taken in range(len(order) + 1):
                sides = [*before, *order[:taken]], [*order[taken:], *after]
                assert 1 - sum(oracle.cost(side, "poisson") for side in sides if side) / cost <= bound + 1e-10


def test_no_child_has_a_sum_of_zero():
    table = pl.DataFrame({"x": range(6), "kind": list("aaabbc"), "y": [0, 0, 0, 4, 0, 2]})
    found = learner().candidate_splits(table, "y").collect()
    assert found["feature", "threshold"].rows() == [("x", 3.5), ("x", 4.5), ("kind", None)]
    # The four rows on the left have a mean of 1, as have all six.
    last_row_alone = (4 * math.log(0.8) + 2 * math.log(2)) / 6
    assert found["gain"].to_list() == pytest.approx([0, last_row_alone, last_row_alone], abs=1e-12)
    assert predictions(learner().fit(table, "y"), table) == [0.8] * 5 + [2]


@pytest.mark.parametrize("factor", [1e-200, 3.0, 1e200])
def test_the_deviance_is_in_the_targets_own_unit(factor, tmp_path):
    plain = nodes_of(learner(max_depth=2).fit(CLAIMS, "y", weight="w"))
    tree = learner(max_depth=2).fit(CLAIMS.with_columns(pl.col("y") * factor), "y", weight="w")
    for name in "mean", "impurity", "gain":
        assert (nodes_of(tree)[name].drop_nulls() / factor).to_list() == pytest.approx(
            plain[name].drop_nulls()
        )
    assert_same_tree(reloaded(tree, tmp_path), tree)


@pytest.mark.parametrize(("values", "message"), [([1, -2.5], "holds -2.5"), ([0, 0], "is 0 in every row")])
def test_a_target_that_is_no_rate_is_refused(values, message):
    table = pl.DataFrame({"x": [1, 2], "y": values}, strict=False)
    with pytest.raises(pltree.DataError, match=message):
        learner().fit(table, "y")
    with pytest.raises(pl.exceptions.PolarsError, match="must be 0 or more"):
        learner().candidate_splits(table, "y").collect()


def test_cross_validation_scores_half_the_deviance():
    """With two times, the one fold learns from the first half and is tested on the second."""
    table = CLAIMS.with_columns(time=pl.row_index() // 250)
    options = {"features": ["age", "power"], "weight": "w"}
    chosen = pltree.fit_pruned(learner(max_depth=2), table, "y", folds=2, time="time", **options)
    first, second = table[:250], table[250:]
    for step, depth in (0, 2), (-1, 0):
        answers = predictions(learner(max_depth=depth).fit(first, "y", **options), second)
        expected = mean_poisson_deviance(second["y"], answers, sample_weight=second["w"]) / 2
        assert chosen.table["error"][step] == pytest.approx(expected)
    with pytest.raises(pltree.OptionError, match="None or 'poisson'"):
        pltree.fit_pruned(learner(), CLAIMS, "y", metric="squared_error")


def test_reduced_error_pruning_goes_by_the_deviance():
    """Squared error would keep this split. The deviance will not forgive 1 where 0.01 was predicted."""
    tree = learner().fit(pl.DataFrame({"x": [0, 1], "y": [0.01, 2.0]}), "y")
    assert tree.prune_reduced_error(pl.DataFrame({"x": [0, 1], "y": [1.0, 2.1]})).n_leaves == 1
    assert tree.prune_reduced_error(pl.DataFrame({"x": [0, 1], "y": [0.0, 2.1]})).n_leaves == 2


def test_node_stats_and_the_printed_tree_give_the_deviance():
    tree = learner(max_depth=2).fit(CLAIMS, "y", weight="w")
    impurity = nodes_of(tree)["impurity"]
    assert tree.node_stats(CLAIMS, weight="w")["impurity"].to_list() == pytest.approx(impurity.to_list())
    assert "(half the mean deviance)" in str(tree) and f"({impurity[0]:.3g})" in str(tree)


@pytest.mark.parametrize("sizes", ["default", "plan", "fine"])
def test_a_category_with_no_events_does_not_hide_the_cuts_of_another_feature(sizes):
    rows = pl.DataFrame({"x": [1, 2, 3, 4], "c": list("aabc"), "y": [9.0, 0, 0, 1]})
    with budget(sizes):
        tree = pltree.CARTRegressor(criterion="poisson").fit(rows, "y")
    assert tree.nodes["threshold"].to_pylist() == [1.5, None, None]
