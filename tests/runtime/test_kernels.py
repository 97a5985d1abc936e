"""The eager steps on columns, against plain Python."""

import random
from itertools import accumulate

import polars as pl
import pytest

from pltree.engine.accelerations.dense_counting import add_up_by_key
from pltree.runtime.kernels import inverse, positions, stable_order
from pltree.runtime.runs import Runs

KEYS = {
    "narrow": (pl.UInt16, lambda rng: rng.randrange(300)),
    "negative": (pl.Int32, lambda rng: rng.randrange(-(2**31), 2**31)),
    "whole range": (pl.Int64, lambda rng: rng.choice([-(2**63), 2**63 - 1, rng.randrange(-(2**63), 2**63)])),
    "far apart, and differing in the last bits": (
        pl.Int64,
        lambda rng: rng.choice([-1, 1]) * 2**62 + rng.randrange(9),
    ),
    "unsigned": (pl.UInt64, lambda rng: 2**64 - 1 - rng.randrange(2**40)),
    "128 bits": (pl.Int128, lambda rng: rng.randrange(-(2**100), 2**100)),
}


@pytest.mark.parametrize("null_share", [0, 0.3])
@pytest.mark.parametrize("length", [0, 1, 1023, 1024, 5000])
@pytest.mark.parametrize("kind", KEYS)
def test_stable_order_is_pythons_sort(kind, length, null_share):
    (dtype, draw), rng = KEYS[kind], random.Random(length)
    keys = [None if rng.random() < null_share else draw(rng) for _ in range(length)]
    order = stable_order(pl.Series(keys, dtype=dtype))
    assert order.to_list() == sorted(range(length), key=lambda i: (keys[i] is not None, keys[i] or 0))
    assert order[inverse(order)].to_list() == list(range(length))


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.UInt16, pl.UInt32, pl.Int64, pl.Int128, pl.Float64])
@pytest.mark.parametrize("sizes", [[0, 600, 0, 3], [40_000, 1], [2] * 50])
def test_the_sums_of_runs_do_not_wrap_round_in_narrow_types(sizes, dtype):
    values = [200 + i % 50 for i in range(sum(sizes))]
    ends = list(accumulate(sizes))
    found = Runs.of_sizes(pl.Series(sizes)).sum(pl.Series(values).cast(dtype))
    assert found.to_list() == [sum(values[end - size : end]) for end, size in zip(ends, sizes, strict=True)]


def test_writing_to_positions_leaves_later_ones_as_they_were():
    assert positions(3).scatter(1, 9).to_list() == [0, 9, 2]
    assert positions(3).to_list() == [0, 1, 2]


@pytest.mark.parametrize("spacing", [1, 10**9])
def test_counts_add_up_in_order_and_those_that_cancel_are_dropped(spacing):
    def counts(*rows):
        frame = pl.DataFrame(rows, {"key": pl.UInt64, "n": pl.Int64, "s": pl.Int64}, orient="row")
        return frame.with_columns(pl.col("key") * spacing + 2**40)

    total = add_up_by_key([counts((9, 2, 5), (3, 1, -4)), counts((5, 1, 0), (9, 1, 1)), counts((3, -1, 4))])
    assert total.equals(counts((5, 1, 0), (9, 3, 6)))
