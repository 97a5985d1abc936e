"""C4.5 against cases worked by hand, and against its definition."""

import math
import random

import polars as pl
import pytest

import pltree
from pltree.learners.c45.pruning import estimated_errors
from tests.oracles.c45 import Oracle, classes_of
from tests.support.budgets import BUDGETS, budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table
from tests.support.datasets import DATA


def weather(kind):
    return pl.read_parquet(DATA / f"weather_{kind}.parquet")


def nodes_of(tree):
    return pl.from_arrow(tree.nodes)


def probabilities(tree, rows):
    return rows.select(tree.predict_proba()).unnest("proba")


def assert_follows_the_definition(tree, oracle):
    found, expected = tree.nodes.to_pylist(), oracle.nodes()
    assert [(n["feature"], n["threshold"]) for n in found] == [(n.feature, n.threshold) for n in expected]
    for ours, theirs in zip(found, expected, strict=True):
        classes = {count["label"]: count["weight"] / oracle.unit for count in ours["class_counts"]}
        assert classes == pytest.approx(classes_of(theirs.cases), abs=1e-6)
        assert ours["n_rows"] == len(theirs.cases)


def noisy_table(seed, missing):
    """Skewed features and noisy classes, which give subtrees worth raising."""
    rng = random.Random(seed)
    n_classes, rows = rng.choice([2, 3, 7]), []
    for _ in range(rng.randrange(60, 140)):
        row = {name: rng.choices("abcd", [12, 3, 1, 0.3])[0] for name in "pq"}
        row |= {"r": rng.random() < 0.2, "count": int(rng.expovariate(0.2)) * 3, "real": rng.gauss(0, 1)}
        signal = (row["p"] == "a") + row["r"] + (row["count"] > 9) + (abs(row["real"]) > 0.7)
        label = (signal if rng.random() < 0.75 else rng.randrange(7)) % n_classes
        row = {name: None if rng.random() < missing else value for name, value in row.items()}
        rows.append(row | {"w": rng.choice([0.0, 0.5, 1.0, 2.25]), "y": label})
    return pl.DataFrame(rows)


NOISY = ["p", "q", "r", "count", "real"]


def test_the_weather_tree():
    nodes = nodes_of(pltree.C45().fit(weather("numeric"), "play"))
    assert nodes.select("feature", "threshold", "weight", "prediction").rows() == [
        ("outlook", None, 14, "yes"),
        (None, None, 4, "yes"),
        ("windy", None, 5, "yes"),
        ("humidity", 75, 5, "no"),  # The cut is between 70 and 85, and 75 occurs on another branch.
        (None, None, 3, "yes"),
        (None, None, 2, "no"),
        (None, None, 2, "yes"),
        (None, None, 3, "no"),
    ]
    assert nodes["gain"][0] == pytest.approx(0.24675 / 1.57741, abs=1e-5)


def test_the_weather_candidates():
    found = pltree.C45().candidate_splits(weather("nominal"), "play").collect()
    assert found["feature"].to_list() == ["outlook", "temperature", "humidity", "windy"]
    assert found["gain"].to_list() == pytest.approx([0.2467, 0.0292, 0.1518, 0.0481], abs=1e-4)
    assert found["gain_ratio"].to_list() == pytest.approx([0.1564, 0.0188, 0.1518, 0.0488], abs=1e-4)
    assert found["is_eligible"].to_list() == [True, False, True, False]


def test_a_missing_value_is_divided_among_the_branches():
    """Quinlan's own example: the outlook of one overcast day is not known."""
    is_hidden = (pl.col("outlook") == "overcast") & (pl.col("temperature") == 72)
    table = weather("numeric").with_columns(pl.when(~is_hidden).then("outlook"))
    outlook = pltree.C45().candidate_splits(table, "play").collect().row(0, named=True)
    assert (outlook["gain"], outlook["split_information"]) == pytest.approx((0.199, 1.809), abs=1e-3)
    tree = pltree.C45(prune=False).fit(table, "play", features=["outlook"])
    assert nodes_of(tree)["weight"].to_list() == pytest.approx([14, 3 + 3 / 13, 5 + 5 / 13, 5 + 5 / 13])
    found = probabilities(tree, pl.DataFrame({"outlook": ["sunny", None, "foggy"]}))
    assert found["no"].to_list() == pytest.approx([3 / (5 + 5 / 13), 5 / 14, 5 / 14])


