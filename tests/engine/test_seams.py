"""One dataset serves many trees: of chosen rows, with other weights, and several in one pass."""

from functools import cache, partial

import polars as pl
import pytest

import pltree
from pltree.dataset.load import load
from pltree.dataset.roles import RoleNames, resolve_roles
from pltree.engine.grow import grow
from pltree.engine.rows import Rows
from pltree.io.opening import open_source
from pltree.runtime.store import Scratch
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

TABLE = mixed_table(150)
ROW = pl.int_range(TABLE.height, eager=True)
WEIGHTS = [(ROW % 3 > 0), (ROW * ROW % 4).cast(pl.Float64), (ROW < 40)]


@cache
def alone(learner, target, root):
    rows = TABLE.with_columns(w=WEIGHTS[root].cast(pl.Float64))
    return learner.fit(rows, target, features=ORDERED_AND_NOMINAL, weight="w")


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("sizes", ["default", "plan", "disk", "disk_then_lists"])
@pytest.mark.parametrize(
    ("learner", "target"),
    [
        (pltree.CART(max_depth=3, min_samples_leaf=0.03), "y"),
        (pltree.CARTRegressor(max_leaf_nodes=6, max_depth=3), "score"),
    ],
    ids=["CART", "best first"],
)
def test_roots_grown_together_equal_fits_on_their_own_rows(learner, target, sizes, tmp_path):
    roles = resolve_roles(TABLE.schema, RoleNames(target, ORDERED_AND_NOMINAL))
    with budget(sizes, shard_rows=75), Scratch(tmp_path) as scratch:
        dataset = load(
            open_source(TABLE),
            roles,
            learner._encoding_options(),
            learner._budget(roles, None),
            scratch,
            None,
        )
        rows = Rows.at_roots(dataset, [partial(pl.Series.gather, each) for each in WEIGHTS], weighted=True)
        grown = grow(rows, learner._rule(rows))
    for root in range(len(WEIGHTS)):
        model = learner._node_table(grown.tree(root), dataset, learner._info(roles, dataset.encoding.classes))
        assert alone(learner, target, root).n_leaves > 3
        assert_same_tree(pltree.Tree(learner._pruned(model)), alone(learner, target, root))
