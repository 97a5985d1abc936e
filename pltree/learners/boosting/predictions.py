"""Every row's prediction, kept beside its shard from round to round, in memory if there is room.

The work is done in *pieces* of a shard that are short enough for the processor's cache. Whatever is summed
over the rows is either summed as integers or rounded afterwards, so the pieces do not change the model.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.engine.objectives.averages import Averages
from pltree.engine.rows import Rows
from pltree.errors import DataError
from pltree.learners.boosting import quantiles
from pltree.learners.boosting.losses import Loss, PoissonLoss, QuantileLoss, SquaredLoss
from pltree.runtime.distributed import Distributed
from pltree.runtime.fixed_point import EXACT_ONE, exact_sum
from pltree.runtime.kernels import repeated
from pltree.runtime.store import Scratch, Store
from pltree.runtime.threads import in_threads

Result = TypeVar("Result")

_PIECE_ROWS = 250_000
_BYTES_PER_SCORE = 20  # A prediction, the one that replaces it, and the leaves.
_NEAR = 1.5  # Totals that are within this factor of a guess can keep the guess's scale.
_LEAST_SPAN = 2.0**-60  # A constant target is given this span, so that nothing is divided by 0.


class ScoreTotals(NamedTuple):
    """One score's derivatives, summed over the training rows. They set the scale of the fixed-point sums."""

    gradient: float  # The sum of the absolute values.
    hessian: float

    @classmethod
    def of_pieces(cls, pieces: Iterable["ScoreTotals"]) -> "ScoreTotals":
        return cls(*(_coarse(sum(own)) for own in zip(*pieces, strict=True)))

    def is_near(self, other: "ScoreTotals") -> bool:
        return all(1 / _NEAR < one / two < _NEAR for one, two in zip(self, other, strict=True))


@dataclass(frozen=True)
class Setting:
    loss: Loss
    weight_unit: float  # Weights are divided by this, so that their sums are finite.
    held_out_fold: int | None  # If some rows are held out, each row's key is its fold.
    threads: int


@dataclass(frozen=True)
class Piece:
    """Some adjacent rows of a shard, while they are worked on."""

    setting: Setting
    start: int
    number: int  # The number that its first row has in the whole dataset.
    y: pl.Series
    w: pl.Series | None
    is_held_out: pl.Series | None
    store: Store  # The column `prediction{k}` for each score, and between two passes `leaf{k}`.

    @property
    def numbers(self) -> pl.Series:
        return pl.int_range(self.number, self.number + len(self.y), eager=True)

    def prediction(self, score: int) -> pl.Series:
        return self.store[f"prediction{score}"]

    def derivatives(self, score: int) -> tuple[pl.Series, pl.Series]:
        """Each row's gradient and hessian, times its weight. Both are 0 where the row is held out."""
        both = self.setting.loss.derivatives(self.prediction(score), score, self.y)
        gradient, hessian = both if self.w is None else (each * self.w for each in both)
        if self.is_held_out is None:
            return gradient, hessian
        return gradient.set(self.is_held_out, 0.0), hessian.set(self.is_held_out, 0.0)

    def weighted_sum(self, values: pl.Series, *, held_out: bool) -> int:
        """Add up the held-out rows or the others, in the unit of `exact_sum`."""
        values = values if self.w is None else values * self.w
        if self.is_held_out is not None:
            values = values.filter(self.is_held_out == held_out)
        return exact_sum(values)


@dataclass(frozen=True)
class ShardPredictions:
    """The current predictions for one shard's rows, in a store for each piece."""

    shard: Shard
    setting: Setting
    piece_rows: int
    stores: list[Store]

    def each_piece(self, work: Callable[[Piece], Result]) -> Iterator[Result]:
        setting, shard = self.setting, self.shard
        y, w = shard.targets(), shard.weights() if "w" in shard.store else None
        is_held_out = None if setting.held_out_fold is None else shard.row_keys() == setting.held_out_fold

        def of_piece(index: int) -> Result:
            rows = slice(start := index * self.piece_rows, start + self.piece_rows)
            number, held_out = shard.first_row + start, None if is_held_out is None else is_held_out[rows]
            own_w = None if w is None else w[rows] / setting.weight_unit
            return work(Piece(setting, start, number, y[rows], own_w, held_out, self.stores[index]))

        return in_threads(of_piece, range(len(self.stores)), setting.threads)

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return sum(store.__sizeof__() for store in self.stores)