def test_a_cut_pays_for_the_cuts_it_was_chosen_from():
    table = pl.DataFrame({"x": range(8), "y": list("aaaabbbb")})
    cuts = pltree.C45().candidate_splits(table, "y").collect()
    assert cuts["threshold"].to_list() == [1, 2, 3, 4, 5]
    assert cuts.filter("is_eligible")["threshold"].to_list() == [3]
    assert nodes_of(pltree.C45().fit(table, "y"))["gain"][0] == pytest.approx(1 - math.log2(5) / 8)


def test_an_empty_leaf_answers_as_its_parent():
    rows = [("l", "a", "n")] * 6 + [("l", "b", "y")] * 4 + [("r", level, "z") for level in "abc" * 6]
    tree = pltree.C45().fit(pl.DataFrame(rows, ["side", "level", "y"], orient="row"), "y")
    assert nodes_of(tree)["weight"].to_list() == [28, 10, 18, 6, 4, 0]
    assert probabilities(tree, pl.DataFrame({"side": "l", "level": "c"})).row(0) == (0.6, 0.4, 0)


@pytest.mark.parametrize(("weight", "errors", "added"), [(6, 0, 1.2378), (16, 1, 1.4757), (2.5, 0.5, 1.0039)])
def test_estimated_errors(weight, errors, added):
    estimate = estimated_errors(pl.lit(float(weight)), pl.lit(float(errors)), 0.25)
    assert pl.select(estimate).item() == pytest.approx(errors + added, abs=1e-4)


def test_a_split_that_saves_one_error_is_pruned():
    """As a leaf: 5 + U(12, 5) = 6.62. Split: 2 + U(5, 2) + 2 + U(5, 2) + U(2, 0) = 7.44."""
    table = pl.DataFrame({"x": list("aaaaabbbbbcc"), "y": list("yyynnyynnnyy")})
    assert pltree.C45(prune=False).fit(table, "y").n_leaves == 3
    assert pltree.C45().fit(table, "y").n_leaves == 1


