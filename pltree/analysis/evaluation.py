"""How well a model predicts labelled data."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pltree.analysis.observations import Batch, observations, pooled_moments
from pltree.errors import DataError
from pltree.models.kinds import AnyModel, predict, predict_proba
from pltree.nodes.model import Model
from pltree.nodes.predict import leaf_id
from pltree.nodes.shares import class_shares
from pltree.sources.opening import Data, open_source

_weight, _actual, _predicted = pl.col("weight"), pl.col("actual"), pl.col("predicted")
_n_rows = pl.len().cast(pl.Int64)


@dataclass(frozen=True, eq=False)
class ClassificationScores:
    """`log_loss` is in nats. `confusion` has `n_rows` and `weight` by `actual` and `predicted` class."""

    n_rows: int
    accuracy: float
    log_loss: float
    confusion: pl.DataFrame


@dataclass(frozen=True)
class RegressionScores:
    n_rows: int
    rmse: float
    mae: float
    r2: float


def evaluate(
    model: AnyModel, data: Data, *, weight: str | None = None
) -> ClassificationScores | RegressionScores:
    batches = observations(model, open_source(data), weight, labelled=True)
    regression = model.info.classes is None
    totals = list(_error_totals(model, batches) if regression else _class_totals(model, batches))
    if not totals:
        raise DataError(
            f"There is nothing to evaluate: no row has a {model.info.target!r} and a weight above 0."
        )
    return (_regression_scores if regression else _classification_scores)(pl.concat(totals))


def _class_totals(model: AnyModel, batches: Iterator[Batch]) -> Iterator[pl.DataFrame]:
    classes = model.info.classes
    assert classes is not None
    class_id = _actual.replace_strict(
        classes, pl.int_range(len(classes), dtype=pl.UInt32, eager=True), default=None
    )
    tree = model if isinstance(model, Model) and model.info.unmatched != "blend" else None
    if tree is None:
        answers = {"predicted": predict(model).cast(classes.dtype), "proba": predict_proba(model)}
    else:
        answers, shares = {"node": leaf_id(tree)}, class_shares(tree)
    surprise = -pl.col("share").fill_null(0).clip(lower_bound=sys.float_info.epsilon).log()
    for batch in batches:
        rows = batch.rows.select(**answers).hstack(batch.outcomes).with_columns(class_id=class_id)
        if tree is None:
            rows = rows.with_columns(
                share=pl.concat_arr(rows["proba"].struct.unnest()).arr.get(
                    pl.col("class_id"), null_on_oob=True
                )
            )
        else:  # The node says it all, and a struct of probabilities would be as wide as the classes.
            rows = rows.with_columns(predicted=tree.nodes["prediction"].gather(rows["node"]))
            rows = rows.join(shares, on=["node", "class_id"], how="left")
        yield rows.group_by(_actual, _predicted).agg(
            _weight.sum(), n_rows=_n_rows, loss=(_weight * surprise).sum()
        )


def _classification_scores(totals: pl.DataFrame) -> ClassificationScores:
    pairs = totals.group_by(_actual, _predicted).sum().sort(_actual, _predicted, nulls_last=True)
    scores = pairs.select(
        pl.col("n_rows").sum(),
        accuracy=_weight.filter(_actual == _predicted).sum() / _weight.sum(),
        log_loss=pl.col("loss").sum() / _weight.sum(),
    )
    confusion = pairs.select(_actual, _predicted, "n_rows", _weight)
    return ClassificationScores(**scores.row(0, named=True), confusion=confusion)


def _error_totals(model: AnyModel, batches: Iterator[Batch]) -> Iterator[pl.DataFrame]:
    prediction, error = predict(model).cast(pl.Float64).alias("predicted"), _predicted - _actual
    for batch in batches:
        if not batch.outcomes["actual"].is_finite().all():
            raise DataError(
                f"The target {model.info.target!r} holds an infinite value. Filter those rows out."
            )
        rows = batch.outcomes.hstack(batch.rows.select(prediction)).with_columns(mean=_actual, variance=0.0)
        yield rows.select(
            _weight.sum(),
            n_rows=_n_rows,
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
