"""Scoring every cut of sorted counts with running sums.

A *run* is a stretch of adjacent rows that belong together: here, the counts of one feature at one node.
The sums to the left of a cut are the running sums of its run, and those to its right are what remains.

    run  value  n    left_n  right_n
    0    1.5    2    2       4
    0    4.0    3    5       1
    0    7.0    1    6       0         <- the end of the run, which is no cut
"""

from collections.abc import Mapping, Sequence

import polars as pl

from pltree.engine.objectives.base import Bound, Objective
from pltree.engine.run_expressions import at_end, increase, is_last, sum_so_far, sum_to_come
from pltree.engine.steps import Steps

_run, _ends_run = pl.col("run"), pl.col("ends_run")


def sweep(
    objective: Objective, kept: Sequence[str], sums: Mapping[str, pl.Expr], bound: Bound | None = None
) -> Steps:
    """One row for each `value` of each `run`, with the sums, costs and `gain` of the cut that follows it.

    The columns `kept` are passed on, and `sums` names further integers to add up on each side. With a
    `bound`, its columns are added too.
    """
    sums = {"n": pl.col("n"), "w": pl.col("w"), **objective.sums(), **sums}
    own_sums = {} if bound is None else bound.bin_sums
    sides = {}
    for side, of_side in ("left", sum_so_far), ("right", sum_to_come):
        for name in sums:
            if not name.startswith(("left_", "right_")):
                sides[f"{side}_{name}"] = of_side(pl.col(f"sum_{name}"), _run, _ends_run)
            elif name.startswith(side):
                sides[name] = of_side(pl.col(f"sum_{name}"), _run, _ends_run)
    totals = {f"bin_{name}": increase(pl.col(f"sum_{name}")) for name in own_sums}
    cumulative = {f"sum_{name}": each.cum_sum() for name, each in {**sums, **own_sums}.items()}
    passed_on = "node", "feature", "value", "run", "ends_run", *kept, *(bound.kept if bound else ())
    return (
        Steps()
        .with_columns(ends_run=is_last(_run), ends_value=is_last(_run, "value"))
        .then(objective.prepare())
        .then(bound.prepare if bound else Steps())
        .select(*passed_on, "ends_value", **cumulative)
        .filter("ends_value")
        .select(*passed_on, **sides, **totals)
        .with_nodes("node_cost", "least_rows", *objective.node_columns)
        .with_columns(
            left_cost=objective.cost("left"),
            right_cost=pl.when(_ends_run).then(0.0).otherwise(objective.cost("right")),
        )
        .with_columns(whole_cost=at_end(pl.col("left_cost"), _run, _ends_run))
        .with_columns(gain=gain(pl.col("left_cost") + pl.col("right_cost")))
    )


def gain(cost_after: pl.Expr) -> pl.Expr:
    """The cost that a split removes, as a share of its node's cost."""
    return (pl.col("whole_cost") - cost_after) / pl.col("node_cost")
