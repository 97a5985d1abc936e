"""Entropy, Gini and the measures built on them, as expressions for `select` or `group_by().agg()`.

Logarithms are in base 2. Every distinct value is a category, and so is missing (null and NaN together).
The *cost* of a set of rows is its weight times its impurity. Every split search scores with the costs here.
"""

import sys
from typing import TypeVar

import polars as pl

from pltree import expressions

IntoExpr = str | pl.Expr
Column = TypeVar("Column", pl.Expr, pl.Series)  # A formula over these serves a plan and an eager step alike.

_LEAST_FLOAT = sys.float_info.min


def information(p: IntoExpr | float) -> pl.Expr:
    """The self-information of each probability, -log2(p), in bits."""
    probability = pl.lit(p) if isinstance(p, int | float) else _column(p)
    return (0.0 - probability.cast(pl.Float64).log(2)).alias("information")


def entropy(column: IntoExpr, weight: IntoExpr | None = None) -> pl.Expr:
    """The entropy of the column's values, in bits.

    >>> pl.DataFrame({"coin": ["heads", "tails"]}).select(entropy("coin")).item()
    1.0
    """
    return entropy_of_weights(_value_weights([column], weight)).alias("entropy")


def gini(column: IntoExpr, weight: IntoExpr | None = None) -> pl.Expr:
    """The chance that two rows, drawn with replacement, have different values."""
    return gini_of_weights(_value_weights([column], weight)).alias("gini")


def conditional_entropy(target: IntoExpr, given: IntoExpr, weight: IntoExpr | None = None) -> pl.Expr:
    """The entropy left in `target` once `given` is known."""
    joint = entropy_of_weights(_value_weights([target, given], weight))
    return (joint - entropy(given, weight)).clip(0.0).alias("conditional_entropy")


def information_gain(target: IntoExpr, given: IntoExpr, weight: IntoExpr | None = None) -> pl.Expr:
    """How far knowing `given` lowers the entropy of `target`: their mutual information."""
    gain = entropy(target, weight) - conditional_entropy(target, given, weight)
    return gain.clip(0.0).alias("information_gain")


def gain_ratio(target: IntoExpr, given: IntoExpr, weight: IntoExpr | None = None) -> pl.Expr:
    """The information gain over the entropy of `given`, or 0 if `given` has one value."""
    return ratio_of(information_gain(target, given, weight), entropy(given, weight)).alias("gain_ratio")


def entropy_cost(weight: Column, sum_of_x_log_x: Column) -> Column:
    """Weight times entropy, from the sum of `x_log_x` over the weights of the classes."""
    return x_log_x(weight) - sum_of_x_log_x


def gini_cost(weight: Column, sum_of_squares: Column) -> Column:
    """Weight times Gini impurity, from the sum of the squared weights of the classes."""
    return (weight * weight - sum_of_squares) / weight


def squared_error(weight: Column, total: Column, sum_of_squares: Column | float) -> Column:
    """Weight times variance, from the weighted sums of the numbers and of their squares."""
    return sum_of_squares - total * total / weight


def poisson_deviance(y: Column, mean: Column) -> Column:
    """Half the deviance of a value from a mean, in nats: y * log(y / mean) - y + mean.

    From a mean of 0 it would be infinite, so such a mean counts as a tiny share of the value.
    """
    positive = mean + y * 1e-100 + _LEAST_FLOAT
    return (mean + y * 1e-100) * deviance_of_ratio(y / positive)


def deviance_of_ratio(ratio: Column) -> Column:
    """`poisson_deviance` from a mean of 1. In this form, a ratio close to 1 loses few digits."""
    return ratio * (ratio + _LEAST_FLOAT).log() - (ratio - 1.0)


def x_log_x(x: Column) -> Column:
    """x * log2(x), which is 0 at 0."""
    return x * (x + _LEAST_FLOAT).log(2)


def entropy_of_weights(weights: pl.Expr) -> pl.Expr:
    """The entropy of a group that has one row for each category."""
    return entropy_cost(pl.lit(1.0), x_log_x(weights / weights.sum()).sum())


def gini_of_weights(weights: pl.Expr) -> pl.Expr:
    """The Gini impurity of a group that has one row for each category."""
    share = weights / weights.sum()
    return share.sum() * gini_cost(pl.lit(1.0), (share * share).sum())  # 0 for an empty group.


def ratio_of(gain: pl.Expr, split_information: pl.Expr) -> pl.Expr:
    """The gain ratio, or 0 for a split with one branch."""
    return pl.when(split_information == 0).then(0.0).otherwise(gain / split_information)


def _column(column: IntoExpr) -> pl.Expr:
    return expressions.column(column) if isinstance(column, str) else column


def _value_weights(columns: list[IntoExpr], weight: IntoExpr | None) -> pl.Expr:
    """The weight of each combination of values that occurs."""
    keys = [
        _column(column).pipe_with_dtype(expressions.nan_to_null).alias(str(i))
        for i, column in enumerate(columns)
    ]
    if weight is None:
        return pl.struct(keys).unique_counts().cast(pl.Float64)
    rows = _column(weight).cast(pl.Float64).fill_null(0.0)
    # A negative weight becomes NaN, so that it cannot cancel against the others.
    rows = pl.when(rows < 0).then(float("nan")).otherwise(rows)
    totals = rows.sum().over(keys)
    return totals.filter(pl.struct(keys).is_first_distinct() & (totals != 0))
