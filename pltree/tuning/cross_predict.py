"""Out-of-fold predictions: each row's answer from a model that did not learn from it."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.dataset.fold_assignment import FoldAssignment
from pltree.dataset.roles import ColumnNames
from pltree.errors import DataError, OptionError, SchemaError, is_whole, refusal
from pltree.io.opening import Data, Source, reading
from pltree.learners.base import Learner
from pltree.measures import IntoExpr
from pltree.model.base import Model
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import inverse, joined, true_positions
from pltree.runtime.store import Store
from pltree.runtime.threads import in_threads
from pltree.tuning.cross_validation import open_cross_validation
from pltree.tuning.kept_rows import KeptRows

_PROBABILITIES_AT_ONCE = 2**21


def cross_predict(
    learner: Learner[Any],
    data: Data,
    target: IntoExpr,
    *,
    folds: int = 5,
    groups: ColumnNames | None = None,
    time: str | None = None,
    seed: int = 0,
    **fit_options: Any,
) -> pl.LazyFrame:
    """The rows in their order, with `fold`, `prediction` and for classes `proba`.

    The models are fitted now, from one reading and one encoding of the data. The rows are scored when the
    plan is run. All three columns are null in a row that no fold holds out.

    Args:
        groups: Names or a selector. Rows that agree in these columns are kept in one fold.
        time: A column. Each row is then predicted from earlier rows only.
        fit_options: Those of `learner.fit`.
    """
    if not isinstance(learner, Learner):
        raise OptionError(f"cross_predict takes a learner such as pltree.CART() first, not {learner!r:.80}.")
    if not is_whole(folds) or folds < 2:
        raise refusal("folds", folds, "a whole number from 2 up")
    assignment = FoldAssignment(None, groups, time, seed)
    opened = open_cross_validation(
        cross_predict, learner, data, target, assignment, fit_options, every_column=True
    )
    with opened as validation:
        if taken := [name for name in ("fold", "prediction", "proba") if name in validation.rows.schema]:
            raise SchemaError(f"The data already has a column {taken[0]!r}, which would be lost. Rename it.")
        assigned = assignment.assign(validation.load(learner), int(folds))
        if not assigned.count:
            raise DataError("There is only one distinct row, so none can be held out.")
        budget, count = assigned.dataset.budget, assigned.count  # All the folds' models are kept together.
        budget = replace(
            budget, model_bytes=budget.model_bytes // count, tree_bytes=budget.tree_bytes / count
        )
        dataset = replace(assigned.dataset, budget=budget)
        models = list(validation.grow(learner, dataset, list(map(assigned.training, range(count)))))
        is_small = dataset.n_rows <= dataset.budget.part_rows
        by_shard = dataset.shards.collect(Shard.row_keys)
        keys = [Store.of({"fold": own}, None if is_small else validation.scratch) for own in by_shard]
        rows = replace(validation.rows, keys=lambda: (store["fold"] for store in keys))
        scored = _OutOfFold(rows, models, replace(models[0].info, classes=dataset.encoding.classes))
        weakref.finalize(scored, validation.scratch.hand_over())
    return scored.lazy()


class _OutOfFold(Source):
    def __init__(self, rows: KeptRows, models: list[Model], info: ModelInfo) -> None:
        self._rows, self._models, self._info = rows, [model.deciding for model in models], info
        answers = {"prediction": info.answer_dtype}
        if info.classes is not None:
            answers["proba"] = pl.Struct(dict.fromkeys(info.class_names, pl.Float64))
        self._answers = pl.Schema(answers)
        self.schema = pl.Schema({**rows.schema, "fold": pl.Int64(), **answers})

    @cached_property
    def _predictions(self) -> list[pl.Expr]:
        """The expressions are built once, and only for a query that wants no `proba`."""
        return [model.predict() for model in self._models]

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        answers = pl.Schema({name: dtype for name, dtype in self._answers.items() if name in columns})
        tested = [feature.name for model in self._models for feature in model.tested_features if answers]
        read = [
            name
            for name in dict.fromkeys([*columns, *tested, self._info.target])
            if name in self._rows.schema
        ]
        # A plain tree looks its class up. Any other model works out every probability to choose one.
        is_plain = all(isinstance(model, NodeTable) and not model.blends for model in self._models)
        n_classes = 1 if self._info.classes is None else len(self._info.classes)
        step = _PROBABILITIES_AT_ONCE // (1 if is_plain and "proba" not in answers else n_classes)
        with reading():
            for part, folds in self._rows.with_keys(read):
                for start in range(0, part.height, step):
                    rows, fold = part.slice(start, step), folds.slice(start, step).cast(pl.Int64)
                    fold = fold.set((fold < 0).fill_null(False), None)  # The earliest period is not scored.
                    every = rows.to_dict() | {"fold": fold}
                    every |= self._scored(answers, rows, fold).to_dict() if answers else {}
                    yield pl.DataFrame({name: every[name] for name in columns})

    def _scored(self, answers: pl.Schema, rows: pl.DataFrame, fold: pl.Series) -> pl.DataFrame:
        places = [true_positions((fold == each).fill_null(False)) for each in range(len(self._models))]
        filled = [each for each, at in enumerate(places) if len(at)]

        def of_fold(k: int) -> pl.DataFrame:
            own = rows[places[k]]
            if "proba" in answers:
                return self._with_proba(self._models[k], own)[answers.names()]
            return own.select(prediction=self._predictions[k])

        scored = [*in_threads(of_fold, filled, pl.thread_pool_size())]
        places.append(true_positions(fold.is_null()))
        scored.append(answers.to_frame().clear(len(places[-1])))
        return pl.concat(scored, rechunk=True)[inverse(joined(places))]

    def _with_proba(self, model: Model, rows: pl.DataFrame) -> pl.DataFrame:
        """A fold's model may lack a rare class, whose probability is then 0."""
        info, (class_id, shares) = self._info, model.classify(rows)
        by_class = dict(zip(info.class_ids(model.info.class_list), shares, strict=True))
        zeros = shares[0] * 0.0
        proba = {name: by_class.get(k, zeros) for k, name in enumerate(info.class_names)}
        prediction = model.info.class_list.cast(info.target_dtype)[class_id]
        return pl.DataFrame({"prediction": prediction, "proba": pl.DataFrame(proba).to_struct()})
