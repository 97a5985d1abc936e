"""Columns that only name their rows, and targets that may be classes or amounts."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import pltree
from pltree import cli
from pltree.dataset.roles import RoleNames
from pltree.dataset.task import task_of
from pltree.io.opening import open_source
from tests.support.budgets import budget
from tests.support.datasets import DATA, reference_file

RNG = np.random.default_rng(0)
NAMED = pl.DataFrame({"id": [f"user{i}" for i in range(60)], "x": np.arange(60) % 3}).with_columns(
    y=(pl.col("x") > 0) ^ (pl.row_index() % 11 == 0)
)
LEARNERS = pltree.CART, pltree.C45, pltree.C50, pltree.CHAID, pltree.ID3
FITS = {
    "fit": partial(pltree.fit, max_depth=1),
    "fit_pruned": lambda *data, **more: (
        pltree.fit_pruned(pltree.CART(max_depth=1), *data, folds=2, **more).tree
    ),
    **{each.__name__: each(max_depth=1).fit for each in LEARNERS},
    "forest": pltree.RandomForest(n_estimators=2, max_depth=1).fit,
    "boosting": pltree.GradientBoosting(n_estimators=1, max_depth=1, monotonic={"x": 1}).fit,
}


@pytest.mark.parametrize("name", FITS)
def test_a_text_id_is_left_out(name):
    model = FITS[name](NAMED, "y")
    assert model.features == ["x"]
    assert model.nodes.equals(FITS[name](NAMED, "y", exclude="id").nodes)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (NAMED.drop("x"), {}),
        (NAMED.with_columns(w=100), {"weight": "w"}),
        (NAMED, {"categorical": "id"}),
        (NAMED, {"features": pl.selectors.by_name("id", "x")}),
        (NAMED.with_columns(id=pl.when(pl.row_index() > 7).then("id")), {}),
        (NAMED.with_columns(id=pl.when(pl.row_index() > 4).then("id").otherwise(pl.lit("guest"))), {}),
    ],
    ids=["the only feature", "weighted", "categorical", "selected", "often missing", "one common label"],
)
def test_an_id_that_may_mean_something_is_kept_and_named(rows, options):
    with pytest.warns(pltree.PltreeWarning, match=r"'id'.*exclude=\['id'\]"):
        assert "id" in pltree.CART(max_depth=1).fit(rows, "y", **options).features


@pytest.mark.parametrize("sizes", ["default", "disk"])
@pytest.mark.parametrize("target", ["species", "body_mass_g"])
def test_the_row_number_of_a_sorted_table_is_named(target, sizes):
    rows = pl.read_parquet(DATA / "penguins.parquet").drop_nulls(target).select(target, "island")
    learner = (pltree.CART if target == "species" else pltree.CARTRegressor)(max_depth=1)
    leaking = rows.sort(target).with_row_index("n", 1000).sample(fraction=0.7, shuffle=True, seed=0)
    with budget(sizes, shard_rows=150):
        with pytest.warns(pltree.PltreeWarning, match=r"'n' looks like the row number.*exclude=\['n'\]"):
            learner.fit(leaking, target)
        assert learner.fit(leaking, target, features=["n", "island"]).n_leaves == 2
        assert learner.fit(leaking.drop("n").with_row_index("n"), target).n_leaves == 2


def task_for(y):
    return task_of(open_source(pl.DataFrame({"y": y})), RoleNames("y"))


@pytest.mark.parametrize("y", [np.arange(20) * 3.0, RNG.choice(np.arange(100, 900), 18, replace=False)])
def test_whole_numbers_that_seldom_recur_mean_regression(y):
    assert task_for(y) == "regression"


@pytest.mark.parametrize(
    "y",
    [
        RNG.poisson(1, 3000).clip(0, 6),
        (RNG.geometric(0.7, 3000) - 1).clip(0, 6),
        RNG.binomial(6, 0.45, 3000) + 3,
    ],
    ids=["claims", "rare claims", "marks"],
)
def test_counts_mean_regression_with_a_message_that_names_task(y):
    with pytest.warns(pltree.PltreeWarning, match="taken for amounts.*task="):
        assert task_for(y) == "regression"


def test_a_target_that_is_named_like_a_pattern():
    rows = pl.DataFrame({"x": [0, 1] * 20, "^a$": [0, 1] * 20})
    assert pltree.fit(rows, "^a$", max_depth=1).n_leaves == 2
    assert pltree.score_features(rows, "^a$").collect()["gain"].item() == 1


@pytest.mark.parametrize(
    "y",
    [
        RNG.integers(7, size=300),
        np.repeat(range(4), [210, 67, 12, 11]),
        RNG.choice([200, 301, 404, 500], 300, p=[0.8, 0.1, 0.07, 0.03]),
    ],
)
def test_whole_numbers_that_could_be_either_get_a_message_that_names_task(y):
    with pytest.warns(pltree.PltreeWarning, match="taken for classes.*task="):
        assert task_for(y) == "classification"


def test_the_calls_that_choose_a_task_pass_the_message_on_unless_told():
    rows = pl.DataFrame({"x": [0, 1, 2] * 20, "y": [0, 1, 2] * 20})
    for call in FITS["fit"], pltree.score_features:
        with pytest.warns(pltree.PltreeWarning, match="taken for classes.*task="):
            call(rows, "y")
    assert FITS["fit"](rows, "y", task="classification").classes == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "flags", "heading"),
    [
        ("auto_mpg", ["--max-depth", "1"], "Chose regression"),
        ("titanic", [], "Chose classification"),
        ("auto_mpg", ["--min-samples-leaf", "150"], "CARTRegressor tree for 'target': 2 leaves"),
        ("auto_mpg", ["--cv", "2", "--max-depth", "1"], "CARTRegressor tree"),
        ("auto_mpg", ["--criterion", "poisson", "--max-depth", "1"], "CARTRegressor tree"),
        ("titanic", ["--task", "classification", "--criterion", "entropy", "--max-depth", "1"], "CART tree"),
        ("titanic", ["--min-samples-leaf", "400"], "CART tree"),
        ("titanic", ["--cv", "2", "--no-stratify", "--max-depth", "1"], "CART tree"),
    ],
)
def test_the_command_line_chooses_by_its_flags_and_the_target(name, flags, heading, capsys):
    assert cli.main(["fit", str(reference_file(f"data/{name}.parquet")), "--target", "target", *flags]) == 0
    printed = capsys.readouterr().out
    assert heading in printed
    assert ("Chose" in printed) == ("Chose" in heading)
