"""What the codes in the shards stand for."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

import polars as pl

from pltree.dataset.ordinals import needs_128_bits, to_ordinals
from pltree.nodes.model import Feature

# exact   each code is one value or level
# raw     a code may hold several values, which the shards keep as well
# binned  a code may hold several values, and is never cut
Grain = Literal["exact", "raw", "binned"]


@dataclass(frozen=True)
class Codes:
    """Code 0 is a missing value. Code i is `values[i - 1]`: a label, a value, or the upper edge of a bin."""

    feature: Feature
    values: pl.Series
    grain: Grain
    has_missing: bool

    @property
    def count(self) -> int:
        """How many codes there are, with the one for missing values."""
        return 1 + max(1, len(self.values))


@dataclass(frozen=True)
class Encoding:
    columns: tuple[Codes, ...]
    classes: pl.Series | None  # Sorted. A row's `y` is a place in this list, or for regression a number...
    target_scale: float  # ...that has been divided by this power of two, so that its square is finite.
    weighted: bool
    n_rows: int
    weight: float
    bytes_per_row: int

    @property
    def n_classes(self) -> int:
        """Regression counts as one class."""
        return 1 if self.classes is None else len(self.classes)

    @cached_property
    def nominal(self) -> pl.Series:
        return pl.Series([codes.feature.nominal for codes in self.columns], dtype=pl.Boolean)

    @cached_property
    def ordinal_dtype(self) -> pl.DataType:
        return pl.Int128() if any(needs_128_bits(c.feature.dtype) for c in self.columns) else pl.Int64()

    def ordinal_of(self, feature: pl.Expr, code: pl.Expr) -> pl.Expr:
        """The value or upper edge of a code. Null if missing, nominal or known only to the shards."""
        return self._ordinals.look_up(feature, code)

    def label_of(self, feature: pl.Expr, code: pl.Expr) -> pl.Expr:
        """The level that a code stands for. Null if missing or ordered."""
        labels = [codes.values if codes.feature.nominal else None for codes in self.columns]
        return _Lists.of(labels, pl.String()).look_up(feature, code)

    @cached_property
    def _ordinals(self) -> "_Lists":
        dtype = self.ordinal_dtype
        known = [not codes.feature.nominal and codes.grain != "raw" for codes in self.columns]
        return _Lists.of(
            [to_ordinals(c.values, dtype) if k else None for c, k in zip(self.columns, known, strict=True)],
            dtype,
        )


@dataclass(frozen=True)
class _Lists:
    """The values of several features, end to end."""

    starts: pl.Series
    values: pl.Series

    @classmethod
    def of(cls, lists: list[pl.Series | None], dtype: pl.DataType) -> "_Lists":
        starts = accumulate((0 if each is None else len(each) for each in lists), initial=0)
        return cls(
            pl.Series(
                [None if each is None else start for each, start in zip(lists, starts, strict=False)],
                dtype=pl.UInt32,
            ),
            pl.concat(
                [pl.Series([None], dtype=dtype), *(each for each in lists if each is not None)], rechunk=True
            ),
        )

    def look_up(self, feature: pl.Expr, code: pl.Expr) -> pl.Expr:
        return pl.lit(self.values).gather(pl.lit(self.starts).gather(feature) + pl.when(code > 0).then(code))
