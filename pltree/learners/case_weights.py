"""Weights for the learners whose leaf sizes and tests count weight as cases: C4.5 and CHAID.

Whole numbers are counts, and so are the weights of a table of counts. Any others have no unit, so they get a
mean of 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Choice, Dataset, Shard
from pltree.dataset.repeats import is_table_of_counts
from pltree.dataset.roles import Roles
from pltree.engine.output.grown import Grown
from pltree.expressions import column, is_missing
from pltree.learners.base import TreeLearner
from pltree.measures import Column
from pltree.model.answers import with_plain_answers
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.runtime.fixed_point import EXACT_ONE, exact_sum
from pltree.runtime.kernels import Columns, repeated
from pltree.runtime.progress import Report

_ROUNDING = 1e-12
_LIGHTEST = 1e-300  # No weight may come to 0, which would mean that its row is absent.


@dataclass(frozen=True, kw_only=True)
class CaseLearner(TreeLearner):
    def _learn(
        self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None], report: Report | None
    ) -> Iterator[NodeTable]:
        """C4.5's thresholds and CHAID's deciles go by a tree's own rows, so each tree gets a dataset."""
        for choice in choices:
            yield from super()._learn(self._prepared(dataset.subset(choice)), roles, [None], report)

    def _prepared(self, dataset: Dataset) -> Dataset:
        return _rescale_to_cases(dataset)

    def _node_table(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> NodeTable:
        """Undo any rescaling, so that the tree reports weights as the user gave them."""
        model, unit = super()._node_table(grown, dataset, info), dataset.case_weight
        if unit == 1:
            return model
        counts = pl.col("class_counts").list.eval(pl.element().struct.with_fields(pl.field("weight") * unit))
        return with_plain_answers(model.with_columns(pl.col("weight") * unit, counts))


def _rescale_to_cases(dataset: Dataset) -> Dataset:
    """Rescale the weights to a mean of 1, unless they are counts. `case_weight` keeps the factor."""
    if not dataset.is_weighted or all(dataset.shards.collect(_has_whole_weights)):
        return dataset
    heaviest = dataset.heaviest_weight()
    # The weights are first divided by the heaviest, so that equal ones come to exactly 1.
    mean = sum(dataset.shards.collect(partial(_sum_of_weights, heaviest))) / (EXACT_ONE * dataset.n_rows)
    if heaviest * mean > 1 and is_table_of_counts(dataset):
        return dataset
    dataset = dataset.with_columns(partial(_divide_weights, heaviest, mean))
    return replace(dataset, case_weight=heaviest * mean)


def plan_in_cases(rows: pl.LazyFrame, roles: Roles, *, keeps_counts: bool) -> pl.LazyFrame:
    """Rescale the weights as a fit does, but in a lazy plan, for which no `Dataset` is read."""
    if roles.weight is None:
        return rows
    weight = column(roles.weight).cast(pl.Float64)
    used = weight.filter(
        weight > 0, weight.is_finite(), ~is_missing(column(roles.target), roles.target_dtype)
    )
    are_counts = _is_whole(used).all() & keeps_counts
    return rows.with_columns(weight / pl.when(are_counts).then(1.0).otherwise(used.mean().fill_null(1.0)))


def _is_whole(weights: Column) -> Column:
    """Whether each weight is a whole number, allowing for rounding errors."""
    return (weights - weights.round()).abs() <= weights * _ROUNDING


def _has_whole_weights(shard: Shard) -> bool:
    return _is_whole(shard.weights()).all()


def _sum_of_weights(heaviest: float, shard: Shard) -> int:
    return exact_sum(_divide_weights(heaviest, 1.0, shard)["w"])


def _divide_weights(heaviest: float, mean: float, shard: Shard) -> Columns:
    """Divide by `heaviest` as a column, since polars would multiply by a number's rounded reciprocal."""
    return {"w": (shard.weights() / repeated(heaviest, shard.height, pl.Float64)).clip(_LIGHTEST) / mean}
