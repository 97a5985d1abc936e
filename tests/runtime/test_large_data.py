"""The same tree in memory, on disk and on Dask, from any layout of files."""

import itertools
import os
import signal
from dataclasses import replace
from pathlib import Path
from unittest import mock

import polars as pl
import pytest

import pltree
from pltree.dataset import load
from pltree.engine import grow
from pltree.engine.accelerations import dense_counting
from pltree.engine.accelerations.dense_counting import add_up_by_key, count_by_key
from pltree.engine.objectives import classes
from pltree.io.files import File
from pltree.io.parts import Part
from pltree.runtime.cluster import list_slots
from pltree.runtime.store import Scratch
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

FITS = {
    "cart": (pltree.CART(), "y", ORDERED_AND_NOMINAL),
    "entropy": (pltree.CART(criterion="entropy", class_weight="balanced"), "grade", ORDERED_AND_NOMINAL),
    "regression": (pltree.CARTRegressor(), "score", ORDERED_AND_NOMINAL),
    "id3": (pltree.ID3(), "y", ["level", "flag", "count"]),
    "c45": (pltree.C45(), "y", ORDERED_AND_NOMINAL),
    "chaid": (pltree.CHAID(min_samples_split=10, min_samples_leaf=4), "y", ORDERED_AND_NOMINAL),
}


def fit(name, data, max_depth=1, **options):
    """One depth shows that the rows have arrived. Each further one costs many round trips on Dask."""
    learner, target, features = FITS[name]
    return replace(learner, max_depth=max_depth).fit(data, target, features=features, **options)


@pytest.fixture(scope="module")
def client():
    from dask.distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    )
    with cluster, Client(cluster) as client:
        yield client


PIPELINE_ROWS, HIGH = mixed_table(150).drop("y", "grade"), (pl.col("score") > 1).alias("high")
QUANTILE = pltree.GradientBoostingRegressor(n_estimators=1, max_depth=1, loss="quantile")
PIPELINES = {
    "by": lambda data, **on: (
        pltree.fit(data, HIGH, features="real", by="flag", validation=data, max_depth=1, **on).nodes
    ),
    "boosting": lambda data, **on: (
        QUANTILE.fit(data, "score", start=QUANTILE.fit(data, "score"), validation=data, **on).nodes
    ),
    "cross_predict": lambda data, **on: pltree.cross_predict(
        pltree.CART(max_depth=1), data, HIGH, folds=2, **on
    ).collect(),
    "fit_bins": lambda data, **on: pltree.fit_bins(data, HIGH, features="real", **on)["real"].nodes,
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_gives_the_same_on_dask(name, client, tmp_path):
    PIPELINE_ROWS.write_parquet(path := tmp_path / "rows.parquet", row_group_size=75)
    with budget("default", shard_rows=75):
        on_dask = PIPELINES[name](path, client=client)
    assert on_dask.equals(PIPELINES[name](PIPELINE_ROWS))


def test_dask_counts_the_cuts_of_c45(client, tmp_path):
    PIPELINE_ROWS.write_parquet(path := tmp_path / "rows.parquet", row_group_size=75)
    with budget("sharded", shard_rows=75):
        on_dask = pltree.C45(max_depth=1).fit(path, HIGH, client=client)
    assert_same_tree(on_dask, pltree.C45(max_depth=1).fit(path, HIGH))


@pytest.mark.parametrize("kind", [pltree.RandomForest, pltree.GradientBoosting])
def test_dask_gives_the_same_ensemble(kind, client, tmp_path):
    mixed_table(200).drop("grade", "score").write_parquet(
        path := tmp_path / "rows.parquet", row_group_size=100
    )
    learner = kind(n_estimators=2, max_depth=2, min_samples_leaf=2, max_samples=0.5, max_bins=12)
    with budget("default", shard_rows=100):
        on_dask = learner.fit(path, "y", weight="w", client=client)
    assert on_dask.nodes.equals(learner.fit(path, "y", weight="w").nodes, check_metadata=True)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("name", FITS)
def test_memory_disk_and_dask_give_one_tree(name, weight, client, tmp_path):
    table = mixed_table(90)
    table.write_parquet(path := tmp_path / "rows.parquet", row_group_size=45)
    expected = fit(name, table, 3, weight=weight)
    with budget("disk", shard_rows=45):
        assert_same_tree(fit(name, path, 3, weight=weight), expected)
    with budget("sharded" if weight else "disk_then_lists", shard_rows=45):
        assert_same_tree(fit(name, path, 3, weight=weight, client=client), expected)


def test_dropping_the_rows_of_leaves_does_not_spoil_subtraction():
    table = mixed_table(90, seed=12084)
    with budget("sharded", shard_rows=30):
        tree = fit("cart", table, 5)
    assert_same_tree(tree, fit("cart", table, 5))


def test_a_frame_and_a_plan_reach_the_workers(client):
    table = mixed_table(100)
    with budget("sharded", shard_rows=40):
        for data in table, table.lazy().filter(pl.col("w") > 0):
            assert_same_tree(fit("cart", data, client=client), fit("cart", table))


def test_rows_in_memory_are_sent_once_and_not_inside_tasks(client):
    table = mixed_table(100)
    with (
        budget("sharded", shard_rows=40, part_rows=40),
        mock.patch.object(client, "scatter", wraps=client.scatter) as scatter,
        mock.patch.object(client, "submit", wraps=client.submit) as submit,
    ):
        fit("cart", table, client=client)
    assert [call.args[0].rows for call in scatter.call_args_list] == [40, 40, 20]
    assert not any(isinstance(each, Part) for call in submit.call_args_list for each in call.args)


@pytest.mark.parametrize(("seconds", "is_accepted"), [(-0.9, True), (1.5, True), (60, False)])
def test_a_worker_may_see_a_rounded_time_of_a_file(seconds, is_accepted, client, tmp_path, monkeypatch):
    table, at = mixed_table(100), File.at
    table.write_parquet(path := tmp_path / "rows.parquet")
    monkeypatch.setattr(File, "at", lambda p: replace(at(p), version=at(p).version + int(seconds * 1e9)))
    if is_accepted:
        assert_same_tree(fit("cart", path, client=client), fit("cart", table))
    else:
        with pytest.raises(pltree.DataError, match="changed while it was being read"):
            fit("cart", path, client=client)


def test_the_client_notices_a_change_that_workers_would_take_for_rounding(client, tmp_path, monkeypatch):
    mixed_table(100).write_parquet(path := tmp_path / "rows.parquet")
    distribute = load.distribute_parts

    def touch_then_distribute(*arguments):
        os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**6))
        return distribute(*arguments)

    monkeypatch.setattr(load, "distribute_parts", touch_then_distribute)
    with pytest.raises(pltree.DataError, match="changed while it was being read"):
        fit("cart", path, client=client)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
