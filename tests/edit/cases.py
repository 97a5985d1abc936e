"""Trees of every learner on one table, and the check that every steered tree must pass."""

from functools import cache

import polars as pl

import pltree
from pltree.model.storage.agreement import check_derived
from pltree.model.storage.tree_checks import check_trees
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TABLE = mixed_table(240, seed=5).with_columns(rate=pl.col("grade") / pl.col("w"))
LABELS = ["level", "flag", "count"]
CASES = {
    "cart": (pltree.CART(max_depth=4, category_penalty=1.0), "y", {}),
    "balanced": (
        pltree.CART(max_depth=3, criterion="entropy", class_weight="balanced", min_samples_leaf=0.04),
        "grade",
        {"weight": "w"},
    ),
    "class_weight": (pltree.CART(max_leaf_nodes=9, class_weight={0: 0, 2: 3.5}), "grade", {}),
    "regressor": (pltree.CARTRegressor(max_depth=5, ccp_alpha=0.02), "score", {"weight": "w"}),
    "binned": (pltree.CARTRegressor(max_depth=4, max_bins=8, min_impurity_decrease=0.02), "score", {}),
    "poisson": (pltree.CARTRegressor(criterion="poisson", max_depth=3), "rate", {"weight": "w"}),
    "id3": (pltree.ID3(max_depth=2), "y", {"features": LABELS[:2]}),
    "chaid": (pltree.CHAID(min_samples_split=20, min_samples_leaf=8, alpha_split=0.5), "y", {}),
    "c45": (pltree.C45(min_samples_leaf=5), "y", {"weight": "w"}),
    "c50": (pltree.C50(min_samples_leaf=5, costs={(0, 1): 3}), "grade", {"weight": "w"}),
}
GROWING_ON = [name for name in CASES if name not in ("c45", "c50")]


def fit(name, data=TABLE, **more):
    learner, target, options = CASES[name]
    return learner.fit(data, target, **({"features": ORDERED_AND_NOMINAL} | options | more))


fitted = cache(fit)


def weight_of(name):
    return CASES[name][2].get("weight")


def valid(tree):
    """The tree, once it has passed what `load` checks."""
    check_trees(tree._model)
    check_derived([tree._model])
    return tree


def top_of(tree, depth):
    return tree.prune(pl.col("depth") >= depth)
