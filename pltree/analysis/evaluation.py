"""How well a model predicts labelled data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pltree.analysis.classification import ClassificationScores, classification_scores
from pltree.analysis.observations import Batch, labelled_batches, pooled_moments
from pltree.analysis.totals import COUNTS
from pltree.errors import DataError
from pltree.models.kinds import AnyModel, predict
from pltree.models.one_class import class_position
from pltree.sources.opening import Data, open_source

_weight, _actual, _predicted = pl.col("weight"), pl.col("actual"), pl.col("predicted")


@dataclass(frozen=True)
class RegressionScores:
    n_rows: int
    rmse: float
    mae: float
    r2: float


def evaluate(
    model: AnyModel, data: Data, *, weight: str | None = None, positive: object = None
) -> ClassificationScores | RegressionScores:
    class_id = None if positive is None else class_position(model, positive, "positive")
    batches = labelled_batches(model, open_source(data), weight)
    if model.info.classes is None:
        return _regression_scores(pl.concat(_error_totals(model, batches)))
    return classification_scores(model, batches, class_id)


def _error_totals(model: AnyModel, batches: Iterator[Batch]) -> Iterator[pl.DataFrame]:
    prediction, error = predict(model).cast(pl.Float64).alias("predicted"), _predicted - _actual
    for batch in batches:
        if not batch.outcomes["actual"].is_finite().all():
            raise DataError(
                f"The target {model.info.target!r} holds an infinite value. Filter those rows out."
            )
        rows = batch.outcomes.hstack(batch.rows.select(prediction)).with_columns(mean=_actual, variance=0.0)
        yield rows.select(
            **COUNTS,
            squared=(_weight * error**2).sum(),
            absolute=(_weight * error.abs()).sum(),
            **pooled_moments(),
        )


def _regression_scores(totals: pl.DataFrame) -> RegressionScores:
    n_rows, mse, mae, variance = totals.select(
        pl.col("n_rows").sum(),
        pl.col("squared", "absolute").sum() / _weight.sum(),
        variance=pooled_moments()["variance"],
    ).row(0)
    # A constant target has no variance to explain: as in scikit-learn, R2 is then 1 or 0.
    r2 = 1 - mse / variance if variance > 0 else float(mse == 0)
    return RegressionScores(n_rows, math.sqrt(mse), mae, r2)
