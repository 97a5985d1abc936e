"""The impurity of classes, as formulas over weights. They never see a row."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl


def gini_term(own: pl.Expr, total: pl.Expr) -> pl.Expr:
    """One class's part of total * Gini impurity."""
    return own * (total - own) / total


def entropy_term(own: pl.Expr, total: pl.Expr) -> pl.Expr:
    """One class's part of total * entropy, in bits."""
    return -own.x_log_y(own / total) * 1.4426950408889634


@dataclass(frozen=True)
class Criterion:
    """A set of rows has the *cost* weight * impurity, which is the sum of `term` over its classes.

    `term` must be concave and scale with its arguments: the bounds rest on that.

    With many classes the sum is taken in another way, which visits only the classes present: the cost is
    `from_parts(sum of part(own), total)`. Parts are integers, so that running sums of them are exact.
    Both functions are also given the weight of the whole node.
    """

    term: Callable[[pl.Expr, pl.Expr], pl.Expr]
    part: Callable[[pl.Expr, pl.Expr], pl.Expr]
    from_parts: Callable[[pl.Expr, pl.Expr, pl.Expr], pl.Expr]


def _square(own: pl.Expr, _node: pl.Expr) -> pl.Expr:
    return own * own


def _gini_from_squares(squares: pl.Expr, total: pl.Expr, _node: pl.Expr) -> pl.Expr:
    return (total * total - squares).cast(pl.Float64) / total.cast(pl.Float64)


_BIT = 2.0**58  # A node's entropy is at most 16 bits, so its parts add up within 63.


def _information(own: pl.Expr, node: pl.Expr) -> pl.Expr:
    return (entropy_term(own.cast(pl.Float64) / node.cast(pl.Float64), pl.lit(1.0)) * _BIT).cast(pl.Int64)


def _entropy_from_information(information: pl.Expr, total: pl.Expr, node: pl.Expr) -> pl.Expr:
    return (information - _information(total, node)).cast(pl.Float64) / _BIT * node.cast(pl.Float64)


GINI = Criterion(gini_term, _square, _gini_from_squares)
ENTROPY = Criterion(entropy_term, _information, _entropy_from_information)
CRITERIA = {"gini": GINI, "entropy": ENTROPY}
