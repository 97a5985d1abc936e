"""`fit_bins` against trying every way to bin a small table."""

import datetime
import math
import random
from itertools import combinations, pairwise

import polars as pl
import pytest

import pltree
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table


def cost(rows):
    weights = [sum(w for _, y, w in rows if y == label) for label in (0, 1)]
    return -sum(each * math.log2(each / sum(weights)) for each in weights if each)


def least_cost(rows, max_bins, min_share, monotonic):
    values, total = sorted({x for x, _, _ in rows if x is not None}), sum(w for *_, w in rows)
    present, costs = [row for row in rows if row[0] is not None], []
    for cuts in (each for n in range(max_bins) for each in combinations(values[:-1], n)):
        bins = [[row for row in present if low < row[0] <= high] for low, high in pairwise([-1, *cuts, 99])]
        sizes = [sum(w for *_, w in own) for own in bins]
        rates = [sum(y * w for _, y, w in own) / size for own, size in zip(bins, sizes, strict=True)]
        if min(sizes) >= min_share * total and (
            not monotonic or rates in (sorted(rates), sorted(rates)[::-1])
        ):
            costs.append(sum(map(cost, bins)))
    return min(costs) + cost([row for row in rows if row[0] is None])


@pytest.mark.parametrize("monotonic", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_no_other_bins_fit_better(seed, monotonic):
    rng = random.Random(seed)
    rates = {x: rng.random() for x in [*range(11), None]}
    rows = [
        (x, int(rng.random() < rates[x]), 1 + seed % 2 * rng.randrange(3))
        for x in rng.choices(list(rates), k=150)
    ]
    table = pl.DataFrame(rows, ["x", "y", "w"], orient="row")
    tree = pltree.fit_bins(table, "y", weight="w", max_bins=4, min_share=0.1, monotonic=monotonic)["x"]
    leaves = table.with_columns(tree.leaf_id()).partition_by("leaf_id", include_key=False)
    assert sum(cost(own.rows()) for own in leaves) == pytest.approx(least_cost(rows, 4, 0.1, monotonic))
    assert (
        sum(own["x"].null_count() == own.height for own in leaves) == 1 and len(leaves) == tree.n_leaves <= 5
    )


def test_every_kind_of_feature(tmp_path):
    grade = pl.col("grade").cast(pl.String).cast(pl.Enum(list("0123")))
    rows = mixed_table(400).with_columns(
        grade,
        day=pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days="count"),
        constant=1,
        absent=pl.lit(None, pl.Int8),
    )
    options = {"features": [*ORDERED_AND_NOMINAL, "grade", "day", "constant", "absent"], "ordinal": "grade"}
    trees = pltree.fit_bins(rows, "y", **options)
    assert list(trees)[:2] == ["grade", "real"] and [
        trees[name].n_leaves for name in ("constant", "absent")
    ] == [1, 1]
    values = [tree.gains(positive="yes")["information_value"].sum() for tree in trees.values()]
    assert values == pytest.approx(sorted(values, reverse=True))
    with budget("disk", shard_rows=150):
        on_disk = pltree.fit_bins(rows, "y", **options)
    for name, tree in trees.items():
        assert_same_tree(on_disk[name], tree)
        tree.save(tmp_path / "tree.parquet")
        counted = pltree.load(tmp_path / "tree.parquet").node_stats(rows)["n_rows"]
        assert counted.to_list() == tree.nodes["n_rows"].to_pylist() and tree.features == [name]
    assert trees["level"].predict_proba_row({"level": "new"})["yes"] == pytest.approx(
        (rows["y"] == "yes").mean()
    )


def test_many_categories_need_more_than_chance():
    rng = random.Random(0)
    rows = pl.DataFrame({name: [str(rng.randrange(400)) for _ in range(8_000)] for name in ("real", "noise")})
    y = pl.Series([rng.random() < 0.2 + int(label) % 2 * 0.3 for label in rows["real"]])
    trees = pltree.fit_bins(rows.with_columns(y=y), "y")
    assert (trees["real"].n_leaves, trees["noise"].n_leaves) == (6, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "grade"}, "for two classes"),
        ({"max_bins": 0}, "max_bins must be"),
        ({"min_share": 2}, "min_share must be"),
        ({"monotonic": {"real": 1}}, "monotonic must be True or False"),
        ({"by": "flag"}, "by= is not an option of pltree.fit_bins"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(pltree.PltreeError, match=message):
        pltree.fit_bins(mixed_table(30), **{"target": "y"} | options)
