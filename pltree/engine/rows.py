"""The rows that a tree is growing from, grouped by the node that each has reached.

They only point into the `Dataset`, which is not copied or changed. So a row can be left out, be given another
weight, or be present several times: under several roots, or in fractions on several branches.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import polars as pl

from pltree.dataset.dataset import Choice, Dataset, Shard
from pltree.runtime.distributed import Distributed, Job, Local
from pltree.runtime.kernels import Columns, join_rows, keep_rows, positions, repeated
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs
from pltree.runtime.store import Store

Part = TypeVar("Part")
Result = TypeVar("Result")

ROWS = pl.Schema(
    {
        "row": pl.UInt32,  # The row's position in its shard or matrix.
        "y": pl.Float64,  # Its numeric target, or its class as a narrow unsigned integer.
        "w": pl.Float64,  # Its weight in this tree. Absent if every row weighs 1.
        "source": pl.UInt32,  # Its position before it was last routed. Only sorted lists ask for this.
    }
)


@dataclass(frozen=True)
class CodeMatrix(Matrix):
    """For a dataset whose values are its codes. As in a shard, 0 marks a missing value."""

    def codes(self, feature: int, row: pl.Series | None) -> pl.Series:
        return self.column(feature) if row is None else self.values(feature, row)


@dataclass(frozen=True)
class NodeRows:
    """One shard's share of the rows. Run i of `runs` is the rows at node i."""

    table: Shard | Matrix
    columns: Columns  # ROWS
    runs: Runs

    def only(self, nodes: pl.Series) -> "NodeRows":
        """The rows of these nodes, which are given in rising order and numbered afresh from 0."""
        if len(nodes) == self.runs.count:
            return self
        chosen = self.runs.select(nodes)
        return NodeRows(self.table, {name: chosen.of(c) for name, c in self.columns.items()}, chosen.runs)

    def with_weights(self, weight: pl.Series) -> "NodeRows":
        """The rows whose new weight is above 0."""
        runs = Runs.of_sizes(self.runs.count_true(weight > 0))
        return NodeRows(self.table, keep_rows(self.columns | {"w": weight}, weight > 0), runs)

    def values(self, feature: int) -> pl.Series:
        return self.table.values(feature, self.columns["row"])


@dataclass(frozen=True)
class StoredRows:
    """`NodeRows` between passes, when they are kept in memory if there is room, and otherwise on disk."""

    table: Shard | Matrix
    store: Store
    runs: Runs

    @classmethod
    def of(cls, rows: NodeRows) -> "StoredRows":
        table = rows.table
        if isinstance(table, Matrix):
            return cls(table, Store.of(rows.columns), rows.runs)
        fits = sum(column.estimated_size() for column in rows.columns.values()) <= table.spare_bytes
        return cls(
            table, Store.of(rows.columns, None if fits else table.store.scratch), Runs(rows.runs.offsets)
        )

    def load(self) -> NodeRows:
        # A `Runs` caches columns as long as its rows. Only a matrix, which is small, may keep them.
        runs = self.runs if isinstance(self.table, Matrix) else Runs(self.runs.offsets)
        return NodeRows(self.table, self.store.read(), runs)

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return self.store.__sizeof__() + self.table.__sizeof__()


@dataclass(frozen=True)
class Rows:
    """The rows of all shards. Each method applies a pure function to every shard's `NodeRows`."""

    dataset: Dataset
    parts: Distributed[StoredRows]
    n_nodes: int
    is_weighted: bool
    is_in_matrix: bool = False

    @classmethod
    def at_roots(
        cls, dataset: Dataset, choices: Sequence[Choice | None] = (None,), *, weighted: bool = False
    ) -> "Rows":
        """A root for each choice of rows, where None chooses all.

        `weighted` gives the rows a weight even if the dataset has none, which choices that give weights need.
        """
        weighted |= dataset.is_weighted
        return cls(dataset, dataset.shards.map(partial(_at_roots, choices, weighted)), len(choices), weighted)

    @classmethod
    def made(
        cls,
        dataset: Dataset,
        parts: Distributed[Part],
        make: Callable[[Part], NodeRows],
        n_nodes: int,
        *,
        weighted: bool,
    ) -> "Rows":
        """The rows that `make` gives for each of `parts`, of which there is one for each shard."""
        return cls(dataset, parts.map(partial(_make_and_store, make)), n_nodes, weighted)

    @classmethod
    def here(cls, dataset: Dataset, rows: NodeRows) -> "Rows":
        """Rows that are in this process's memory, in one piece."""
        return cls(
            dataset,
            Local([StoredRows.of(rows)], 1),
            rows.runs.count,
            "w" in rows.columns,
            isinstance(rows.table, Matrix),
        )

    @property
    def n_classes(self) -> int:
        classes = self.dataset.encoding.classes
        return 1 if classes is None else len(classes)

    def accelerates(self, name: str) -> bool:
        return name in self.dataset.budget.accelerations

    def map(self, step: Callable[[NodeRows], NodeRows], **changes: Any) -> "Rows":
        return replace(
            self, parts=self.parts.map(partial(_make_and_store, partial(_load_and, step))), **changes
        )

    def collect(self, step: Callable[[NodeRows], Result]) -> Iterator[Result]:
        return self.parts.collect(partial(_load_and, step))

    def reduce(self, step: Callable[[NodeRows], Result], combine: Callable[[list[Result]], Result]) -> Result:
        return self.parts.reduce(partial(_load_and, step), combine)

    def regroup(self, jobs: Iterable[Job[NodeRows, Result]]) -> Iterator[Result]:
        return self.parts.regroup((partial(_load_and, take), work) for take, work in jobs)


def _at_roots(choices: Sequence[Choice | None], weighted: bool, shard: Shard) -> StoredRows:
    every = {"row": positions(shard.height)} | shard.store.read(["y", "w"])
    if weighted and "w" not in every:
        every["w"] = repeated(1.0, shard.height, pl.Float64)

    keys = cache(shard.row_keys)

    def chosen(choice: Choice | None) -> Columns:
        if choice is None:
            return every
        given = choice(keys())
        if given.dtype == pl.Boolean:
            return keep_rows(every, given)
        return keep_rows(every | {"w": every["w"] * given}, given > 0)

    roots = list(map(chosen, choices))
    runs = Runs.of_sizes(pl.Series([len(root["row"]) for root in roots]))
    return StoredRows.of(NodeRows(shard, join_rows(roots), runs))


def _make_and_store(make: Callable[[Part], NodeRows], part: Part) -> StoredRows:
    return StoredRows.of(make(part))


def _load_and(step: Callable[[NodeRows], Result], stored: StoredRows) -> Result:
    return step(stored.load())
