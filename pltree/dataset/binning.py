"""Codes for an ordered feature: 0 for a missing value, and from 1 upwards in the order of the values."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.grid import edges_below
from pltree.runtime.budget import Budget
from pltree.runtime.kernels import gather, halved

_MOST_CODES = 65_000  # A code rounded up to the end of its bin must still fit in 16 bits.
_UNSIGNED = {8: pl.UInt8(), 16: pl.UInt16(), 32: pl.UInt32(), 64: pl.UInt64()}


def code_dtype(largest: int) -> pl.DataType:
    return next(dtype for bits, dtype in _UNSIGNED.items() if largest < 2**bits)


def bin_count(codes: int, width: int) -> int:
    return -(-(codes - 1) // width) + 1


def bin_of(codes: pl.Series, width: int) -> pl.Series:
    """`width` is a power of two. Rounds up, so that the missing values' code 0 has a bin of its own."""
    if width == 1:
        return codes
    return halved(codes.cast(pl.UInt32 if width > 512 else pl.UInt16) + (width - 1), width.bit_length() - 1)


@dataclass(frozen=True)
class Bins:
    """Code i holds the values in (edges[i - 2], edges[i - 1]]. The first and the last are open-ended."""

    edges: pl.Series
    may_be_complete: bool  # Whether the edges were meant to list every value.
    is_in_doubt: bool = True  # Whether there are likely to be values besides them.

    def encode(self, values: pl.Series) -> tuple[pl.Series, bool]:
        """The codes, and whether each value equals its edge, so that the code alone tells the value."""
        edges, n_missing = self.edges, values.null_count()
        if n_missing == len(values) or edges.is_empty():
            return values.is_not_null().cast(code_dtype(len(edges) + 1)), n_missing == len(values)
        filled = values.fill_null(edges[:1]) if n_missing else values
        if edges.dtype.is_integer() and edges[-1] - edges[0] == len(edges) - 1:
            complete = filled.min() >= edges[0] and filled.max() <= edges[-1]
            inside = filled if complete else filled.clip(edges[0], edges[-1])
            place = (inside.cast(pl.Int32) if inside.dtype in (pl.Int8, pl.Int16) else inside) - edges[:1]
        else:
            place = edges_below(filled, edges.head(-1))
            complete = self.may_be_complete and bool((gather(edges, place) == filled).all())
        codes = place.cast(code_dtype(len(edges) + 1), wrap_numerical=True) + 1
        return codes.zip_with(values.is_not_null(), codes[:1] * 0) if n_missing else codes, complete


def choose_bins(sample: pl.Series, max_bins: int | None, budget: Budget, *, is_whole: bool) -> Bins:
    """A code for each value where there are few, and otherwise quantiles. `is_whole`: the sample is all."""
    sample = sample.drop_nulls()
    thinned = sample.gather_every(-(-len(sample) // budget.sample_rows)) if len(sample) else sample
    in_order = thinned.sort(multithreaded=False)
    distinct = in_order.unique(maintain_order=True)
    most = min(max_bins or _MOST_CODES, _MOST_CODES)
    if len(distinct) <= min(most, 2 * budget.codes):
        distinct = distinct if len(thinned) == len(sample) else sample.unique().sort()
        if len(distinct) <= most:
            # Values that a sample holds just once are a sign of others that it lacks.
            is_in_doubt = not is_whole and in_order.is_unique().any()
            return Bins(_fill_gaps(distinct, most), True, is_in_doubt)
    elif is_whole and len(thinned) == len(sample) <= min(most, 16 * budget.codes):
        return Bins(distinct, may_be_complete=True, is_in_doubt=False)
    count = min(most, max_bins or budget.codes, len(in_order))
    ranks = (pl.int_range(1, count + 1, eager=True) * len(in_order) - 1) // count
    return Bins(in_order.gather(ranks).unique(maintain_order=True), may_be_complete=False)


def _fill_gaps(distinct: pl.Series, most: int) -> pl.Series:
    """Consecutive integers are encoded by a subtraction, where other edges need a search."""
    if distinct.dtype.is_integer() and len(distinct) > 1:
        span = distinct[-1] - distinct[0] + 1
        if len(distinct) < span <= min(most, 2 * len(distinct)) and abs(distinct[0]) < 2**62:
            return pl.int_range(distinct[0], distinct[-1] + 1, eager=True).cast(distinct.dtype)
    return distinct
