"""Expressions over *runs*: stretches of adjacent rows that belong together, and so need no hashing.

Each does what `.over(run)` would, and is many times quicker where runs are short.
"""

from functools import reduce
from operator import or_

import polars as pl


def is_first(*keys: str | pl.Expr) -> pl.Expr:
    """Whether a row begins a stretch of rows that agree in all the keys."""
    return _differs(keys, 1)


def is_last(*keys: str | pl.Expr) -> pl.Expr:
    return _differs(keys, -1)


def run_ids(*keys: str | pl.Expr) -> pl.Expr:
    """Numbers those stretches from 0."""
    return pl.struct(keys).rle_id()


def sum_so_far(cumulative: pl.Expr, run: pl.Expr, ends_run: pl.Expr) -> pl.Expr:
    """The running sum within each run, from the cumulative sum of a whole column of integers.

    The cumulative sum may wrap round, but the differences are exact all the same.
    """
    return cumulative - cumulative.filter(ends_run).shift(fill_value=0).gather(run)


def sum_to_come(cumulative: pl.Expr, run: pl.Expr, ends_run: pl.Expr) -> pl.Expr:
    """The sum of the rest of each run, in the same way."""
    return at_end(cumulative, run, ends_run) - cumulative


def run_total(cumulative: pl.Expr, run: pl.Expr, ends_run: pl.Expr) -> pl.Expr:
    """The sum of each whole run, in the same way."""
    return increase(cumulative.filter(ends_run)).gather(run)


def at_end(column: pl.Expr, run: pl.Expr, ends_run: pl.Expr) -> pl.Expr:
    """The value in the last row of each row's run."""
    return column.filter(ends_run).gather(run)


def increase(cumulative: pl.Expr) -> pl.Expr:
    """What each row adds to a cumulative sum."""
    return cumulative - cumulative.shift(fill_value=0)


def previous(column: pl.Expr, first: pl.Expr | float, ends_run: pl.Expr) -> pl.Expr:
    """The value in the row before, or `first` at the start of a run."""
    return pl.when(ends_run.shift(fill_value=True)).then(first).otherwise(column.shift(fill_value=0))


def _differs(keys: tuple[str | pl.Expr, ...], step: int) -> pl.Expr:
    """The first key must not be null, or the frame's first and last rows would equal the null beyond."""
    columns = [pl.col(key) if isinstance(key, str) else key for key in keys]
    return reduce(or_, (column.ne_missing(column.shift(step)) for column in columns))
