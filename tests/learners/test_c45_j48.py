"""C4.5 gives the trees and probabilities of Weka's J48."""

import json
import re

import polars as pl
import pytest

import pltree
from tests.support.datasets import public_set, reference_file

SETS = [
    *["weather_nominal", "weather_numeric", "contact_lenses", "vote", "labor", "iris", "glass", "segment"],
    *["hypothyroid", "sick", "mushroom", "car", "nursery", "kr_vs_kp", "splice", "tic_tac_toe", "audiology"],
    *["anneal", "credit_a", "titanic"],
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("letter", "adult")),
]


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("mode", ["pruned", "unpruned"])
@pytest.mark.parametrize("name", SETS)
def test_the_tree_is_j48s(name, mode):
    rows = public_set(name)
    tree = pltree.C45(prune=mode == "pruned").fit(rows, "target")
    inner_nodes = json.loads(reference_file("j48/splits.json").read_text())[f"{name}.{mode}"]
    assert tree.nodes.num_rows - tree.n_leaves == inner_nodes
    printed = reference_file(f"j48/{name}.{mode}.txt").read_text()
    assert tree.n_leaves == int(re.search(r"Number of Leaves\s*:\s*(\d+)", printed)[1])
    found = rows.select(tree.predict_proba()).unnest("proba")
    expected = pl.read_parquet(reference_file(f"j48/{name}.{mode}.parquet"))
    assert found.shape == expected.shape
    assert max((ours - theirs).abs().max() for ours, theirs in zip(found, expected, strict=True)) < 1e-5
