"""Every route of a fit takes its costs from `measures.py`, and its choice from the splitter's `best`."""

from functools import cache
from unittest import mock

import polars as pl
import pytest

import pltree
from pltree import measures
from pltree.engine.accelerations.bins.by_feature import BestOfFeatures
from pltree.engine.accelerations.bins.refinement import BestOfNodes, Refinement
from pltree.engine.accelerations.sorted_lists.drawn import DrawnLists
from pltree.engine.accelerations.sorted_lists.search import SortedLists
from pltree.engine.search import Counting
from pltree.learners.cart.splitter import TwoWaySplitter
from tests.support.budgets import budget
from tests.support.comparing import mixed_table

TABLE = mixed_table(200).with_columns(events=pl.col("score").exp().round())


def wrong_squared_error(weight, total, sum_of_squares):
    return sum_of_squares - total * total / (weight * 0.5 + weight.max() * 0.5)


def wrong_gini_cost(weight, sum_of_squares):
    return (weight * weight - sum_of_squares) / weight * (weight / weight.max())


def wrong_x_log_x(x):
    return x * x * (x + 1e-300).log(2)


def wrong_deviance_of_ratio(ratio):
    return (ratio - 1.0) * (ratio - 1.0) * (ratio - 1.0) * (ratio - 1.0)


# Each fit has a learner, its target, and a wrong form of the formula that it is to use.
FITS = {
    "two classes": (pltree.CART(max_depth=2), "y", wrong_squared_error),
    "many classes": (pltree.CART(max_depth=2), "grade", wrong_gini_cost),
    "entropy": (pltree.CART(max_depth=2, criterion="entropy"), "grade", wrong_x_log_x),
    "regression": (pltree.CARTRegressor(max_depth=2), "score", wrong_squared_error),
    "poisson": (pltree.CARTRegressor(max_depth=2, criterion="poisson"), "events", wrong_deviance_of_ratio),
    "C4.5": (pltree.C45(max_depth=2, prune=False), "grade", wrong_x_log_x),
    # For two classes, sorted lists score only the cuts near the best, so a wrong formula shows at depth 3.
    "C4.5, two classes": (pltree.C45(max_depth=3, prune=False), "y", wrong_x_log_x),
    "forest": (pltree.RandomForest(n_estimators=2, max_depth=3), "y", wrong_squared_error),
    "boosting": (pltree.GradientBoosting(n_estimators=1, max_depth=2), "y", wrong_squared_error),
}
# Each route has a budget that takes it, and the search that must then run.
ROUTES = {"bins": ("fine", Refinement), "lists": ("default", SortedLists), "disk": ("disk", Refinement)}
CASES = [(name, *route) for name in list(FITS)[:7] for route in ROUTES.values()]
CASES += [
    ("forest", "default", DrawnLists),
    ("boosting", "default", Counting),
    ("boosting", "disk", Counting),
]


def splits_of(name, sizes, features):
    learner, target, _ = FITS[name]
    with budget(sizes, **({"shard_rows": 100} if sizes == "disk" else {})):
        nodes = learner.fit(TABLE, target, features=features).nodes
    return nodes["condition"].to_pylist()


right_splits = cache(splits_of)


def swap_in(formula, monkeypatch):
    """The function's code is replaced, so that every module which has imported it sees the change."""
    right = getattr(measures, formula.__name__.removeprefix("wrong_"))
    monkeypatch.setattr(right, "__code__", formula.__code__)


@pytest.mark.parametrize(("name", "sizes", "search"), CASES)
def test_a_wrong_formula_changes_the_cuts(name, sizes, search, monkeypatch):
    expected = right_splits(name, "default", ("real", "count"))
    if search is Refinement:
        search = BestOfFeatures if name.startswith("C4.5") else BestOfNodes
    with mock.patch.object(search, "candidates", autospec=True, side_effect=search.candidates) as spy:
        assert splits_of(name, sizes, ("real", "count")) == expected
    assert spy.called
    swap_in(FITS[name][2], monkeypatch)
    assert splits_of(name, sizes, ("real", "count")) != expected


@pytest.mark.parametrize("sizes", ["default", "disk"])
@pytest.mark.parametrize("name", ["two classes", "many classes", "regression", "boosting"])
def test_a_wrong_formula_changes_the_subsets_of_categories(name, sizes, monkeypatch):
    expected = right_splits(name, "default", ("level", "flag"))
    swap_in(FITS[name][2], monkeypatch)
    assert splits_of(name, sizes, ("level", "flag")) != expected


@pytest.mark.parametrize(
    ("name", "sizes"), [case[:2] for case in CASES if case[0] in ("regression", "forest", "boosting")]
)
def test_no_route_splits_a_node_that_best_passes_over(name, sizes):
    best = TwoWaySplitter.best
    with mock.patch.object(TwoWaySplitter, "best", lambda *arguments: best(*arguments).clear()):
        assert len(set(splits_of(name, sizes, ("real", "level")))) == 1
