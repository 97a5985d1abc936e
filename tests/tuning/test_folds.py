"""Folds by class, by group and by time, and the copies of rows in them."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import pltree
from pltree.dataset import copies, folds, repeats
from tests.support import folds as support
from tests.support.budgets import budget

ROWS = pl.select(id=pl.int_range(120)).with_columns(
    shop=pl.col("id").pow(2).mod(17).cast(pl.String),
    day=pl.lit(date(2026, 1, 1)) + pl.duration(days=pl.col("id").shuffle(0) // 4),
    y=pl.col("id").mod(12).eq(0),
)


def dealt(data, count, **how):
    return support.dealt(data, "y", count, **how)


def test_each_fold_gets_its_share_of_a_rare_class():
    assert [(len(rest), rest["y"].sum()) for _, rest in dealt(ROWS, 5)] == [(24, 2)] * 5


def test_classes_are_shared_out_where_rows_are_too_many_to_deal_one_by_one(monkeypatch):
    monkeypatch.setattr(folds, "MOST_GROUPS", 400)
    monkeypatch.setattr(copies, "ORDER_FREE_ROWS", 0)
    rows = pl.select(x=pl.int_range(5000) % 7, y=pl.int_range(5000) % 500 == 0)
    held_out = [rest for _, rest in dealt(rows, 5)]
    assert [rest["y"].sum() for rest in held_out] == [2] * 5
    assert [len(rest) for rest in held_out] == pytest.approx([1000] * 5, abs=30)


def test_each_fold_gets_its_share_of_each_range_of_a_number():
    rows = pl.select(x=pl.int_range(50) % 7, y=pl.int_range(50) ** 3)
    for _, rest in support.dealt(rows, "y", 5, pltree.CARTRegressor()):
        assert sorted(round(y ** (1 / 3)) // 5 for y in rest["y"]) == list(range(10))


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("balanced_groups", [3, 1000])
def test_a_group_is_never_parted_wherever_the_rows_are(balanced_groups, monkeypatch):
    monkeypatch.setattr(folds, "MOST_GROUPS", balanced_groups)
    pairs = dealt(ROWS, 2, groups="shop")
    assert pl.concat(rest for _, rest in pairs).sort("id").equals(ROWS)
    with budget("disk", shard_rows=25):
        on_disk = dealt(ROWS.reverse(), 2, groups=cs.string())
    for (train, rest), (_, again) in zip(pairs, on_disk, strict=True):
        assert set(train["shop"]).isdisjoint(rest["shop"])
        assert len(train) + len(rest) == 120
        assert again.sort("id").equals(rest)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (None, "111220000011001221210222"),
        ("id", "211100010120201002221212"),
        ("shop", "222222001100220011111100"),
        (["day", "size", "shop"], "222211002122111011000200"),
    ],
)
def test_a_seed_gives_the_same_folds_in_every_version(groups, expected):
    number = pl.col("id")
    rows = pl.select(id=pl.int_range(24)).with_columns(
        shop=pl.format("the shop at no. {}", number // 2),
        day=(number // 3).cast(pl.Date),
        size=number // 6 / 7,
        y=number % 2,
    )
    held_out = [rest["id"] for _, rest in dealt(rows, 3, groups=groups, seed=7)]
    assert "".join(str(fold) for row in range(24) for fold in range(3) if row in held_out[fold]) == expected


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
    assert pltree.fit_pruned(pltree.CART(), rows, "y", folds=2).tree.n_leaves > 20
    assert pltree.fit_pruned(pltree.CART(), rows, "y", folds=2, time="day").tree.n_leaves == 1
    assert pltree.fit(rows, "y", time="day").n_leaves == 1


def noise(n_rows, n_features=1, kind="floats"):
    rng = np.random.default_rng(0)
    shape = n_rows, n_features
    x = (
        rng.normal(size=shape)
        if kind == "floats"
        else rng.integers(2 if kind == "flags" else 1000, size=shape)
    )
    return pl.DataFrame(x).with_columns(y=rng.integers(2, size=n_rows))


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(
    ("rows", "times"),
    [(noise(100), 3), (noise(100), 10), (noise(100, 3, "integers"), 3), (noise(100, 30, "flags"), 3)],
    ids=["floats", "ten times", "integers", "flags"],
)
def test_copies_of_noise_give_a_stump_and_an_honest_loss(rows, times):
    rows = pl.concat([rows] * times)
    pruned = pltree.fit_pruned(pltree.CART(), rows, "y")
    assert pltree.fit(rows, "y").n_leaves == pruned.tree.n_leaves == 1
    assert pruned.table["error"].min() > 0.23


@pytest.mark.parametrize("is_large", [False, True])
def test_copies_stay_together_but_a_common_row_does_not(is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(folds, "MOST_GROUPS", 64)
        monkeypatch.setattr(copies, "ORDER_FREE_ROWS", 0)
        monkeypatch.setattr(repeats, "MOST_SAMPLED", 100)
    distinct = noise(700, 2).rename({"column_0": "x"})
    rows = pl.concat([distinct, distinct[:50], distinct[:50], *[distinct[-1:]] * 200])
    with budget("disk", shard_rows=170):
        pairs = dealt(rows, 4)
    for (train, rest), (_, in_memory) in zip(pairs, dealt(rows, 4), strict=True):
        assert set(train["x"]) & set(rest["x"]) == {distinct["x"][-1]}
        assert rest.equals(in_memory)


def test_copies_do_not_flatter_early_stopping_or_the_out_of_bag_score():
    rows = pl.concat([noise(100, 2)] * 5)
    boosted = pltree.GradientBoosting(n_estimators=30, learning_rate=0.5, early_stopping=3).fit(rows, "y")
    assert boosted.validation_curve["loss"].min() > 0.55
    assert pltree.RandomForest(n_estimators=10).fit(rows, "y").oob_score < 0.65


def test_repeats_that_differ_in_their_target_are_natural():
    """Each shop has its own rate, and a place that no other shop has."""
    rng = np.random.default_rng(0)
    shop, (east, north, rate) = rng.integers(100, size=3000), rng.random((3, 100))
    rows = pl.DataFrame({"east": east[shop], "north": north[shop], "y": rng.random(3000) < rate[shop]})
    assert pltree.fit(rows, "y").evaluate(rows).auc > 0.75


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("n_rows", [2000, 10_000])
def test_the_rows_of_a_lookup_table_repeat_naturally(n_rows):
    """Nothing tells them from copies but that they recur so often or so unevenly, so a warning may say so."""
    rng = np.random.default_rng(0)
    product, (price, y) = rng.integers(300, size=n_rows), rng.random((2, 300))
    rows = pl.DataFrame({"product": product.astype(str), "price": price[product], "y": y[product]})
    with pytest.warns(pltree.PltreeWarning, match="recurs many times.*groups="):
        assert pltree.fit(rows, "y").evaluate(rows).r2 > 0.95
    assert (
        pltree.RandomForestRegressor(n_estimators=5, max_depth=5, max_features=None).fit(rows, "y").oob_score
        > 0.9
    )
    few = rows.filter(product < 40).with_columns(pl.col("price").cast(pl.String))
    assert pltree.fit(few, "y", max_depth=4).evaluate(few).r2 > 0.95


def test_labels_that_are_spelt_as_flags_repeat_naturally():
    labels = pl.select(c=pl.int_range(480) % 60)
    rows = labels.to_dummies().with_columns(y=labels["c"] % 6 == 0)
    assert pltree.fit(rows, "y").evaluate(rows).accuracy == 1


def test_folds_of_groups_that_disagree_raise_the_standard_error():
    """Each shop is one class, so the root errs on all of one fold and on none of the other three."""
    rows = pl.DataFrame({"shop": list("pqrs") * 25, "x": 0, "y": list("aaab") * 25})
    table = pltree.fit_pruned(pltree.CART(), rows, "y", features="x", groups="shop", metric="error").table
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
@pytest.mark.parametrize("columns", [["id", "day", "y"], ["shop", "y"]], ids=["distinct", "repeated"])
def test_the_order_of_rows_and_columns_changes_no_fold(columns, stratify):
    first, second = (
        dealt(rows, 3, stratify=stratify) for rows in (ROWS[columns], ROWS[columns[::-1]].reverse())
    )
    for (_, rest), (_, again) in zip(first, second, strict=True):
        assert again[columns].sort(columns).equals(rest.sort(columns))
