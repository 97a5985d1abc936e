"""A model's expression, built once polars plans the query and so knows the types of the frame's columns."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl
import polars.selectors as cs

from pltree.dataset.columns import Dtypes, check_columns, conformed, of_other_types
from pltree.dataset.feature import Feature
from pltree.expressions import column, struct_of
from pltree.forks import refuse_if_forked


def with_dtypes(features: Sequence[Feature], build: Callable[[Dtypes], pl.Expr]) -> pl.Expr:
    """The expression that `build` makes once polars plans the query and the frame's types are known.

    Python runs only then: what is left in the plan is native, unless a column must be `conformed`.
    """
    # In a group_by, `all` leaves out the keys, which may be features.
    columns = cs.all() | cs.by_name([feature.name for feature in features], require_all=False)
    return pl.struct(columns).pipe_with_dtype(_BuiltOnce(features, build))


def zero_for_each_row(features: Sequence[Feature], dtypes: Dtypes) -> pl.Expr:
    """A column of zeros. It is derived from one of the frame's, since a bare literal selects only one row."""
    names = [feature.name for feature in features] or list(dtypes)
    if not names:
        return pl.zeros(pl.len(), pl.Int32)
    return column(names[0]).is_null().cast(pl.Int32) * 0


def for_each_batch(
    features: Sequence[Feature], answer: Callable[[pl.DataFrame], pl.Series], dtype: pl.DataType
) -> pl.Expr:
    """One elementwise step that calls `answer` with the features' columns, in order, for each batch."""

    def build(dtypes: Dtypes) -> pl.Expr:
        return batch_step(features, zero_for_each_row(features, dtypes), answer, dtype)

    return with_dtypes(features, build)


def batch_step(
    features: Sequence[Feature],
    node: pl.Expr,
    answer: Callable[[pl.DataFrame], pl.Series],
    dtype: pl.DataType,
) -> pl.Expr:
    """One elementwise step that calls `answer` for each batch: the features in order, and then `node`."""
    rows = struct_of({f"x{j}": column(feature.name) for j, feature in enumerate(features)} | {"node": node})
    return rows.map_batches(lambda batch: answer(batch.struct.unnest()), dtype, is_elementwise=True)


class _BuiltOnce:
    """Calls `build` once for each schema, since polars asks several times while it plans one query."""

    def __init__(self, features: Sequence[Feature], build: Callable[[Dtypes], pl.Expr]) -> None:
        self._features, self._build = features, build
        self._built: dict[tuple[tuple[str, pl.DataType], ...], pl.Expr] = {}

    def __call__(self, _: pl.Expr, frame: pl.DataType) -> pl.Expr:
        assert isinstance(frame, pl.Struct)
        refuse_if_forked()  # An expression may have been made in another process.
        fields = tuple(pl.Schema(frame.to_schema()).items())
        if fields not in self._built:
            self._built[fields] = self._for_types(dict(fields))
        return self._built[fields]

    def _for_types(self, dtypes: Dtypes) -> pl.Expr:
        features = self._features
        if not of_other_types(features, dtypes):
            check_columns(features, dtypes)
            return self._build(dtypes)
        # Only its values can tell whether such a column will do, so each batch is looked at in Python.
        no_rows = conformed(pl.DataFrame(schema=dtypes), features)
        answer = self._build(no_rows.schema)
        step = partial(_answer_conformed, features, answer)
        return batch_step(
            features, zero_for_each_row(features, dtypes), step, no_rows.select(answer).dtypes[0]
        )

    def __reduce__(self) -> tuple[type["_BuiltOnce"], tuple[object, ...]]:
        """A pickle leaves out the built expressions, since they can be larger than the model."""
        return _BuiltOnce, (self._features, self._build)


def _answer_conformed(features: Sequence[Feature], answer: pl.Expr, batch: pl.DataFrame) -> pl.Series:
    rows = pl.DataFrame({feature.name: values for feature, values in zip(features, batch, strict=False)})
    return conformed(rows, features).select(answer).to_series()
