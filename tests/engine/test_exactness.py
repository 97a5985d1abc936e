"""At every node the engine picks what brute force picks, however coarse the bins and small the shards."""

from collections import defaultdict

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pltree
from pltree.model.info import OF_NUMBERS
from tests.oracles import cart as oracle
from tests.support.budgets import BUDGETS, budget

FEATURES = {"few": False, "many": False, "level": True, "real": False}
SCHEMA = {"few": pl.Int8, "many": pl.Int64, "level": pl.String, "real": pl.Float32, "w": pl.Float64}


@st.composite
def tables(draw, criterion):
    random = draw(st.randoms(use_true_random=True))
    missing = draw(st.sampled_from([0, 0.1, 0.5]))
    weights = draw(st.sampled_from([[1.0], [0.3], [0.5, 1.0, 3.0], [0.001, 1.7, 250.0]]))
    n_classes = draw(st.sampled_from([2, 2, 3, 7]))
    categories = draw(st.sampled_from(["ab", "abcde", "abcdefghijklmnopqrstuvwxyz"]))
    rows = []
    for _ in range(draw(st.sampled_from([2, 7, 25, 60]))):
        row = {
            "few": random.randrange(-1, 3),
            "many": random.randrange(-20, 20),
            "level": random.choice(categories),
            "real": random.randrange(-4000, 4000) / 64,
        }
        noise = random.randrange(n_classes) if random.random() < 0.5 else 0
        label = (noise + (row["real"] > 9) + (row["many"] > 0)) % n_classes
        row = {name: None if random.random() < missing else value for name, value in row.items()}
        rows.append(
            row | {"w": random.choice(weights), "y": label**3 / 4 if criterion in OF_NUMBERS else label}
        )
    return rows


def learner_for(criterion, **options):
    kind = pltree.CARTRegressor if criterion in OF_NUMBERS else pltree.CART
    return kind(criterion=criterion, category_penalty=0, **options)


def check_every_node(tree, rows, criterion, least_rows, max_depth):
    nodes = tree.nodes.to_pylist()
    children = defaultdict(list)
    for node in nodes:
        children[node["parent_id"]].append(node)
    classes = None if criterion in OF_NUMBERS else sorted({row["y"] for row in rows})
    total, reached = oracle.weight(rows), {0: rows}
    for node in nodes:
        rows = reached[node["node_id"]]
        cost = oracle.cost(rows, criterion)
        assert node["n_rows"] == len(rows)
        assert node["weight"] == pytest.approx(float(oracle.weight(rows)), rel=1e-12)
        assert node["impurity"] == pytest.approx(float(cost / oracle.weight(rows)), rel=1e-9)
        best = (
            None
            if node["depth"] == max_depth
            else oracle.best_split(rows, FEATURES, criterion, least_rows, classes)
        )
        assert node["is_leaf"] == (best is None)
        if best is None:
            continue
        after, name, threshold, left_values = best
        assert (node["feature"], node["threshold"]) == (name, threshold)
        assert node["gain"] == pytest.approx(float((cost - after) / total), rel=1e-7, abs=1e-10)
        left, right = children[node["node_id"]]
        assert left["takes_missing"] != right["takes_missing"]
        for branch in left, right:
            reached[branch["node_id"]] = [row for row in rows if oracle.takes(branch, row[name])]
        assert {row[name] for row in reached[left["node_id"]]} == left_values


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize("sizes", BUDGETS)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), least_rows=st.sampled_from([1, 1, 2, 6]))
def test_every_split_is_the_one_brute_force_chooses(sizes, criterion, data, least_rows):
    rows = data.draw(tables(criterion))
    weight = None if all(row["w"] == 1 for row in rows) else "w"
    with budget(sizes):
        learner = learner_for(criterion, min_samples_leaf=least_rows, max_depth=4)
        tree = learner.fit(
            pl.DataFrame(rows, schema_overrides=SCHEMA), "y", features=list(FEATURES), weight=weight
        )
    check_every_node(tree, rows, criterion, least_rows, max_depth=4)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), least_rows=st.sampled_from([1, 3]))
def test_candidate_splits_lists_what_brute_force_tries(criterion, data, least_rows):
    rows = data.draw(tables(criterion))
    frame = pl.DataFrame(rows, schema_overrides=SCHEMA)
    found = (
        learner_for(criterion, min_samples_leaf=least_rows).candidate_splits(frame, "y", weight="w").collect()
    )
    classes = None if criterion in OF_NUMBERS else sorted({row["y"] for row in rows})
    splits = list(oracle.all_splits(rows, FEATURES, criterion, least_rows, classes))
    cost, total = oracle.cost(rows, criterion), oracle.weight(rows)
    assert found.select("feature", "threshold").rows() == [split[1:3] for split in splits]
    assert found["gain"].to_list() == pytest.approx([float((cost - s[0]) / total) for s in splits], abs=1e-7)
    for (*_, left), listed, missing_left in zip(
        splits, found["categories"], found["missing_left"], strict=True
    ):
        assert bool(missing_left) == (None in left)
        assert listed is None or set(listed) == left - {None}


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_no_subset_of_categories_beats_the_chosen_one(criterion, data):
    rows = [row for row in data.draw(tables(criterion)) if (row["level"] or "") < "h"]
    if len(oracle.categories_of(rows, "level")) < 2:
        return
    frame = pl.DataFrame(rows, schema_overrides=SCHEMA)
    tree = learner_for(criterion, max_depth=1).fit(frame, "y", features=["level"], weight="w")
    subsets = oracle.every_subset(oracle.categories_of(rows, "level"))
    least = min(oracle.cost_of_split(rows, "level", subset, criterion, 1) for subset in subsets)
    leaves = pl.from_arrow(tree.nodes).filter("is_leaf")
    assert (leaves["weight"] * leaves["impurity"]).sum() == pytest.approx(float(least), abs=1e-7)
