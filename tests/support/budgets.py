"""Budgets so small that a table of a few dozen rows takes every path meant for a huge one."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

from pltree.runtime.budget import plan_budget

FEW = {"few_rows": 5, "few_values": 0, "few_idle": 1}
COARSE = FEW | {"sample_rows": 12, "codes": 4, "most_bins": 2, "least_bins": 2}
SHARDED = COARSE | {"whole_values": 0, "shard_rows": 17}
BUDGETS = {
    "plain": {},
    "coarse": COARSE,
    "fine": COARSE | {"sample_rows": 1000, "codes": 64, "most_bins": 4},
    "sharded": SHARDED,
    "disk": SHARDED | {"row_bytes": 0, "is_roomy": True},
    "disk_then_memory": SHARDED | {"row_bytes": 1500, "is_roomy": False},
    "few_cells": SHARDED | {"cells": 12},
}


@contextmanager
def budget(name, **more):
    def planned(*arguments):
        return replace(plan_budget(*arguments), **(BUDGETS[name] | more))

    with ExitStack() as patches:
        patches.enter_context(mock.patch("pltree.algorithms.base.plan_budget", planned))
        if name == "disk":  # This one also takes the kernels that are kept for long columns.
            for module in "pltree.runtime.kernels", "pltree.engine.tally":
                patches.enter_context(mock.patch(f"{module}._WORTH_ARROW", 0))
        yield
