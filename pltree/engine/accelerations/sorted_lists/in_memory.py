"""Bringing the rows of some nodes together from all shards, with their values in one matrix in memory."""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.engine.accelerations.sorted_lists.drawn import RankedMatrix
from pltree.engine.accelerations.sorted_lists.handover import rows_that_fit
from pltree.engine.rows import NodeRows, Rows
from pltree.runtime.distributed import Local
from pltree.runtime.kernels import (
    join_rows,
    joined,
    positions,
    repeated,
    stable_order,
    take_rows,
)
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads


@dataclass(frozen=True)
class ShardRows:
    """One shard's rows of a group of nodes."""

    columns: dict[str, pl.Series]  # ROWS
    sizes: pl.Series  # How many of them each node has.
    values: list[pl.Series] | Matrix  # Of each feature for these rows, or the matrix that they point into.


def take(nodes: pl.Series, threads: int, rows: NodeRows) -> ShardRows:
    rows = rows.only(nodes)
    if isinstance(rows.table, Matrix):
        return ShardRows(rows.columns, rows.runs.sizes, rows.table)
    features = range(len(rows.table.encoding.features))
    threads = threads if rows.runs.n_rows > 50_000 else 1
    return ShardRows(rows.columns, rows.runs.sizes, list(in_threads(rows.values, features, threads)))


def join(pieces: list[ShardRows]) -> NodeRows:
    return _with_source(in_one_matrix(pieces))


def in_one_matrix(pieces: list[ShardRows], kind: type[Matrix] = Matrix) -> NodeRows:
    """The list is emptied, so that the values are not held twice for long."""
    columns = join_rows([piece.columns for piece in pieces])
    runs = Runs.of_sizes(sum((piece.sizes for piece in pieces[1:]), pieces[0].sizes))
    if not isinstance(matrix := pieces[0].values, Matrix):
        by_shard = [piece.values for piece in pieces if not isinstance(piece.values, Matrix)]
        matrix = kind(
            joined(values for feature in zip(*by_shard, strict=True) for values in feature), runs.n_rows
        )
        columns["row"] = positions(runs.n_rows)
    if len(pieces) > 1:
        columns = take_rows(columns, stable_order(joined(Runs.of_sizes(piece.sizes).ids for piece in pieces)))
    pieces.clear()
    return NodeRows(matrix, columns, runs)


@dataclass(frozen=True)
class WholeDataset:
    """All of a dataset's values in one matrix, from which many trees are grown with no handing over."""

    matrix: Matrix
    capacity: int  # How many rows of trees may be grown from it at once.

    @classmethod
    def if_it_fits(cls, dataset: Dataset, *, is_ranked: bool) -> "WholeDataset | None":
        if not dataset.shards.is_local or len(dataset.shards.items) > 1:
            return None
        rows = Rows.at_roots(dataset, weighted=True)
        if not rows.accelerates("sorted_lists") or dataset.n_rows > rows_that_fit(rows):
            return None
        threads = dataset.budget.threads
        matrix = in_one_matrix(list(rows.collect(partial(take, positions(1), threads)))).table
        assert isinstance(matrix, Matrix)
        return cls(
            RankedMatrix.ranking(matrix, dataset.encoding, threads) if is_ranked else matrix,
            rows_that_fit(rows),
        )

    def with_rows(self, rows: Rows) -> Rows:
        """The same rows, which now point into the matrix."""
        [here] = rows.collect(lambda all_rows: all_rows)
        return Rows.here(rows.dataset, _with_source(replace(here, table=self.matrix)))


def _with_source(rows: NodeRows) -> NodeRows:
    return replace(rows, columns=rows.columns | {"source": repeated(0, rows.runs.n_rows, pl.UInt32)})


def without_rows(dataset: Dataset) -> Dataset:
    """What a group needs to know of its dataset, in a form that can be sent to a worker."""
    return replace(dataset, shards=Local([], 1))
