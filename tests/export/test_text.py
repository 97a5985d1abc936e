"""What printing a tree shows."""

import polars as pl

import pltree
from pltree.export.text import tree_text
from tests.support.datasets import DATA
from tests.support.node_builders import build, node, split


def test_the_textbook_loan_tree():
    tree = pltree.ID3().fit(DATA / "loan.parquet", "approved")
    assert repr(tree) == "<ID3 tree for 'approved': 3 leaves, depth 2, 15 rows>"
    assert str(tree).splitlines()[3:] == [
        "0) root  n=15  yes (60.0%)",
        "  1) owns_house = no  n=9  no (66.7%)",
        "    3) has_job = no  n=6  no (100.0%) *",
        "    4) has_job = yes  n=3  yes (100.0%) *",
        "  2) owns_house = yes  n=6  yes (100.0%) *",
    ]
    assert tree_text(tree._model, max_depth=1).splitlines()[4] == "  1) owns_house = no  n=9  no (66.7%) ..."


def test_a_regression_tree():
    tree = pltree.CARTRegressor(max_depth=1).fit(pl.DataFrame({"x": [1, 2, 3], "y": [1, 3, 11]}), "y")
    assert str(tree).splitlines()[3:] == [
        "0) root  n=3  5 (sd 4.32)",
        "  1) x <= 2.5 or missing  n=2  2 (sd 1) *",
        "  2) x > 2.5  n=1  11 (sd 0) *",
    ]
    assert tree.to_dict() == {"x": {"x <= 2.5 or missing": 2.0, "x > 2.5": 11.0}}


def test_one_leaf():
    tree = pltree.CART().fit(pl.DataFrame({"x": [1], "y": [True]}), "y")
    assert repr(tree) == "<CART tree for 'y': 1 leaf, depth 0, 1 row>"
    assert str(tree).splitlines()[3:] == ["0) root  n=1  true (100.0%) *"]
    assert tree.to_dict() is True


def test_each_node_keeps_to_one_line_and_an_empty_leaf_says_so():
    root = split("a\nb", node({"\x1b[0m": 1}, categories=["p, q"]), node({}, categories=["missing"]))
    assert tree_text(build(root, {"a\nb": pl.String}, unmatched="blend")).splitlines()[4:] == [
        r"  1) a\nb = 'p, q'  n=1  '\x1b[0m' (100.0%) *",
        r"  2) a\nb = 'missing'  n=0  '\x1b[0m' (empty) *",
    ]
