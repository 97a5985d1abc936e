"""A value's place among sorted edges, in a quarter to a half of the time of a binary search.

The range of the edges is divided into equal *slots*, on a linear or a logarithmic scale. A table gives the
number of edges before a value's slot, and a few comparisons add those that share the slot.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import cast

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pltree.runtime.kernels import one_more_where

_SLOTS = 2**16
_MOST_STEPS = 4  # If more edges than this share a slot, the grid is not used.
_NEARLY_ZERO = 1e-37  # An edge that is smaller lies just below 0, and says nothing of the column's scale.

# A scale maps numbers to floats in the same order. Close numbers may become equal.
Scale = Callable[[pl.Series], pl.Series]


def edges_below(values: pl.Series, edges: pl.Series) -> pl.Series:
    """Count the edges below each value. If the edges crowd together on every scale, a search is used."""
    if len(values) >= _SLOTS and 1 < len(edges) < _SLOTS:
        for scale in _linear, partial(_logarithmic, edges):
            if (place := _from_grid(values, edges, scale)) is not None:
                return place
    return values.bin_intervals(edges, labels=False, right_closed=True)


def _from_grid(values: pl.Series, edges: pl.Series, scale: Scale) -> pl.Series | None:
    scaled = scale(edges)
    if not 0 < (span := scaled[-1] - scaled[0]) < math.inf:
        return None

    def slot_of(numbers: pl.Series) -> pl.Series:
        slots: pl.Series = (numbers - scaled[0]) * ((_SLOTS - 1) / span)
        # Numbers beyond the grid get its first or last slot.
        return slots.cast(pl.UInt16, wrap_numerical=True)

    edges_by_slot = slot_of(scaled).rle().struct.unnest()
    if (steps := cast(int, edges_by_slot["len"].max())) > _MOST_STEPS:
        return None
    place = _edges_before_slots(edges_by_slot["value"], edges_by_slot["len"])[slot_of(scale(values))]
    limits = pl.concat([edges, pl.Series([values.max()], dtype=values.dtype)], rechunk=True)
    for _ in range(steps):
        place = one_more_where(place, values > limits[place])
    return place


def _edges_before_slots(slots: pl.Series, n_edges: pl.Series) -> pl.Series:
    """How many edges lie before each slot, given the `slots` that hold some and how many each holds.

    Decoding runs is six times as quick as a `cum_sum` over all the slots.
    """
    ends = pl.concat([slots.cast(pl.Int32), pl.Series([_SLOTS], dtype=pl.Int32)]) + 1
    before = pl.concat([n_edges[:1] * 0, n_edges.cum_sum()]).cast(pl.UInt16)
    runs = pa.RunEndEncodedArray.from_buffers(  # from_arrays would import pandas.
        pa.run_end_encoded(pa.int32(), pa.uint16()),
        _SLOTS,
        [None],
        children=[ends.to_arrow(), before.to_arrow()],
    )
    return pl.Series(pc.run_end_decode(runs))


def _linear(numbers: pl.Series) -> pl.Series:
    return numbers if numbers.dtype.is_float() else numbers.cast(pl.Float64)


def _logarithmic(edges: pl.Series, numbers: pl.Series) -> pl.Series:
    """Spread out a heavy tail. A float's bits rise with its logarithm, and unlike `log` they cost nothing."""
    sizes, real = edges.cast(pl.Float32).abs(), numbers.cast(pl.Float32, wrap_numerical=True)
    least = pl.Series([sizes.filter(sizes > _NEARLY_ZERO).min() or 0.0], dtype=pl.Float32)
    # The bits count from the least edge, so that no slots are spent on the many floats nearer to zero.
    bits = (real.abs() + least).reinterpret(dtype=pl.Int32) - least.reinterpret(dtype=pl.Int32)
    return bits.zip_with(real > 0, -bits).cast(pl.Float32)
