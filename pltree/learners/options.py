"""Checks of the values of a learner's options, and the conversion of sizes to numbers of rows."""

import math
from collections.abc import Collection
from typing import Any

import polars as pl

from pltree.errors import is_number, is_whole, refusal

MOST_BINS = 65_000


def check_whole(
    learner: object, name: str, least: int, *, most: float = math.inf, optional: bool = False
) -> None:
    value = getattr(learner, name)
    if not ((optional and value is None) or (is_whole(value) and least <= value <= most)):
        limits = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
        raise refusal(name, value, f"{'None or ' if optional else ''}a whole number{limits}")
    _keep_as_int(learner, name)


def _keep_as_int(learner: object, name: str) -> None:
    """Store a whole option as an int, since a narrow NumPy integer from a grid search would overflow."""
    if is_whole(value := getattr(learner, name)):
        object.__setattr__(learner, name, int(value))


def check_number(learner: object, name: str, least: float = 0, most: float = math.inf) -> None:
    value = getattr(learner, name)
    if not (is_number(value) and least <= value <= most):
        raise refusal(
            name, value, f"a number, {least} or more" if most == math.inf else f"from {least} to {most}"
        )


def check_choice(learner: object, name: str, choices: Collection[Any]) -> None:
    value = getattr(learner, name)
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise refusal(name, value, " or ".join(map(repr, choices)))


def check_size(learner: object, name: str, least: int, *, optional: bool = False) -> None:
    """Check an option that is either a number of rows or a fraction of them."""
    value = getattr(learner, name)
    if optional and value is None:
        return
    if not (value >= least if is_whole(value) else is_number(value) and 0 < value <= 1):
        raise refusal(
            name, value, f"a whole number of rows, {least} or more, or a fraction of them in (0, 1]"
        )
    _keep_as_int(learner, name)


def rows_of(size: float, n_rows: int) -> int:
    """Convert a size that passed `check_size` to a number of rows out of `n_rows`."""
    return int(size) if is_whole(size) else math.ceil(size * n_rows)


def rows_in_plan(size: float | pl.Expr, n_rows: pl.Expr) -> pl.Expr:
    """Do what `rows_of` does, in a plan where the number of rows is an expression."""
    if isinstance(size, pl.Expr):
        return size
    return (
        pl.lit(min(int(size), 2**61), pl.Int64)
        if is_whole(size)
        else (n_rows * float(size)).ceil().cast(pl.Int64)
    )


def size_limits(min_samples_split: float | pl.Expr, min_samples_leaf: float | pl.Expr) -> dict[str, pl.Expr]:
    """Make a root's state for these options: a branch needs `least_rows`, and a split `split_rows`."""
    leaf, split = (rows_in_plan(size, pl.col("n_rows")) for size in (min_samples_leaf, min_samples_split))
    return {"least_rows": leaf, "split_rows": pl.max_horizontal(leaf * 2, split)}
