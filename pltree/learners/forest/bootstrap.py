"""How often each tree of a forest draws each row. That is the row's weight there, and nothing is copied.

Each row's count is drawn on its own, from the Poisson distribution, which is what drawing with replacement
comes to in all but tiny tables. So it needs only the row's key, and can be worked out again at any time.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count

import polars as pl

from pltree.dataset.copies import KeyedRows
from pltree.dataset.dataset import Choice, Dataset
from pltree.runtime.kernels import one_more_where, repeated
from pltree.runtime.random import RANGE, random_bits

_NEVER_EMPTY = 40  # If this many draws are expected, the chance of none is below 1e-17.


@dataclass(frozen=True)
class Bootstrap:
    n_rows: int
    n_wanted: int  # How many draws a tree has on average.
    with_replacement: bool
    seed: int

    @property
    def is_every_row(self) -> bool:
        return not self.with_replacement and self.n_wanted >= self.n_rows

    def with_copies_together(self, dataset: Dataset) -> Dataset:
        """Give the copies of a row one key, or a row that is left out could be scored by its own copy."""
        if self.is_every_row:
            return dataset
        keyed = KeyedRows.of(dataset)
        n_drawn = keyed.n_keys * self.n_wanted / self.n_rows
        return keyed.dataset if keyed.n_keys < self.n_rows and n_drawn >= _NEVER_EMPTY / 2 else dataset

    def choice(self, tree: int) -> Choice | None:
        return None if self.is_every_row else partial(self._counts, tree, self._attempt(tree))

    def is_left_out(self, tree: int, numbers: pl.Series) -> pl.Series:
        return random_bits(numbers, self.seed, "rows", tree, self._attempt(tree)) < self._thresholds[0]

    def _counts(self, tree: int, attempt: int, numbers: pl.Series) -> pl.Series:
        bits = random_bits(numbers, self.seed, "rows", tree, attempt)
        counts = repeated(0, len(numbers), pl.UInt8)
        for limit in self._thresholds:
            counts = one_more_where(counts, bits >= limit)
        return counts.cast(pl.Float64)

    def _attempt(self, tree: int) -> int:
        """Number the tree's first draw that is not empty, since a tiny sample may have to be drawn again."""
        if self.n_wanted >= _NEVER_EMPTY:
            return 0
        numbers = pl.int_range(self.n_rows, eager=True)
        return next(attempt for attempt in count() if self._counts(tree, attempt, numbers).sum())

    @cached_property
    def _thresholds(self) -> list[int]:
        """The rising thresholds for a row's random bits. The row is drawn once for each that they reach."""
        rate = self.n_wanted / self.n_rows
        if not self.with_replacement:
            return [min(RANGE - 1, int((1 - rate) * RANGE))]
        limits: list[int] = []
        chance, so_far = math.exp(-rate), 0.0
        while not limits or chance * RANGE >= 1:
            so_far += chance
            limits.append(min(RANGE - 1, int(so_far * RANGE)))
            chance *= rate / len(limits)
        return limits
