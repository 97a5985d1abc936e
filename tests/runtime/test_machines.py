"""Containers, forked processes and threads."""

import math
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

import pltree
from pltree.runtime import container
from pltree.runtime.budget import plan_budget
from tests.support.datasets import DATA

UNLIMITED_IN_VERSION_1 = "9223372036854771712"
HIDDEN_PARENT = {
    "memory/memory.limit_in_bytes": UNLIMITED_IN_VERSION_1,
    "memory/memory.stat": "rss 4096\nhierarchical_memory_limit 2000000000\ntotal_rss 4096",
}


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": "2000000000"}, "1GB"),
        ("0::/", {"memory.max": "max"}, "32GB"),
        ("0::/pods/one", {"pods/memory.max": "4000000000", "pods/one/memory.max": "max"}, "2GB"),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": "2000000000"}, "1GB"),
        ("4:memory:/", {"memory/memory.limit_in_bytes": UNLIMITED_IN_VERSION_1}, "32GB"),
        ("0::/", {"memory.max": "max", "memory.high": "2000000000"}, "1GB"),
        ("0::/jobs/one", {"jobs/memory.high": "2000000000", "jobs/one/memory.max": "4000000000"}, "1GB"),
        ("4:memory:/ecs/task/one", HIDDEN_PARENT, "1GB"),
        ("4:cpu,memory:/", {"cpu,memory/memory.limit_in_bytes": "2000000000"}, "1GB"),
        ("0::/", {"memory.max/unreadable": "", "memory.high": "2000000000"}, "1GB"),
        ("0::/", {"memory.max": "500000000"}, 350_150_000),
        (None, {}, "32GB"),
    ],
)
def test_the_default_limit_is_half_of_what_the_process_may_use(groups, files, limit, tmp_path, monkeypatch):
    for name, text in (files | ({} if groups is None else {"groups": groups})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(container, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(container, "_MOUNT", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=64 * 10**9))
    # Only a limit that the user gives makes a fit refuse a large tree.
    assert plan_budget(None, 1) == replace(plan_budget(limit, 1), tree_bytes=math.inf)


FORKING = """
import multiprocessing, sys
import polars as pl
import pltree

def fit():
    return pltree.CART().fit(sys.argv[1], "approved")

def attempt(work):
    try:
        return eval(work)
    except pltree.PltreeError as error:
        return "spawn" in str(error) and "refused"

def in_a_fork(*works):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(attempt, works).get(30))
"""
AFTER_WORK = """
in_a_fork("fit().n_leaves")
pl.read_parquet(sys.argv[1])
in_a_fork("fit()")
tree = fit()
in_a_fork("fit()", "tree.predict()", "pltree.load('tree.parquet')", "pltree.fit(sys.argv[1], 'approved')")
"""
AFTER_A_SCHEMA = """
pltree.forks._PATIENCE = 0.5
pl.read_parquet_schema(sys.argv[1])
in_a_fork("fit()", "pltree.load('tree.parquet')")
"""
BESIDE_ANOTHER_TOKIO = """
with open("/proc/self/comm", "w") as name:
    name.write("tokio-rt-worker")
in_a_fork("fit().n_leaves")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's threads by name")
@pytest.mark.parametrize(
    ("steps", "outcomes"),
    [(AFTER_WORK, ["3", *["refused"] * 5]), (AFTER_A_SCHEMA, ["refused"] * 2), (BESIDE_ANOTHER_TOKIO, ["3"])],
    ids=["work", "schema", "another library"],
)
def test_a_fork_is_refused_once_polars_has_threads_and_works_before(steps, outcomes):
    command = [sys.executable, "-c", FORKING + steps, DATA / "loan.parquet"]
    assert subprocess.check_output(command, text=True).split() == outcomes


def test_fits_in_several_threads_agree_and_never_touch_the_warning_filters(monkeypatch):
    def fit(_):
        return pltree.fit(DATA / "loan.csv", "approved", max_depth=1, validation=DATA / "loan.csv").nodes

    expected, changes = fit(0), []
    monkeypatch.setattr(warnings, "_filters_mutated", lambda: changes.append(1))
    with ThreadPoolExecutor(3) as pool:
        assert all(nodes.equals(expected) for nodes in pool.map(fit, range(3)))
    assert not changes