@dataclass(frozen=True)
class Predictions:
    """The current predictions for all rows."""

    dataset: Dataset
    setting: Setting
    by_shard: Distributed[ShardPredictions]
    start: list[float]
    held_out_weight: int  # In the unit of `exact_sum`.
    unit_of_l2: float  # The weight of an average row, so that no unit of weight changes what `l2` does.
    span: float  # Squared errors are summed in this unit, since the target may vary little beside its size.

    @classmethod
    def first(
        cls, dataset: Dataset, loss: Loss, held_out_fold: int | None, target: str, *, is_validated: bool
    ) -> "Predictions":
        """Start every row at the best constant for the rows that are learnt from."""
        setting = Setting(loss, dataset.weight_unit(), held_out_fold, dataset.budget.threads)
        budget = dataset.budget
        piece_rows = max(1, min(_PIECE_ROWS, budget.shard_rows // 2))
        empty = dataset.shards.map(partial(_empty, setting, piece_rows, _scratch_if_needed(dataset, loss)))
        by_piece = (each for of_shard in empty.collect(_sums_of_target) for each in of_shard)
        n_rows, n_positive, n_negative, weight, held_out_weight, *sums = map(sum, zip(*by_piece, strict=True))
        if held_out_fold is not None and not (weight and held_out_weight):
            raise DataError(
                f"early_stopping holds out a tenth of the rows, and these {dataset.n_rows:,} are too few for "
                "that. Leave it out."
            )
        if isinstance(loss, PoissonLoss) and (n_negative or not sums[0]):
            fault = "is negative in some rows" if n_negative else "is 0 in every row that is learnt from"
            raise DataError(f"loss='poisson' is for counts or rates, but the target {target!r} {fault}.")
        start = loss.start([each / weight for each in sums])
        if isinstance(loss, QuantileLoss):
            start = residual_quantiles(empty.map(partial(_started, [0.0])), 1, loss.quantile).to_list()
        # A Poisson hessian is in the target's unit, so it is measured by a row that has events.
        total, count = (sums[0], n_positive) if isinstance(loss, PoissonLoss) else (weight, n_rows)
        unit_of_l2 = total / (count * EXACT_ONE)
        is_spanned = is_validated and type(loss) is SquaredLoss
        span = Averages.over(Rows.at_roots(dataset)).unit.clip(_LEAST_SPAN).item() if is_spanned else 1.0
        return cls(
            dataset, setting, empty.map(partial(_started, start)), start, held_out_weight, unit_of_l2, span
        )

    def at_carried_scores(self) -> "Predictions":
        """Move every row to the scores that its shard carries, which an earlier model gave it."""
        return replace(self, by_shard=self.by_shard.map(partial(_at_carried_scores, self.start)))

    def held_out_loss(self) -> float:
        """The mean loss of the rows that are held out, or 0 if none are.

        `loss_as_given` gives it its unit.
        """
        if self.setting.held_out_fold is None:
            return 0.0
        return sum(self.by_shard.collect(partial(_held_out_loss, self.span))) / self.held_out_weight

    def loss_as_given(self, loss: float) -> float:
        own = self.setting.loss
        return loss * (own.step_scale * self.span) * (own.gradient_scale * self.span) * own.hessian_scale


def with_predictions(
    predict: Callable[[Piece], Iterable[pl.Series]], predictions: ShardPredictions
) -> ShardPredictions:
    def work(piece: Piece) -> Store:
        store = Store({}, piece.store.scratch)
        for score, column in enumerate(predict(piece)):
            store = store.with_columns({f"prediction{score}": column})
        return store

    return replace(predictions, stores=list(predictions.each_piece(work)))


def residual_quantiles(by_shard: Distributed[ShardPredictions], n_nodes: int, quantile: float) -> pl.Series:
    """For each node of a tree whose leaves the rows have reached, or for all the rows if there is none."""
    return quantiles.leaf_quantiles(
        lambda count: by_shard.reduce(partial(_count_residuals, count), quantiles.add_up), n_nodes, quantile
    )


def _count_residuals(count: quantiles.Count, predictions: ShardPredictions) -> pl.DataFrame:
    def work(piece: Piece) -> pl.DataFrame:
        leaf = piece.store["leaf0"] if "leaf0" in piece.store else repeated(0, len(piece.y), pl.UInt8)
        columns = (
            leaf,
            piece.prediction(0),
            repeated(1.0, len(leaf), pl.Float64) if piece.w is None else piece.w,
        )
        return count(
            *(each if piece.is_held_out is None else each.filter(~piece.is_held_out) for each in columns)
        )

    nothing = repeated(0.0, 0, pl.Float64)
    return quantiles.add_up([count(nothing, nothing, nothing), *predictions.each_piece(work)])


def _at_carried_scores(start: list[float], predictions: ShardPredictions) -> ShardPredictions:
    def predict(piece: Piece) -> Iterator[pl.Series]:
        def scores(k: int) -> pl.Series:
            return predictions.shard.store[f"carried{k}"].slice(piece.start, len(piece.y)).rechunk()

        return piece.setting.loss.at_scores(start, scores, piece.y)

    return with_predictions(predict, predictions)


def _held_out_loss(span: float, predictions: ShardPredictions) -> int:
    def work(piece: Piece) -> int:
        is_held_out = piece.is_held_out
        assert is_held_out is not None
        y, loss = piece.y.filter(is_held_out), predictions.setting.loss
        losses = loss.of_rows(lambda score: piece.prediction(score).filter(is_held_out), y) * (
            1 / span / span
        )
        return exact_sum(losses if piece.w is None else losses * piece.w.filter(is_held_out))

    return sum(predictions.each_piece(work))


def _coarse(total: float) -> float:
    """Round a total to about 3%, which hides the last bits that depend on the order of a sum. It is never 0.

    The grid is shifted off the powers of two, on which a total may well fall exactly.
    """
    return math.exp2(round(math.log2(max(total, 1e-250)) * 16 + 0.3) / 16)


def _scratch_if_needed(dataset: Dataset, loss: Loss) -> Scratch | None:
    held = sum(shard.__sizeof__() for shard in dataset.shards.items)
    has_room = held + dataset.n_rows * loss.n_scores * _BYTES_PER_SCORE <= dataset.budget.row_bytes
    return None if has_room else dataset.scratch


def _empty(setting: Setting, piece_rows: int, scratch: Scratch | None, shard: Shard) -> ShardPredictions:
    return ShardPredictions(shard, setting, piece_rows, [Store({}, scratch)] * -(-shard.height // piece_rows))


def _sums_of_target(predictions: ShardPredictions) -> list[list[int]]:
    """For each piece: the rows learnt from, those with a target above 0, and all rows with one below 0.

    Then come its weight learnt from and held out, and the target's sums.
    """

    def work(piece: Piece) -> list[int]:
        y, n_classes = piece.y.cast(pl.Float64), predictions.setting.loss.n_classes
        ones = y * 0.0 + 1.0
        amounts = (ones.set(y != each, 0.0) for each in range(n_classes)) if n_classes else [y]
        weights = [piece.weighted_sum(ones, held_out=held_out) for held_out in (False, True)]
        learnt = y if piece.is_held_out is None else y.filter(~piece.is_held_out)
        counts = len(learnt), int((learnt > 0).sum()), int((y < 0).sum())
        return [*counts, *weights, *(piece.weighted_sum(each, held_out=False) for each in amounts)]

    return list(predictions.each_piece(work))


def _started(start: list[float], predictions: ShardPredictions) -> ShardPredictions:
    return with_predictions(
        lambda piece: predictions.setting.loss.first_prediction(start, piece.y), predictions
    )
