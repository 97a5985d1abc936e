"""Contributions as one elementwise step of a query: which answer is explained, and by which trees."""

from functools import partial
from typing import Any

import polars as pl

from pltree.errors import OptionError
from pltree.evaluate.contributions.paths import LeafPaths, paths_of
from pltree.evaluate.contributions.shapley import Shapley
from pltree.io.pandas import is_pandas
from pltree.model.base import Model
from pltree.model.nodes import NodeTable
from pltree.model.planning import for_each_batch
from pltree.model.transform import rows_of
from pltree.runtime.kernels import chained, joined, repeated
from pltree.runtime.runs import batches

NODES_AT_ONCE = 2**15  # Small trees are grouped up to this size, so that a few calls serve them all.
PAIRS_AT_ONCE = 2**17  # More pairs of a row and a branch would not stay in the processor's cache.
ROWS_AT_ONCE = 2**13


def contributions(model: Model, frame: Any, label: object) -> Any:
    if model.members[0].kind != NodeTable.kind:
        raise OptionError("Contributions follow the paths of trees. For a rule set, use fired() and rules().")
    summands, features = model.summands(model.info.class_to_explain(label)), model.tested_features
    rows, _ = rows_of(frame, features, "contributions")
    names = [feature.name for feature in model.info.features]
    groups = batches(pl.Series([len(tree.nodes) for tree in summands.trees]), NODES_AT_ONCE)
    paths = [paths_of(summands.trees[group], summands.amounts[group], features) for group in groups]
    dtype = pl.Struct({str(j): pl.Float64 for j in range(len(names))})
    step = for_each_batch(
        features, partial(_of_batch, [each for each in paths if each.by_length], len(names)), dtype
    )

    values = [pl.col("values").struct[j].alias(name) for j, name in enumerate(names)]
    if summands.actual is None:
        rows, bias = rows.select(values=step), pl.lit(summands.start + sum(each.expected for each in paths))
    else:
        rows = rows.select(values=step, actual=summands.actual)
        bias = pl.col("actual") - pl.sum_horizontal(values)
    name_of_bias = next(name for n in range(len(names) + 1) if (name := "bias" + "_" * n) not in names)
    plan = rows.select(*values, bias.alias(name_of_bias))
    if isinstance(frame, pl.LazyFrame):
        return plan
    return plan.collect().to_pandas().set_index(frame.index) if is_pandas(frame) else plan.collect()


def _of_batch(groups: list[LeafPaths], n_features: int, rows: pl.DataFrame) -> pl.Series:
    slices = rows.iter_slices(ROWS_AT_ONCE) if rows.height else [rows]
    return chained(_values(groups, n_features, some) for some in slices)


def _values(groups: list[LeafPaths], n_features: int, rows: pl.DataFrame) -> pl.Series:
    totals = [repeated(0.0, rows.height, pl.Float64)] * n_features
    for paths in groups if rows.height else ():
        step, found = partial(paths.routes.walk.step, paths.routes.coded(rows, rows.height)), []
        shapley, size = None, max(1, PAIRS_AT_ONCE // paths.branches.height)
        for first in range(0, rows.height, size):
            n_rows = min(size, rows.height - first)
            if shapley is None or shapley.n_rows != n_rows:
                shapley = Shapley(paths, n_rows, n_features)
            found.append((shapley.values(step, first), n_rows))
        totals = [
            total + joined(values.slice(j * n_rows, n_rows) for values, n_rows in found)
            for j, total in enumerate(totals)
        ]
    return pl.DataFrame({str(j): total for j, total in enumerate(totals)}).to_struct()
