"""One dataset serves many trees: of chosen rows, with other weights, and several in one pass."""

from functools import partial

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


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("sizes", ["default", "plan", "disk", "disk_then_lists"])
@pytest.mark.parametrize(
    ("learner", "target"),
    [
        (pltree.CART(max_depth=4, min_samples_leaf=0.03), "y"),
        (pltree.CARTRegressor(max_leaf_nodes=7), "score"),
    ],
    ids=["CART", "best first"],
)
def test_roots_grown_together_equal_fits_on_their_own_rows(learner, target, sizes, tmp_path):
    roles = resolve_roles(TABLE.schema, RoleNames(target, ORDERED_AND_NOMINAL))
    with budget(sizes, shard_rows=60), Scratch(tmp_path) as scratch:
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
    for root, weights in enumerate(WEIGHTS):
        model = learner._node_table(grown.tree(root), dataset, learner._info(roles, dataset.encoding.classes))
        model = learner._pruned(model)
        alone = learner.fit(
            TABLE.with_columns(w=weights.cast(pl.Float64)), target, features=ORDERED_AND_NOMINAL, weight="w"
        )
        assert alone.n_leaves > 4
        assert_same_tree(pltree.Tree(model), alone)
