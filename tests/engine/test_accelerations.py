"""Every acceleration gives the plain plan's tree."""

import random
from contextlib import ExitStack
from functools import cache
from unittest import mock

import polars as pl
import pytest

import pltree
from pltree.engine.accelerations import dense_counting, subtraction
from pltree.engine.accelerations.bins import refinement
from pltree.engine.accelerations.sorted_lists import lists
from pltree.runtime.budget import ACCELERATIONS
from tests.oracles.cart_sweep import check_tree
from tests.support.budgets import COUNTING, budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

TABLE = mixed_table(400).with_columns(many=(pl.col("count") % 14).cast(pl.String))
FEATURES, LABELS = [*ORDERED_AND_NOMINAL, "many"], ["level", "flag", "many"]
FITS = {
    "CART": (pltree.CART(max_depth=4), "y", FEATURES),
    "CART, classes": (pltree.CART(max_depth=3, min_samples_leaf=3), "grade", FEATURES),
    "CART, entropy": (pltree.CART(max_depth=3, criterion="entropy"), "grade", FEATURES),
    "CARTRegressor": (pltree.CARTRegressor(max_depth=4), "score", FEATURES),
    "C45": (pltree.C45(max_depth=3, confidence=0.5, prune=False), "grade", FEATURES),
    "CHAID": (pltree.CHAID(max_depth=3, min_samples_split=20, min_samples_leaf=5), "y", FEATURES),
    **{name: (getattr(pltree, name)(), "y", LABELS) for name in ("ID3", "CLS", "ID4", "ID5R")},
}
# What each acceleration calls, so that a test can tell that it ran.
STEPS = {
    "subtraction": (subtraction.Subtraction, "_subtract"),
    "bins": (refinement.Refinement, "_open"),
    "sorted_lists": (lists.Partition, "apply"),
}


def fit(name, weight, accelerations):
    learner, target, features = FITS[name]
    with budget("fine", accelerations=frozenset(accelerations), codes=32), ExitStack() as patches:
        spies = {
            each: patches.enter_context(mock.patch.object(*step, autospec=True, side_effect=getattr(*step)))
            for each, step in STEPS.items()
        }
        tree = learner.fit(TABLE, target, features=features, weight=weight)
    return tree, {each for each, spy in spies.items() if spy.called}


@cache
def plain_tree(name, weight):
    tree, used = fit(name, weight, [])
    assert not used
    return tree


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "switched_on", [["bins"], ["bins", "subtraction"], ["sorted_lists"], sorted(ACCELERATIONS)], ids="+".join
)
@pytest.mark.parametrize("name", FITS)
def test_each_acceleration_alone_and_all_together_give_the_plans_tree(name, switched_on, weight):
    tree, used = fit(name, weight, switched_on)
    assert tree.n_leaves > 4
    assert_same_tree(tree, plain_tree(name, weight))
    assert used <= set(switched_on)
    if name.startswith("CART") and len(switched_on) < len(ACCELERATIONS):
        assert used == set(switched_on)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("sizes", ["coarse", "few_counts"])
@pytest.mark.parametrize(
    "learner", [pltree.C45(max_depth=2, prune=False), pltree.CART(max_depth=2)], ids=["C45", "CART"]
)
def test_a_feature_with_a_code_for_each_value_competes_with_those_in_quantiles(learner, sizes):
    table = TABLE.with_columns(few=pl.col("grade") // 2)
    with budget(sizes, shard_rows=200):
        tree = learner.fit(table, "grade", features=["real", "few"])
    assert tree.nodes["feature"][0].as_py() == "few"
    assert_same_tree(tree, learner.fit(table, "grade", features=["real", "few"]))


def long_table(seed):
    """Values that are mostly distinct, tied, heavy-tailed and missing, with a weak signal."""
    rng, rows = random.Random(seed), []
    for _ in range(8_000):
        row = {"real": rng.gauss(0, 1), "tail": rng.paretovariate(0.8), "whole": rng.randrange(3000)}
        row["spike"] = 0.0 if rng.random() < 0.6 else rng.random()
        score = 0.4 * row["real"] + (row["tail"] > 40) + 0.2 * (row["whole"] % 1000 > 500) + rng.gauss(0, 1)
        row |= {name: None for name in ("real", "whole") if rng.random() < 0.1}
        targets = {"y": int(score > 1), "grade": min(3, max(0, round(score))), "score": score}
        rows.append(row | targets | {"w": rng.choice([0.25, 1.0, 3.0])})
    return rows


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(
    ("criterion", "target", "weight"),
    [
        ("gini", "y", None),
        ("gini", "grade", "w"),
        ("entropy", "grade", None),
        ("squared_error", "score", "w"),
    ],
)
def test_thousands_of_rows_with_bins_of_their_real_size_split_as_the_oracle_does(criterion, target, weight):
    rows, features = long_table(len(criterion)), ["real", "tail", "whole", "spike"]
    learner = (pltree.CARTRegressor if target == "score" else pltree.CART)(criterion=criterion, max_depth=3)
    table = pl.DataFrame(rows)
    spy = mock.patch.object(refinement, "count_values_in", wraps=refinement.count_values_in)
    with budget("default", few_rows=0, whole_values=0, accelerations=COUNTING), spy as opened:
        tree = learner.fit(table, target, features=features, weight=weight)
    assert opened.called
    check_tree(
        tree, [row | {"y": row[target], "w": row["w"] if weight else 1.0} for row in rows], criterion, 3
    )
    assert_same_tree(learner.fit(table, target, features=features, weight=weight), tree)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_regression_tree_is_the_same_to_the_last_bit(weight, offset):
    table, learner = (
        TABLE.with_columns(pl.col("score") + offset, pl.col("w") / 7),
        pltree.CARTRegressor(max_depth=4),
    )
    expected = learner.fit(table, "score", features=FEATURES, weight=weight).nodes
    for seed, (sizes, more) in enumerate(
        [
            ("default", {}),
            ("plan", {}),
            ("sharded", {"shard_rows": 140, "threads": 3}),
            ("disk_then_lists", {"shard_rows": 200, "threads": 1}),
        ]
    ):
        with budget(sizes, **more):
            shuffled = table.sample(fraction=1, shuffle=True, seed=seed)
            assert learner.fit(shuffled, "score", features=FEATURES, weight=weight).nodes.equals(expected)


@pytest.mark.parametrize("has_sums", [True, False])
@pytest.mark.parametrize(
    ("rows", "span"), [(10, 3), (50_000, 255), (50_000, 4097), (300_000, 2**15), (9000, 2**20)]
)
def test_counting_by_key_equals_group_by(rows, span, has_sums):
    row = pl.int_range(rows, eager=True)
    columns = {"key": (row * row * 31 % span + 2**31).cast(pl.UInt32)} | (
        {"s": (row % 3 - 1) * (2**44 + 1)} if has_sums else {}
    )
    keys, *sums = columns
    expected = pl.DataFrame(columns).group_by("key").agg(pl.len(), *map(pl.sum, sums)).sort("key")
    found = dense_counting.count_by_key(columns[keys], {name: columns[name] for name in sums})
    assert found.sort("key").rows() == expected.rows()


@pytest.mark.parametrize("sizes", ["default", "plan", "fine", "disk"])
@pytest.mark.parametrize("learner", [pltree.C45(), pltree.C50(), pltree.CART()], ids=type)
def test_a_depth_with_no_admissible_cut_ends_the_tree(learner, sizes):
    with budget(sizes):
        tree = learner.fit(pl.DataFrame({"x": [1, 1, 1, 1], "y": list("abab")}), "y")
    assert tree.n_leaves == 1
