"""The merges of `merging.py` for one table in plain Python, which is quicker once few tables are left.

A round of merging costs about 3 ms however few its groups are, and a loss here well under a microsecond.
"""

from array import array
from collections.abc import Iterator
from math import inf, log2


class TableMerger:
    """Merges one table's groups, which keep their first places.

    `_losses[i][j - i - 1]` is the loss of merging group i with a later group j.
    """

    def __init__(self, groups: list[list[float]], least_weight: float, tolerance: float) -> None:
        """`groups` has the weights of each group's classes."""
        self._classes = [list(weights) for weights in zip(*groups, strict=True) if any(weights)]
        self._weight, self._left = list(map(sum, groups)), list(range(len(groups)))
        self._least_weight, self._tolerance = least_weight, tolerance
        self._losses = [array("d", self._losses_of(i, self._left[i + 1 :])) for i in self._left]
        self._least = [min(row, default=inf) for row in self._losses]

    def merges(self) -> Iterator[tuple[int, int, float, float, float]]:
        """The two groups, their weights and the loss of each merge, down to two groups."""
        while len(self._left) > 2:
            first, second = self._next_pair()
            yield (
                first,
                second,
                self._weight[first],
                self._weight[second],
                self._losses[first][second - first - 1],
            )
            self._merge(first, second)

    def _next_pair(self) -> tuple[int, int]:
        heavy = [i for i in self._left if self._weight[i] > self._least_weight]
        least, rows = self._least, {}
        if len(heavy) == 2:
            one, other = heavy
            least, rows[one] = list(least), array("d", self._losses[one])
            rows[one][other - one - 1] = inf
            least[one] = min(rows[one])
        limit = min(least) + self._tolerance
        first = next(i for i in self._left if least[i] <= limit)
        row = rows.get(first, self._losses[first])
        return first, next(j for j, loss in enumerate(row, start=first + 1) if loss <= limit)

    def _merge(self, first: int, second: int) -> None:
        losses, least = self._losses, self._least
        for weights in (self._weight, *self._classes):
            weights[first] += weights[second]
        self._left.remove(second)
        least[second], losses[first][second - first - 1] = inf, inf
        others = [i for i in self._left if i != first]
        for i, loss in zip(others, self._losses_of(first, others), strict=True):
            row, is_stale = losses[i], False
            if i < second:
                is_stale, row[second - i - 1] = row[second - i - 1] == least[i], inf
            if i < first:
                is_stale, row[first - i - 1] = is_stale or row[first - i - 1] == least[i], loss
                least[i] = min(least[i], loss)
            else:
                losses[first][i - first - 1] = loss
            if is_stale:
                least[i] = min(row)
        least[first] = min(losses[first])

    def _losses_of(self, one: int, others: list[int]) -> list[float]:
        """The loss of merging `one` with each: the rise in x log x of the groups, less their classes'."""
        own, losses = self._weight[one], []
        for other in others:
            theirs = self._weight[other]
            loss = own * log2(1 + theirs / own) + theirs * log2(1 + own / theirs)
            for weights in self._classes:
                if (a := weights[one]) and (b := weights[other]):
                    loss -= a * log2(1 + b / a) + b * log2(1 + a / b)
            losses.append(loss)
        return losses