def test_workers_need_not_see_the_clients_scratch_folder(name, client, tmp_path):
    table = mixed_table(200).select(*FITS["id3"][2], "y")
    table.write_parquet(tmp_path / "rows.parquet"), table.write_csv(tmp_path / "rows.csv")
    (tmp_path / "scratch").mkdir()
    descriptor, numbers = os.open(tmp_path / "scratch", os.O_RDONLY), itertools.count()

    # A path through /proc/self leads to this folder only in this process, as if it had a disk of its own.
    def new_path(self):
        return Path(f"/proc/self/fd/{descriptor}/{next(numbers)}.arrow")

    with budget("disk", shard_rows=50), mock.patch.object(Scratch, "new_path", new_path):
        tree = fit("id3", tmp_path / name, client=client)
    os.close(descriptor)
    assert list((tmp_path / "scratch").iterdir())
    assert_same_tree(tree, fit("id3", tmp_path / name))


def test_a_worker_killed_in_the_middle_changes_nothing(client, tmp_path, monkeypatch):
    table = mixed_table(120)
    table.write_parquet(tmp_path / "rows.parquet", row_group_size=40)
    expected, route, depths = fit("cart", table, 3), grow.route, []
    client.wait_for_workers(2)
    before = client.run(os.getpid)

    def route_after_killing(*arguments):
        depths.append(None)
        if len(depths) == 2:
            holder = max(client.has_what().items(), key=lambda held: len(held[1]))[0]
            os.kill(before[holder], signal.SIGKILL)
        return route(*arguments)

    monkeypatch.setattr(grow, "route", route_after_killing)
    with budget("sharded", shard_rows=40):
        assert_same_tree(fit("cart", tmp_path / "rows.parquet", 3, client=client), expected)
    client.wait_for_workers(2)
    assert len(depths) > 2
    assert set(client.run(os.getpid).values()) != set(before.values())


def test_an_error_on_a_worker_comes_back_as_it_is(client):
    table = mixed_table(50).with_columns(w=pl.lit(-2.0))
    with pytest.raises(pltree.DataError, match="'w' holds -2"):
        fit("cart", table, weight="w", client=client)


def test_slots_take_the_workers_in_turn_by_their_threads(client, monkeypatch):
    monkeypatch.setattr(client, "nthreads", lambda: {"a": 3, "b": 1, "c": 2})
    assert list_slots(client) == ["a", "b", "c", "a", "c", "a"]


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("name", ["cart", "regression", "c45"])
def test_groups_sized_to_fit_in_memory_give_the_same_tree(name):
    table = mixed_table(120)
    with budget("disk_then_lists", shard_rows=40, counts=40):
        tree = fit(name, table, 4)
    assert_same_tree(tree, fit(name, table, 4))


