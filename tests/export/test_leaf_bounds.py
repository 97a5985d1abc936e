"""`leaf_bounds` holds exactly the rows that reach each leaf."""

import math

import polars as pl
import pytest

import pltree
from pltree.dataset.feature import Feature
from tests.support.datasets import DATA
from tests.support.export_trees import build, cut

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")


def test_a_case_worked_by_hand():
    by_label = [({"categories": ["p"]}, ["a"]), ({"categories": ["q", "r"], "takes_missing": True}, ["b"])]
    root = cut("x", "5.5", cut("x", "1.5", ["a"], ("c", by_label)), ["b"], missing="left")
    tree = pltree.Tree(build(root, [Feature("x", pl.Int64(), False), Feature("c", pl.String(), True)]))
    assert tree.leaf_bounds().rows() == [
        (2, "x", 5.5, math.inf, None, False),
        (3, "x", -math.inf, 1.5, None, False),
        (5, "x", 1.5, 5.5, None, True),
        (5, "c", None, None, ["p"], False),
        (6, "x", 1.5, 5.5, None, True),
        (6, "c", None, None, ["q", "r"], True),
    ]
    assert tree.prune(pl.lit(True)).leaf_bounds().equals(tree.leaf_bounds().clear())


@pytest.mark.parametrize(
    "learner",
    [
        pltree.CART(max_depth=4),
        pltree.C45(max_depth=3),
        pltree.CHAID(min_samples_split=10, min_samples_leaf=5),
        pltree.RandomForest(n_estimators=2, max_depth=4),
    ],
)
def test_the_bounds_select_the_rows_of_each_leaf(learner):
    model = learner.fit(PENGUINS, "island")
    is_tree = isinstance(model, pltree.Tree)
    bounds = model.leaf_bounds().with_columns(tree_id=0) if is_tree else model.leaf_bounds()
    for tree_id, tree in enumerate([model] if is_tree else model.members):
        own = bounds.filter(tree_id=tree_id).partition_by("leaf_id", as_dict=True)
        assert len(own) == tree.n_leaves
        for (leaf,), path in own.items():
            tests = [
                (
                    pl.col(name).is_between(lower, upper, "right")
                    if labels is None
                    else pl.col(name).cast(pl.String).is_in(labels)
                ).fill_null(missing)
                for name, lower, upper, labels, missing in path.drop("tree_id", "leaf_id").rows()
            ]
            assert PENGUINS.filter(tests).equals(PENGUINS.filter(tree.leaf_id() == leaf))


def test_rule_sets_have_no_leaves():
    with pytest.raises(pltree.OptionError, match="no leaves"):
        pltree.C50(rules=True, trials=2).fit(PENGUINS, "species").leaf_bounds()
