"""C5.0's tree against cases worked by hand, and against its definition."""

import math
import random
from collections import Counter

import polars as pl
import pytest

import pltree
from pltree.learners.c50.grouping import merging
from pltree.learners.c50.grouping.penalty import Penalties
from pltree.learners.c50.pruning import estimated_errors
from tests.learners.test_c45 import NOISY, noisy_table
from tests.oracles.c50 import Oracle, best_partition, classes_of, stirling, weight_of
from tests.support.all_learners import nodes_of, predictions
from tests.support.budgets import BUDGETS, budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table


def table_of(counts):
    """From the number of rows of each class in each category."""
    rows = [
        (name, label) for name, classes in counts.items() for label, n in classes.items() for _ in range(n)
    ]
    return pl.DataFrame(rows, ["x", "y"], orient="row")


@pytest.mark.parametrize(
    ("weight", "errors", "extra"), [(6, 0, 1.2378), (16, 1, 1.5069), (2.5, 0.5, 1.0084), (0.8, 0.3, 0.335)]
)
def test_estimated_errors(weight, errors, extra):
    found = pl.select(estimated_errors(pl.lit(float(weight)), pl.lit(float(errors)), 0.25)).item()
    assert found - errors == pytest.approx(extra, abs=1e-4)


def table_and_weight(seed):
    return noisy_table(seed, 0.15 * (seed % 2)), "w" if seed % 4 < 2 else None


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("seed", range(24))
def test_the_tree_follows_the_definition(seed, monkeypatch):
    monkeypatch.setattr(merging, "_MOST_ONE_BY_ONE", 100 * (seed % 4 < 2))
    table, weight = table_and_weight(seed)
    tree, expected = pltree.C50().fit(table, "y", features=NOISY, weight=weight), Oracle(table, NOISY, weight)
    found, nodes = tree.nodes.to_pylist(), expected.nodes()
    assert [(n["feature"], n["threshold"]) for n in found] == [(n.feature, n.threshold) for n in nodes]
    for ours, theirs in zip(found, nodes, strict=True):
        classes = {count["label"]: count["weight"] for count in ours["class_counts"]}
        assert classes == pytest.approx(
            classes_of(theirs.cases) if weight_of(theirs.cases) >= 0.05 else {}, abs=1e-6
        )
    groups = [sorted(str(value).lower() for value in group) for n in nodes for group in n.groups or ()]
    assert [n["categories"] for n in found if n["categories"] is not None] == groups
    # A row that is divided among leaves which are later merged must count once in the merged leaf.
    assert weight or [n["n_rows"] for n in found] == tree.node_stats(table)["n_rows"].to_list()


def test_every_sample_of_those_tables_has_one_that_is_regrown():
    oracles = (Oracle(table, NOISY, weight) for table, weight in map(table_and_weight, range(24)))
    assert {seed % 3 for seed, oracle in enumerate(oracles) if oracle.regrowths} == {0, 1, 2}


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("one_by_one", [0, 6, 100])
@pytest.mark.parametrize("seed", range(9))
def test_categories_are_grouped_as_defined(seed, one_by_one, monkeypatch):
    """The larger tables have shares that are alike but not equal, and the smaller have few heavy groups."""
    monkeypatch.setattr(merging, "_MOST_ONE_BY_ONE", one_by_one)
    rng, counts = random.Random(seed), {}
    n_classes, most_rows = rng.choice([2, 2, 3, 5]), [2, 40, 2500][seed % 3]
    kinds = [[rng.random() ** 3 for _ in range(n_classes)] for _ in range(3)]
    for category in range(rng.randrange(8, 40)):
        chances, n_rows = rng.choice(kinds), rng.randint(1, most_rows)
        exact = Counter({k: round(n_rows * chance / sum(chances)) for k, chance in enumerate(chances)})
        counts[f"c{category:02}"] = (
            +exact if n_rows > 100 else Counter(rng.choices(range(n_classes), chances, k=n_rows))
        )
    table, least = table_of(counts), 2
    [found] = pltree.C50().candidate_splits(table, "y").collect().to_dicts()
    groups, gain, spread = best_partition(counts, table.height, least)
    assert found["groups"] == groups
    assert (found["gain"], found["split_information"]) == pytest.approx((gain, spread), abs=1e-9)


def test_grouping_takes_about_the_square_of_the_categories(monkeypatch):
    monkeypatch.setattr(merging, "_MOST_ONE_BY_ONE", 0)
    rng, pairs, losses = random.Random(0), [], merging._losses
    counts = {f"c{i}": {k: rng.randrange(30) + 60 * (k == i % 4) for k in range(4)} for i in range(120)}
    monkeypatch.setattr(
        merging, "_losses", lambda groups, *pair: pairs.append(len(pair[0])) or losses(groups, *pair)
    )
    pltree.C50().candidate_splits(table_of(counts), "y").collect()
    assert 120**2 / 2 < sum(pairs) < 4 * 120**2  # Trying every pair in every round would take 20 * 120 ** 2.


