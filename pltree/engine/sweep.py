"""Scoring every cut of sorted counts with running sums.

A *run* is a stretch of adjacent rows that belong together: here, the counts of one feature at one node.
The sums to the left of a cut are the running sums of its run, and those to its right are what remains.

    run  value  n    left_n  right_n
    0    1.5    2    2       4
    0    4.0    3    5       1
    0    7.0    1    6       0         <- the end of the run, which is no cut
"""

from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from pltree.engine.objectives.base import Objective


def is_first(*keys: str | pl.Expr) -> pl.Expr:
    """Whether a row begins a stretch of rows that agree in all the keys."""
    return _differs(keys, 1)


def is_last(*keys: str | pl.Expr) -> pl.Expr:
    return _differs(keys, -1)


def run_ids(*keys: str | pl.Expr) -> pl.Expr:
    """Numbers those stretches from 0."""
    return is_first(*keys).cum_sum() - 1


def running_sums(cumulative: pl.Expr, run: pl.Expr, ends_run: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """From the cumulative sum of a whole column: the sum so far in each run, and the sum still to come.

    This equals `cum_sum().over(run)`, and is many times quicker where runs are short. A cumulative sum of
    integers may wrap round, but the differences are exact all the same.
    """
    at_end = cumulative.filter(ends_run)
    return cumulative - at_end.shift(fill_value=0).gather(run), at_end.gather(run) - cumulative


def run_total(column: pl.Expr, run: pl.Expr, ends_run: pl.Expr) -> pl.Expr:
    """`column.sum().over(run)`, for integers."""
    at_end = column.cum_sum().filter(ends_run)
    return (at_end - at_end.shift(fill_value=0)).gather(run)


def sweep(counts: pl.LazyFrame, /, objective: "Objective", **more: pl.Expr) -> pl.LazyFrame:
    """One row for each `value` of each `run`, with the sums, costs and `gain` of the cut that follows it.

    `counts` has the columns of its node too. `more` names further integers to be summed on each side.
    """
    run, ends_run = pl.col("run"), pl.col("ends_run")
    both = {"n": pl.col("n"), "w": pl.col("w"), **more}
    left = {f"left_{name}": each for name, each in (both | objective.left_sums()).items()}
    right = {f"right_{name}": each for name, each in (both | objective.right_sums()).items()}
    return (
        counts.with_columns(ends_run=is_last(run))
        .with_columns(ends_value=ends_run | is_last("value"))
        .pipe(objective.prepare)
        .with_columns(**{name: each.cum_sum() for name, each in (left | right).items()})
        .filter("ends_value")
        .with_columns(
            *(running_sums(pl.col(name), run, ends_run)[0].alias(name) for name in left),
            *(running_sums(pl.col(name), run, ends_run)[1].alias(name) for name in right),
        )
        .with_columns(
            left_cost=objective.cost("left"),
            right_cost=pl.when(ends_run).then(0.0).otherwise(objective.cost("right")),
        )
        .with_columns(whole_cost=pl.col("left_cost").filter(ends_run).gather(run))
        .with_columns(gain=gain(pl.col("left_cost") + pl.col("right_cost")))
    )


def gain(cost_after: pl.Expr) -> pl.Expr:
    """The cost that a split removes, as a share of its node's cost."""
    return (pl.col("whole_cost") - cost_after) / pl.col("node_cost")


def _differs(keys: tuple[str | pl.Expr, ...], step: int) -> pl.Expr:
    """The first key must not be null, or the frame's first and last rows would equal the null beyond."""
    columns = [pl.col(key) if isinstance(key, str) else key for key in keys]
    return pl.any_horizontal(column.ne_missing(column.shift(step)) for column in columns)
