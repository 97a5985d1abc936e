import datetime as dt
import math
from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from pltree.errors import DataError
from pltree.learners.scoring import score_features
from pltree.measures import conditional_entropy, entropy, gain_ratio, gini, information, information_gain
from tests.support.datasets import DATA, public_set

LOAN = pl.read_parquet(DATA / "loan.parquet")
WORKED = pl.DataFrame(
    [
        ("age", 0.8879, 0.0830, 1.5850, 0.0524, 0.4267),
        ("has_job", 0.6473, 0.3237, 0.9183, 0.3524, 0.3200),
        ("owns_house", 0.5510, 0.4200, 0.9710, 0.4325, 0.2667),
        ("credit", 0.6080, 0.3630, 1.5656, 0.2319, 0.2844),
    ],
    schema=["feature", "conditional_entropy", "gain", "split_information", "gain_ratio", "gini"],
    orient="row",
)


def measures(target, given, weight=None):
    return [
        conditional_entropy(target, given=given, weight=weight),
        information_gain(target, given=given, weight=weight),
        entropy(given, weight),
        gain_ratio(target, given=given, weight=weight),
        gini(target, weight),
    ]


def test_worked_values_of_the_loan_table():
    assert LOAN.select(entropy("approved"), gini("approved")).row(0) == pytest.approx(
        (0.9710, 0.48), abs=1e-4
    )
    for feature, *expected, _ in WORKED.rows():
        assert LOAN.select(measures("approved", feature)).row(0)[:4] == pytest.approx(expected, abs=1e-4)
    for data in LOAN, DATA / "loan.csv", LOAN.to_arrow().to_reader():
        scores = score_features(data, "approved").collect()
        assert_frame_equal(scores.drop("score"), WORKED.sort("gain", descending=True), abs_tol=1e-4)


def test_information():
    bits = pl.DataFrame({"p": [0.4, 0.6, 1.0, 0.0]}).select(information("p"))["information"]
    assert bits.to_list() == pytest.approx([1.322, 0.737, 0, math.inf], abs=1e-3)
    assert pl.select(information(0.25)).item() == 2


@pytest.mark.parametrize("weight", [None, pl.col("n")])
@pytest.mark.parametrize("rows", [0, 3])
def test_no_variety_gives_plain_zeros(rows, weight):
    frame = pl.DataFrame({"*": "a", "^.*$": 1.5, "n": [1, 2, 3]}).head(rows)
    assert list(map(repr, frame.select(measures("*", "^.*$", weight)).row(0))) == ["0.0"] * 5


def test_a_negative_weight_gives_nan():
    frame = pl.DataFrame({"y": ["a", "a", "b"], "x": [1, 1, 2], "w": [3, -2, 1]})
    assert all(map(math.isnan, frame.select(measures("y", "x", "w")).row(0)))


def shares(rows, key):
    totals = Counter()
    for row in rows:
        totals[key(row)] += row["w"]
    return {value: total / totals.total() for value, total in totals.items() if total}


def oracle(rows, branch):
    """Conditional entropy, gain, split information, gain ratio and multiway Gini, by their definitions."""

    def bits(distribution):
        return -sum(p * math.log2(p) for p in distribution.values())

    branches = shares(rows, branch)
    within = {b: shares([row for row in rows if branch(row) == b], lambda row: row["y"]) for b in branches}
    after = sum(p * bits(within[b]) for b, p in branches.items())
    gain = bits(shares(rows, lambda row: row["y"])) - after
    impurity = sum(p * (1 - sum(q * q for q in within[b].values())) for b, p in branches.items())
    return after, gain, bits(branches), gain / bits(branches) if len(branches) > 1 else 0, impurity


def known(row, name="x"):
    return None if row[name] is None or math.isnan(row[name]) else row[name]


NUMBERS = st.sampled_from([None, math.nan, -math.inf, -1.0, 0.0, -0.0, 2.5, 7.0])
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "g": st.integers(0, 1),
            "x": NUMBERS,
            "z": NUMBERS,
            "y": st.sampled_from(["a", "b", "c", None]),
            "w": st.sampled_from([0.0, 0.3, 1.0, 2.0]),
        }
    ),
    max_size=25,
).map(lambda rows: [*rows, {"g": 0, "x": 1.0, "z": None, "y": "a", "w": 1.0}])
SCHEMA = {"g": pl.Int8, "x": pl.Float64, "z": pl.Float64, "y": pl.String, "w": pl.Float64}


