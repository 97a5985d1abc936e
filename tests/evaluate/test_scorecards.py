"""Weights of evidence, gains by band, average precision, and the text of a rare class."""

import math

import polars as pl
import pytest
from sklearn.metrics import average_precision_score

import pltree
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TABLE, LATER = mixed_table(200), mixed_table(200, seed=1)
# 8 rows of each x: with 0, 2 and 6 positives.
SEGMENTS = pl.DataFrame({"x": sorted([0, 1, 2] * 8), "y": [0] * 8 + [1] * 2 + [0] * 6 + [1] * 6 + [0] * 2})


@pytest.fixture(scope="module")
def boosted():
    return pltree.GradientBoosting(n_estimators=3, max_depth=3).fit(TABLE, "y", features=ORDERED_AND_NOMINAL)


def test_weights_of_evidence_by_hand():
    tree = pltree.CART(class_weight="balanced").fit(SEGMENTS, "y")
    # The pure leaf gets a 25th row, a third of which is positive.
    expected = [
        math.log((1 / 3 / 8) / ((8 + 2 / 3) / 16)),
        math.log((2 / 8) / (6 / 16)),
        math.log((6 / 8) / (2 / 16)),
    ]
    assert pl.DataFrame({"x": [0, 1, 2]}).select(tree.woe(1))["woe"].to_list() == pytest.approx(expected)
    terms = [gap * woe for gap, woe in zip([-8 / 16, -2 / 16, 10 / 16], expected, strict=True)]
    assert tree.gains(positive=1)["information_value"].to_list() == pytest.approx(terms[::-1])


def test_gains_by_band_are_those_of_the_scored_rows(boosted):
    bands = boosted.gains(LATER, positive="no", bands=4, weight="w")
    scored = LATER.with_columns(boosted.predict_proba("no"), is_no=pl.col("y") == "no")
    assert bands["band"].to_list() == [1, 2, 3, 4] and bands["n_rows"].sum() == LATER.height
    assert bands["cumulative_share"].to_list() == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.06)
    for band in bands.to_dicts():
        own = scored.filter(pl.col("proba").is_between(band["lowest"], band["highest"]))
        assert (band["n_rows"], band["rate"]) == (
            own.height,
            pytest.approx(own.filter("is_no")["w"].sum() / own["w"].sum()),
        )
    with pytest.raises(pltree.OptionError, match="bands must be"):
        boosted.gains(LATER, positive="no", bands=0)


def test_equal_scores_share_a_band():
    rules = pltree.C50(rules=True).fit(SEGMENTS, "y")
    assert rules.gains(SEGMENTS, positive=1)["n_rows", "rate"].rows() == [(8, 0.75), (16, 0.125)]


@pytest.mark.parametrize("weight", [None, "w"])
def test_average_precision_is_scikit_learns(boosted, weight):
    tree = pltree.CART(max_depth=3).fit(TABLE, "grade", features=ORDERED_AND_NOMINAL)
    for model in boosted, tree:
        expected = [
            average_precision_score(
                LATER[model.target] == label,
                LATER.select(model.predict_proba(label)).to_series(),
                sample_weight=weight and LATER[weight],
            )
            for label in model.classes
        ]
        scores = model.evaluate(LATER, weight=weight)
        assert scores.by_class["average_precision"].to_list() == pytest.approx(expected)
        assert scores.average_precision == pytest.approx(
            expected[1] if model is boosted else sum(expected) / 4
        )


def test_the_text_shows_the_rate_of_a_rare_class():
    rows = pl.select(
        x=pl.int_range(2_000) // 1_000, y=pl.int_range(2_000).is_in([0, 1, 2, 1_500]).cast(pl.Int8)
    )
    tree = pltree.CART().fit(rows, "y")
    assert str(tree).splitlines()[1:] == [
        "node) branch  rows  prediction (share)  rate of 1; * marks a leaf",
        "",
        "0) root  n=2,000  0 (99.8%)  0.2%",
        "  1) x <= 0.5  n=1,000  0 (99.7%)  0.3% *",
        "  2) x > 0.5 or missing  n=1,000  0 (99.9%)  0.1% *",
    ]
    assert tree.to_text(max_depth=0, positive=0).endswith("0 (99.8%)  99.8% ...")
