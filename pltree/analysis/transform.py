"""A frame with a model's predictions added."""

from typing import Any

import polars as pl

from pltree.errors import DataError, SchemaError
from pltree.models.kinds import AnyModel, predict, used_features
from pltree.nodes.columns import check_columns
from pltree.sources.opening import open_source
from pltree.sources.pandas import is_pandas


def transform(model: AnyModel, frame: Any) -> Any:
    if not (isinstance(frame, pl.DataFrame | pl.LazyFrame) or is_pandas(frame)):
        raise DataError(
            f"transform() takes a polars DataFrame or LazyFrame or a pandas DataFrame, not a "
            f"{type(frame).__name__}. Use pl.DataFrame(data), or pl.scan_parquet(path) for a file."
        )
    source, features = open_source(frame), used_features(model)
    check_columns(features, source.schema)
    if "prediction" in source.schema:
        raise SchemaError(
            "The frame already has a column 'prediction', which would be lost. Rename it, or in polars "
            "use frame.with_columns(other_name=tree.predict())."
        )
    if isinstance(frame, pl.LazyFrame):
        return frame.with_columns(predict(model))
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(frame.lazy().select(predict(model)).collect())  # Streaming stays in cache.
    names = [feature.name for feature in features]
    rows = source.lazy(names) if names else pl.select(row=pl.int_range(len(frame))).lazy()
    return frame.assign(prediction=rows.select(predict(model)).collect().to_series().to_pandas().array)