@given(rows=ROWS, weight=st.sampled_from([None, "w"]), engine=st.sampled_from(["in-memory", "streaming"]))
def test_measures_match_their_definitions_in_groups_and_alone(rows, weight, engine):
    frame = pl.LazyFrame(rows, SCHEMA)
    for group, *found in frame.group_by("g").agg(measures("y", "x", weight)).collect(engine=engine).rows():
        members = [row if weight else row | {"w": 1} for row in rows if row["g"] == group]
        expected = [*oracle(members, known)[:4], oracle(members, lambda _: 0)[4]]
        alone = frame.filter(g=group).select(measures("y", "x", weight)).collect(engine=engine)
        assert found == pytest.approx(expected, abs=1e-9)
        assert alone.row(0) == pytest.approx(expected, abs=1e-9)


@given(rows=ROWS, scale=st.sampled_from([1, 1e-200, 1e200]))
def test_an_ordered_feature_is_scored_at_its_best_cut(rows, scale):
    frame = pl.DataFrame(rows, SCHEMA).with_columns(pl.col("w") * scale)
    scores = score_features(frame, "y", weight="w", categorical="g").collect()
    scores = scores.drop("score").sort(pl.col("feature").cast(pl.Enum(frame.columns)))
    rows = [row for row in rows if row["y"] and row["w"]]
    assert scores.row(0)[1:] == pytest.approx(oracle(rows, lambda row: row["g"]), abs=1e-9)
    for name, *found in scores.rows()[1:]:
        cuts = sorted({known(row, name) for row in rows} - {None})[:-1] or [math.inf]
        options = [
            oracle(rows, lambda row, n=name, cut=cut: None if known(row, n) is None else row[n] <= cut)
            for cut in cuts
        ]
        best = next(option for option in options if option[1] >= max(other[1] for other in options) - 1e-10)
        assert found == pytest.approx(best, abs=1e-9)


def test_every_type_and_awkward_names():
    frame = pl.DataFrame(
        {
            "value": [2**53, 2**53 + 1],
            "weight": [dt.date(2024, 2, 28), dt.date(2024, 2, 29)],
            "*": [True, None],
            "0": pl.Series(["19.98", "19.99"]).cast(pl.Decimal(4, 2)),
            "label": pl.Series(["p", "q"], dtype=pl.Categorical),
            "nothing": [None, None],
            "feature": [0.0, 1.0],
        }
    )
    scores = score_features(frame, "feature").collect()
    assert scores.select("feature", "gain").rows() == list(
        zip(frame.columns[:-1], [1] * 5 + [0], strict=True)
    )


def test_the_plan_is_lazy_and_reads_its_input_once():
    seen = []

    def count(frame):
        seen.append(frame.height)
        return frame

    plan = score_features(pl.scan_parquet(DATA / "penguins.parquet").map_batches(count), "species")
    assert seen == []
    assert plan.collect().height == 7
    assert sum(seen) == 344


@pytest.mark.parametrize("weights", [[1, -2], [1, math.nan], [1, math.inf], [1, None], [0, 0]])
def test_bad_weights_are_named(weights):
    frame = pl.DataFrame({"x": [1, 2], "y": ["a", "b"], "w": pl.Series(weights, dtype=pl.Float64)})
    with pytest.raises(DataError, match="weight 'w'"):
        score_features(frame, "y", weight="w")


def test_fractions_are_refused_as_classes():
    with pytest.raises(DataError, match="no classes"):
        score_features(pl.DataFrame({"x": [1, 2], "y": [0.37, 1.52]}), "y", task="classification")


def test_an_amount_is_scored_by_variance_by_hand():
    """The variance is 5. A cut of `x` leaves 1, and the three labels of `c` leave 0.5."""
    rows = pl.DataFrame({"c": list("pqrr"), "x": [1, 2, 3, 4], "y": [0, 2, 4, 6]})
    scores = score_features(rows, "y").collect()
    assert scores["feature"].to_list() == ["x", "c"]
    assert scores["gain"].to_list() == pytest.approx([4, 4.5])
    assert scores["score"].to_list() == pytest.approx([4 / 5 - 1 / 3, 4.5 / 5 - 2 / 3])
    assert scores["gini"].is_null().all()


def test_public_sets_are_ranked_by_what_is_not_chance():
    assert score_features(public_set("diamonds"), "target").collect()["feature"][0] == "carat"
    bank = public_set("bank_marketing").with_columns(id=(pl.row_index().hash() % 9000).cast(pl.String))
    scores = score_features(bank, "target").collect()
    assert scores.sort("gain")["feature"][-1] == "id"
    assert scores["feature"].index_of("id") > 10
