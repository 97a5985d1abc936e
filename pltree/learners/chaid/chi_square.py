"""Pearson's chi-square test and CHAID's Bonferroni factors, in logarithms: p underflows on large data."""

import math
from types import ModuleType

import polars as pl

from pltree.errors import import_extra

_FAR_TAIL = -600.0  # Below this logarithm, p is close to underflowing and is worked out by a series.
_SMALLEST = 1e-300  # Adding this to a divisor turns the 0 / 0 of a class that two groups lack into 0.
_SAME_SHARES = 1e-24  # Class shares whose squared distance is below this differ only by rounding.


def special_functions() -> ModuleType:
    return import_extra("scipy.special", "chaid")


def log_p_value(statistic: pl.Series, degrees: pl.Series) -> pl.Series:
    """The natural logarithm of the chi-square upper tail. With no degree of freedom, p is 1."""
    special = special_functions()
    a, x = degrees.clip(1) / 2, statistic.zip_with(degrees > 0, pl.Series([0.0])) / 2
    log_p = pl.Series(special.gammaincc(a.to_numpy(), x.to_numpy())).log()
    if len(near := (log_p > -0.01).arg_true()):  # Where p is near 1, only 1 - p has all its digits.
        log_p.scatter(near, pl.Series(-special.gammainc(a[near].to_numpy(), x[near].to_numpy())).log1p())
    if len(far := (log_p < _FAR_TAIL).arg_true()):
        log_p.scatter(far, _log_far_tail(a[far], x[far]))
    return log_p


def _log_far_tail(a: pl.Series, x: pl.Series) -> pl.Series:
    """The asymptotic series of the upper incomplete gamma function."""
    term, rest, step = (a - 1) / x, a * 0.0, 1
    while (matters := term.abs() >= 1e-16).any():
        step += 1
        rest, term = rest + term, term * (a - step) / x * matters.cast(pl.Float64)
    return (a - 1) * x.log() - x - pl.Series(special_functions().gammaln(a.to_numpy())) + rest.log1p()


def compare_pairs(first: pl.Series, second: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Give the statistic and degrees of freedom of each pair of groups, from lists of class weights."""
    first_total, second_total = first.list.sum(), second.list.sum()
    gap, both = first / first_total - second / second_total, (first + second) / first_total
    squares, divisor = gap * gap, both + _SMALLEST
    differs = (squares.list.sum() > _SAME_SHARES).cast(pl.Float64)
    return (squares / divisor).list.sum() * second_total * differs, (both / divisor).list.sum() - 1


def compare_groups(groups: pl.LazyFrame, table: str) -> pl.LazyFrame:
    """Find `n_branches`, `statistic` and `degrees_of_freedom` for each `table` of class `weights`."""
    weights, share = pl.col("weights"), pl.col("share")
    expected = pl.col("row_share") * share.sum().over(table, "place")
    return (
        groups.select(table, weights, place=pl.int_ranges(weights.list.len()), row_total=weights.list.sum())
        .with_columns(total=pl.sum("row_total").over(table), n_branches=pl.len().over(table))
        .explode("weights", "place")
        .with_columns(share=weights / pl.col("total"), row_share=pl.col("row_total") / pl.col("total"))
        .with_columns(term=(share - expected) ** 2 / expected)
        .group_by(table)
        .agg(
            pl.first("n_branches"),
            statistic=pl.sum("term") * pl.first("total"),
            degrees_of_freedom=(pl.first("n_branches") - 1) * pl.max("place"),
        )
    )


def log_bonferroni(categories: int, groups: int, ordinal: bool, has_missing: bool) -> float:
    """The logarithm of the number of ways to merge that many categories into that many groups."""
    c, r = categories, groups
    if r == c:
        return 0.0
    if not ordinal:
        onto = sum((-1) ** i * math.comb(r, i) * (r - i) ** c for i in range(r))
        return math.log(onto // math.factorial(r))
    if has_missing:
        return math.log(math.comb(c - 2, r - 2) + r * math.comb(c - 2, r - 1))
    return math.log(math.comb(c - 1, r - 1))
