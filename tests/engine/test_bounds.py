"""The law that makes bins safe: no cut inside a bin gains more than the bin's bound."""

from itertools import permutations

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pltree.engine.criteria import CRITERIA
from pltree.engine.scorers import FewClasses, ManyClasses, SquaredError
from pltree.engine.sweep import sweep, with_closer_bound
from tests.oracles import cart as oracle

TICKS = 2**40
SCORERS = [
    *((name, FewClasses("w", criterion, 3)) for name, criterion in CRITERIA.items()),
    *((name, ManyClasses("w", criterion, pl.Int128())) for name, criterion in CRITERIA.items()),
    ("squared_error", SquaredError("w")),
]
ROW = st.fixed_dictionaries({"y": st.integers(0, 2), "w": st.sampled_from([1.0, 1.0, 0.25, 9.0])})


def cells_of(bins, regression):
    return pl.LazyFrame(
        [
            {
                "lane": 0,
                "position": position,
                "label": 0 if regression else row["y"],
                "n": 1,
                **{name: int(row["w"] * row["y"] ** power * TICKS) for power, name in enumerate("wsq")},
            }
            for position, rows in enumerate(bins)
            for row in rows
        ]
    )


@pytest.mark.parametrize(("criterion", "scorer"), SCORERS, ids=lambda each: type(each).__name__)
@settings(max_examples=2 * settings().max_examples)
@given(bins=st.lists(st.lists(ROW, min_size=1, max_size=4), min_size=1, max_size=4))
def test_no_order_of_a_bins_rows_has_a_cut_above_its_bound(criterion, scorer, bins):
    cost = oracle.cost([row for rows in bins for row in rows], criterion)
    if not cost:
        return
    cuts = sweep(cells_of(bins, criterion == "squared_error"), scorer, bounds=True)
    bounds = with_closer_bound(cuts, scorer).collect()["bound"]
    for position, bound in enumerate(bounds):
        before = [row for rows in bins[:position] for row in rows]
        after = [row for rows in bins[position + 1 :] for row in rows]
        for order in permutations(bins[position]):
            for taken in range(len(order) + 1):
                sides = [*before, *order[:taken]], [*order[taken:], *after]
                left = sum(oracle.cost(side, criterion) for side in sides if side)
                assert 1 - left / cost <= bound + 1e-10
