"""Shrunk answers are made a few classes at a time, and a tree must fit the memory limit."""

import random
from unittest import mock

import polars as pl
import pytest

import pltree
from tests.support.budgets import budget
from tests.support.comparing import assert_same_tree


def table(n_rows=600):
    rng = random.Random(0)
    x, z = ([rng.random() for _ in range(n_rows)] for _ in range(2))
    y = [f"class {int(4 * a + 3 * b + 2 * rng.random())}" for a, b in zip(x, z, strict=True)]
    return pl.DataFrame({"x": x, "z": z, "y": [*y[:-1], "seen once"]})


def test_a_few_classes_at_a_time_choose_the_same_tree():
    expected = pltree.fit(table(), "y", max_depth=3)
    with (
        mock.patch("pltree.model.shrinkage.PROBABILITIES_AT_ONCE", 75),
        mock.patch("pltree.model.shares._LABELS_AT_ONCE", 40),
        mock.patch("pltree.model.nodes._LEAST_NODES_TO_PACK", 0),
    ):
        tree = pltree.fit(table(), "y", max_depth=3)
    assert expected.n_leaves > 3
    assert_same_tree(tree, expected)
    assert str(tree) == str(expected)


def test_a_tree_that_would_outgrow_the_limit_is_refused_while_it_grows():
    with budget("default", tree_bytes=60_000):
        assert pltree.CART(max_depth=3).fit(table(), "y").depth == 3
        with pytest.raises(pltree.LimitError, match=r"has reached \d+ nodes.*max_depth"):
            pltree.CART().fit(table(), "y")


def test_shrunk_probabilities_that_would_outgrow_the_limit_are_refused():
    with (
        mock.patch("pltree.tuning.fit._BYTES_PER_PROBABILITY", 10**8),
        pytest.raises(pltree.LimitError, match="a probability for each of 10 classes"),
    ):
        pltree.fit(table(), "y", max_depth=1, memory_limit="1GB")


def test_a_large_monotonic_tree_is_validated_with_its_bounds():
    rows = table(3000).with_columns(y=4 * pl.col("x") + pl.col("z") > 2.5)
    expected = pltree.fit(rows, "y", monotonic={"x": 1, "z": 1})
    with mock.patch("pltree.model.shrinkage.PROBABILITIES_AT_ONCE", 20):
        tree = pltree.fit(rows, "y", monotonic={"x": 1, "z": 1})
    assert str(tree) == str(expected)
    assert tree._model.info.validation.loss == pytest.approx(expected._model.info.validation.loss, rel=1e-12)
