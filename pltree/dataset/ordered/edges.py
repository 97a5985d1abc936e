"""Codes for an ordered feature: 0 for a missing value, and from 1 upwards in the order of the values."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.ordered.grid import edges_below
from pltree.dataset.ordinals import just_below
from pltree.runtime.budget import Budget
from pltree.runtime.kernels import joined, positions, repeated
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.runs import Runs

_MOST_CODES = 65_000  # With no more codes than this, each fits in two bytes.
_COMMON_SHARE = 0.01  # A value is *common* if it has this share of the sample, as 0 has in many amounts.


@dataclass(frozen=True)
class Edges:
    """Code i holds the numbers in (values[i - 2], values[i - 1]]. The first and the last are open-ended."""

    values: pl.Series
    may_be_complete: bool  # Whether the edges were meant to list every value.
    expects_other_values: bool = True  # Whether the data is likely to have values that are not edges.
    common: tuple[int, ...] = ()  # The codes whose edges are common values.

    def encode(self, values: pl.Series) -> tuple[pl.Series, bool]:
        """Return the codes, and whether every value equals its edge, so that a code alone tells the value."""
        edges, n_missing = self.values, values.null_count()
        if edges.is_empty() and not n_missing:
            return repeated(1, len(values), pl.UInt8), False
        if n_missing == len(values) or edges.is_empty():
            return values.is_not_null().cast(unsigned_dtype(len(edges) + 1)), n_missing == len(values)
        filled = values.fill_null(edges[:1]) if n_missing else values
        if edges.dtype.is_integer() and edges[-1] - edges[0] == len(edges) - 1:
            complete = filled.min() >= edges[0] and filled.max() <= edges[-1]
            inside = filled if complete else filled.clip(edges[0], edges[-1])
            place = (inside.cast(pl.Int32) if inside.dtype in (pl.Int8, pl.Int16) else inside) - edges[:1]
        else:
            place = edges_below(filled, edges.head(-1))
            complete = self.may_be_complete and bool((edges[place] == filled).all())
        codes = place.cast(unsigned_dtype(len(edges) + 1), wrap_numerical=True) + 1
        return codes.zip_with(values.is_not_null(), codes[:1] * 0) if n_missing else codes, complete

    def single_codes(self, values: pl.Series, codes: pl.Series) -> set[int]:
        """The `common` codes that hold no value but their edge, given some values and their codes."""
        if not self.common:
            return set()
        edge = self.values.gather(0).append(self.values).rechunk()[codes]
        others = codes.filter(values != edge)
        is_common = positions(len(self.values) + 1).is_in(self.common)
        return set(self.common) - set(others.filter(is_common[others]).unique())


def choose_edges(sample: pl.Series, budget: Budget, *, is_whole: bool) -> Edges:
    """Give each value a code of its own if the values are few, and otherwise cut at quantiles.

    `is_whole` says that the sample is the whole column.
    """
    sample = sample.drop_nulls()
    thinned = sample.gather_every(-(-len(sample) // budget.sample_rows)) if len(sample) else sample
    in_order = thinned.sort(multithreaded=False)
    runs = Runs.of_equal(in_order)
    distinct = in_order[runs.starts]
    common = distinct.filter(runs.sizes > max(1, int(len(in_order) * _COMMON_SHARE)))

    def edges(values: pl.Series, may_be_complete: bool, expects_other_values: bool) -> Edges:
        return Edges(values, may_be_complete, expects_other_values, tuple(values.search_sorted(common) + 1))

    if len(distinct) <= 2 * budget.codes:
        distinct = distinct if len(thinned) == len(sample) else _every_value(sample, distinct, _MOST_CODES)
        if len(distinct) <= _MOST_CODES:
            # Values that a sample holds just once are a sign of others that it lacks.
            return edges(fill_gaps(distinct, _MOST_CODES), True, not is_whole and (runs.sizes == 1).any())
    elif is_whole and len(thinned) == len(sample) <= 16 * budget.codes:
        return edges(distinct, True, False)
    count = min(budget.codes, len(in_order))
    ranks = (pl.int_range(1, count + 1, eager=True) * len(in_order) - 1) // count
    # With an edge just below it, a common value has its code to itself. Its rows then need never be read
    # again by value, to learn whether a cut can fall among them.
    fences = just_below(common.filter(common > in_order[:1]))
    return edges(joined([in_order.gather(ranks), common, fences]).unique().sort(), False, True)


def _every_value(sample: pl.Series, some: pl.Series, most: int) -> pl.Series:
    """List the sample's distinct values. Integers that nearly fill a range get all of it, with no hashing."""
    if sample.dtype.is_integer():
        ends = pl.Series([sample.min(), sample.max()], dtype=sample.dtype)
        filled = fill_gaps(pl.concat([some, ends]).unique().sort(), most)
        if len(filled) == ends[1] - ends[0] + 1:
            return filled
    return sample.unique().sort()


def fill_gaps(distinct: pl.Series, most: int) -> pl.Series:
    """Fill a few gaps between integers, since consecutive edges encode by subtraction, with no search."""
    if distinct.dtype.is_integer() and len(distinct) > 1:
        span = distinct[-1] - distinct[0] + 1
        if len(distinct) < span <= min(most, 2 * len(distinct)) and abs(distinct[0]) < 2**62:
            return pl.int_range(distinct[0], distinct[-1] + 1, eager=True).cast(distinct.dtype)
    return distinct
