"""Columns end to end in one buffer, so that each row can read a column of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.runtime.kernels import joined


@dataclass(frozen=True)
class Matrix:
    """The value of `column` in `row` is at `column * height + row`."""

    stacked: pl.Series
    height: int

    @classmethod
    def of(cls, columns: Sequence[pl.Series]) -> "Matrix":
        return cls(joined(columns), len(columns[0]))

    def at(self, column: pl.Series, row: pl.Series) -> pl.Series:
        is_long = len(self.stacked) >= 2**32
        return self.stacked[(column.cast(pl.UInt64) if is_long else column) * self.height + row]

    def values(self, column: int, row: pl.Series) -> pl.Series:
        return self.column(column)[row]

    def column(self, column: int) -> pl.Series:
        return self.stacked.slice(column * self.height, self.height)
