"""A tree fitted with weights must not pass its rates off as real, or take its own weights for drift."""

import polars as pl
import pytest

import pltree
from tests.support.all_learners import reloaded
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

ROWS = mixed_table(150)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 7.0, 2: 0.5}], ids=str)
def test_class_weights_show_no_drift_on_the_training_rows(class_weight, weight, tmp_path):
    learner = pltree.CART(max_depth=3, class_weight=class_weight)
    tree = reloaded(learner.fit(ROWS, "grade", features=ORDERED_AND_NOMINAL, weight=weight), tmp_path)
    for rows in ROWS, ROWS.drop("grade"):
        stats = tree.node_stats(rows, weight=weight)
        assert stats["share"].to_list() == pytest.approx(stats["training_share"].to_list())
    moved = tree.node_stats(ROWS.filter(pl.col("real") > 0), weight=weight)
    assert (moved["share"] - moved["training_share"]).abs().max() > 0.2


@pytest.mark.parametrize(
    ("learner", "weight", "remark"),
    [
        (pltree.CART(max_depth=1, class_weight="balanced"), None, "shares are weighted by class_weight"),
        (pltree.CARTRegressor(max_depth=1), "w", "means are weighted,"),
        (pltree.C45(), "w", "shares are weighted,"),
        (pltree.C45(), None, None),
        (pltree.CART(max_depth=1), None, None),
    ],
)
def test_text_and_pictures_say_when_they_are_weighted(learner, weight, remark):
    tree = learner.fit(ROWS, "grade", features=ORDERED_AND_NOMINAL, weight=weight)
    assert remark in str(tree) if remark else "weighted" not in str(tree)
    assert ("weighted" in tree.to_svg()) == bool(remark)


@pytest.mark.parametrize("learner", [pltree.CART(max_depth=3), pltree.C45(), pltree.C50()], ids=type)
def test_rows_without_their_weights_are_compared_with_rows(learner):
    whole = ROWS.drop_nulls()
    tree = learner.fit(whole, "y", features=ORDERED_AND_NOMINAL, weight="w")
    assert tree.node_stats(whole)["psi"].sum() == 0


def test_weights_do_not_tell_how_many_rows_were_divided():
    tree = pltree.C50().fit(ROWS, "y", features=ORDERED_AND_NOMINAL, weight="w")
    assert tree.node_stats(ROWS)["training_share", "psi"].count().row(0) == (0, 0)
    assert tree.node_stats(ROWS, weight="w")["psi"].sum() == pytest.approx(0, abs=1e-9)
