"""The option `monotonic`: as a law of the predictions, and in every way of searching."""

import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pltree
from pltree import cli
from tests.support.all_learners import nodes_of, predictions, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

SIZES = pl.Enum(["s", "m", "l", "xl"])
WAYS = {"up": 1, "size": -1}
FEW = {"n_estimators": 3, "max_depth": 4, "min_samples_leaf": 1}
LEARNERS = {
    "gini": (pltree.CART(monotonic=WAYS, class_weight="balanced", max_depth=5), "y"),
    "squared_error": (pltree.CARTRegressor(monotonic=WAYS, max_leaf_nodes=20), "number"),
    "poisson": (pltree.CARTRegressor(monotonic=WAYS, criterion="poisson", max_depth=5), "number"),
    "forest": (pltree.RandomForest(monotonic=WAYS, **FEW), "y"),
    "boosting": (pltree.GradientBoosting(monotonic=WAYS, learning_rate=1, max_samples=0.7, **FEW), "y"),
    "boosted_number": (pltree.GradientBoostingRegressor(monotonic=WAYS, learning_rate=1, **FEW), "number"),
}


def wavy(seed, count=120):
    """The target goes up and down with both features, in a way that depends on the others."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        up, size, free, label = rng.randrange(8), rng.randrange(4), rng.randrange(4), rng.choice("abc")
        number = 1 + (up * (1 + free) + size * (label == "a")) % 5 + up / 2 - size / 4 + rng.random()
        features = (
            None if rng.random() < 0.12 else each for each in (up, SIZES.categories[size], free, label)
        )
        rows.append((*features, number, number > 5))
    schema = {
        "up": pl.Int64,
        "size": SIZES,
        "free": pl.Int64,
        "label": pl.String,
        "number": pl.Float64,
        "y": pl.Boolean,
    }
    return pl.DataFrame(rows, schema, orient="row")


def fit(learner, target, rows, **more):
    return learner.fit(rows, target, features=["up", "size", "free", "label"], ordinal=["size"], **more)


def is_monotonic(model):
    """At every point of a grid that has missing and unseen values too."""
    grid = pl.DataFrame({"up": [None, *range(-1, 9)]})
    for column in pl.Series("size", [None, *SIZES.categories], SIZES), pl.Series("free", [None, 0, 1, 2, 3]):
        grid = grid.join(column.to_frame(), how="cross")
    grid = grid.join(pl.DataFrame({"label": [None, *"abcz"]}), how="cross")
    grid = grid.with_columns(answer=model.predict() if model.classes is None else model.predict_proba(True))
    for name, way in WAYS.items():
        step = pl.col("answer").diff().over(grid.drop(name, "answer").columns) * way
        if grid.drop_nulls(name).sort(name).select(step.min()).item() < -1e-12:
            return False
    return True


@pytest.mark.parametrize("name", LEARNERS)
@settings(max_examples=settings().max_examples // 20)
@given(seed=st.integers(0, 10**6))
def test_the_answer_never_goes_the_wrong_way(name, seed):
    model = fit(*LEARNERS[name], wavy(f"{name} {seed}"))
    assert is_monotonic(model)
    assert dict(model.feature_importance()["feature", "n_splits"].rows())["up"] > 0


@pytest.mark.sampled(one_in=2)
@pytest.mark.filterwarnings("ignore:No row reaches")
@pytest.mark.parametrize("name", ["gini", "squared_error"])
def test_it_stays_so_however_the_tree_is_changed(name, tmp_path):
    (learner, target), rows = LEARNERS[name], wavy(0)
    free = fit(type(learner)(max_depth=4), target, rows)
    assert not is_monotonic(free)
    tree = reloaded(fit(learner, target, rows), tmp_path)
    assert tree.learner == learner
    upside_down = rows.with_columns(pl.col("number") * -1, ~pl.col("y"))
    changed = [
        tree.prune(pl.col("n_rows") < 15),
        tree.shrink(8),
        tree.refit(upside_down),
        tree.split(0, upside_down, "up", 3),
        tree.split(1, rows, "label"),
        fit(learner, target, rows, start=free),
        pltree.fit_pruned(
            learner, rows, target, features=tree.features, ordinal=["size"], folds=2, rule="min"
        ).tree,
    ]
    assert [is_monotonic(reloaded(each, tmp_path)) for each in changed] == [True] * len(changed)


def test_a_worked_tree():
    """The best cut would fall. The rising one has the means 0 and 6, so 3 bounds both its sides."""
    rows = pl.DataFrame({"x": [1, 1, 4, 4, 5, 5], "z": [0, 1] * 3, "y": [-4.0, 4, 20, 20, -8, -8]})
    assert nodes_of(pltree.CARTRegressor(max_depth=1).fit(rows, "y"))["threshold"][0] == 4.5
    learner = pltree.CARTRegressor(monotonic={"x": 1})
    assert learner.candidate_splits(rows, "y").collect().filter(feature="x")["threshold"].to_list() == [2.5]
    assert predictions(learner.fit(rows, "y"), rows) == [-4, 3, 6, 6, 6, 6]


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(
    ("kind", "target", "options"),
    [
        (pltree.CART, "y", {"criterion": "entropy"}),
        (pltree.CARTRegressor, "score", {}),
        (pltree.RandomForest, "y", {"n_estimators": 2}),
        (pltree.GradientBoostingRegressor, "score", {"n_estimators": 2, "min_samples_leaf": 2}),
    ],
)
def test_every_way_of_searching_keeps_to_the_same_cuts(kind, target, options):
    learner, found = kind(monotonic={"real": 1, "count": -1}, max_depth=3, **options), []
    for way in "plan", "default", "fine":
        with budget(way):
            model = learner.fit(mixed_table(150), target, features=ORDERED_AND_NOMINAL)
        found.append(getattr(model, "members", [model]))
    for expected, *others in zip(*found, strict=True):
        for tree in others:
            assert_same_tree(tree, expected)


@pytest.mark.parametrize("kind", [pltree.CART, pltree.RandomForest, pltree.GradientBoosting])
def test_constraints_that_cannot_hold_are_refused(kind):
    rows = mixed_table(40)
    for bad in {"real": 2}, {"real": True}, ["real"]:
        with pytest.raises(pltree.OptionError, match="monotonic must be"):
            kind(monotonic=bad)
    with pytest.raises(pltree.SchemaError, match="'level', whose categories have no order"):
        kind(monotonic={"level": 1}).fit(rows, "y")
    with pytest.raises(pltree.SchemaError, match="'rael'"):
        kind(monotonic={"rael": 1}).fit(rows, "y")
    with pytest.raises(pltree.OptionError, match="the target has 4"):
        kind(monotonic={"real": 1}).fit(rows, "grade")


def test_the_command_line(tmp_path):
    mixed_table(40).write_parquet(data := str(tmp_path / "rows.parquet"))
    fitting = ["fit", data, "--target", "y", "--output", model := str(tmp_path / "tree.parquet")]
    assert cli.main([*fitting, "--monotonic", "real=1,count=-1", "--monotonic", "w=+1"]) == 0
    assert pltree.load(model).learner.monotonic == {"real": 1, "count": -1, "w": 1}
