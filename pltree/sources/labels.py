"""Labels that are stored in another type: text as bytes, and integers as floats."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from pltree.errors import DataError, leave_out, listed
from pltree.sources.base import Source


def with_labels(source: Source, columns: Sequence[str], whole: Sequence[str] = ()) -> Source:
    """The source with the Binary ones of `columns` as String, and the float columns `whole` as Int64."""
    dtypes: dict[str, pl.DataType] = {n: pl.String() for n in columns if source.schema.get(n) == pl.Binary}
    dtypes |= dict.fromkeys(whole, pl.Int64())
    return _Converted(source, dtypes) if dtypes else source


class _Converted(Source):
    def __init__(self, source: Source, dtypes: Mapping[str, pl.DataType]) -> None:
        self._source, self._dtypes = source, dtypes
        self.schema = pl.Schema({**source.schema, **dtypes})

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for batch in self._source.batches(columns):
            labels = {name: _as_labels(batch[name]) for name in columns if name in self._dtypes}
            if faulty := [name for name, values in labels.items() if values is None]:
                raise _not_labels(faulty, batch.schema)
            yield pl.DataFrame(batch.to_dict() | labels)


def _as_labels(values: pl.Series) -> pl.Series | None:
    """None unless every value converts exactly."""
    if values.dtype.is_float():
        values = values.fill_nan(None)
        whole = values.cast(pl.Int64, strict=False)
        return whole if whole.cast(values.dtype).eq_missing(values).all() else None
    try:
        return values.cast(pl.String)
    except pl.exceptions.ComputeError:
        return None


def _not_labels(names: list[str], schema: pl.Schema) -> DataError:
    if floats := [name for name in names if schema[name].is_float()]:
        return DataError(
            f"Labels must be whole numbers, but there are others in {listed(floats)}. "
            "Cast to String first, or to cut the numbers, use CART or C45 without categorical=."
        )
    return DataError(f"There are bytes that are not UTF-8 text in {listed(names)}. {leave_out(names)}.")
