"""Sorted lists find each feature's best cut for two classes, though they take the entropy of few cuts."""

import math
import random

import polars as pl
import pytest

import pltree
from pltree.engine.accelerations.sorted_lists.two_classes import divergence_factors
from tests.support.budgets import budget
from tests.support.comparing import assert_same_tree


def divergence(q, p):
    return sum(a * math.log2(a / b) for a, b in [(q, p), (1 - q, 1 - p)] if a)


@pytest.mark.parametrize("share", [1e-6, 0.001, 0.05, 0.3, 0.5, 0.7, 0.999])
def test_the_factors_bound_the_divergence_tightly(share):
    least, most = (each.item() for each in divergence_factors(pl.Series([share])))
    others = [q for q in [1 - share, *(k / 500 for k in range(501))] if abs(q - share) > 1e-9]
    factors = [divergence(q, share) / (q - share) ** 2 for q in others]
    assert (min(factors), max(factors)) == pytest.approx((least, most), rel=1e-4)


def table(seed):
    """The seed decides how rare class 1 is, and whether there are missing values.

    A small pure segment competes with a broad weak effect, since entropy and squared error rank those apart.
    """
    rng, base, rows = random.Random(seed), [0.01, 0.1, 0.45, 0.9][seed % 4], []
    for _ in range(600):
        row = {"x": rng.random(), "skewed": rng.paretovariate(1), "few": rng.randrange(12)}
        rate = base * (row["x"] > 0.1) + 0.08 * (row["x"] > 0.6) + 0.8 * (row["skewed"] > 30)
        missing = {name: None for name in row if seed % 8 >= 4 and rng.random() < 0.1}
        rows.append(row | missing | {"w": rng.lognormvariate(0, 1.5), "y": rng.random() < rate})
    return pl.DataFrame(rows)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("weight", [None, "w"])
def test_the_tree_and_its_gains_are_those_of_the_plan(weight, seed):
    learner, fit = (
        pltree.C45(max_depth=4, prune=False),
        {"features": ["x", "skewed", "few"], "weight": weight},
    )
    with budget("plan"):
        expected = learner.fit(table(seed), "y", **fit)
    assert_same_tree(learner.fit(table(seed), "y", **fit), expected)
    assert expected.n_leaves > 1
