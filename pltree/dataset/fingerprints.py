"""A hash of values of any type that never changes, as polars' own may from one version to the next."""

import polars as pl
import pyarrow as pa

from pltree.dataset.ordinals import ordinal_dtype, physical, to_ordinals
from pltree.expressions import is_text
from pltree.runtime.kernels import cast_unchecked, or_else, repeated, sums_before
from pltree.runtime.random import hash64

_MISSING = 0x6D697373696E6721  # Any number would do that a column is unlikely to hold.
_WORD = 8  # The bytes in a word.
# By a text's length modulo 8, the bytes that fill its last word. The first of them marks where the text ends.
_PADDING = pl.Series([b"\x01".ljust(_WORD - used, b"\0") for used in range(_WORD)])


def fingerprints(values: pl.Series) -> pl.Series:
    """A UInt64 for each value, which another value shares only by chance. NaN counts as missing.

    >>> fingerprints(pl.Series(["a", "b", None, "a", ""])).is_unique().to_list()
    [False, True, True, False, True]
    """
    missing = repeated(_MISSING, 1, pl.UInt64)
    return or_else(_of_present(values), missing).zip_with(values.is_not_null(), missing)


def _of_present(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _of_present(values.ext.storage())
    if isinstance(dtype, pl.Map):
        return _of_present(values.map.entries())
    if isinstance(dtype, pl.Struct):
        bits = repeated(0, len(values), pl.UInt64)
        for field in values.struct.unnest():
            bits = hash64(bits + fingerprints(field))
        return bits
    if isinstance(dtype, pl.List | pl.Array):
        lists = values.cast(pl.List(dtype.inner))
        lengths = lists.list.len().fill_null(0)
        return _of_sequences(fingerprints(lists.explode(empty_as_null=False, keep_nulls=False)), lengths)
    if is_text(dtype):  # A Categorical's codes differ from process to process, so its labels are used.
        return _of_bytes(values.cast(pl.String).cast(pl.Binary))
    if dtype == pl.Binary:
        return _of_bytes(values)
    numbers = physical(values)
    if ordinal_dtype([dtype]) == pl.Int64:
        return cast_unchecked(to_ordinals(numbers, pl.Int64()), pl.UInt64)
    wide = cast_unchecked(numbers, pl.Int128)
    return cast_unchecked(wide, pl.UInt64) + hash64(wide // repeated(2**64, 1, pl.Int128))


def _of_bytes(texts: pl.Series) -> pl.Series:
    """Hash texts by padding them to whole words and laying them end to end in one buffer."""
    filled = texts.fill_null(b"")
    sizes = filled.bin.size()
    n_words = sizes // _WORD + 1
    padded = (filled + _PADDING[sizes % _WORD]).to_arrow(compat_level=pl.CompatLevel.oldest())
    words = pl.Series(pa.Array.from_buffers(pa.uint64(), int(n_words.sum()), [None, padded.buffers()[2]]))
    return _of_sequences(words, n_words)


def _of_sequences(items: pl.Series, lengths: pl.Series) -> pl.Series:
    """Hash sequences that lie end to end, as the sum of each one's items, each mixed with its place."""
    places = pl.int_ranges(lengths, dtype=pl.UInt64, eager=True).explode(empty_as_null=False)
    sums = sums_before(hash64(items + hash64(places)))[sums_before(lengths.cast(pl.Int64))]
    return sums.slice(1) - sums.head(-1)
