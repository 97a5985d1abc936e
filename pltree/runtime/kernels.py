"""Eager operations on columns that every depth needs, each by the quickest call that polars or Arrow has.

The engine gathers with `values[positions]`, which checks every position and skips the query planner.
"""

from collections.abc import Iterable
from functools import cache, lru_cache

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

Columns = dict[str, pl.Series]  # Like a frame, but with no cost for adding or dropping a column.

COUNTING_SORT_KEYS = 4096  # Arrow sorts integers by counting if they span no more than this.
_SHORT = 1024  # For so few values, the fixed cost of a call matters more than its method.
_WORTH_A_PLAN = 50_000  # Starting a query plan takes as long as dividing so many values.
_POSITIONS = pl.int_range(2**18, dtype=pl.UInt32, eager=True)
_WITH_STRING_VIEWS = pl.CompatLevel.newest()


def positions(count: int) -> pl.Series:
    """The numbers 0, 1, ... up to `count` - 1."""
    if count <= len(_POSITIONS):
        return _POSITIONS.slice(0, count)
    return pl.int_range(count, dtype=pl.UInt32, eager=True)


def true_positions(mask: pl.Series) -> pl.Series:
    """Find the positions of the true values, in a tenth of the time of `mask.arg_true()`."""
    return positions(len(mask)).filter(mask)


