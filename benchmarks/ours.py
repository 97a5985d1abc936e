"""pltree's side of each case, and the floor that polars sets. Each function runs in a new process."""

import importlib
import os
import shutil
import threading
from dataclasses import replace
from functools import cache
from typing import Any
from unittest import mock

import polars as pl
import polars.selectors as cs

import pltree
from benchmarks.measure import Result, in_new_process, peak_bytes, quality, timed, timed_warm
from benchmarks.tables import Files
from pltree.engine.accelerations.sorted_lists.gains import Cuts, Gains
from pltree.engine.accelerations.sorted_lists.lists import Block
from pltree.engine.objectives.base import Objective
from pltree.engine.steps import Steps
from pltree.engine.sweep import sweep
from pltree.runtime.budget import ACCELERATIONS, Budget, plan_budget
from pltree.runtime.kernels import frame_of, positions, repeated, take_rows


def fit(files: Files, algorithm: str = "CART", memory_limit: str | None = None, **options: Any) -> Result:
    learner = getattr(pltree, "CARTRegressor" if files.regression else algorithm)(**options)
    with timed() as result:
        tree = learner.fit(files.train, files.target, memory_limit=memory_limit, **_fit_options(files))
    return _judged(result, tree, files)


def fit_on_disk(files: Files, **options: Any) -> Result:
    """Also note the most disk space that the fit takes, by looking at the free space every second."""
    free, done = [shutil.disk_usage(files.work_dir).free], threading.Event()

    def watch() -> None:
        while not done.wait(1):
            free.append(shutil.disk_usage(files.work_dir).free)

    threading.Thread(target=watch, daemon=True).start()
    result = fit(files, **options)
    done.set()
    scratch, source = (free[0] - min(free)) / 1e9, files.train.stat().st_size / 1e9
    return replace(result, note=f"{result.note}; {scratch:.1f} GB of scratch for {source:.1f} GB of Parquet")


def fit_without(files: Files, accelerations: list[str], **options: Any) -> Result:
    """With some accelerations switched off, as the tests do it."""

    def planned(*arguments: Any) -> Budget:
        return replace(plan_budget(*arguments), accelerations=ACCELERATIONS - set(accelerations))

    with mock.patch("pltree.learners.base.plan_budget", planned):
        return fit(files, **options)


class _GainsByPlan(Gains):
    """The plan's own sweep over sorted lists, as counts of one row each."""

    def sweep(self, block: Block) -> Cuts:
        rows, objective, runs = (
            self.open_nodes.rows,
            self.scale.objective,
            self.open_nodes.runs(block.n_lists),
        )
        if not hasattr(self, "by_row"):
            self.by_row = {"label": objective.labels(rows).cast(pl.UInt32), **self.scale.row_sums(rows)}
        node, n = self.by_position("node", block.n_lists), repeated(1, runs.n_rows, pl.Int64)
        keys = {"node": node, "feature": node, "value": positions(runs.n_rows), "run": runs.ids, "n": n}
        counts = self.scale.with_weight(frame_of(keys | take_rows(self.by_row, block.entries)))
        swept = counts.lazy().pipe(_sweep_of(objective), self._for_plan).select("gain", "left_w", "right_w")
        return self.cuts(block.n_lists, *swept.collect(engine="in-memory").rechunk())


@cache
def _sweep_of(objective: Objective) -> Steps:
    return sweep(objective, [], {})


def fit_lists_by_plan(files: Files, **options: Any) -> Result:
    """With the plan's sweep in place of the eager kernel of sorted lists."""
    with mock.patch("pltree.engine.accelerations.sorted_lists.depth._gains_for", return_value=_GainsByPlan):
        return fit(files, **options)


def fit_pruned(files: Files) -> Result:
    """By the rule and the loss that the peer is given."""
    options = {"rule": "one_se", "metric": "error", **_fit_options(files)}
    with timed() as result:
        tree = pltree.fit_pruned(pltree.CART(), files.train, files.target, **options).tree
    return _judged(result, tree, files)


def fit_auto(files: Files, memory_limit: str | None = None) -> Result:
    with timed() as result:
        tree = pltree.fit(files.train, files.target, memory_limit=memory_limit, **_fit_options(files))
    return _judged(result, tree, files)


def fit_tiny(files: Files, algorithm: str, **options: Any) -> Result:
    learner, frame = getattr(pltree, algorithm)(**options), files.scan().collect()
    return timed_warm(lambda: learner.fit(frame, files.target))


def fit_on_dask(files: Files, workers: int, **options: Any) -> Result:
    """The peak is the sum over the client and the workers, each of which has one thread."""
    from dask.distributed import Client, LocalCluster

    pl.thread_pool_size()  # Starts this process's threads, so that only the workers inherit the limit.
    os.environ["POLARS_MAX_THREADS"] = "1"
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        client.run(_import_pltree)
        with timed() as result:
            tree = pltree.CART(**options).fit(files.train, files.target, client=client, **_fit_options(files))
        result.peak_bytes += sum(client.run(peak_bytes).values())
    return _judged(result, tree, files)


