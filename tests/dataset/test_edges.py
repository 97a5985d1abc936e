"""Codes against a plain search, at sizes where the grid is used."""

import bisect
import math
import random
from functools import cache

import polars as pl
import pytest

from pltree.dataset.ordered.edges import choose_edges
from pltree.dataset.ordered.grid import edges_below
from pltree.runtime.budget import plan_budget

ROWS = 70_000
BUDGET = plan_budget("1GB", 1)
SHAPES = {
    "normal": (pl.Float32, lambda rng: rng.gauss(0, 1)),
    "money": (pl.Float64, lambda rng: round(rng.lognormvariate(3, 1), 2)),
    "heavy tail": (pl.Float64, lambda rng: rng.paretovariate(0.5)),
    "two heavy tails": (pl.Float32, lambda rng: rng.gauss(0, 1) / rng.gauss(0, 1)),
    "debts": (pl.Float64, lambda rng: -round(rng.paretovariate(0.5) - 1, 2)),
    "bytes sent": (pl.UInt64, lambda rng: min(int(rng.paretovariate(0.4)), 2**64 - 1)),
    "beyond 32 bits": (pl.Float64, lambda rng: rng.choice([-1, 1]) * 10 ** rng.gauss(0, 20)),
    "many infinities": (
        pl.Float32,
        lambda rng: rng.choice([-math.inf, -0.0, 0.0, math.inf, rng.gauss(0, 1)]),
    ),
    "narrow": (pl.Float32, lambda rng: 1e6 + rng.random()),
    "tiny": (pl.Float32, lambda rng: rng.random() * 1e-40),
    "whole range": (pl.Float32, lambda rng: rng.uniform(-3e38, 3e38)),
    "rare infinities": (
        pl.Float64,
        lambda rng: rng.choice([-1, 1]) * math.inf if rng.random() < 1e-4 else rng.random(),
    ),
    "nanoseconds": (pl.Int64, lambda rng: 2**62 + rng.randrange(10**7)),
    "beyond 64 bits": (pl.Int128, lambda rng: rng.randrange(-(2**100), 2**100)),
    "consecutive": (pl.Int8, lambda rng: rng.randrange(-128, 128)),
    "sparse": (pl.UInt16, lambda rng: rng.randrange(60) * 1000),
}


@cache
def drawn(shape):
    """The column repeats itself after the largest sample, since drawing its values takes most of the time."""
    (dtype, draw), rng = SHAPES[shape], random.Random(0)
    some = pl.Series([None if rng.random() < 0.05 else draw(rng) for _ in range(ROWS // 3)], dtype=dtype)
    return pl.concat([some] * 3, rechunk=True)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sample_rows", [300, 20_000])
def test_a_code_is_the_place_of_the_first_edge_not_below_the_value(shape, sample_rows):
    values = drawn(shape)
    bins = choose_edges(values.head(sample_rows), BUDGET, is_whole=False)
    edges = bins.values.to_list()
    once = values.head(ROWS // 3).to_list()
    expected = 3 * [0 if x is None else 1 + bisect.bisect_left(edges, x, hi=len(edges) - 1) for x in once]
    codes, complete = bins.encode(values)
    assert codes.to_list() == expected
    assert not complete or set(once) <= {None, *edges}


@pytest.mark.parametrize("shape", ["heavy tail", "two heavy tails", "debts", "bytes sent"])
def test_heavy_tails_need_no_binary_search(shape, monkeypatch):
    values = drawn(shape).drop_nulls()
    edges = values.sort().gather_every(50).unique(maintain_order=True)
    expected = values.bin_intervals(edges, labels=False, right_closed=True)
    monkeypatch.delattr(pl.Series, "bin_intervals")
    assert edges_below(values, edges).to_list() == expected.to_list()


def test_a_sample_shortened_by_nulls_is_not_taken_for_the_whole_column():
    sample = pl.Series([None if row % 10 == 0 else row / 7 for row in range(BUDGET.sample_rows)])
    bins = choose_edges(sample, BUDGET, is_whole=False)
    assert len(bins.values) == BUDGET.codes
    assert bins.expects_other_values


def test_room_is_kept_for_raw_values_when_the_sample_has_rare_ones():
    common = [1.5, 2.5] * 100
    assert not choose_edges(pl.Series(common), BUDGET, is_whole=False).expects_other_values
    assert choose_edges(pl.Series([*common, 9.5]), BUDGET, is_whole=False).expects_other_values


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int32])
@pytest.mark.parametrize("spike", [0, -40, 4_000])
def test_a_common_value_has_a_code_to_itself(dtype, spike):
    rng = random.Random(0)
    values = pl.Series(
        [spike if rng.random() < 0.3 else rng.gauss(0, 1e5) for _ in range(ROWS)], strict=False
    )
    values = values.cast(dtype)
    edges = choose_edges(values.head(20_000), BUDGET, is_whole=False)
    codes, _ = edges.encode(values)
    [code] = edges.common
    assert set(values.filter(codes == code)) == {spike}
    assert edges.single_codes(values, codes) == {code}


def test_a_common_code_is_not_single_if_it_holds_a_value_that_the_sample_missed():
    edges = choose_edges(pl.Series([0, 1, 2, 5] * 50), BUDGET, is_whole=False)
    values = pl.Series([-3, 0, 1, None, 2, 5, 900])
    single = edges.single_codes(values, edges.encode(values)[0])
    assert {edges.values[code - 1] for code in single} == {1, 2}
