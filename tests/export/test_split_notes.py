"""The two columns in which CART records what the training rows at a split were like."""

import math

import polars as pl
import pytest

import pltree
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

ROWS = mixed_table(150).with_columns(narrow=pl.col("score").sin().cast(pl.Float32))
FEATURES = [*ORDERED_AND_NOMINAL, "narrow"]


def test_they_equal_a_recount_of_each_nodes_rows_after_pruning_and_saving(tmp_path):
    grown = pltree.CART(max_depth=6).fit(ROWS, "grade", features=FEATURES)
    grown.prune(pl.col("n_rows") < 8).save(tmp_path / "tree.parquet")
    tree = pltree.load(tmp_path / "tree.parquet")
    nodes = pl.DataFrame(tree.nodes)
    assert tree.n_leaves < grown.n_leaves
    assert set(nodes["saw_missing"]) == {True, False, None}
    for node in nodes.filter(~pl.col("is_leaf")).to_dicts():
        values = ROWS.filter(tree.node_filter(node["node_id"]))[node["feature"]]
        assert node["saw_missing"] == values.has_nulls()
        if values.dtype.is_float() and math.isfinite(node["threshold"]):
            assert node["margin"] == min(abs(value - node["threshold"]) for value in values.drop_nulls())
        else:
            assert node["margin"] is None


@pytest.mark.parametrize(
    ("values", "options", "margin"),
    [
        ([1.0, 2.0], {}, 0.5),
        ([1.0, math.inf], {}, 0.0),
        ([-math.inf, 1.0], {}, None),
        ([1.0, None], {}, None),
        ([1.0, 2.0, 3.0, 4.0], {"max_bins": 2}, None),
    ],
)
def test_the_margin_of_a_cut_that_is_no_midpoint(values, options, margin):
    rows = pl.DataFrame({"x": values, "y": sorted([0, 1] * (len(values) // 2))})
    assert pltree.CART(**options).fit(rows, "y").nodes["margin"][0].as_py() == margin