def update(files: Files, refit: bool, **options: Any) -> Result:
    """Add 1% more rows to ID5R, or fit ID3 on them all. The rows are in memory."""
    old = files.scan().collect()
    new = pl.read_parquet(files.held_out, columns=old.columns).head(old.height // 100)
    if refit:
        with timed() as result:
            tree = pltree.ID3(**options).fit(pl.concat([old, new]), files.target, progress=False)
    else:
        growing = pltree.ID5R(**options).start(target=files.target)
        growing.update(old)
        with timed() as result:
            growing.update(new)
            tree = growing.tree
    result.note = f"{tree.n_leaves:,} leaves"
    return result


def predict(files: Files, trained_on: Files, **options: Any) -> Result:
    """Predict rows that are in memory."""
    tree, frame = in_new_process(_grown, trained_on, **options), files.scan().collect()
    with timed() as result:
        frame.select(tree.predict())
    result.note = f"{tree.nodes.num_rows:,} nodes"
    return result


def transform(files: Files, trained_on: Files, **options: Any) -> Result:
    """The same through `transform`, which streams, and so keeps its columns in the processor's cache."""
    tree, frame = in_new_process(_grown, trained_on, **options), files.scan().collect()
    with timed() as result:
        tree.transform(frame)
    return result


def score_to_file(files: Files, trained_on: Files, **options: Any) -> Result:
    tree, output = in_new_process(_grown, trained_on, **options), files.work_dir / "scored.parquet"
    with timed() as result:
        pl.scan_parquet(files.train).with_columns(tree.predict()).sink_parquet(output)
    output.unlink()
    return result


TREE_USES = {
    "predict": lambda tree, files: pl.scan_parquet(files.train).head(10_000).select(tree.predict()).collect(),
    "save and load": lambda tree, files: _save_and_load(tree, files),
    "print": lambda tree, _: str(tree),
    "pruning_path": lambda tree, _: tree.pruning_path(),
    "rules": lambda tree, _: tree.rules(),
    "to_sql": lambda tree, _: tree.to_sql(),
    "to_html": lambda tree, _: tree.to_html(),
}


def use_tree(files: Files, use: str) -> Result:
    """Time one of `TREE_USES` on a fully grown tree."""
    tree = in_new_process(_grown, files)
    importlib.import_module("sqlglot")
    with timed() as result:
        TREE_USES[use](tree, files)
    result.note = f"{tree.nodes.num_rows:,} nodes"
    return result


def read_columns(files: Files) -> Result:
    with timed() as result:
        files.scan().collect()
    return result


def count_once(files: Files) -> Result:
    """Count two classes in the bins of every feature, from bytes in memory: the least that a depth needs."""
    rank = pl.exclude(files.target).rank("dense").cast(pl.Int64)
    codes = in_new_process(_collected, files.scan().with_columns((rank * 255 // rank.max()).cast(pl.UInt8)))
    keys = [
        cs.by_name(name).cast(pl.UInt32) * 2 + pl.col(files.target).cast(pl.UInt32) for name in files.features
    ]
    with timed() as result:
        pl.collect_all([codes.lazy().group_by(key).len() for key in keys], engine="streaming")
    return result


def tiny_group_by(files: Files) -> Result:
    plan = files.scan().collect().lazy().group_by(files.target).len()
    return timed_warm(lambda: plan.collect(engine="streaming"))


def _fit_options(files: Files) -> dict[str, Any]:
    return {"features": files.features, "temp_dir": files.work_dir, "progress": False}


def _grown(files: Files, **options: Any) -> "pltree.Tree":
    learner = pltree.CARTRegressor if files.regression else pltree.CART
    return learner(**options).fit(files.train, files.target, **_fit_options(files))


def _judged(result: Result, tree: "pltree.Tree | pltree.Ensemble", files: Files) -> Result:
    result.note = (
        f"{tree.n_leaves:,} leaves" if isinstance(tree, pltree.Tree) else repr(tree).split(": ")[-1][:-1]
    )
    if files.held_out:
        truth, predicted = pl.read_parquet(files.held_out).select(files.target, tree.predict())
        result.held_out = quality(truth, predicted, files.regression)
    return result


def _save_and_load(tree: "pltree.Tree", files: Files) -> None:
    tree.save(files.work_dir / "tree.parquet")
    pltree.load(files.work_dir / "tree.parquet")


def _collected(plan: pl.LazyFrame) -> pl.DataFrame:
    return plan.collect()


def _import_pltree() -> None:
    """Nothing to do: a worker imports this module, and so pltree, to call it."""
