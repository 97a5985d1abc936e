"""The first step of grouping: each category in turn absorbs the later ones with like class shares.

A group's shares drift as it absorbs, so in general this must go one category at a time. But in most tables
any two categories have either the same shares or clearly different ones, and those are done all together.
To find them, a category's shares are reduced to one number, its *key*. Like shares have near keys.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache

import polars as pl

from pltree.runtime.kernels import float_bits, inverse, stable_order, true_positions
from pltree.runtime.runs import Runs

ALIKE = 1e-3  # Shares that differ by no more than this are alike.

_SAME_KEY = 1e-13

Weights = dict[int, float]  # This maps a class to its weight.


def leaders(tables: Runs, categories: Runs, label: pl.Series, weight: pl.Series, n_classes: int) -> pl.Series:
    """Find the first category of each one's group. `label` and `weight` are columns of their counts."""
    key = categories.sum(weight * _key_coefficients(n_classes)[label]) / categories.sum(weight)
    order = stable_order(float_bits(key))
    order = order[stable_order(tables.ids[order])]
    in_order = key[order]
    step = in_order - tables.previous(in_order, -float("inf"))
    same = Runs.of_equal((step > _SAME_KEY).cum_sum())
    leader = same.spread(same.min(order))[inverse(order)]

    # A class that neither of two categories has cannot move their keys apart.
    reach = (tables.max(categories.sizes).cast(pl.Float64).clip(None, n_classes / 2) + 1e-6) * ALIKE
    is_near = (step > _SAME_KEY) & (step <= tables.spread(reach))
    doubtful = true_positions(tables.count_true(is_near) > 0)
    if doubtful.is_empty():
        return leader
    chosen = tables.select(doubtful)
    own = chosen.positions
    counts = categories.select(own)
    labels, weights = (counts.runs.lists(counts.of(column)).to_list() for column in (label, weight))
    found: list[int] = []
    for start, end, first, near in zip(
        chosen.runs.starts, chosen.runs.ends, chosen.sources, reach[doubtful], strict=True
    ):
        classes = [
            dict(zip(*each, strict=True)) for each in zip(labels[start:end], weights[start:end], strict=True)
        ]
        found += (
            first + each
            for each in _leaders_in_turn(classes, key[first : first + end - start].to_list(), near)
        )
    return leader.scatter(own, pl.Series(found, dtype=leader.dtype))


@cache
def _key_coefficients(n_classes: int) -> pl.Series:
    """Give each class's share a factor in the key. They are arbitrary, so that unlike shares differ."""
    arbitrary = random.Random(0)
    return pl.Series([0.0, 1.0, *(arbitrary.random() for _ in range(n_classes - 2))])


def _leaders_in_turn(classes: list[Weights], keys: list[float], reach: float) -> list[int]:
    """Find the `leaders` of one table by the definition, one category at a time."""
    by_key = sorted(range(len(keys)), key=keys.__getitem__)
    leader, totals = list(range(len(keys))), [sum(each.values()) for each in classes]

    def later_and_near(first: int) -> Iterator[int]:
        """Yield the later categories whose keys are near the group's.

        Their list is made with room for some drift, and made again when the group's key outruns that.
        """
        after = first
        while True:
            middle = keys_now[first]
            low = bisect_left(by_key, middle - 2 * reach, key=keys.__getitem__)
            high = bisect_right(by_key, middle + 2 * reach, key=keys.__getitem__)
            for after in sorted(each for each in by_key[low:high] if each > after and leader[each] == each):
                yield after
                if abs(keys_now[first] - middle) > reach:
                    break
            else:
                return

    keys_now = list(keys)
    for first, own in enumerate(classes):
        for other in later_and_near(first) if leader[first] == first else ():
            theirs, total, added = classes[other], totals[first], totals[other]
            if all(abs(own.get(k, 0) / total - theirs.get(k, 0) / added) <= ALIKE for k in own | theirs):
                own.update({k: own.get(k, 0) + weight for k, weight in theirs.items()})
                keys_now[first] += (keys[other] - keys_now[first]) * added / (total + added)
                leader[other], totals[first] = first, total + added
    return leader
