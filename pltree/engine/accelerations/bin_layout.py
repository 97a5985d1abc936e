"""How the codes of each feature are joined into *bins*: ranges of neighbouring codes that are counted as one.

The bins of all features are numbered in one sequence, and a bin's number there is its *place*.

Bins and codes are two steps of evenly spaced quantiles. Opening a bin then needs no raw values, and long
tails do no harm: closer edges in the tails opened no fewer rows.
"""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.encoding import Codes, Encoding
from pltree.engine.admissible import CutRule
from pltree.runtime.kernels import Columns, cast_unchecked, joined, or_else, positions, take_rows
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.runs import Runs

# These are COUNTS, in order, with two more columns. Their `value` is that of `code`, and null if missing.
BINNED = pl.Schema(
    {
        "code": pl.UInt32,  # The last code of the bin. It is 0 for the missing values.
        "extent": pl.Int8,  # How many values the count may stand for: one of the following.
    }
)
SHUT = -1  # Several, but it is not to be opened: it has been ruled out, or is left to another batch.
VALUE = 0  # One, or the missing ones, or a bin of `max_bins` that may not be cut.
CODE = 1  # Those of one quantile code.
BIN = 2  # Those of several codes.

_LEAST_BINS, _ROWS_PER_BIN = 32, 1_500  # In a short table, more bins would cost more than they rule out.
_WORTH_DIVIDING = 300_000  # With fewer codes, looking up their bins is quicker than dividing.
_FEW_PLACES = 20_000  # Describing so many takes no longer than the calls for it do.


@dataclass(frozen=True)
class FeatureBins:
    """One feature's bins. One begins at every `width` codes, and code 0, the missing values, is alone.

    The code of a common value is `alone` too. A bin that held it would be so heavy that its bound could rule
    nothing out, and its rows would be read again at every depth.

    >>> codes = pl.Series([0, 1, 4, 5, 6, 7, 255], dtype=pl.UInt8)
    >>> FeatureBins(256, 4).of(codes).to_list(), FeatureBins(256, 4, alone=(6,)).of(codes).to_list()
    ([0, 1, 1, 2, 2, 2, 64], [0, 1, 1, 2, 3, 4, 66])
    """

    n_codes: int
    width: int = 1
    alone: tuple[int, ...] = ()

    @classmethod
    def at_most(cls, most_bins: int, codes: Codes) -> "FeatureBins":
        """The width is the least power of two that gives no more bins, besides those of common values."""
        width = 1 << (-(-(codes.count - 1) // most_bins) - 1).bit_length()
        return cls(codes.count, width, codes.common if width > 1 else ())

    @property
    def count(self) -> int:
        return self.runs.count if self.alone else -(-(self.n_codes - 1) // self.width) + 1

    @cached_property
    def runs(self) -> Runs:
        """The codes of each bin."""
        starts = {0, *range(1, self.n_codes, self.width), *self.alone, *(code + 1 for code in self.alone)}
        return Runs(pl.Series(sorted(starts | {self.n_codes}), dtype=pl.UInt32))

    def of(self, codes: pl.Series) -> pl.Series:
        """The bin of each code."""
        if self.width == 1:
            return codes
        if self.alone or len(codes) < _WORTH_DIVIDING:
            return self._by_code[cast_unchecked(codes, pl.UInt32)]
        wide = cast_unchecked(codes, unsigned_dtype(self.n_codes + self.width))
        return (wide + (self.width - 1)) // self.width

    @cached_property
    def _by_code(self) -> pl.Series:
        return cast_unchecked(self.runs.ids, unsigned_dtype(self.count))


@dataclass(frozen=True)
class BinLayout:
    encoding: Encoding
    bins: list[FeatureBins]  # For every feature.

    @classmethod
    def of(cls, dataset: Dataset, rule: CutRule | None, *, has_bounds: bool) -> "BinLayout":
        """Without an objective that `has_bounds`, each code is a bin of its own."""
        # C4.5 and C5.0 count a feature's cuts. If its codes are values, that is quickest with a bin for each.
        wide_kinds = ("quantile",) if rule is None or rule.by_feature else ("quantile", "value", "bin")
        is_wide = has_bounds and rule is not None
        most_bins = min(dataset.budget.bins, max(_LEAST_BINS, dataset.n_rows // _ROWS_PER_BIN))
        bins = [
            FeatureBins.at_most(most_bins, codes)
            if is_wide and codes.kind in wide_kinds
            else FeatureBins(codes.count)
            for codes in dataset.encoding.features
        ]
        return cls(dataset.encoding, bins)

    @cached_property
    def n_bins(self) -> list[int]:
        return [bins.count for bins in self.bins]

    @cached_property
    def widths(self) -> pl.Series:
        return pl.Series([bins.width for bins in self.bins], dtype=pl.UInt32)

    @cached_property
    def widest(self) -> int:
        return max(bins.width for bins in self.bins)

    @cached_property
    def places(self) -> Runs:
        """The places of each feature."""
        return Runs.of_sizes(pl.Series(self.n_bins))

    def describe_codes(self, feature: pl.Series, code: pl.Series) -> Columns:
        """The `feature`, the `value` and the columns of BINNED, for counts of single codes."""
        extent = self._extents[feature].set(code == 0, VALUE)
        if self._single_keys:
            extent = extent.set((feature.cast(pl.Int64) * 2**32 + code).is_in(self._single_keys), VALUE)
        value = self.encoding.value_of(feature, code)
        return {"feature": feature, "code": code, "value": value, "extent": extent}

    def describe_places(self, place: pl.Series) -> Columns:
        """The same for bins. Each is described once, unless that is more work than describing each count."""
        if self.places.n_rows <= max(len(place), _FEW_PLACES):
            return take_rows(self._every_place, place)
        return self._described(place)

    def _described(self, place: pl.Series) -> Columns:
        feature = cast_unchecked(self.places.ends.search_sorted(place, "right"), pl.UInt32)
        own = place - self.places.starts[feature]
        if self.widest == 1:
            return self.describe_codes(feature, own)
        first_bins, wide = self._wide_bins
        at = first_bins[feature] + own  # It is null where each bin is one code.
        columns = self.describe_codes(feature, or_else(wide["last_code"][at], own))
        return columns | {"extent": columns["extent"].set(or_else(wide["n_codes"][at], 1) > 1, BIN)}

    @cached_property
    def _every_place(self) -> Columns:
        return self._described(positions(self.places.n_rows))

    @cached_property
    def _extents(self) -> pl.Series:
        kinds = (codes.kind for codes in self.encoding.features)
        return pl.Series([CODE if kind == "quantile" else VALUE for kind in kinds], dtype=pl.Int8)

    @cached_property
    def _single_keys(self) -> list[int]:
        """The quantile codes that stand for one value, each packed with its feature."""
        features = enumerate(self.encoding.features)
        return [feature * 2**32 + code for feature, codes in features for code in codes.single]

    @cached_property
    def _wide_bins(self) -> tuple[pl.Series, Columns]:
        """The bins of the features whose width is over 1, end to end, and where each feature's begin."""
        is_wide, wide = self.widths > 1, [bins.runs for bins in self.bins if bins.width > 1]
        first_bins = Runs.of_sizes(self.places.sizes.set(~is_wide, 0)).starts.set(~is_wide, None)
        last_codes, n_codes = joined(runs.ends for runs in wide) - 1, joined(runs.sizes for runs in wide)
        return first_bins, {"last_code": last_codes, "n_codes": n_codes}