def test_the_penalty_counts_partitions_until_that_overflows():
    penalties = Penalties.of(pl.Series([300, 5], dtype=pl.UInt32))
    table, n_groups = (pl.Series(each, dtype=pl.UInt32) for each in ([1, 0, 0, 0], [3, 2, 290, 100]))
    expected = [math.log2(25), 299, math.log2(stirling(300, 290)), 201 * math.log2(100)]
    assert penalties.at(table, n_groups).to_list() == pytest.approx(expected)


def test_a_cut_through_a_wide_hole_is_charged_less():
    """There are 7 admissible cuts, but the hole is half the range."""
    table = pl.DataFrame({"x": [0, 1, 2, 3, 4, 12, 13, 14, 15, 16], "y": list("aaaaabbbbb")})
    found = pltree.C50().candidate_splits(table, "y").collect().filter("is_eligible")
    assert found.select("threshold", "gain").rows() == [(4, pytest.approx(1 - math.log2(2) / 10))]


def test_probabilities_are_smoothed_towards_the_root():
    tree = pltree.C50().fit(table_of({"a": {"no": 6}, "b": {"no": 1, "yes": 3}}), "y")
    rows = pl.DataFrame({"x": ["a", "b", None, "new"]})
    blended = (5.2 * 0.3 + 0.3) / 6.2  # The leaves weigh 6 and 4, so their mean weight is 5.2.
    found = rows.select(tree.predict_proba()).unnest("proba")["yes"].to_list()
    assert found == pytest.approx([0.3 / 7, 3.3 / 5, blended, blended])
    assert predictions(tree, rows) == ["no", "yes", "no", "no"]
    assert nodes_of(tree.shrink(0))["proba"][1].to_list() == [{"label": "no", "probability": 1.0}]


def test_a_tie_goes_to_the_commonest_class():
    table = table_of({"a": {"maybe": 5, "yes": 5}, "b": {"yes": 30}, "c": {"no": 20}})
    assert predictions(pltree.C50().fit(table, "y"), table[0]) == ["yes"]


def test_only_the_ratios_of_weights_matter():
    table, fit = mixed_table(200), {"features": ORDERED_AND_NOMINAL, "weight": "w"}
    tree = (learner := pltree.C50(max_depth=2)).fit(table, "y", **fit)
    assert_same_tree(learner.fit(table.with_columns(pl.col("w") / 1e9), "y", **fit), tree)
    assert nodes_of(tree)["weight"][0] == pytest.approx(200)


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("name", [name for name in BUDGETS if name != "default"])
def test_every_budget_gives_the_same_tree(name):
    table, learner = noisy_table(7, 0.1).head(70), pltree.C50(max_depth=3)
    expected = learner.fit(table, "y", features=NOISY)
    with budget(name, **({"counts": 60} if name == "few_counts" else {})):
        assert_same_tree(learner.fit(table, "y", features=NOISY), expected)
    assert expected.depth > 1


def test_regrowing_keeps_to_max_depth():
    depths = [pltree.C50(max_depth=2).fit(noisy_table(seed, 0), "y", features=NOISY).depth for seed in (3, 4)]
    assert max(depths) == 2


def test_too_many_categories_are_refused(monkeypatch):
    rows = table_of({f"c{i}": {"a": 10 + i, "b": 2 + 90 * (i % 2)} for i in range(40)})
    with budget("default", counts=150), pytest.raises(pltree.LimitError, match=r"at most 30 .* 'x'.*exclude"):
        pltree.C50().fit(rows, "y")
    monkeypatch.setattr("pltree.learners.c50.grouping.candidates.MOST_GROUPS", 20)
    with pytest.raises(pltree.LimitError, match=r"'x' has \d+ categories that differ.*exclude"):
        pltree.C50().fit(rows, "y")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 0}, "confidence"),
        ({"trials": 0}, "trials"),
        ({"trials": 101}, "from 1 to 100"),
        ({"rules": "yes"}, "rules"),
        ({"costs": {"a": 1}}, r"\(predicted, actual\)"),
        ({"costs": [[0, 1], [1, 0]]}, r"\(predicted, actual\)"),
        ({"costs": {("a", "b"): -1}}, r"costs\['a', 'b'\] must be a finite number, 0 or more, not -1"),
        ({"costs": {("a", "b"): math.nan}}, "finite"),
        ({"costs": {("a", "a"): 2}}, "always costs 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(pltree.OptionError, match=message):
        pltree.C50(**options)


def test_cross_validation_is_refused():
    with pytest.raises(pltree.OptionError, match="C50 chooses the size of its own model"):
        pltree.fit_pruned(pltree.C50(), mixed_table(20), "y")


def test_a_divided_row_gets_the_same_probabilities_in_any_batch():
    rng = random.Random(0)
    cells = [[rng.random() if rng.random() < 0.7 else None for _ in range(3)] for _ in range(600)]
    rows = pl.DataFrame(cells, ["a", "b", "c"], orient="row")
    rows = rows.with_columns(y=(pl.sum_horizontal("a", "b", "c") * 2).cast(pl.Int64))
    proba = pltree.C50(max_depth=4).fit(rows, "y").predict_proba()
    assert rows.select(proba).equals(
        pl.concat(some.select(proba) for some in rows.reverse().iter_slices(137)).reverse()
    )
