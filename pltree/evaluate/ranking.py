"""How well probabilities rank each class above the rest: AUC, the KS statistic and average precision.

They need only the weight of a class's own rows, and of the others, at each distinct probability:

    probability  own  others
            0.9    2       0     Of the 3 * 4 pairs of an own row and another, the own row ranks higher
            0.5    1       1     in 2 * 4 + 1 * 3 and ties in 1, so the AUC is 11.5 / 12.
            0.0    0       3     Above 0 lie all the own rows and a quarter of the others, so KS is 0.75.
"""

import polars as pl

from pltree.runtime.kernels import stable_order
from pltree.runtime.runs import Runs
from pltree.runtime.totals import Totals

# A histogram has at most MOST_BINS bins in all, or BINS_FOR_EACH_CLASS for each class if that is more.
MOST_BINS, BINS_FOR_EACH_CLASS = 2**19, 2**9
RANKING_SCORES = ("auc", "ks", "average_precision")

_HALF = 0x3FE0_0000_0000_0000  # The bits of 0.5.
_class_id, _ordinal, _own, _others = map(pl.col, ("class_id", "ordinal", "own", "others"))


def to_ordinal(probability: pl.Expr) -> pl.Expr:
    """An integer that sorts as the probability does, and is 0 for 0.

    It is made of the bits of the distance from the nearer of 0 and 1. Without its last bits it still tells
    1e-9 from 2e-9, and 1 - 1e-9 from 1 - 2e-9, as an even grid would not.

    >>> p = pl.Series([0.0, 1e-9, 2e-9, 0.5, 1 - 2e-9, 1 - 1e-9, 1.0])
    >>> pl.select(to_ordinal(pl.lit(p)) // 2**52).to_series().to_list()
    [0, 993, 994, 1022, 1049, 1050, 2044]
    """
    distance = pl.min_horizontal(probability, 1 - probability).clip(lower_bound=0).abs()
    bits = distance.reinterpret(dtype=pl.Int64)
    return pl.when(probability <= 0.5).then(bits).otherwise(2 * _HALF - bits)


def from_ordinal(ordinal: pl.Expr) -> pl.Expr:
    distance = pl.min_horizontal(ordinal, 2 * _HALF - ordinal).reinterpret(dtype=pl.Float64)
    return pl.when(ordinal <= _HALF).then(distance).otherwise(1 - distance)


class Histogram(Totals):
    """`own` and `others` by `class_id` and the `ordinal` of a probability.

    If there would be too many bins, each class keeps its part of them: its ordinals lose as few of their last
    bits as will do. Each such grid lies within the next, so the result does not depend on the rows' order.
    """

    def __init__(self, n_classes: int) -> None:
        super().__init__(_pooled)
        self._n_classes, self._most_each = n_classes, max(MOST_BINS // n_classes, BINS_FOR_EACH_CLASS)
        self._steps: pl.Series | None = None  # The step of each class's grid, once any has been coarsened.

    def add(self, part: pl.DataFrame) -> None:
        super().add(self._rounded(part))

    def total(self) -> pl.DataFrame:
        bins = super().total()
        if self._steps is None:
            if len(bins) <= self._most_each * self._n_classes:
                return bins
            self._steps = pl.ones(self._n_classes, pl.Int64, eager=True)
        classes = Runs.of_equal(bins["class_id"])
        crowded = bins.filter(classes.spread(classes.sizes > self._most_each))
        if crowded.is_empty():
            return bins
        # Neighbours stay apart until the highest bit in which they differ is lost.
        bits = (64 - _ordinal.xor(_ordinal.shift()).bitwise_leading_zeros()).top_k(self._most_each).min()
        lost = crowded.group_by(_class_id).agg(step=pl.lit(2, pl.Int64).pow(bits))
        self._steps.scatter(lost["class_id"], lost["step"])
        return _merged(self._rounded(bins))  # Rounding keeps the order.

    def _rounded(self, bins: pl.DataFrame) -> pl.DataFrame:
        if self._steps is None:
            return bins
        # A step is a power of two, so its negative is a mask that clears the bits below it.
        return bins.with_columns(bins["ordinal"] & (self._steps * -1)[bins["class_id"]])


def _pooled(bins: pl.DataFrame) -> pl.DataFrame:
    """One row for each class and ordinal, in that order. Few rows are alike, so sorting beats hashing."""
    order = stable_order(bins["ordinal"])
    return _merged(bins[order[stable_order(bins["class_id"][order])]])


def _merged(bins: pl.DataFrame) -> pl.DataFrame:
    """`_pooled` for bins that are in order already."""
    alike = Runs.of_equal(bins["class_id"], bins["ordinal"])
    return bins["class_id", "ordinal"][alike.starts].hstack(
        [alike.sum(bins[name]).alias(name) for name in ("own", "others")]
    )


def ranking_scores(histogram: pl.DataFrame, weight: float) -> pl.DataFrame:
    """The RANKING_SCORES of each `class_id` that has rows. `weight` is the total weight of all the rows.

    `histogram` counts all of a class's own rows. The other rows that it leaves out have a probability of 0.
    """
    unlisted = (weight - _own.sum() - _others.sum()).clip(lower_bound=0)
    at_zero = histogram.group_by(_class_id).agg(ordinal=pl.lit(0, pl.Int64), own=pl.lit(0.0), others=unlisted)
    distinct = _pooled(pl.concat([at_zero, histogram], rechunk=True))
    own, others = _own / _own.sum(), _others / _others.sum()
    precision = _own.cum_sum(reverse=True) / (_own + _others).cum_sum(reverse=True)
    scores = distinct.group_by(_class_id).agg(
        auc=(own * (others.cum_sum() - others / 2)).sum(),
        ks=(own.cum_sum() - others.cum_sum()).abs().max(),
        average_precision=(own * precision.fill_nan(0.0)).sum(),
    )
    return scores.filter(pl.col("auc").is_not_nan()).with_columns(pl.col(RANKING_SCORES).clip(0, 1))
