"""Leaving out the counts of nominal features that cannot beat a cut which is already known at their node.

No subset of a feature's categories removes more cost than a branch for each category would. That bound needs
no sorting and no subsets, and in small nodes it rules out most features.
"""

import polars as pl

from pltree.engine.splitter import Splitter
from pltree.runtime.kernels import or_else, rows_where
from pltree.runtime.runs import Runs

# NODES may have these too.
KNOWN = pl.Schema(
    {
        "known_gain": pl.Float64,  # The gain of some admissible cut, or NO_CUT.
        "known_feature": pl.UInt32,  # The feature of that cut. It is given only if earlier features win ties.
    }
)

_ROUNDING = 1e-9  # Far more than fixed point and floats can lose, as a share of a node's weight or cost.


def hopeful_categories(counts: pl.DataFrame, nodes: pl.DataFrame, splitter: Splitter) -> pl.DataFrame:
    """Those COUNTS of nominal features whose best subset may be chosen before the KNOWN cut."""
    node, feature = counts["node"], counts["feature"]
    if splitter.objective.is_numeric:
        categories = Runs.of_one_size(counts.height, 1)
    else:
        categories = Runs.of_equal(node, feature, or_else(counts["value"], 0))
        node, feature = node[categories.starts], feature[categories.starts]
    tables = Runs.of_equal(node, feature)
    node, feature, by_count = (
        node[tables.starts],
        feature[tables.starts],
        Runs(categories.offsets[tables.offsets]),
    )

    def of_node(name: str) -> pl.Series:
        return nodes[name][node]

    removed = splitter.objective.most_removed_by_categories(counts, categories, tables, of_node)
    bound = (removed + of_node("total_w") * _ROUNDING) / of_node("node_cost") + _ROUNDING
    bound = splitter.less_penalty(bound, tables.sizes, by_count.sum(counts["n"]), of_node)
    known, tolerance = of_node("known_gain"), of_node("tolerance")
    is_hopeless = (tables.sizes == 1) | (bound < known - tolerance)
    if "known_feature" in nodes.columns:  # After a cut that removes all the cost, no later feature can win.
        is_hopeless |= (feature > of_node("known_feature")) & ((known - 1.0).abs() < tolerance / 4)
    return rows_where(counts, by_count.spread(~is_hopeless))
