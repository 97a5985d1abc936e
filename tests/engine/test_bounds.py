"""The laws that make bounds safe: no cut inside a bin, and no subset of categories, passes its bound."""

from itertools import permutations, product

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pltree.engine import plan
from pltree.engine.accelerations.bin_layout import FeatureBins
from pltree.engine.accelerations.category_bounds import hopeful_categories
from pltree.engine.objectives.classes import Entropy, Gini, TwoClassGini
from pltree.engine.objectives.squared_error import SquaredError
from pltree.learners.cart.splitter import TwoWaySplitter
from tests.oracles import cart as oracle
from tests.support.bounds import bounds_of_counts

UNIT = 2**40
OBJECTIVES = {"gini": Gini(3), "entropy": Entropy(3), "squared_error": SquaredError()}
ROW = st.fixed_dictionaries({"y": st.integers(0, 2), "w": st.sampled_from([1.0, 1.0, 0.25, 9.0])})


def counts_of(bins, criterion):
    objective, rows = OBJECTIVES[criterion], [row for rows in bins for row in rows]
    if criterion == "gini" and {row["y"] for row in rows} <= {0, 1}:
        objective = TwoClassGini(2)
    counts = pl.DataFrame(
        [
            {"node": 0, "feature": 0, "value": position, "label": 0 if objective.is_numeric else row["y"]}
            | {"n": 1}
            | {name: int(row["w"] * row["y"] ** power * UNIT) for power, name in enumerate("wsq")}
            for position, own in enumerate(bins)
            for row in own
        ]
    )
    counts = counts.group_by(plan.KEYS).sum().sort(plan.KEYS)
    total_w, cost = (float(each * UNIT) for each in (oracle.weight(rows), oracle.cost(rows, criterion)))
    return counts, objective, total_w, cost


def bounds_of(bins, criterion):
    return bounds_of_counts(*counts_of(bins, criterion))


@pytest.mark.parametrize("criterion", OBJECTIVES)
@settings(max_examples=2 * settings().max_examples)
@given(bins=st.lists(st.lists(ROW, min_size=1, max_size=4), min_size=1, max_size=5))
def test_no_order_of_a_bins_rows_has_a_cut_above_its_bound(criterion, bins):
    cost = oracle.cost([row for rows in bins for row in rows], criterion)
    if not cost:
        return
    for position, bound in enumerate(bounds_of(bins, criterion)):
        before = [row for rows in bins[:position] for row in rows]
        after = [row for rows in bins[position + 1 :] for row in rows]
        for order in permutations(bins[position]):
            for taken in range(len(order) + 1):
                sides = [*before, *order[:taken]], [*order[taken:], *after]
                left = sum(oracle.cost(side, criterion) for side in sides if side)
                assert 1 - left / cost <= bound + 1e-10


@pytest.mark.parametrize("criterion", OBJECTIVES)
def test_the_bound_of_an_inner_bin_is_far_below_the_bins_own_cost(criterion):
    """Each of 100 like bins has a hundredth of the cost, but no cut inside one can gain nearly that."""
    bounds = bounds_of([[{"y": 0, "w": 1.0}, {"y": 1, "w": 1.0}]] * 100, criterion)
    assert bounds[10:90].max() < 0.001


@pytest.mark.parametrize("width", [1, 2, 16, 256, 1024])
@pytest.mark.parametrize(("dtype", "n_codes"), [(pl.UInt8, 256), (pl.UInt16, 65_536), (pl.UInt16, 65_001)])
def test_the_last_codes_of_a_type_do_not_wrap_round_to_the_first_bins(dtype, n_codes, width):
    codes = [0, 1, n_codes - 2, n_codes - 1]
    bins = FeatureBins(n_codes, width).of(pl.Series(codes, dtype=dtype)).to_list()
    assert bins == [-(-code // width) for code in codes]
    assert bins[-1] == FeatureBins(n_codes, width).count - 1


@pytest.mark.parametrize("criterion", OBJECTIVES)
@given(categories=st.lists(st.lists(ROW, min_size=1, max_size=4), min_size=2, max_size=5))
def test_a_feature_is_kept_if_some_subset_of_its_categories_ties_with_the_known_cut(criterion, categories):
    cost = oracle.cost([row for rows in categories for row in rows], criterion)
    if not cost:
        return
    least_left = min(
        sum(
            oracle.cost(
                [row for rows, at in zip(categories, sides, strict=True) if at == side for row in rows],
                criterion,
            )
            for side in (0, 1)
        )
        for sides in product((0, 1), repeat=len(categories))
        if len(set(sides)) == 2
    )
    counts, objective, total_w, node_cost = counts_of(categories, criterion)
    splitter = TwoWaySplitter(objective, pl.Series([True]))

    def n_kept(known_gain):
        nodes = {"total_w": total_w, "node_cost": node_cost, "tolerance": 1e-10, "known_gain": known_gain}
        return hopeful_categories(counts, pl.DataFrame(nodes), splitter).height

    assert n_kept(1 - least_left / cost) == counts.height
    if len(categories) == 2:  # The bound is then the gain itself.
        assert n_kept(1.001 - least_left / cost) == 0
