"""The score of a branch for each category is the same to the last digit in every run."""

import random

import polars as pl

from pltree.engine.multiway import score_multiway
from pltree.engine.plan import collect


def test_the_order_in_which_groups_come_changes_no_gain():
    rng = random.Random(0)
    cells = [(node, 0, value, label) for node in range(20) for value in range(3) for label in range(7)]
    counts = pl.DataFrame(cells, ["node", "feature", "value", "label"], orient="row")
    counts = counts.with_columns(share=pl.Series([rng.random() / 21 for _ in cells]))
    runs = (collect(score_multiway(counts.lazy())).sort("node") for _ in range(5))
    assert len({tuple(run["gain"]) for run in runs}) == 1
