"""Every row's prediction, kept beside its shard from round to round, in memory if there is room.

The work is done in *pieces* of a shard that are short enough for the processor's cache. Whatever is summed
over the rows is either summed as integers or rounded afterwards, so the pieces do not change the model.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    piece_rows: int
    threads: int
    start: Sequence[float] = ()  # The scores of every row before the first round.


@dataclass(frozen=True)
class Piece:
    """Some adjacent rows of a shard, while they are worked on."""

    setting: Setting
    shard: Shard
    start: int  # The position of its first row in the shard.
    y: pl.Series
    w: pl.Series | None
    is_held_out: pl.Series | None
    store: Store  # The column `prediction{k}` for each score, and between two passes `leaf{k}`.

    @property
    def numbers(self) -> pl.Series:
        """The numbers that its rows have in the whole dataset."""
        first = self.shard.first_row + self.start
        return pl.int_range(first, first + len(self.y), eager=True)

    def column(self, name: str) -> pl.Series:
        """Its own part of a column of the shard."""
        return self.shard.store[name].slice(self.start, len(self.y)).rechunk()

    def learnt(self, column: pl.Series) -> pl.Series:
        """The column without the rows that are held out."""
        return column if self.is_held_out is None else column.filter(~self.is_held_out)

    def weighted(self, column: pl.Series) -> pl.Series:
        return column if self.w is None else column * self.w

    def prediction(self, score: int) -> pl.Series:
        """Predictions before the first round are not stored, since with many classes that takes long."""
        if (name := f"prediction{score}") in self.store:
            return self.store[name]
        return self.setting.loss.first_prediction(self.setting.start[score], self.y)

    def derivatives(self, score: int) -> tuple[pl.Series, pl.Series]:
        """Each row's gradient and hessian, times its weight. Both are 0 where the row is held out."""
        both = self.setting.loss.derivatives(self.prediction(score), score, self.y)
        gradient, hessian = map(self.weighted, both)
        if self.is_held_out is None:
            return gradient, hessian
        return gradient.set(self.is_held_out, 0.0), hessian.set(self.is_held_out, 0.0)


@dataclass(frozen=True)
class ShardPredictions:
    """The current predictions for one shard's rows, in a store for each piece. There is one at least."""

    shard: Shard
    setting: Setting
    stores: list[Store]

    def each_piece(self, work: Callable[[Piece], Result]) -> list[Result]:
        setting, shard = self.setting, self.shard
        y, w = shard.targets(), shard.weights() if "w" in shard.store else None
        is_held_out = None if setting.held_out_fold is None else shard.row_keys() == setting.held_out_fold

        def of_piece(index: int) -> Result:
            rows = slice(start := index * setting.piece_rows, start + setting.piece_rows)
            held_out = None if is_held_out is None else is_held_out[rows]
            own_w = None if w is None else w[rows] / setting.weight_unit
            return work(Piece(setting, shard, start, y[rows], own_w, held_out, self.stores[index]))

        return list(in_threads(of_piece, range(len(self.stores)), setting.threads))

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return sum(store.__sizeof__() for store in self.stores)


