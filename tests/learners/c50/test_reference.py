"""C5.0 gives the results of the R package C50, version 0.2.0. Every fourth row is held out."""

import warnings

import polars as pl
import pytest

import pltree
from tests.support.all_learners import nodes_of
from tests.support.datasets import DATA, public_set, reference_file

MODES = {"tree": {}, "rules": {"rules": True}, "winnow": {"winnow": True}, "boost10": {"trials": 10}}
SMALL = [
    *["anneal", "audiology", "car", "credit_a", "glass", "hypothyroid", "kr_vs_kp", "nursery", "segment"],
    *["sick", "splice", "tic_tac_toe", "titanic", "vote"],
]
CASES = [
    pytest.param(
        name,
        mode,
        marks=[pytest.mark.slow] * (name not in SMALL or (mode == "boost10" and name != "credit_a")),
    )
    for name in [*SMALL, "adult", "bank_marketing", "letter", "flights_late"]
    for mode in MODES
    if name != "flights_late" or mode in ("tree", "boost10")
]
# The size that R prints, and its errors, for the sex of the penguins.
PENGUINS = [
    ({}, 10, 14),
    ({"rules": True}, 9, 14),
    ({"trials": 5}, 5, 7),
    ({"trials": 3, "rules": True}, 3, 6),
    ({"winnow": True}, 9, 16),
    ({"costs": {("male", "female"): 5}}, 6, 17),
    ({"rules": True, "costs": {("male", "female"): 5}}, 4, 26),
    ({"confidence": 0.05, "min_samples_leaf": 5}, 7, 16),
]


def size_and_errors(rows, target, **options):
    is_held_out = pl.int_range(pl.len()) % 4 == 3
    with warnings.catch_warnings(action="ignore", category=pltree.PltreeWarning):
        model = pltree.C50(**options).fit(rows.filter(~is_held_out), target)
    confusion = model.evaluate(rows.filter(is_held_out)).confusion
    errors = confusion.filter(pl.col("actual") != pl.col("predicted"))["n_rows"]
    if isinstance(model, pltree.Tree):
        return nodes_of(model).filter("is_leaf", pl.col("weight") > 0).height, errors
    return len(model.rules() if isinstance(model, pltree.RuleSet) else model.members), errors


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize(("name", "mode"), CASES)
def test_the_public_sets(name, mode):
    [expected] = pl.read_csv(reference_file("c50/reference.csv")).filter(set=name, mode=mode).to_dicts()
    size, errors = size_and_errors(public_set(name), "target", **MODES[mode])
    rows_off = {"boost10": 3, "winnow": 5}.get(mode, 0)
    assert size == pytest.approx(expected["size"], rel=0.2 if mode == "winnow" else 0)
    assert abs(errors.sum() - expected["test_errors"]) <= (
        rows_off and max(rows_off, 0.002 * expected["test_rows"])
    )


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(("trials", "size", "missed"), [(1, 5, [2, 22]), (10, 10, [14, 8])])
def test_costs(trials, size, missed):
    found = size_and_errors(public_set("credit_a"), "target", costs={("-", "+"): 5}, trials=trials)
    assert (found[0], found[1].to_list()) == (size, missed)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(("options", "size", "errors"), PENGUINS)
def test_the_penguins(options, size, errors):
    rows = pl.read_parquet(DATA / "penguins.parquet").drop_nulls("sex")
    found = size_and_errors(rows, "sex", **options)
    assert (found[0], found[1].sum()) == (size, errors)
