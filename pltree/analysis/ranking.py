"""How well probabilities rank each class above the rest: AUC and the Kolmogorov-Smirnov statistic.

Both need only the weight of a class's own rows, and of the others, at each distinct probability:

    probability  own  others
            0.9    2       0     Of the 3 * 4 pairs of an own row and another, the own row ranks higher
            0.5    1       1     in 2 * 4 + 1 * 3 and ties in 1, so the AUC is 11.5 / 12.
            0.0    0       3     Above 0 lie all the own rows and a quarter of the others, so KS is 0.75.
"""

from bisect import bisect_left

import polars as pl

from pltree.analysis.totals import Totals

# So many pairs of a class and a probability are kept apart, and more if there are very many classes.
MOST_LEVELS, LEVELS_FOR_EACH_CLASS = 2**19, 2**9

_HALF = 0x3FE0_0000_0000_0000  # The bits of 0.5.
_class_id, _level, _own, _others = map(pl.col, ("class_id", "level", "own", "others"))


def level(probability: pl.Expr) -> pl.Expr:
    """An integer that sorts as the probability does, and is 0 for 0.

    It is made of the bits of the distance from the nearer of 0 and 1. Without its last bits it still tells
    1e-9 from 2e-9, and 1 - 1e-9 from 1 - 2e-9, as an even grid would not.

    >>> p = pl.Series([0.0, 1e-9, 2e-9, 0.5, 1 - 2e-9, 1 - 1e-9, 1.0])
    >>> pl.select(level(pl.lit(p)) // 2**52).to_series().to_list()
    [0, 993, 994, 1022, 1049, 1050, 2044]
    """
    distance = pl.min_horizontal(probability, 1 - probability).clip(lower_bound=0).abs()
    bits = distance.reinterpret(dtype=pl.Int64)
    return pl.when(probability <= 0.5).then(bits).otherwise(2 * _HALF - bits)


class Levels(Totals):
    """`own` and `others` by `class_id` and `level`, on the finest grid that leaves few enough of them.

    The grids are nested, so the one that is reached does not depend on the order of the rows.
    """

    def __init__(self, n_classes: int) -> None:
        super().__init__(["class_id", "level"])
        self._most, self._step = max(MOST_LEVELS, LEVELS_FOR_EACH_CLASS * n_classes), 1

    def add(self, part: pl.DataFrame) -> None:
        super().add(self._rounded(part))

    def total(self) -> pl.DataFrame:
        levels = super().total()
        if len(levels) <= self._most:
            return levels
        ordered = levels.sort(_class_id, _level)

        def is_coarse_enough(bits: int) -> bool:
            is_new = (_class_id != _class_id.shift()) | ((_level // 2**bits).diff() != 0)
            return bool(ordered.select(is_new.sum()).item() < self._most)

        self._step = 2 ** bisect_left(range(62), True, key=is_coarse_enough)
        return self._rounded(levels)

    def _rounded(self, levels: pl.DataFrame) -> pl.DataFrame:
        return levels.group_by(_class_id, _level // self._step * self._step).agg(_own.sum(), _others.sum())


def ranking_scores(levels: pl.DataFrame, weight: float) -> pl.DataFrame:
    """The `auc` and `ks` of each `class_id` that has rows, from rows of this `weight` in all.

    `levels` has every own row. Those of the others that it lacks have a probability of 0.
    """
    unlisted = (weight - _own.sum() - _others.sum()).clip(lower_bound=0)
    at_zero = levels.group_by(_class_id).agg(level=pl.lit(0, pl.Int64), own=pl.lit(0.0), others=unlisted)
    distinct = pl.concat([levels, at_zero]).group_by(_class_id, _level).sum().sort(_class_id, _level)
    own, others = _own / _own.sum(), _others / _others.sum()
    scores = distinct.group_by(_class_id).agg(
        auc=(own * (others.cum_sum() - others / 2)).sum(),
        ks=(own.cum_sum() - others.cum_sum()).abs().max(),
    )
    return scores.filter(pl.col("auc").is_not_nan()).with_columns(pl.col("auc", "ks").clip(0, 1))
