"""The bounds that the plan gives for the bins of one feature at one node."""

import polars as pl

from pltree.engine.accelerations.bin_layout import BIN
from pltree.engine.accelerations.bins.bounds import bound_cuts
from pltree.learners.cart.splitter import TwoWaySplitter


def bounds_of_counts(counts, objective, total_w, node_cost):
    """`counts` are in order of their `value`, which is the bin, and then of their `label`."""
    nodes = pl.DataFrame({"total_w": total_w, "node_cost": node_cost, "least_rows": 1, "tolerance": 0.0})
    steps = bound_cuts(TwoWaySplitter(objective, pl.Series([False])), has_missing=False)
    binned = counts.lazy().with_columns(node=0, feature=0, bin="value", extent=BIN)
    return binned.pipe(steps, nodes).collect()["bound"]
