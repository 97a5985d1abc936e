"""How well a model predicts numbers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from pltree.errors import DataError
from pltree.model.base import Model
from pltree.model.batches import Batch
from pltree.model.counting import pooled_moments
from pltree.runtime.threads import in_threads

_weight, _actual, _predicted = pl.col("weight"), pl.col("actual"), pl.col("predicted")


@dataclass(frozen=True)
class RegressionScores:
    n_rows: int
    rmse: float
    mae: float
    r2: float


def regression_scores(model: Model, batches: Iterable[Batch]) -> RegressionScores:
    prediction, error = model.predict().cast(pl.Float64).alias("predicted"), _predicted - _actual

    def of_batch(batch: Batch) -> pl.DataFrame:
        if not batch.outcomes["actual"].is_finite().all():
            raise DataError(
                f"The target {model.info.target!r} holds an infinite value. Filter those rows out."
            )
        rows = batch.outcomes.hstack(batch.rows.select(prediction))
        return _pooled(
            rows.with_columns(n_rows=pl.lit(1, pl.Int64), rmse=error, mae=error.abs(), mean=_actual, sd=0.0)
        )

    totals = pl.concat(in_threads(of_batch, batches, pl.thread_pool_size()))
    n_rows, rmse, mae, sd = _pooled(totals)["n_rows", "rmse", "mae", "sd"].row(0)
    # A constant target has no variance to explain: as in scikit-learn, R2 is then 1 or 0.
    r2 = 1 - (rmse / sd) * (rmse / sd) if sd > 0 else float(rmse == 0)
    return RegressionScores(n_rows, rmse, mae, r2)


def _pooled(parts: pl.DataFrame) -> pl.DataFrame:
    """Pool the scores of rows or of batches into one row.

    Values are divided by the largest before they are squared, so that no square overflows or underflows.
    """
    share, mean = _weight / _weight.sum(), pooled_moments()["mean"]

    def root_mean_square(values: pl.Expr) -> pl.Expr:
        largest = values.abs().max()
        return ((share * (values / largest) ** 2).sum().sqrt() * largest).fill_nan(largest)

    pooled = parts.with_columns(deviation=pl.col("mean") - mean).select(
        pl.sum("n_rows", "weight"),
        rmse=root_mean_square(pl.col("rmse")),
        mae=(share * pl.col("mae")).sum(),
        mean=mean,
        within=root_mean_square(pl.col("sd")),
        between=root_mean_square(pl.col("deviation")),
    )
    return pooled.with_columns(sd=math.hypot(*pooled["within", "between"].row(0)))