def test_client_must_be_a_client():
    with pytest.raises(pltree.OptionError, match=r"dask\.distributed\.Client"):
        fit("cart", mixed_table(10), client="localhost")


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("sizes", ["default", "disk"])
@pytest.mark.parametrize("layout", ["sorted by a feature", "sorted by the target", "hive", "join"])
def test_layout_changes_nothing(layout, sizes, tmp_path):
    table = mixed_table(150).with_columns(pl.col("level").fill_null("z"))
    data = tmp_path
    if layout == "hive":
        table.write_parquet(tmp_path, partition_by="level")
    elif layout == "join":
        keyed = table.with_row_index().lazy()
        data = keyed.drop("real").join(keyed.select("index", "real"), on="index").filter(pl.col("w") > 0)
    else:  # A class, and a level, first appear in the last file.
        in_order = table.sort("level", "real") if layout == "sorted by a feature" else table.sort("grade")
        for index, piece in enumerate(in_order.iter_slices(25)):
            piece.write_parquet(tmp_path / f"{index}.parquet")
    with budget(sizes, shard_rows=75):
        tree = fit("entropy", data, 2)
    assert_same_tree(tree, fit("entropy", table, 2))


def test_unused_columns_are_never_computed():
    unreadable = pl.col("level").cast(pl.Int64).alias("unreadable")
    table = mixed_table(50)
    with budget("disk", shard_rows=25):
        assert_same_tree(fit("cart", table.lazy().with_columns(unreadable)), fit("cart", table))


def test_counts_add_up_past_32_bits():
    shard = count_by_key(pl.Series([0, 1], dtype=pl.UInt32), {}).sort("key")
    total = add_up_by_key([shard.with_columns(shard["n"] * pl.Series([2**31, 7]))] * 5)
    assert total["n"].to_list() == [5 * 2**31, 35]


@pytest.mark.parametrize("name", ["cart", "entropy", "id3"])
def test_a_fit_on_counts_past_32_bits_has_the_same_splits(name, monkeypatch):
    """Every count is multiplied, as if each row stood for 2**32 copies of itself."""
    table = mixed_table(80).drop("real").with_columns(real=pl.col("count") % 7)
    learner, target, features = FITS[name]
    of_cart = {} if name == "id3" else {"category_penalty": 0}  # The penalty rightly falls with more rows.
    learner = type(learner)(criterion=learner.criterion, max_depth=3, **of_cart)
    expected = pl.from_arrow(learner.fit(table, target, features=features).nodes)

    def multiplied(*arguments, **options):
        return count_by_key(*arguments, **options).with_columns(pl.col("n") * 2**32)

    def multiplied_classes(*arguments, count=classes._count_classes):
        return count(*arguments).with_columns(pl.col("n") * 2**32)

    monkeypatch.setattr(dense_counting, "count_by_key", multiplied)
    monkeypatch.setattr(classes, "_count_classes", multiplied_classes)
    monkeypatch.setattr(classes, "_LARGEST_TO_SQUARE", 0)
    with budget("fine"):
        nodes = pl.from_arrow(learner.fit(table, target, features=features).nodes)
    assert nodes["condition"].to_list() == expected["condition"].to_list()
    assert nodes["n_rows"].to_list() == [rows * 2**32 for rows in expected["n_rows"]]


def test_a_limit_too_small_names_the_least_that_would_do():
    table = mixed_table(20)
    with pytest.raises(pltree.LimitError, match=r"memory_limit='(\d+MB)'") as refusal:
        fit("cart", table, memory_limit="10MB")
    least = str(refusal.value).rpartition("--memory-limit ")[2].rstrip(").")
    assert_same_tree(fit("cart", table, memory_limit=least), fit("cart", table))


@pytest.mark.parametrize("limit", ["lots", "1 parsec", -1, 0, True, float("nan")])
def test_a_limit_that_is_no_size_is_refused(limit):
    with pytest.raises(pltree.OptionError, match="memory_limit"):
        fit("cart", mixed_table(5), memory_limit=limit)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(
    ("target", "how"),
    [("y", {}), ("score", {"groups": "count"}), ("grade", {"time": "w", "task": "classification"})],
)
def test_one_seed_chooses_one_tree_in_memory_on_disk_and_on_dask(target, how, client, tmp_path):
    table, options = mixed_table(200), {"features": ["real", "level"], "max_depth": 1, "seed": 3, **how}
    table.write_parquet(tmp_path / "rows.parquet", row_group_size=100)
    expected = pltree.fit(table, target, **options)
    assert expected.n_leaves > 1
    for where in {}, {"client": client}:
        with budget("default", whole_values=0, shard_rows=100, row_bytes=0):
            tree = pltree.fit(tmp_path / "rows.parquet", target, **options, **where)
        assert tree.nodes.equals(expected.nodes)
        assert str(tree) == str(expected)
