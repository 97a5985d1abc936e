"""What the codes in a dataset stand for."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

import polars as pl

from pltree.dataset.feature import Feature
from pltree.dataset.ordinals import ordinal_dtype, to_ordinals
from pltree.runtime.kernels import joined, or_else

# What one code of a feature stands for:
#   category  a label, or one of CHAID's intervals. The feature is split by its categories, and never cut
#   value     one value
#   quantile  a range of values. The raw values are kept too, so that a cut can fall inside the range
#   bin       a range of values that is never cut, because of `max_bins`
Kind = Literal["category", "value", "quantile", "bin"]


def code_name(feature: int) -> str:
    return f"code{feature}"


def raw_name(feature: int) -> str:
    return f"raw{feature}"


@dataclass(frozen=True)
class Codes:
    """Code 0 is a missing value. Code i is `values[i - 1]`: a label, a value, or a range's upper edge."""

    feature: Feature
    values: pl.Series
    kind: Kind
    has_missing: bool
    common: tuple[int, ...] = ()  # The codes of common values, which are counted in bins of their own.
    single: tuple[int, ...] = ()  # Those of them that are quantile codes, and yet hold only one value.

    @property
    def count(self) -> int:
        """How many codes there are, with the one for missing values."""
        return 1 + max(1, len(self.values))


@dataclass(frozen=True)
class Encoding:
    features: tuple[Codes, ...]
    classes: pl.Series | None  # A row's `y` is a position in this sorted list. A numeric target has none.
    target_scale: float = 1.0  # A numeric `y` is divided by this power of two, so that its square is finite.

    @cached_property
    def is_category(self) -> pl.Series:
        return pl.Series([codes.kind == "category" for codes in self.features], dtype=pl.Boolean)

    @property
    def names(self) -> list[str]:
        return [codes.feature.name for codes in self.features]

    @property
    def has_missing(self) -> bool:
        return any(codes.has_missing for codes in self.features)

    @cached_property
    def n_codes(self) -> pl.Series:
        return pl.Series([codes.count for codes in self.features], dtype=pl.UInt32)

    @cached_property
    def value_dtype(self) -> pl.DataType:
        """The type of the engine's `value` columns, which hold an ordinal or a category's code."""
        return ordinal_dtype([codes.feature.dtype for codes in self.features if not codes.feature.nominal])

    def value_of(self, feature: pl.Series, code: pl.Series) -> pl.Series:
        """The `value` that each code stands for: for a range its upper edge, and null if missing."""
        edge = self.edge_of(feature, code).set(self.is_category[feature], None)
        return or_else(edge, code.cast(self.value_dtype)).set(code == 0, None)

    def edge_of(self, feature: pl.Series, code: pl.Series) -> pl.Series:
        """The ordinal of each code's value or upper edge. It is null for a missing value or a label."""
        return self._edges.look_up(feature, code)

    def ordinals(self, feature: int) -> pl.Series:
        """Convert an ordered feature's `values` to ordinals."""
        return to_ordinals(self.features[feature].values, self.value_dtype)

    def code_of(self, feature: int, value: pl.Series) -> pl.Series:
        """The code that holds each ordinal of an ordered feature."""
        inner_edges = self.ordinals(feature).head(-1)
        return inner_edges.search_sorted(value, "left") + 1

    def label_of(self, feature: pl.Series, code: pl.Series) -> pl.Series:
        """The label that each code stands for. It is null for a missing value or an ordered feature."""
        labels = [codes.values if codes.feature.nominal else None for codes in self.features]
        return _ValuesByFeature.of(labels, pl.String()).look_up(feature, code)

    @cached_property
    def _edges(self) -> "_ValuesByFeature":
        is_listed = [not codes.feature.nominal and len(codes.values) for codes in self.features]
        lists = [self.ordinals(feature) if listed else None for feature, listed in enumerate(is_listed)]
        return _ValuesByFeature.of(lists, self.value_dtype)


@dataclass(frozen=True)
class _ValuesByFeature:
    """The values of several features, end to end."""

    starts: pl.Series
    values: pl.Series

    @classmethod
    def of(cls, lists: list[pl.Series | None], dtype: pl.DataType) -> "_ValuesByFeature":
        starts = accumulate((0 if each is None else len(each) for each in lists), initial=0)
        listed = [None if each is None else start for each, start in zip(lists, starts, strict=False)]
        values = joined([pl.Series(dtype=dtype), *(each for each in lists if each is not None)])
        return cls(pl.Series(listed, dtype=pl.UInt32), values)

    def look_up(self, feature: pl.Series, code: pl.Series) -> pl.Series:
        return self.values[(self.starts[feature] + code - 1).set(code == 0, None)]
