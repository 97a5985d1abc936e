"""Conditions are written in bulk, and must read as each branch does on its own."""

import polars as pl
import pytest

import pltree
from pltree.model.conditions import show_bound, show_branch
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TABLE = mixed_table(400).with_columns(tiny=pl.col("score") * 1e-7, huge=pl.col("score") * 1e17)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("features", [ORDERED_AND_NOMINAL, ["tiny"], ["huge"]])
@pytest.mark.parametrize("learner", [pltree.CART(), pltree.C45(), pltree.CHAID(min_samples_leaf=5)])
def test_each_condition_is_the_text_of_its_branch(learner, features):
    nodes = pl.from_arrow(learner.fit(TABLE, "grade", features=features).nodes).to_dicts()
    assert len(nodes) > 2
    for node in nodes[1:]:
        name = nodes[node["parent_id"]]["feature"]
        bounds = (node[side] and show_bound(node[side], TABLE.schema[name]) for side in ("lower", "upper"))
        assert node["condition"] == show_branch(name, *bounds, node["categories"], node["takes_missing"])
        for text in filter(None, (node["lower"], node["upper"])):
            assert not TABLE.schema[name].is_float() or text == repr(float(text))
