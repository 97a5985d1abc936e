import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from pltree.edit.collapse import prune_where
from pltree.edit.cost_complexity import prune_cost_complexity, pruning_path
from pltree.edit.loss_pruning import prune_loss
from pltree.errors import OptionError
from pltree.learners.cart.best_first import keep_best_first
from tests.support.pruning_cases import build, from_counts, from_scikit_learn, paths, small_trees, subtrees

LOAN = [[(6, 0), (0, 3)], (0, 6)]
PEERS = [
    DecisionTreeClassifier(random_state=0, min_samples_leaf=3),
    DecisionTreeClassifier(random_state=0, min_samples_leaf=3, criterion="entropy"),
    DecisionTreeRegressor(random_state=0, min_samples_leaf=3),
]


def fitted(peer, **options):
    """Uneven weights leave no ties, which scikit-learn settles by rounding."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    y = x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=600)
    data = (
        x,
        y if isinstance(peer, DecisionTreeRegressor) else np.digitize(y, [-1, 1]),
        rng.uniform(1, 2, 600),
    )
    return clone(peer).set_params(**options).fit(*data), data


def n_leaves(model):
    return model.nodes["is_leaf"].sum()


def cheapest(model, costs):
    """By brute force, the leaves of the smallest subtree of least cost."""
    totals = [(sum(costs[leaf] for leaf in leaves), leaves) for leaves in subtrees(model)]
    least = min(total for total, _ in totals)
    return min((leaves for total, leaves in totals if total <= least + 1e-11), key=len)


def test_loan_collapses_all_at_once_under_loss_pruning():
    assert n_leaves(prune_loss(from_counts(LOAN), 7.2821)) == 3
    assert n_leaves(prune_loss(from_counts(LOAN), 7.2822)) == 1


def test_loan_path():
    expected = pl.DataFrame({"alpha": [0, 0.24], "impurity": [0, 0.48], "n_leaves": [3, 1]}, strict=False)
    assert_frame_equal(pruning_path(from_counts(LOAN)), expected)
    assert n_leaves(prune_cost_complexity(from_counts(LOAN), 0.24)) == 1
    assert n_leaves(prune_cost_complexity(from_counts(LOAN), 0.2399)) == 3


@given(small_trees, st.sampled_from([0, 0.05, 0.3, 1, 2, 4, 9]))
def test_loss_pruning_equals_brute_force(model, alpha):
    costs = [
        alpha - sum(cell["weight"] * math.log2(cell["weight"] / weight) for cell in cells)
        for weight, cells in model.nodes.select("weight", "class_counts").rows()
    ]
    assert paths(prune_loss(model, alpha)) == paths(model, cheapest(model, costs))


@given(small_trees)
def test_cost_complexity_equals_brute_force_at_and_between_the_alphas_of_the_path(model):
    risks = model.nodes["weight"] * model.nodes["impurity"] / model.nodes["weight"][0]
    path = pruning_path(model).unique("alpha", keep="last", maintain_order=True)
    assert path["n_leaves"][-1] == 1
    for alpha, impurity, leaves in path.rows():
        for tried in {alpha, alpha + 1e-7} - {0}:
            best = cheapest(model, (risks + tried).to_list())
            assert paths(prune_cost_complexity(model, tried)) == paths(model, best)
            assert (impurity, leaves) == (pytest.approx(risks[best].sum()), len(best))


@pytest.mark.parametrize("peer", PEERS)
def test_path_and_pruned_trees_equal_scikit_learns(peer):
    grown, data = fitted(peer)
    model, expected = from_scikit_learn(grown), grown.cost_complexity_pruning_path(*data)
    path = pruning_path(model)
    np.testing.assert_allclose(path["alpha"], expected.ccp_alphas, rtol=1e-9)
    np.testing.assert_allclose(path["impurity"], expected.impurities, rtol=1e-9)
    for alpha in expected.ccp_alphas[::9]:
        pruned = from_scikit_learn(fitted(peer, ccp_alpha=alpha)[0])
        assert_frame_equal(prune_cost_complexity(model, alpha).nodes, pruned.nodes)


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("limit", [2, 3, 11, 25])
def test_best_first_equals_scikit_learns_growth(peer, limit):
    kept = keep_best_first(from_scikit_learn(fitted(peer)[0]), limit)
    expected = from_scikit_learn(fitted(peer, max_leaf_nodes=limit)[0])
    assert paths(kept) == paths(expected)


def test_best_first_splits_the_older_leaf_when_gains_differ_only_by_rounding():
    model = from_counts([[(3, 0), (0, 1)], [(0, 3), (1, 0)]])
    gains = pl.Series("gain", [0.125, 0.1875, 0.1875 + 1e-15, None, None, None, None])
    model = type(model)(model.nodes.with_columns(gains), model.info)
    assert paths(keep_best_first(model, 3)) == paths(model, [2, 3, 4])
    assert paths(keep_best_first(model, 100)) == paths(model)


def test_tied_links_repeat_one_alpha():
    path = pruning_path(from_counts([[(30, 0), (0, 1)], [(0, 30), (1, 0)]]))
    assert path["n_leaves"].to_list() == [4, 3, 2, 1]
    assert path["alpha"][1] == path["alpha"][2] == pytest.approx(60 / 31 / 62)


def test_alpha_zero_removes_a_useless_split_only_under_loss_pruning():
    model = from_counts([(1, 2), (2, 4)])
    assert n_leaves(prune_loss(model, 0)) == 1
    assert n_leaves(prune_cost_complexity(model, 0)) == 2
    assert n_leaves(prune_cost_complexity(model, 1e-300)) == 1


def test_empty_leaves_count_as_leaves():
    model = from_counts([(2, 0), (0, 0), (0, 2)])
    assert pruning_path(model).rows() == [(0, 0, 3), (0.25, 0.5, 1)]
    assert [n_leaves(prune_loss(model, alpha)) for alpha in (1.9, 2)] == [3, 1]


def test_a_node_with_one_child_goes_with_that_child():
    model = from_counts([[[(2, 0), (0, 2)]], [(90, 0)]])
    assert pruning_path(model)["n_leaves"].to_list() == [3, 3, 1]
    assert prune_cost_complexity(model, math.inf).nodes.height == 1


def test_a_chain_deeper_than_the_recursion_limit():
    """Level d sheds a pure leaf of weight 1, which lowers the risk by (1200 - d) / 1201."""
    nodes = []
    for depth in range(1201):
        below = 1200 - depth
        link = {"depth": depth, "parent_id": 2 * depth - 2 if depth else None, "n_rows": 1, "prediction": 0.0}
        if depth:
            nodes.append(
                {**link, "node_id": 2 * depth - 1, "weight": 1, "impurity": 0.0, "upper": str(depth)}
            )
        inner = {"weight": below + 1, "impurity": below / 2, "feature": "x0", "gain": below / 1201}
        nodes.append({**link, **inner, "node_id": 2 * depth, "lower": str(depth) if depth else None})
    model = build(nodes, classes=0, impurity="squared_error")
    np.testing.assert_allclose(pruning_path(model)["alpha"], np.arange(1201) / 1201)
    assert n_leaves(prune_loss(model, 200.5)) == 1001
    assert n_leaves(keep_best_first(model, 1100)) == 1100


def test_prune_where_cuts_below_the_matching_nodes():
    model = from_counts(LOAN)
    pruned = prune_where(model, pl.col("n_rows") < 10)
    assert pruned.nodes.select("n_rows", "is_leaf", "feature").rows() == [
        (15, False, "x0"),
        (9, True, None),
        (6, True, None),
    ]
    assert n_leaves(prune_where(model, pl.lit(True))) == 1
    assert n_leaves(prune_where(model, pl.col("parent_id") > 5)) == 3  # Null at the root.


@pytest.mark.parametrize(
    ("where", "message"),
    [("n_rows < 5", "polars expression"), (pl.col("n_rows"), "gives Int64"), (pl.col("size") < 5, "n_rows")],
)
def test_a_bad_condition_is_refused(where, message):
    with pytest.raises(OptionError, match=message):
        prune_where(from_counts(LOAN), where)


@pytest.mark.parametrize("prune", [prune_loss, prune_cost_complexity])
@pytest.mark.parametrize("alpha", [-1, math.nan, "0.1", None, True])
def test_a_bad_alpha_is_refused(prune, alpha):
    with pytest.raises(OptionError, match="alpha"):
        prune(from_counts(LOAN), alpha)
