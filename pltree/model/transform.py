"""A frame with a model's predictions added."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from pltree.dataset.columns import check_columns, conformed, of_other_types
from pltree.dataset.conversions import as_fitted
from pltree.dataset.feature import Feature
from pltree.errors import DataError, SchemaError
from pltree.expressions import column, is_missing
from pltree.io.opening import open_source, reading
from pltree.io.pandas import is_pandas
from pltree.model.base import Model


def transform(model: Model, frame: Any) -> Any:
    rows, schema = rows_of(frame, model.tested_features, "transform")
    if "prediction" in schema:
        raise SchemaError(
            "The frame already has a column 'prediction', which would be lost. Rename it, or in polars "
            "use frame.with_columns(other_name=tree.predict())."
        )
    if isinstance(frame, pl.LazyFrame):
        return frame.with_columns(model.predict().alias("prediction"))
    # An eager frame is predicted lazily too, since the streaming engine's batches fit the processor's cache.
    predicted = rows.select(model.predict().alias("prediction")).collect()
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(predicted)
    return frame.assign(prediction=predicted.to_series().to_pandas().array)


def rows_of(frame: Any, features: Sequence[Feature], caller: str) -> tuple[pl.LazyFrame, pl.Schema]:
    """A frame of polars or pandas as a plan that has these features, and the whole frame's schema."""
    if not (isinstance(frame, pl.DataFrame | pl.LazyFrame) or is_pandas(frame)):
        raise DataError(
            f"{caller}() takes a polars DataFrame or LazyFrame or a pandas DataFrame, not a "
            f"{type(frame).__name__}. Use pl.DataFrame(data), or pl.scan_parquet(path) for a file."
        )
    if isinstance(frame, pl.DataFrame):
        return conformed(frame, features).lazy(), frame.schema
    source, names = as_fitted(open_source(frame), features), [feature.name for feature in features]
    check_columns(features, source.schema)
    if isinstance(frame, pl.LazyFrame):
        _check_all_missing(frame, [each for each in features if source.schema[each.name] == pl.Null])
        return frame, source.schema
    rows = source.lazy(names) if names else pl.select(row=pl.int_range(len(frame))).lazy()
    return rows, source.schema


def _check_all_missing(plan: pl.LazyFrame, features: Sequence[Feature]) -> None:
    """Columns whose types cannot be used are read up to their first value, so that the error comes now."""
    dtypes = plan.collect_schema()
    if features := of_other_types(features, dtypes):
        names = [feature.name for feature in features]
        is_present = pl.any_horizontal(~is_missing(column(name), dtypes[name]) for name in names)
        with reading():
            conformed(plan.select(map(column, names)).filter(is_present).head(1).collect(), features)
