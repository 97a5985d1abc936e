"""The bins of `max_bins`, on values that a sample misses or lumps together."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pltree
from pltree.dataset.ordered import binning
from pltree.dataset.ordered.bin_edges import bin_edges
from tests.support.all_learners import predictions
from tests.support.budgets import budget

N = 60_000
RNG = np.random.default_rng(0)
PLACE, AMOUNT = RNG.permutation(N), RNG.lognormal(3, 1, N)
# Each column, with the rows that it marks.
CASES = {
    "mostly zero": (np.where(PLACE < 180, RNG.uniform(0, 100, N), 0), pl.col("x") > 50),
    "rare flag": ((PLACE < 3).astype(np.int8), pl.col("x") > 0),
    "rare middle value": (np.where(PLACE < 3, 1.5, PLACE % 4), pl.col("x") == 1.5),
    "code below": (np.where(PLACE < 20, -99, AMOUNT), pl.col("x") < 0),
    "code above": (np.where(PLACE < 100, 999_999, AMOUNT.round()).astype(int), pl.col("x") == 999_999),
    "cluster between": (np.where(PLACE < 150, 5e3, AMOUNT.clip(0, 99) + PLACE % 2 * 1e4), pl.col("x") == 5e3),
    "common middle value": (np.where(PLACE < N // 2, 0, AMOUNT.round() - 20), pl.col("x") == 0),
    "infinity": (np.where(PLACE < 20, np.inf, AMOUNT), pl.col("x").is_infinite()),
}


@pytest.mark.parametrize("name", CASES)
def test_rare_and_common_values_get_bins_of_their_own(name, monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 2000)
    x, y = CASES[name]
    rows = pl.DataFrame({"x": x}).with_columns(y=y)
    assert predictions(pltree.CART(max_bins=255, max_depth=2).fit(rows, "y"), rows) == rows["y"].to_list()


@pytest.mark.parametrize(
    "learner",
    [pltree.CART(max_bins=16, max_depth=2), pltree.RandomForest(max_bins=16, max_depth=2, n_estimators=2)],
    ids=type,
)
def test_the_budget_changes_no_bin(learner, monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 200)
    rows = pl.DataFrame({"x": AMOUNT, "z": PLACE, "y": RNG.random(N) < AMOUNT / 50}).head(1400)
    with budget("disk", shard_rows=700):
        on_disk = learner.fit(rows, "y")
    assert on_disk.nodes.equals(learner.fit(rows, "y").nodes)


@given(
    counts=st.dictionaries(
        st.integers(-50, 50) | st.integers(-(2**62), 2**62), st.integers(1, 99), max_size=60
    ),
    max_bins=st.integers(2, 24),
    dtype=st.sampled_from([pl.Int64, pl.Float32]),
)
def test_edges_rise_and_are_no_more_than_asked_for(counts, max_bins, dtype):
    sample = (
        pl.Series([value for value, n in counts.items() for _ in range(n)], dtype=pl.Int64).cast(dtype).sort()
    )
    edges = bin_edges(sample, sample.clear(), 1.0, max_bins).values
    assert min(2, sample.n_unique()) <= len(edges) <= max_bins
    assert edges.equals(edges.unique().sort())