@pytest.mark.sampled(one_in=5)
@pytest.mark.parametrize("missing", [0.1, 0])
@pytest.mark.parametrize("sizes", BUDGETS)
def test_raising_follows_the_definition_in_any_budget(sizes, missing):
    learner, raisings, seed = pltree.C45(confidence=0.4), 0, 100 * list(BUDGETS).index(sizes)
    while raisings < 2:
        table, weight = noisy_table(seed := seed + 1, missing), "w" if seed % 2 else None
        oracle = Oracle(learner, table, "y", NOISY, weight)
        raisings = oracle.raisings
    with budget(sizes, shard_rows=table.height // 2 + 1):
        assert_follows_the_definition(learner.fit(table, "y", features=NOISY, weight=weight), oracle)


@pytest.mark.parametrize(
    "options",
    [
        {"prune": False, "min_samples_leaf": 1},
        {"subtree_raising": False},
        {"confidence": 0.5, "min_samples_leaf": 5},
        {"confidence": 0.01},
        {"max_depth": 2},
        {"max_depth": 0},
    ],
    ids=str,
)
def test_options_follow_the_definition(options):
    learner, table = pltree.C45(**options), mixed_table(120, seed=len(str(options)))
    tree = learner.fit(table, "grade", features=ORDERED_AND_NOMINAL, weight="w")
    assert_follows_the_definition(tree, Oracle(learner, table, "grade", ORDERED_AND_NOMINAL, "w"))


@pytest.mark.parametrize("seed", range(3))
def test_the_candidates_follow_the_definition(seed):
    table, learner = noisy_table(seed, 0.1), pltree.C45(max_depth=0)
    oracle = Oracle(learner, table, "y", NOISY, "w")
    expected = {name: found[:2] for name in NOISY if (found := oracle.candidate(name, oracle.root.cases))}
    candidates = learner.candidate_splits(table, "y", features=NOISY, weight="w").collect()
    assert expected
    for name, scores in expected.items():
        best = candidates.filter(feature=name).sort("gain").select("gain", "gain_ratio").row(-1)
        assert best == pytest.approx(scores, abs=1e-9)


def test_a_weight_is_so_many_rows():
    table = noisy_table(1, 0.1).with_columns(w=pl.int_range(pl.len()) % 4)
    repeated = table[[row for row, times in enumerate(table["w"]) for _ in range(times)]]
    weighted = nodes_of(pltree.C45(max_depth=3).fit(table, "y", features=NOISY, weight="w"))
    plain = nodes_of(pltree.C45(max_depth=3).fit(repeated, "y", features=NOISY))
    assert plain.height > 5
    assert weighted["condition"].equals(plain["condition"])
    assert weighted["weight"].to_list() == pytest.approx(plain["weight"].to_list())


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("sizes", ["coarse", "default"], ids=["counted", "in lists"])
@pytest.mark.parametrize(
    ("values", "dtype", "leaves"),
    [
        ([2e-9, 5e-9], pl.Float64, 2),
        ([-math.inf, math.inf], pl.Float64, 2),
        ([1.6e308, 1.7e308], pl.Float64, 2),
        ([0.1, 0.2], pl.Float32, 2),
        ([2**63 - 2, 2**63 - 1], pl.Int64, 2),
        ([2**64 - 2, 2**64 - 1], pl.UInt64, 2),
        ([-3, -2], pl.Date, 2),
        ([1, 2], pl.Duration("ns"), 2),
        (["0.000000001", "0.000000002"], pl.Decimal(20, 9), 2),
        ([1.0, 1.000001, 5.0], pl.Float64, 1),  # The first two are too close to cut between.
        ([math.nan, None], pl.Float64, 1),
        ([None, None], pl.String, 1),
    ],
    ids=str,
)
def test_cuts_between_awkward_values(values, dtype, leaves, sizes):
    x = pl.Series([*values[:2] * 6, *values[2:]], dtype=None if dtype.is_decimal() else dtype).cast(dtype)
    table = pl.DataFrame({"x": x, "y": ("a", "b") * 6 + ("a",) * len(values[2:])})
    with budget(sizes, codes=1, sample_rows=1, counts=1):
        tree = pltree.C45().fit(table, "y")
    assert tree.n_leaves == leaves
    assert leaves == 1 or table.select(tree.predict()).to_series().equals(table["y"])
    assert pltree.C45().candidate_splits(table, "y").collect()["is_eligible"].sum() == leaves - 1


def test_a_saved_tree_blends_as_before(tmp_path):
    table = noisy_table(2, 0.1)
    tree = pltree.C45().fit(table, "y", features=NOISY)
    tree.save(tmp_path / "tree.parquet")
    loaded = pltree.load(tmp_path / "tree.parquet")
    assert_same_tree(loaded, tree)
    assert probabilities(loaded, table).equals(probabilities(tree, table))


@pytest.mark.parametrize(
    "option", [{"confidence": 0}, {"confidence": 0.6}, {"min_samples_leaf": 0}, {"prune": "no"}], ids=str
)
def test_a_bad_option_is_named(option):
    with pytest.raises(pltree.OptionError, match=next(iter(option))):
        pltree.C45(**option)


@pytest.mark.parametrize("sizes", ["default", "coarse", "fine", "few_counts"])
def test_floats_too_close_to_cut_between(sizes):
    learner, features = pltree.C45(prune=False, min_samples_leaf=1), ["count", "real"]
    table = noisy_table(3, 0).with_columns(
        real=pl.col("real").sign() + pl.col("y") * 1e-7, count=pl.col("real").rank() + pl.col("count")
    )
    with budget(sizes, shard_rows=50):
        tree = learner.fit(table, "y", features=features)
    assert_follows_the_definition(tree, Oracle(learner, table, "y", features))