def repeated(value: float | None, count: int, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    return _single(value, dtype).new_from_index(0, count)


@lru_cache(maxsize=64, typed=True)
def _single(value: float | None, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    return pl.Series([value], dtype=dtype)


def scattered(size: int, at: pl.Series, values: pl.Series, default: float | None) -> pl.Series:
    """A column that has `values` at the given positions, and `default` elsewhere.

    >>> scattered(4, pl.Series([3, 1]), pl.Series([30, 10]), 0).to_list()
    [0, 10, 0, 30]
    """
    return repeated(default, size, values.dtype).scatter(at, values)


def inverse(order: pl.Series) -> pl.Series:
    """The order that undoes `order`."""
    signed = cast_unchecked(order, pl.Int32 if len(order) < 2**31 else pl.Int64)
    return cast_unchecked(pl.Series(pc.inverse_permutation(signed.to_arrow())), pl.UInt32)


def follow_to_ends(pointers: pl.Series) -> pl.Series:
    """For each position, where its chain of pointers ends. The end of a chain points to itself.

    >>> follow_to_ends(pl.Series([0, 0, 1, 3])).to_list()
    [0, 0, 0, 3]
    """
    while not (further := pointers[pointers]).equals(pointers):
        pointers = further
    return pointers


def cast_unchecked(numbers: pl.Series, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    """Cast numbers that are known to fit. A strict cast would look at each of them first."""
    return numbers.cast(dtype, wrap_numerical=True)


def is_plain_number(dtype: pl.DataType) -> bool:
    """Whether polars and Arrow can share a column of this type as it is."""
    return (dtype.is_integer() or dtype.is_float()) and not isinstance(dtype, pl.Int128 | pl.UInt128)


def cumulative_sum(integers: pl.Series, *, may_wrap: bool = False) -> pl.Series:
    """Add integers up cumulatively. An overflow is an error unless `may_wrap`.

    Arrow's checked kernel is the quicker one, by a third.
    """
    return pl.Series((pc.cumulative_sum if may_wrap else pc.cumulative_sum_checked)(integers.to_arrow()))


def sums_before(integers: pl.Series) -> pl.Series:
    """The cumulative sum with a 0 before it. It may wrap round, but the difference of two sums is exact.

    >>> sums_before(pl.Series([3, 4])).to_list()
    [0, 3, 7]
    """
    if integers.dtype == pl.Int128:
        return joined([_single(0, pl.Int128), integers]).cum_sum()
    sums = pc.cumulative_sum(pa.chunked_array([_zero_in_arrow(integers.dtype), integers.to_arrow()]))
    return pl.Series(sums.chunk(0) if sums.num_chunks == 1 else sums)


@cache
def _zero_in_arrow(dtype: pl.DataType) -> pa.Array:
    return _single(0, dtype).to_arrow()


def quotient(numbers: pl.Series, divisor: int) -> pl.Series:
    """`numbers // divisor` for unsigned numbers. Polars is quicker at it, but first makes a query plan."""
    if divisor == 1:
        return numbers
    if len(numbers) > _WORTH_A_PLAN or not is_plain_number(numbers.dtype):
        return numbers // divisor
    return pl.Series(pc.divide(numbers.to_arrow(), _single(divisor, numbers.dtype).to_arrow()[0]))


def stable_order(keys: pl.Series) -> pl.Series:
    """The positions of integers in rising order, with nulls first and equal ones as they came."""
    if not is_plain_number(keys.dtype):
        return keys.arg_sort()
    is_quick = len(keys) < _SHORT or isinstance(keys.dtype, pl.UInt8)
    least, span = (0, 0) if is_quick else least_and_span(keys)
    if span <= COUNTING_SORT_KEYS:
        order = pc.array_sort_indices(keys.to_arrow(), null_placement="at_start")
        return cast_unchecked(pl.Series(order), pl.UInt32)
    if keys.has_nulls():
        present = true_positions(known := is_present(keys))
        return joined([true_positions(~known), present[stable_order(keys.filter(known))]])
    # `sort` takes less than half the time of `arg_sort`. So each key is packed into 64 bits with its position
    # below it, and the positions are read back after sorting. If both do not fit, the key's lowest bits are
    # dropped, and a last `arg_sort` corrects the nearly sorted result.
    room = 1 << len(keys).bit_length()
    dropped = 1 << max(0, ((span - 1) * room).bit_length() - 64)
    high = cast_unchecked(keys, pl.UInt64) - repeated(least % 2**64, 1, pl.UInt64)
    packed = (high // dropped if dropped > 1 else high) * room + positions(len(keys))
    order = cast_unchecked(packed.sort(multithreaded=False), pl.UInt32) & repeated(room - 1, 1, pl.UInt32)
    return order if dropped == 1 or (nearly := keys[order]).is_sorted() else order[nearly.arg_sort()]


def least_and_span(integers: pl.Series) -> tuple[int, int]:
    least, most = integers.min() or 0, integers.max() or 0
    assert isinstance(least, int) and isinstance(most, int)
    return least, most - least + 1


def one_past_largest(integers: pl.Series) -> int:
    """The size of an array that these integers could index."""
    return sum(least_and_span(integers))


def flags(size: int, at: pl.Series) -> pl.Series:
    """A mask that is true at the given positions."""
    return scattered(size, at, repeated(1, len(at), pl.UInt8), 0) > 0


def float_bits(numbers: pl.Series) -> pl.Series:
    """The bits of Float64 numbers as Int64."""
    return pl.Series(numbers.rechunk().to_arrow().view(pa.int64()))


def power_of_two_above(numbers: pl.Series) -> pl.Series:
    """A scale that numbers can be divided by with no rounding. It is never 0.

    >>> power_of_two_above(pl.Series([0.3, 4.0, 5.0])).to_list()
    [0.5, 8.0, 8.0]
    """
    fraction_bits = 2**52 - 1
    above = pc.bit_wise_or(float_bits(numbers).to_arrow(), pl.Series([fraction_bits]).to_arrow()[0])
    return pl.Series((pl.Series(above) + 1).to_arrow().view(pa.float64()))


def one_more_where(numbers: pl.Series, mask: pl.Series) -> pl.Series:
    """Add 1 where the mask is true. It is several times quicker than `+ mask`, which unpacks the bits."""
    return (numbers + 1).zip_with(mask, numbers)


def is_present(values: pl.Series) -> pl.Series:
    """Mark the numbers that are not null, without the query plan that `is_not_null` makes."""
    if not values.has_nulls() or not is_plain_number(values.dtype):
        return values.is_not_null() if values.has_nulls() else repeated(True, len(values), pl.Boolean)
    return pl.Series(values.to_arrow().is_valid())


def shared_with_arrow(values: pl.Series) -> pa.Array:
    """Unlike a plain `to_arrow`, this does not write out the text of each label, however often it recurs."""
    return values.to_arrow(compat_level=_WITH_STRING_VIEWS)


def frame_of(columns: Columns) -> pl.DataFrame:
    """Make a frame at half the cost of `pl.DataFrame(columns)`, which first examines what it was given."""
    return pl.DataFrame([column.alias(name) for name, column in columns.items()])


def or_else(values: pl.Series, default: pl.Series | float) -> pl.Series:
    """Replace nulls with `default`. As a rule it does without the query plan that `fill_null` makes."""
    if not values.has_nulls():
        return values
    if isinstance(default, int) and values.dtype.is_integer():
        return values.zip_with(is_present(values), _single(default, values.dtype))
    return values.fill_null(default)


def joined(pieces: Iterable[pl.Series]) -> pl.Series:
    """Copy columns end to end into one buffer, since gathering from several chunks is many times slower."""
    return chained(pieces).rechunk()


def joined_as(pieces: Iterable[pl.Series], dtype: pl.DataType) -> pl.Series:
    """`joined` for columns of several types, whose numbers are known to fit `dtype`."""
    return joined(cast_unchecked(piece, dtype) for piece in pieces)


def chained(pieces: Iterable[pl.Series]) -> pl.Series:
    """Put columns end to end as the chunks of one column, with nothing copied."""
    first, *others = pieces
    whole = first.clone()
    for piece in others:
        whole.append(piece)
    return whole


def tiled(values: pl.Series, times: int) -> pl.Series:
    """A column repeated `times` times, end to end."""
    return values if times == 1 else joined([values] * times)


def successors(column: pl.Series) -> pl.Series:
    """The value in each next row. The last row gets the first, so that there is no null to slow things."""
    return joined([column.slice(1), column.slice(0, 1)])


def larger(one: pl.Series, other: pl.Series) -> pl.Series:
    return other.zip_with(other > one, one)


def exp(numbers: pl.Series) -> pl.Series:
    """Take the exponential in Arrow, which needs half the time of `numbers.exp()`."""
    return pl.Series(pc.exp(numbers.rechunk().to_arrow()))


def add_columns(pieces: list[Columns]) -> Columns:
    """The columns of several shards, added row by row."""
    return {name: sum((each[name] for each in pieces[1:]), first) for name, first in pieces[0].items()}


def keep_rows(columns: Columns, mask: pl.Series) -> Columns:
    return columns if mask.all() else {name: column.filter(mask) for name, column in columns.items()}


def take_rows(columns: Columns, at: pl.Series) -> Columns:
    return {name: column[at] for name, column in columns.items()}


def rows_at(frame: pl.DataFrame, at: pl.Series) -> pl.DataFrame:
    """`frame[at]` in this thread. Waking polars' own threads would take longer than a short gather does."""
    return pl.DataFrame([column[at] for column in frame.get_columns()])


def rows_where(frame: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """`frame.filter(mask)` in this thread, for the same reason."""
    return frame if mask.all() else pl.DataFrame([column.filter(mask) for column in frame.get_columns()])


def join_rows(pieces: list[Columns]) -> Columns:
    return {name: joined(piece[name] for piece in pieces) for name in pieces[0]}
