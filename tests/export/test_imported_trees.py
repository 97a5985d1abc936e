"""Text, rules, pictures, the page and ONNX, for the trees of other libraries."""

from functools import cache

import lightgbm
import polars as pl
import pytest
import xgboost
from sklearn.tree import DecisionTreeRegressor

import pltree
from tests.export.pages import column
from tests.oracles.rule_reader import rows_matching
from tests.support.elsewhere import in_onnxruntime

ROWS = pl.DataFrame({"x": [1.0, 2, 2, 3, 3, 4], "target": [0.0, 1, 2, 10, 11, 12]})
STUMP = {"n_estimators": 1, "max_depth": 1, "n_jobs": 1}
ORIGINALS = {
    "XGBoost": xgboost.XGBRegressor(**STUMP),
    "LightGBM": lightgbm.LGBMRegressor(**STUMP, min_child_samples=1, min_data_in_bin=1, verbose=-1),
    "scikit-learn": DecisionTreeRegressor(max_depth=1),
}


@cache
def imported(library):
    model = pltree.import_model(ORIGINALS[library].fit(ROWS[["x"]].to_pandas(), ROWS["target"].to_numpy()))
    return model if isinstance(model, pltree.Tree) else model.members[0]


@pytest.mark.parametrize(
    ("library", "cut", "size"),
    [
        ("XGBoost", "2.99999988", "weight 6"),
        ("LightGBM", "2.5", "6 rows"),
        ("scikit-learn", "2.50000012", "6 rows"),
    ],
)
def test_text_and_pictures_claim_no_spread_and_no_rows_that_are_unknown(library, cut, size):
    tree = imported(library)
    assert f"x <= {cut}" in str(tree) and "sd " not in str(tree) and "deviation" not in str(tree)
    for picture in tree.to_svg(), tree.to_dot():
        assert f"≤ {cut}" in picture and size in picture and "sd " not in picture


def test_pictures_call_the_answers_of_a_boosted_tree_steps():
    own = pltree.GradientBoostingRegressor(n_estimators=1).fit(ROWS, "target").members[0]
    for tree in own, imported("LightGBM"):
        for picture in tree.to_svg(), tree.to_dot(), tree.to_html():
            assert "Step in the score" in picture and "Mean target" not in picture
    assert "Mean target" in imported("scikit-learn").to_svg()


@pytest.mark.parametrize("library", ORIGINALS)
def test_rules_and_onnx_keep_a_value_beside_the_cut_on_its_side(library):
    tree = imported(library)
    rows = pl.DataFrame({"x": [2.5, 2.5000001, 2.5000002, 2.9999998, 2.9999999, 3.0, None]})
    leaves = rows.select(tree.leaf_id()).to_series()
    for leaf, rule, support in tree.rules()["leaf_id", "rule", "support"].rows():
        assert (rows_matching(rule, rows), support) == ((leaves == leaf).to_list(), 0.5)
    assert in_onnxruntime(tree.to_onnx(), rows)[0] == rows.select(tree.predict()).to_series().to_list()


def test_the_page_has_weights_for_xgboost_and_short_rules_for_lightgbm(visit):
    page = visit(imported("XGBoost").to_html())
    headings = page.locator("#headings > *").all_text_contents()
    assert headings == ["Branch", "Step in the score", "Weight", "% of all weight"]
    assert page.text_content("#least-value-name") == "Step at least"
    page = visit(imported("XGBoost").to_html(ROWS[1:]), "new.html", "#leaves")
    assert (column(page, "size"), column(page, "new-size")) == (["3", "3"], ["2", "3"])
    assert page.inner_text("th.new-size") == "Rows in new data"
    assert all(" 2.99999988079" in rule for rule in column(page, "segment"))
    page = visit(imported("LightGBM").to_html(), "other.html", "#leaves")
    assert column(page, "segment") == ["(x <= 2.5 or missing)", "x > 2.5"]
