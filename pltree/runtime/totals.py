"""Sums over the batches of one pass, in memory that grows with their keys and not with the rows."""

from collections.abc import Callable

import polars as pl

MERGE_ROWS, MERGE_PARTS = 2**18, 256  # With fewer rows and parts than these, pooling can wait.

Pool = Callable[[pl.DataFrame], pl.DataFrame]  # A pool makes one row of all those with the same keys.


class Totals:
    """A running total, which pools the parts added so far whenever they outgrow what is already pooled."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._parts: list[pl.DataFrame] = []

    @classmethod
    def by(cls, *keys: str) -> "Totals":
        """Make totals that sum every other column by these keys."""
        return cls(lambda table: table.group_by(keys).sum())

    def add(self, part: pl.DataFrame) -> None:
        self._parts.append(part)
        pooled, *waiting = map(len, self._parts)
        if sum(waiting) > max(pooled, MERGE_ROWS) or len(waiting) > MERGE_PARTS:
            self._parts = [self.total()]

    def total(self) -> pl.DataFrame:
        """Pool all that was added. The result has no columns if nothing was."""
        return self._pool(pl.concat(self._parts, rechunk=True)) if self._parts else pl.DataFrame()
