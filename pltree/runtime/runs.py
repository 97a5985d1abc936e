"""Work for each group of rows, where a group's rows lie side by side and so need no hashing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    cumulative_sum,
    frame_of,
    joined,
    positions,
    repeated,
    shared_with_arrow,
    sums_before,
    true_positions,
)

_ZERO = pl.Series([0], dtype=pl.UInt32)
_TRUE = pl.Series([True])
_SUM_OF_EACH = pl.all().list.sum()
_LONG = 2_000  # Runs of this many rows are quicker to copy one by one than to gather row by row.
_SHORT = 8  # For runs this short, the differences of one cumulative sum are the quicker way to add up.


class Runs:
    """A division of rows into consecutive *runs*. A run may be empty.

    >>> runs, x = Runs.of_sizes(pl.Series([2, 0, 3])), pl.Series([1, 2, 10, 20, 30])
    >>> runs.ids.to_list(), runs.sum(x).to_list(), runs.sum_so_far(x).to_list()
    ([0, 0, 2, 2, 2], [3, 0, 60], [1, 3, 10, 30, 60])
    """

    def __init__(self, offsets: pl.Series) -> None:
        """Run i has the rows from `offsets[i]` up to `offsets[i + 1]`."""
        self.offsets, self.count, self.n_rows = offsets, len(offsets) - 1, int(offsets[-1])
        self.starts, self.ends = offsets.slice(0, self.count), offsets.slice(1)

    @classmethod
    def of_sizes(cls, sizes: pl.Series) -> "Runs":
        return cls(sums_before(cast_unchecked(sizes, pl.UInt32)))

    @classmethod
    def of_one_size(cls, count: int, size: int) -> "Runs":
        return cls(positions(count + 1) * size)

    @classmethod
    def of_ids(cls, ids: pl.Series, count: int) -> "Runs":
        """Make runs from each row's run number, in rising order. A run that no row names is empty."""
        return cls(ids.search_sorted(positions(count + 1), "left"))

    @classmethod
    def of_equal(cls, *keys: pl.Series) -> "Runs":
        """A run for each stretch of rows that agree in all the keys."""
        length = len(keys[0])
        if not length:
            return cls(_ZERO)
        changes = [key.slice(1) != key.slice(0, length - 1) for key in keys]
        for other in changes[1:]:
            changes[0] |= other
        return cls(true_positions(joined([_TRUE, changes[0], _TRUE])))

    @cached_property
    def sizes(self) -> pl.Series:
        return self.ends - self.starts

    @cached_property
    def ids(self) -> pl.Series:
        """The run of each row."""
        if self.count == 1:
            return repeated(0, self.n_rows, pl.UInt32)
        return cast_unchecked(
            pl.Series(pc.list_parent_indices(self._lists(pa.nulls(self.n_rows)))), pl.UInt32
        )

    @cached_property
    def ranks(self) -> pl.Series:
        """Each row's position within its run."""
        return positions(self.n_rows) - self.spread(self.starts)

    def spread(self, by_run: pl.Series) -> pl.Series:
        """A value for each run, repeated for each of its rows."""
        if self.n_rows > _LONG * self.count > 0 or self.count == 1:
            return joined(by_run.new_from_index(run, size) for run, size in enumerate(self.sizes))
        return by_run[self.ids]

    def lists(self, values: pl.Series) -> pl.Series:
        """The values of each run as a list. Nothing is copied, unless Arrow has no such type."""
        if isinstance(values.dtype, pl.Int128):
            return pl.select(
                pl.lit(values).implode().list.slice(pl.lit(self.starts), pl.lit(self.sizes))
            ).to_series()
        return pl.Series(self._lists(shared_with_arrow(values)))

    def sum(self, values: pl.Series) -> pl.Series:
        """Add up each run. Integers of one or two bytes are summed as Int64."""
        dtype = values.dtype
        is_short = dtype.is_integer() and self._is_short
        if not is_short and not isinstance(dtype, pl.Int128):  # Its lists are copies.
            return self.lists(values).list.sum()
        if isinstance(dtype, pl.UInt8 | pl.UInt16 | pl.Int8 | pl.Int16):
            values = cast_unchecked(values, pl.Int64)
        at_offsets = sums_before(values)[self.offsets]
        return at_offsets.slice(1) - at_offsets.slice(0, self.count)

    def sums(self, columns: Columns) -> Columns:
        """`sum` of several columns. Long ones share a query plan, which is slow to start."""
        if len(columns) < 2 or self._is_short or any(c.dtype == pl.Int128 for c in columns.values()):
            return {name: self.sum(column) for name, column in columns.items()}
        lists = frame_of({name: self.lists(column) for name, column in columns.items()})
        return lists.select_seq(_SUM_OF_EACH).to_dict()

    @property
    def _is_short(self) -> bool:
        return self.n_rows <= _SHORT * self.count + _LONG

    def count_true(self, mask: pl.Series) -> pl.Series:
        return self.sum(repeated(1, len(mask), pl.UInt32).zip_with(mask, _ZERO))

    def first_true(self, mask: pl.Series) -> pl.Series:
        """The position of the first true value in each run, which must have one."""
        at = true_positions(mask)
        return at[at.search_sorted(self.starts, "left")]

    def min(self, values: pl.Series) -> pl.Series:
        return self.lists(values).list.min()

    def max(self, values: pl.Series) -> pl.Series:
        return self.lists(values).list.max()

    def sum_so_far(self, integers: pl.Series) -> pl.Series:
        """For each row, the sum over its run up to and including it."""
        running, at_offsets = self._running(integers)
        return running - self.spread(at_offsets.slice(0, self.count))

    def sum_to_come(self, integers: pl.Series) -> pl.Series:
        """For each row, the sum over the rest of its run."""
        running, at_offsets = self._running(integers)
        return self.spread(at_offsets.slice(1)) - running

    def split_sums(self, integers: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return both `sum_so_far` and `sum_to_come`, from one cumulative sum."""
        running, at_offsets = self._running(integers)
        before, after = at_offsets.slice(0, self.count), at_offsets.slice(1)
        return running - self.spread(before), self.spread(after) - running

    def previous(self, values: pl.Series, first: pl.Series | float) -> pl.Series:
        """The value in the row before, or `first` at the start of a run. No run may be empty."""
        return joined([values.slice(0, 1), values.slice(0, self.n_rows - 1)]).scatter(self.starts, first)

    def keeping(self, at: pl.Series) -> "Runs":
        """The same runs, with only the rows at these rising positions.

        >>> Runs.of_sizes(pl.Series([2, 1, 3])).keeping(pl.Series([1, 3, 5])).sizes.to_list()
        [1, 0, 2]
        """
        return Runs(cast_unchecked(at.search_sorted(self.offsets, "left"), pl.UInt32))

    def select(self, chosen: pl.Series) -> "ChosenRuns":
        return ChosenRuns(Runs.of_sizes(self.sizes[chosen]), self.starts[chosen])

    def _running(self, integers: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The cumulative sum of a whole column, and its value just before each offset."""
        before = sums_before(integers)
        return before.slice(1), before[self.offsets]

    @cached_property
    def _arrow_offsets(self) -> pa.Array:
        return cast_unchecked(self.offsets, pl.Int64).to_arrow()

    def _lists(self, values: pa.Array) -> pa.Array:
        return pa.LargeListArray.from_arrays(self._arrow_offsets, values)


@dataclass(frozen=True)
class ChosenRuns:
    """Some runs, in any order, and where each began before it was chosen."""

    runs: Runs
    sources: pl.Series

    def of(self, values: pl.Series) -> pl.Series:
        """The rows of the chosen runs."""
        if self.runs.n_rows > _LONG * self.runs.count > 0:
            return joined(map(values.slice, self.sources, self.runs.sizes))
        return values[self.positions]

    @cached_property
    def positions(self) -> pl.Series:
        """The position that each row of the chosen runs had before they were chosen."""
        return positions(self.runs.n_rows) + self.runs.spread(self.sources - self.runs.starts)


def batches(sizes: pl.Series, limit: int) -> list[slice]:
    """Group consecutive items so that their sizes add up to at most `limit`. A larger item is left alone.

    >>> [(batch.start, batch.stop) for batch in batches(pl.Series([2, 3, 9, 1]), 5)]
    [(0, 2), (2, 3), (3, 4)]
    """
    if sizes.sum() <= limit:
        return [slice(0, len(sizes))] if len(sizes) else []
    ends, found, start = cumulative_sum(sizes.cast(pl.Int64)), [], 0
    while start < len(sizes):
        stop = max(start + 1, int((ends <= (ends[start - 1] if start else 0) + limit).sum()))
        found.append(slice(start, stop))
        start = stop
    return found


def in_groups(tables: Iterable[pl.DataFrame], least_rows: int) -> Iterator[list[pl.DataFrame]]:
    """Whole tables, as many at a time as reach `least_rows`. Unlike `batches`, it needs no sizes beforehand.

    >>> tables = (pl.DataFrame({"x": range(n)}) for n in (1, 2, 5, 1))
    >>> [list(map(len, group)) for group in in_groups(tables, 3)]
    [[1, 2], [5], [1]]
    """
    group, n_rows = [], 0
    for table in tables:
        group.append(table)
        if (n_rows := n_rows + table.height) >= least_rows:
            del table  # The caller may then free a large table before the next one is made.
            yield group
            group, n_rows = [], 0
    if group:
        yield group
