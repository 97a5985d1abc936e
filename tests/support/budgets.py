"""Budgets so small that a table of a few dozen rows takes every path meant for a huge one."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

from pltree.runtime.budget import ACCELERATIONS, plan_budget

COUNTING = ACCELERATIONS - {"sorted_lists"}
COARSE = {"few_rows": 0, "sample_rows": 12, "codes": 4, "bins": 2, "accelerations": COUNTING}
SHARDED = COARSE | {"whole_values": 0, "part_rows": 9, "shard_rows": 18}
BUDGETS = {
    "default": {},
    "plan": {"accelerations": frozenset()},
    "coarse": COARSE,
    "fine": COARSE | {"sample_rows": 1000, "codes": 64, "bins": 4},
    "sharded": SHARDED,
    "disk": SHARDED | {"row_bytes": 0},
    "disk_then_lists": SHARDED | {"row_bytes": 0, "list_bytes": 14_000, "accelerations": ACCELERATIONS},
    "short_blocks": {},
    "few_counts": SHARDED | {"counts": 12},
}
# Sizes that are no part of a budget, and that would keep small tables off some paths.
CONSTANTS = {
    "coarse": {
        "engine.accelerations.histograms._FEW_ROWS": 0,
        "engine.accelerations.bin_layout._WORTH_DIVIDING": 0,
    },
    "fine": {
        "engine.accelerations.subtraction._ROWS_PER_COUNT": 0,
        "engine.accelerations.histograms._FEW_ROWS": 10,
        "engine.accelerations.dense_counting._SORTED_TOGETHER": 5,
        "engine.feature_runs.VALUES_TOGETHER": 30,
    },
    "sharded": {"engine.accelerations.subtraction._ROWS_PER_COUNT": 0},
    "disk": {
        "engine.accelerations.subtraction._ROWS_PER_COUNT": 0,
        "engine.accelerations.dense_counting._LEAST_ROWS_IN_A_BATCH": 0,
        "engine.accelerations.dense_counting._MODE_ROWS": 0,
        "engine.accelerations.dense_counting._ROWS_PER_MODE": 0,
        "engine.accelerations.dense_counting._MODE_KEYS": 16,
        "engine.accelerations.dense_counting.COUNTING_SORT_KEYS": 16,
        "engine.accelerations.histograms._FEW_ROWS": 0,
        "runtime.runs._LONG": 0,
    },
    "short_blocks": {"engine.accelerations.sorted_lists.lists.BLOCK_VALUES": 40},
    "few_counts": {"engine.splitter.PLAN_ROWS": 20, "learners.cart.subsets.PLAN_ROWS": 600},
}


@contextmanager
def budget(name, **more):
    """`shard_rows` sets the size of the parts too."""
    if "shard_rows" in more:
        more.setdefault("part_rows", more["shard_rows"])

    def planned(*arguments):
        return replace(plan_budget(*arguments), **(BUDGETS[name] | more))

    with ExitStack() as patches:
        patches.enter_context(mock.patch("pltree.learners.base.plan_budget", planned))
        for constant, value in CONSTANTS.get(name, {}).items():
            patches.enter_context(mock.patch(f"pltree.{constant}", value))
        yield