@dataclass(frozen=True)
class Predictions:
    """The current predictions for all rows."""

    dataset: Dataset
    setting: Setting
    by_shard: Distributed[ShardPredictions]
    held_out_weight: int = 0  # In the unit of `exact_sum`.
    unit_of_l2: float = 1.0  # The weight of an average row, so that no unit of weight changes what `l2` does.
    span: float = 1.0  # Squared errors are summed in this unit: the target may vary little beside its size.

    @classmethod
    def first(
        cls, dataset: Dataset, loss: Loss, held_out_fold: int | None, target: str, *, is_validated: bool
    ) -> "Predictions":
        """Start every row at the best constant for the rows that are learnt from."""
        piece_rows = max(1, min(_PIECE_ROWS, dataset.budget.shard_rows // 2))
        setting = Setting(loss, dataset.weight_unit(), held_out_fold, piece_rows, dataset.budget.threads)
        scratch = _scratch_if_needed(dataset, loss)
        empty = cls(dataset, setting, dataset.shards.map(partial(_empty, setting, scratch)))
        n_rows, n_positive, n_negative, whole_weight, weight, *sums = empty.reduce(_sums_of_target, _add_up)
        held_out_weight = whole_weight - weight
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
            start = empty._starting_at([0.0]).residual_quantiles(1, loss.quantile).to_list()
        # A Poisson hessian is in the target's unit, so it is measured by a row that has events.
        total, count = (sums[0], n_positive) if isinstance(loss, PoissonLoss) else (weight, n_rows)
        unit_of_l2 = total / (count * EXACT_ONE)
        is_spanned = is_validated and type(loss) is SquaredLoss
        span = Averages.over(Rows.at_roots(dataset)).unit.clip(_LEAST_SPAN).item() if is_spanned else 1.0
        return replace(
            empty._starting_at(start), held_out_weight=held_out_weight, unit_of_l2=unit_of_l2, span=span
        )

    def _starting_at(self, start: Sequence[float]) -> "Predictions":
        setting = replace(self.setting, start=start)
        return replace(self, setting=setting, by_shard=self.by_shard.map(partial(replace, setting=setting)))

    def reduce(self, work: Callable[[Piece], Result], combine: Callable[[list[Result]], Result]) -> Result:
        """Apply `work` to every piece of every shard, and combine the results."""
        return self.by_shard.reduce(partial(_reduced, work, combine), combine)

    def with_stores(self, work: Callable[[Piece], Store]) -> "Predictions":
        return replace(self, by_shard=self.by_shard.map(partial(_with_stores, work)))

    def predicted(self, predict: Callable[[Piece], Iterable[pl.Series]]) -> "Predictions":
        """Give every piece new predictions, of which `predict` makes a column for each score."""
        return self.with_stores(partial(_store_of_predictions, predict))

    def at_carried_scores(self) -> "Predictions":
        """Move every row to the scores that its shard carries, which an earlier model gave it."""
        return self.predicted(_at_carried_scores)

    def residual_quantiles(self, n_nodes: int, quantile: float) -> pl.Series:
        """For each node of a tree whose leaves the rows have reached, or for all rows if there is none."""
        return quantiles.leaf_quantiles(
            lambda count: self.reduce(partial(_count_residuals, count), quantiles.add_up), n_nodes, quantile
        )

    def held_out_loss(self) -> float:
        """The mean loss of the rows that are held out, or 0 if none are.

        `loss_as_given` gives it its unit.
        """
        if self.setting.held_out_fold is None:
            return 0.0
        [total] = self.reduce(partial(_held_out_loss, self.span), _add_up)
        return total / self.held_out_weight

    def loss_as_given(self, loss: float) -> float:
        own = self.setting.loss
        return loss * (own.step_scale * self.span) * (own.gradient_scale * self.span) * own.hessian_scale


def _reduced(
    work: Callable[[Piece], Result], combine: Callable[[list[Result]], Result], predictions: ShardPredictions
) -> Result:
    return combine(predictions.each_piece(work))


def _with_stores(work: Callable[[Piece], Store], predictions: ShardPredictions) -> ShardPredictions:
    return replace(predictions, stores=predictions.each_piece(work))


def _store_of_predictions(predict: Callable[[Piece], Iterable[pl.Series]], piece: Piece) -> Store:
    store = Store({}, piece.store.scratch)
    for score, column in enumerate(predict(piece)):
        store = store.with_columns({f"prediction{score}": column})
    return store


def _count_residuals(count: quantiles.Count, piece: Piece) -> pl.DataFrame:
    leaf = piece.store["leaf0"] if "leaf0" in piece.store else repeated(0, len(piece.y), pl.UInt8)
    weight = piece.weighted(repeated(1.0, len(leaf), pl.Float64))
    return count(*map(piece.learnt, (leaf, piece.prediction(0), weight)))


def _at_carried_scores(piece: Piece) -> Iterator[pl.Series]:
    return piece.setting.loss.at_scores(piece.setting.start, lambda k: piece.column(f"carried{k}"), piece.y)


def _held_out_loss(span: float, piece: Piece) -> list[int]:
    is_held_out, loss = piece.is_held_out, piece.setting.loss
    assert is_held_out is not None
    losses = loss.of_rows(lambda k: piece.prediction(k).filter(is_held_out), piece.y.filter(is_held_out))
    losses *= 1 / span / span
    return [exact_sum(losses if piece.w is None else losses * piece.w.filter(is_held_out))]


def _coarse(total: float) -> float:
    """Round a total to about 3%, which hides the last bits that depend on the order of a sum. It is never 0.

    The grid is shifted off the powers of two, on which a total may well fall exactly.
    """
    return math.exp2(round(math.log2(max(total, 1e-250)) * 16 + 0.3) / 16)


def _scratch_if_needed(dataset: Dataset, loss: Loss) -> Scratch | None:
    held = sum(shard.__sizeof__() for shard in dataset.shards.items)
    has_room = held + dataset.n_rows * loss.n_scores * _BYTES_PER_SCORE <= dataset.budget.row_bytes
    return None if has_room else dataset.scratch


def _empty(setting: Setting, scratch: Scratch | None, shard: Shard) -> ShardPredictions:
    n_pieces = max(1, math.ceil(shard.height / setting.piece_rows))
    return ShardPredictions(shard, setting, [Store({}, scratch)] * n_pieces)


def _sums_of_target(piece: Piece) -> list[int]:
    """Count the rows learnt from, those of them with a target above 0, and all rows with one below 0.

    Then come the weight of all rows, the weight of those learnt from, and their sums of the target.
    """
    y, n_classes = piece.y.cast(pl.Float64), piece.setting.loss.n_classes
    weight, learnt = piece.weighted(repeated(1.0, len(y), pl.Float64)), piece.learnt(y)
    own = piece.learnt(weight)
    amounts = (own.filter(learnt == each) for each in range(n_classes)) if n_classes else [learnt * own]
    counts = len(learnt), int((learnt > 0).sum()), int((y < 0).sum())
    return [*counts, exact_sum(weight), exact_sum(own), *map(exact_sum, amounts)]


def _add_up(sums: list[list[int]]) -> list[int]:
    return [sum(each) for each in zip(*sums, strict=True)]
