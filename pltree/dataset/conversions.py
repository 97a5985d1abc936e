"""Columns that are stored in another type than the one meant: text as bytes, or dates as midnights."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from pltree.dataset.columns import conformed, of_other_types
from pltree.dataset.feature import Feature
from pltree.dataset.unicode_forms import other_forms
from pltree.errors import DataError, leave_out, listed
from pltree.expressions import is_text
from pltree.io.parts import FramePart, NewPath, Part, Select
from pltree.io.source import Source

Convert = Callable[[pl.DataFrame], pl.DataFrame]  # A conversion must cope with any subset of the columns.


def with_labels(source: Source, columns: Sequence[str], whole: Sequence[str] = ()) -> Source:
    """Read the Binary ones of `columns` as String, and the float columns named in `whole` as Int64."""
    names = {*(name for name in columns if source.schema.get(name) == pl.Binary), *whole}
    return _converted(source, names, partial(_with_labels, names))


def as_fitted(source: Source, features: Sequence[Feature], target: Feature | None = None) -> Source:
    """Read a model's columns from the source in the types that the model knows.

    A column that cannot be read so is an error only once its rows are read.
    """
    source.read_as({each.name: each.dtype for each in [*features, target] if each is not None})
    for role, known in ("feature", features), ("target", [target] if target else []):
        others = of_other_types(known, source.schema)
        source = _converted(source, [each.name for each in others], partial(_conformed, others, role))
    return source


def with_known_forms(source: Source, known: Mapping[str, pl.Series]) -> Source:
    """Read each label that is another Unicode form of a known label as that known label."""
    forms = {}
    for name, labels in known.items():
        dtype, others = source.schema.get(name, pl.Null()), other_forms(labels)
        declared = dtype.categories if isinstance(dtype, pl.Enum) else others
        if is_text(dtype) and any(label in others for label in declared):
            forms[name] = others
    return _converted(source, forms, partial(_respelled, forms))


class Converted(Source):
    """A source whose rows pass through `convert` as they are read, which gives the columns in `dtypes`."""

    def __init__(self, source: Source, dtypes: pl.Schema, convert: Convert) -> None:
        self._source, self._convert, self.categorical = source, convert, source.categorical
        self.schema = pl.Schema({**source.schema, **dtypes})

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        needed, convert = self._plan(columns)
        return map(convert, self._source.batches(needed))

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        """The source makes the parts, since it alone knows how to read its rows within the memory."""
        needed, convert = self._plan(columns)
        part_rows = max(1, min(part_rows, part_rows * len(columns) // len(needed)))
        parts = self._source.parts(needed, part_rows=part_rows, memory=memory, scratch=scratch)
        return [_ConvertedPart(part, convert) for part in parts]

    def _plan(self, columns: Sequence[str]) -> tuple[Sequence[str], Convert]:
        """The source's columns that these need, and the function that makes these from them."""
        return columns, self._convert


def _converted(source: Source, names: Collection[str], convert: Convert) -> Source:
    if not names:
        return source
    no_rows = pl.DataFrame(schema={name: source.schema[name] for name in names})
    return Converted(source, convert(no_rows).schema, convert)


class _ConvertedPart(Part):
    def __init__(self, part: Part, convert: Convert) -> None:
        self._part, self._convert = part, convert
        self.rows, self.bytes_held = part.rows, part.bytes_held
        self.files, self.scratch_path = part.files, part.scratch_path

    def read(self, select: Select) -> pl.DataFrame:
        return FramePart(self._convert(self._part.read(pl.LazyFrame.lazy))).read(select)


def _conformed(features: Sequence[Feature], role: str, rows: pl.DataFrame) -> pl.DataFrame:
    return conformed(rows, [feature for feature in features if feature.name in rows], role)


def _respelled(forms: Mapping[str, dict[str, str]], rows: pl.DataFrame) -> pl.DataFrame:
    own = {each.name: each.cast(pl.String).replace(forms[each.name]) for each in rows if each.name in forms}
    return pl.DataFrame(rows.to_dict() | own)


def _with_labels(names: Collection[str], rows: pl.DataFrame) -> pl.DataFrame:
    labels = {values.name: _as_labels(values) for values in rows if values.name in names}
    if faulty := [name for name, values in labels.items() if values is None]:
        raise _not_labels(faulty, rows.schema)
    return pl.DataFrame(rows.to_dict() | labels)


def _as_labels(values: pl.Series) -> pl.Series | None:
    """Convert floats to integers or bytes to text. Return None unless every value converts exactly."""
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
