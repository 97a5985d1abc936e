"""Bins give C4.5 and C5.0 the plain plan's tree, though they leave most cuts unscored and uncounted."""

import random
from decimal import Decimal
from unittest import mock

import polars as pl
import pytest

import pltree
from pltree.engine.accelerations.bins import cut_counting
from tests.support.budgets import budget
from tests.support.comparing import assert_same_tree

FEATURES = {
    "strong": lambda rng: rng.gauss(0, 1),
    "twin": lambda rng: rng.gauss(0, 1),
    "crowded": lambda rng: (
        round(rng.gauss(0, 1), 1) + rng.random() * 1e-6
    ),  # Most are too close to cut apart.
    "zeros": lambda rng: 0.0 if rng.random() < 0.6 else rng.expovariate(1),
    "whole": lambda rng: rng.randrange(400),
    "noise": lambda rng: rng.random(),
    "few": lambda rng: rng.randrange(3),
    "label": lambda rng: rng.choice("abc"),
}
SIZES = {"codes": 64, "bins": 8, "sample_rows": 300}


def table(seed, n_rows=700):
    """The seed also decides whether there are missing values, three classes, and a feature of 128 bits."""
    rng, rows = random.Random(seed), []
    for _ in range(n_rows):
        row = {name: draw(rng) for name, draw in FEATURES.items()}
        score = row["strong"] + row["twin"] + row["crowded"] + row["zeros"] + 3 * (row["whole"] > 390)
        score += (row["label"] == "a") + rng.gauss(0, 1)
        row["whole"] = Decimal(row["whole"]) if seed % 4 == 3 else row["whole"]
        missing = {name: None for name in row if seed % 2 and rng.random() < 0.1}
        rows.append(row | missing | {"y": (score > 1) + (seed % 3 == 2 and score > 2.5)})
    return pl.DataFrame(rows)


@pytest.mark.sampled(one_in=8)
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("learner", [pltree.C45(max_depth=3, prune=False), pltree.C50(max_depth=3)], ids=type)
def test_the_tree_and_its_gains_are_those_of_the_plan(learner, seed):
    rows = table(seed)
    with budget("plan"):
        expected = learner.fit(rows, "y")
    # With few counts, a node's values are sorted in several pieces, and its bins are opened in batches.
    with budget("sharded", **SIZES, shard_rows=300, counts=150 if seed < 4 else 10**6):
        assert_same_tree(learner.fit(rows, "y"), expected)
    assert expected.n_leaves > 2


def test_only_the_cuts_of_features_that_may_win_are_counted():
    rows = table(0, 5_000).with_columns(y=pl.col("strong") + pl.col("twin") / 2 > 0)
    spy = mock.patch.object(cut_counting, "_count_cuts", wraps=cut_counting._count_cuts)
    with budget("fine", codes=256, bins=32), spy as counted:
        pltree.C45(max_depth=1).fit(rows, "y", features=["strong", "twin"])
    assert [call.args[0]["feature"].to_list() for call in counted.call_args_list] == [[0]]
