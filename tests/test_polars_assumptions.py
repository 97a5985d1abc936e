"""Behaviour that the engine relies on, and that polars marks as unstable or does not promise."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pltree.engine.tally import add_up, tally
from pltree.runtime.kernels import gather


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float32, pl.Float64])
def test_bin_intervals_gives_the_place_of_the_first_edge_not_below_a_value(dtype):
    values, edges = pl.Series([0, 1, 2, 5, 6, None], dtype=dtype), pl.Series([1, 5], dtype=dtype)
    assert values.bin_intervals(edges, labels=False, right_closed=True).to_list() == [0, 0, 1, 1, 2, None]


def test_bin_intervals_keeps_large_integers_apart():
    values = pl.Series([2**53, 2**53 + 1])
    assert values.bin_intervals(values.head(1), labels=False, right_closed=True).to_list() == [0, 1]


def test_integer_sums_wrap_round_so_that_their_differences_are_exact():
    sums = pl.Series([2**62] * 5).cum_sum()
    assert (sums - sums.shift()).to_list()[1:] == [2**62] * 4


@given(size=st.integers(1, 3000), step=st.integers(1, 50), rows=st.sampled_from([10, 5000, 50_000]))
def test_tally_counts_as_group_by_does(size, step, rows):
    keys = (pl.int_range(rows, eager=True) ** 2 * step % size).cast(pl.UInt32).alias("key")
    assert add_up([tally(keys, size, {})], size).rows() == keys.value_counts().sort("key").rows()


@pytest.mark.parametrize("is_roomy", [False, True])
def test_long_columns_are_summed_exactly(is_roomy):
    row = pl.int_range(300_000, eager=True)
    sums = {"s": (row % 3 - 1) * (2**44 + 1), "q": row}
    totals = add_up([tally((row % 3).cast(pl.UInt16), 3, sums, is_roomy)], 3)
    assert totals.rows() == [
        (key, 100_000, (key - 1) * 100_000 * (2**44 + 1), sum(range(key, 300_000, 3))) for key in range(3)
    ]


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Int64, pl.Int128, pl.Float32, pl.String])
def test_a_long_gather_keeps_types_and_nulls(dtype):
    values, places = pl.Series([5, None, 7]).cast(dtype), pl.Series([2, 0, 1] * 100_000, dtype=pl.UInt8)
    gathered = gather(values, places)
    assert gathered.dtype == dtype
    assert gathered.to_list() == [values[2], values[0], None] * 100_000


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_a_wrapping_cast_of_floats_saturates(dtype):
    values = pl.Series([float("-inf"), -3.0, 1.9, 70_000.0, float("inf")], dtype=dtype)
    assert values.cast(pl.UInt16, wrap_numerical=True).to_list() == [0, 0, 1, 65_535, 65_535]
