"""The user's own validation rows, and their loss from round to round.

They are kept in the user's columns and walked down each round's node tables, as in prediction. So they have
no part in the bins or the categories, and their loss is the one that `evaluate` would give, but for any
`class_weight`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from pltree.errors import DataError
from pltree.io.parts import Part
from pltree.io.source import Source
from pltree.io.spooling import spool
from pltree.learners.boosting.losses import Loss, PoissonLoss
from pltree.learners.boosting.predictions import Predictions
from pltree.model.batches import validation_batches
from pltree.model.ensembles import Sum
from pltree.runtime.cluster import distribute_parts, list_slots
from pltree.runtime.distributed import Distributed, Local
from pltree.runtime.fixed_point import exact_sum
from pltree.runtime.store import Scratch, Store

_SHARE_OF_ROOM = 8  # The rows, and their scores, each get an eighth of the room that the training rows have.
_BYTES_PER_SCORE = 16


@dataclass(frozen=True)
class _Scored:
    part: Part  # It has `y`, `w` and the features, each of which is named by its position.
    scores: Store  # The sum so far of each score, named by its number.


@dataclass(frozen=True)
class ValidationRows:
    by_part: Distributed[_Scored]
    sum_losses: Callable[[_Scored], tuple[int, int]]  # Gives a part's weighted loss, and its weight.

    @classmethod
    def of(
        cls, source: Source, model: Sum, predictions: Predictions, scratch: Scratch, client: Any
    ) -> "ValidationRows":
        """Read the rows once, and give them the scores of `model`, which may have no trees yet."""
        dataset, n_scores = predictions.dataset, len(model.start)
        budget, n_features = dataset.budget, len(model.info.features)
        room = budget.row_bytes // _SHARE_OF_ROOM
        part_rows = max(1, budget.part_rows * n_features // (n_features + n_scores) // 2)
        read = partial(_read, source, model, predictions)
        parts = spool(read, [], part_rows=part_rows, memory=room, scratch=scratch.new_path)
        has_room = sum(part.rows for part in parts) * n_scores * _BYTES_PER_SCORE <= room
        spread: Distributed[Part] = (
            Local(parts, budget.readers)
            if client is None
            else distribute_parts(client, parts, list_slots(client))
        )
        sum_losses = partial(
            _loss_and_weight, predictions.setting.loss, predictions.setting.start, predictions.span
        )
        rows = cls(
            spread.map(partial(_started, model.start, None if has_room else dataset.scratch)), sum_losses
        )
        return rows.after(model) if model.tables else rows

    def after(self, added: Sum) -> "ValidationRows":
        """The rows once the trees of `added` have joined their scores."""
        trees = replace(added, start=(0.0,) * len(added.start))
        return replace(self, by_part=self.by_part.map(partial(_advanced, trees)))

    def loss(self) -> float:
        """The mean loss, in the unit of `Predictions.held_out_loss`."""
        loss, weight = map(sum, zip(*self.by_part.collect(self.sum_losses), strict=True))
        return loss / weight


def _read(source: Source, model: Sum, predictions: Predictions, _: Sequence[str]) -> Iterator[pl.DataFrame]:
    info, dataset, setting = model.info, predictions.dataset, predictions.setting
    names = [feature.name for feature in info.features]
    for batch in validation_batches(model, source, info.weight):
        actual, weight = batch.outcomes["actual", "weight"]
        if isinstance(setting.loss, PoissonLoss) and (actual < 0).any():
            raise DataError(
                f"loss='poisson' is for counts or rates, but {info.target!r} is negative in validation=."
            )
        y = actual / dataset.encoding.target_scale if info.classes is None else info.class_ids(actual)
        if info.class_factors is not None:
            weight *= pl.Series(info.class_factors)[y]
        features = {str(place): batch.rows[name] for place, name in enumerate(names)}
        yield pl.DataFrame({"y": y, "w": weight / setting.weight_unit, **features})


def _started(start: Sequence[float], scratch: Scratch | None, part: Part) -> _Scored:
    scores = {
        str(k): pl.repeat(score, part.rows, dtype=pl.Float64, eager=True) for k, score in enumerate(start)
    }
    return _Scored(part, Store.of(scores, scratch))


def _advanced(trees: Sum, scored: _Scored) -> _Scored:
    places = [str(trees.info.features.index(feature)) for feature in trees.tested_features]
    steps = trees.scores(scored.part.read(lambda rows: rows.select(*places, "y")))
    scores = {str(k): scored.scores[str(k)] + step for k, step in enumerate(steps)}
    return _Scored(scored.part, Store.of(scores, scored.scores.scratch))


def _loss_and_weight(loss: Loss, start: Sequence[float], span: float, scored: _Scored) -> tuple[int, int]:
    y, w = scored.part.read(lambda rows: rows.select("y", "w"))
    prediction = list(loss.at_scores(start, lambda k: scored.scores[str(k)], y))
    return exact_sum(loss.of_rows(prediction.__getitem__, y) * (1 / span / span) * w), exact_sum(w)
