"""Several small integers packed into one *key*, which is quicker to count, sort and look up by."""

import math
from collections.abc import Sequence
from functools import cached_property

import polars as pl

from pltree.runtime.kernels import (
    cast_unchecked,
    one_past_largest,
    quotient,
    scattered,
    stable_order,
)
from pltree.runtime.runs import Runs

_UNSIGNED = {8: pl.UInt8(), 16: pl.UInt16(), 32: pl.UInt32(), 64: pl.UInt64(), 128: pl.UInt128()}
# Up to the first size a `Lookup` is always an array. Beyond the second it must be used far more to be one.
_ALWAYS_AN_ARRAY, _NEVER_AN_ARRAY = 2**16, 2**22


def unsigned_dtype(largest: int) -> pl.DataType:
    """The narrowest type that holds the numbers from 0 to `largest`.

    >>> unsigned_dtype(255), unsigned_dtype(256)
    (UInt8, UInt16)
    """
    return next(dtype for bits, dtype in _UNSIGNED.items() if largest < 2**bits)


def pack(digits: Sequence[pl.Series], sizes: Sequence[int]) -> pl.Series:
    """One key that sorts as the digits do, the first of them mattering most. Each is below its size.

    >>> pack([pl.Series([1, 2]), pl.Series([7, 0])], [3, 10]).to_list()
    [17, 20]
    """
    dtype = unsigned_dtype(math.prod(sizes))
    keys = cast_unchecked(digits[0], dtype)
    for digit, size in zip(digits[1:], sizes[1:], strict=True):
        keys = keys * size + cast_unchecked(digit, dtype)
    return keys


def unpack(keys: pl.Series, sizes: Sequence[int | pl.Series]) -> list[pl.Series]:
    """The inverse of `pack`. The first size is not needed, and the others may differ from key to key.

    >>> [digit.to_list() for digit in unpack(pl.Series([17, 20]), [3, 10])]
    [[1, 2], [7, 0]]
    """
    digits = []
    for size in reversed(sizes[1:]):
        higher = quotient(keys, size) if isinstance(size, int) else keys // size
        digits.append(keys - higher * size)
        keys = higher
    return [cast_unchecked(digit, pl.UInt32) for digit in (keys, *reversed(digits))]


class Lookup:
    """A map from keys below `size` to small numbers, in which about `uses` keys will be looked up.

    It is an array with a place for every key if that is small beside `uses`, and otherwise a hash table.
    """

    def __init__(self, keys: pl.Series, values: pl.Series, *, size: int, default: int, uses: int) -> None:
        largest = values.max() or 0
        assert isinstance(largest, int)
        self._keys, self._values = keys, cast_unchecked(values, unsigned_dtype(max(default, largest)))
        self._size, self._default = size, default
        self._is_array = size <= min(max(_ALWAYS_AN_ARRAY, 16 * uses), max(_NEVER_AN_ARRAY, 4 * uses))

    def __getitem__(self, keys: pl.Series) -> pl.Series:
        if self._is_array:
            return self._array[keys]
        return keys.cast(self._keys.dtype).replace_strict(
            self._keys, self._values, default=self._default, return_dtype=self._values.dtype
        )

    @cached_property
    def _array(self) -> pl.Series:
        """Made at first use, so that only the keys and values travel to a worker."""
        return scattered(self._size, self._keys, self._values, self._default)


def sum_by_keys(counts: pl.DataFrame, *amounts: str) -> pl.DataFrame:
    """The sums of `amounts` by all the other columns, which are small integers, and in the order of those.

    Unlike `group_by`, it adds rows up in the order in which they came, and takes little memory for many keys.
    """
    keys = [column.cast(pl.UInt32) for column in counts.drop(amounts)]
    key = pack(keys, [one_past_largest(column) for column in keys])
    order = stable_order(key)
    alike = Runs.of_equal(key[order])
    return counts[order[alike.starts]].with_columns(
        alike.sum(counts[name][order]).alias(name) for name in amounts
    )
