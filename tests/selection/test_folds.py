"""Folds by class, by group and by time, and the warnings that point to them."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import pltree
from pltree.selection import folds
from pltree.selection.trials import open_trials
from tests.support.budgets import budget

ROWS = pl.select(id=pl.int_range(120)).with_columns(
    shop=pl.col("id").pow(2).mod(17).cast(pl.String),
    day=pl.lit(date(2026, 1, 1)) + pl.duration(days=pl.col("id").shuffle(0) // 4),
    y=pl.col("id").mod(12).eq(0),
)


def dealt(data, count, **how):
    """The training and held-out rows of each fold."""
    learner, dealing = pltree.CART(), folds.Dealing(**how)
    with open_trials(learner, data, "y", dealing, {}) as trials:
        dataset = trials.load(learner)
        made, pairs = trials.deal(dataset, count), []
        for fold in range(made.count):
            sides = made.training(fold), made.held_out(fold)
            pairs.append([pl.concat(trials.rows.only(side).batches(data.columns)) for side in sides])
            [model] = trials.grow(learner, dataset, sides[:1])
            assert model.nodes["n_rows"][0] == pairs[-1][0].height
        return pairs


def test_each_fold_gets_its_share_of_a_rare_class():
    assert [(len(rest), rest["y"].sum()) for _, rest in dealt(ROWS, 5, stratify=True)] == [(24, 2)] * 5


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("balanced_groups", [3, 1000])
def test_a_group_is_never_parted_wherever_the_rows_are(balanced_groups, monkeypatch):
    monkeypatch.setattr(folds, "_BALANCED_GROUPS", balanced_groups)
    pairs = dealt(ROWS, 2, groups="shop")
    assert pl.concat(rest for _, rest in pairs).sort("id").equals(ROWS)
    with budget("disk", shard_rows=25):
        on_disk = dealt(ROWS.reverse(), 2, groups=cs.string())
    for (train, rest), (_, again) in zip(pairs, on_disk, strict=True):
        assert set(train["shop"]).isdisjoint(rest["shop"])
        assert len(train) + len(rest) == 120
        assert again.sort("id").equals(rest)


def test_few_groups_are_balanced_by_size_and_class():
    rows = ROWS.with_columns(shop=pl.col("id") // 4)
    assert [(len(rest), rest["y"].sum()) for _, rest in dealt(rows, 5, groups="shop", stratify=True)] == [
        (24, 2)
    ] * 5
    assert len(dealt(ROWS.with_columns(shop=pl.col("id") % 3), 5, groups="shop")) == 3


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Int32, pl.Float32], ids=str)
def test_each_fold_is_later_than_all_that_its_tree_learns_from(dtype):
    rows = ROWS.with_columns(pl.col("day").cast(dtype))
    with budget("disk", shard_rows=25):
        pairs = dealt(rows, 4, time="day")
    assert [(len(train), len(rest)) for train, rest in pairs] == [(24, 24), (48, 24), (72, 24), (96, 24)]
    assert all(train["day"].max() < rest["day"].min() for train, rest in pairs)


def test_times_beyond_a_doubles_digits_stay_apart():
    assert len(dealt(ROWS.with_columns(day=pl.col("id").cast(pl.UInt64) + 2**63), 4, time="day")) == 4


def test_two_times_give_one_fold():
    rows = ROWS.with_columns(day=pl.col("id") > 2).cast({"day": pl.Int8})
    assert [(len(train), len(rest)) for train, rest in dealt(rows, 5, time="day")] == [(3, 117)]


def test_a_pattern_that_does_not_last_is_pruned_by_time():
    """The class goes by the day alone, at random: it can be learnt for other rows, but not for later days."""
    rng = np.random.default_rng(0)
    day = rng.integers(60, size=600)
    rows = pl.DataFrame(
        {"day": [date(2026, 1, 1) + timedelta(int(d)) for d in day], "y": rng.integers(2, size=60)[day]}
    )
    assert pltree.fit_pruned(pltree.CART(), rows, "y").tree.n_leaves > 20
    assert pltree.fit_pruned(pltree.CART(), rows, "y", time="day").tree.n_leaves == 1
    assert pltree.fit(rows, "y", time="day").n_leaves == 1


def test_copies_of_noise_are_named_and_groups_mend_them():
    rng = np.random.default_rng(0)
    rows = pl.concat([pl.DataFrame({"x": rng.normal(size=100), "y": rng.integers(2, size=100)})] * 3)
    for fit in pltree.fit, lambda *data, **how: pltree.fit_pruned(pltree.CART(), *data, **how).tree:
        with pytest.warns(pltree.PltreeWarning, match="67% of the rows.*groups="):
            assert fit(rows, "y").n_leaves > 20
        assert fit(rows, "y", groups=cs.all()).n_leaves == 1


def test_folds_of_groups_that_disagree_raise_the_standard_error():
    """Each shop is one class, so the root errs on all of one fold and on none of the other three."""
    rows = pl.DataFrame({"shop": list("pqrs") * 25, "x": 0, "y": list("aaab") * 25})
    table = pltree.fit_pruned(pltree.CART(), rows, "y", features="x", groups="shop").table
    assert table.row(0)[2:] == pytest.approx((0.25, np.std([0, 0, 0, 1], ddof=1) / 2))


def test_copies_among_a_few_categories_or_round_numbers_are_natural():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"c": rng.choice(list("pqr"), 3000), "x": rng.integers(40, size=3000) / 2})
    assert pltree.fit_pruned(pltree.CART(), rows.with_columns(y=pl.col("x") > 9), "y").tree.n_leaves == 2


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"time": "day", "groups": "shop"}, "Leave out time= or groups="),
        ({"time": "day", "stratify": True}, "Leave out time= or stratify="),
        ({"time": "shop"}, "'shop' has type String"),
        ({"time": "dya"}, "Did you mean 'day'"),
        ({"time": "gap"}, "'gap' is missing in some rows"),
        ({"time": "one"}, "'one' is the same in all rows"),
        ({"groups": "one"}, "in one group"),
        ({"groups": []}, "names no column"),
        ({"stratify": ROWS["y"].to_numpy()}, "True or False"),
        ({"metric": "auc"}, "'brier' or 'log_loss'"),
        ({"weights": "id"}, "weights= is not an option.* weight,"),
    ],
    ids=str,
)
def test_mistakes_are_named(how, message):
    rows = ROWS.with_columns(one=1, gap=pl.when(pl.col("id") > 0).then("day"))
    with pytest.raises(pltree.PltreeError, match=message):
        pltree.fit_pruned(pltree.CART(), rows, "y", **how)


@pytest.mark.parametrize("stratify", [False, True])
def test_sorting_in_pieces_changes_no_fold(stratify, monkeypatch):
    whole = dealt(ROWS, 3, stratify=stratify)
    monkeypatch.setattr(folds, "_PLACES_AT_ONCE", 14)
    for (_, rest), (_, again) in zip(whole, dealt(ROWS.reverse(), 3, stratify=stratify), strict=True):
        assert again.sort("id").equals(rest)
