"""The category penalty: what a subset of many categories is charged for the gain that chance gives it."""

import polars as pl

from pltree.measures import Column

LAST_RESORT = -0.25  # See `penalized`.
NOTHING_LEFT = 1e-10  # A gain no larger than this is 0, but for rounding.

_MARGIN = 3  # Standard deviations, since every node of every round of boosting gives chance another try.


def penalized(gain: Column, penalty: float, n_categories: Column, n_rows: Column) -> Column:
    """A subset's gain less what so many categories might earn by chance.

    A subset with nothing left is a *last resort*. Those keep their order, but from LAST_RESORT down, so that
    they rank below even a cut that gains nothing.

    >>> n_categories, n_rows = pl.Series([4, 8, 2]), pl.Series([8, 8, 8])
    >>> penalized(pl.Series([0.5, 0.5, 0.0]), 1, n_categories, n_rows).to_list()
    [0.25, -0.3125, 0.0]
    """
    return ranked_last_if_spent(less_charge(gain, penalty, n_categories, n_rows), penalty, n_categories)


def less_charge(gain: Column, penalty: float, n_categories: Column, n_rows: Column) -> Column:
    return gain - (n_categories.cast(pl.Float64) - 2) * penalty / n_rows


def ranked_last_if_spent(left: Column, penalty: float, n_categories: Column) -> Column:
    """The second half of `penalized`. A plan takes it as a step of its own, since it reads `left` often."""
    is_spent = ((n_categories > 2) & (left <= NOTHING_LEFT)).cast(pl.Float64)
    # No penalty takes off more than its own size, so this lies between LAST_RESORT and twice that.
    as_last_resort = LAST_RESORT * (1 - left / max(1.0, penalty))
    return left + is_spent * (as_last_resort - left)


def within_two_branches(n_categories: Column, impurity: Column, top_share: Column, criterion: str) -> Column:
    """The categories to charge for, where there are too many classes for two branches to part them all.

    A split, real or by chance, then removes no more than one bit of entropy, and no more Gini impurity than
    `top_share`, the share of the heaviest class. With two classes or a number, it can remove everything.

    >>> impurity, top_share = pl.Series([0.5, 0.98]), pl.Series([0.5, 0.02])
    >>> within_two_branches(pl.Series([102, 102]), impurity, top_share, "gini").round(2).to_list()
    [102.0, 4.04]
    """
    if criterion not in ("gini", "entropy"):
        return n_categories
    most = top_share if criterion == "gini" else 1
    return (n_categories.cast(pl.Float64) - 2) * (most / impurity).clip(None, 1.0) + 2


def by_share_of_gain(n_categories: Column, gain: Column, gain_of_all: Column) -> Column:
    """The categories to charge for in boosting, which takes the same split many times, a little each time.

    With a branch each, L categories gain what about L cuts do by chance, give or take sqrt(2 * L). A subset
    takes only a share of `gain_of_all`, as a rule two thirds, and so pays for that share. If it paid for all,
    boosting would stop when half of each category's effect was still to be learnt.
    """
    count = n_categories.cast(pl.Float64)
    share = (count + _MARGIN * (count * 2).sqrt()) * (gain / gain_of_all).fill_nan(1.0).clip(0.0, 1.0)
    return (share + 2 - count).clip(None, 0.0) + count  # The lesser of the two: `penalized` takes off the 2.
