"""Items as Dask futures. Each step is a task, so Dask does all scheduling, spilling and recovery."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, TypeVar

import polars as pl

from pltree.errors import DataError, OptionError, import_extra
from pltree.io.parts import FramePart, Part
from pltree.runtime.distributed import Distributed, Job, reduce_as_a_tree

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_PER_SLOT = 3  # This many tasks keep a worker busy while its last result is fetched.


def list_slots(client: Any) -> list[str]:
    """List the address of each *slot*, which is one thread of a worker, taking the workers in turn."""
    if not isinstance(client, import_extra("distributed", "dask").Client):
        raise OptionError(f"client must be a dask.distributed.Client, not a {type(client).__name__}.")
    threads = client.nthreads()
    turns = range(max(threads.values(), default=0))
    return [address for turn in turns for address, count in threads.items() if turn < count]


def distribute_parts(client: Any, parts: Sequence[Part], slots: Sequence[str]) -> "OnCluster[Part]":
    """Share the parts among the workers.

    Rows that are in memory, or in scratch files that a worker cannot read, are sent once. Left in their
    parts, they would pass through the scheduler with every task that reads them.
    """
    private = next((part.scratch_path for part in parts if part.scratch_path), None)
    is_shared = private is None or all(client.run(os.access, private, os.R_OK).values())
    items = [
        part if part.files and (is_shared or not part.scratch_path) else _send_rows(client, part, home)
        for part, home in zip(parts, cycle(slots or [None]))
    ]
    return OnCluster(client, items, max(1, len(slots)), slots)


def _send_rows(client: Any, part: Part, worker: str | None) -> Any:
    rows = FramePart(part.read(pl.LazyFrame.lazy))
    rows.number = part.number
    return client.scatter(rows, workers=worker, hash=False)


@dataclass(frozen=True)
class OnCluster(Distributed[Item]):
    client: Any
    items: Sequence[Any]  # The items are futures, or small descriptions of what to read.
    threads: int
    homes: Sequence[str] = ()  # The workers that the descriptions are assigned to, in turn.

    is_local = False

    def map(self, step: Callable[[Item], Result]) -> "OnCluster[Result]":
        if not self.homes:
            return OnCluster(self.client, self._submit(step, self.items), self.threads)
        # Shards stay where they are made, so an uneven start would slow every pass. This is only a hint.
        futures = [
            self.client.submit(step, item, workers=[home], allow_other_workers=True, pure=False)
            for item, home in zip(self.items, cycle(self.homes))
        ]
        return OnCluster(self.client, futures, self.threads)

    def collect(self, step: Callable[[Item], Result]) -> Iterator[Result]:
        futures = self._submit(step, self.items)[::-1]
        while futures:
            yield from self._gather([futures.pop() for _ in range(min(self.threads, len(futures)))])

    def reduce(self, step: Callable[[Item], Result], combine: Callable[[list[Result]], Result]) -> Result:
        futures = self._submit(step, self.items)
        # Items were assigned to the workers in turn, so in this order most neighbours are on the same worker.
        by_worker = (future for turn in range(self.threads) for future in futures[turn :: self.threads])
        total = reduce_as_a_tree(by_worker, lambda some: self.client.submit(combine, some, pure=False))
        del futures  # Dask can then free each result as soon as it has been combined.
        result: Result = self._gather([total])[0]
        return result

    def regroup(self, jobs: Iterable[Job[Item, Result]]) -> Iterator[Result]:
        jobs = iter(jobs)
        while some := list(islice(jobs, self.threads * _TASKS_PER_SLOT)):
            yield from self._gather(
                [self.client.submit(work, self._submit(take, self.items), pure=False) for take, work in some]
            )

    def _gather(self, futures: list[Any]) -> list[Any]:
        try:
            return list(self.client.gather(futures))
        except CancelledError as error:
            raise DataError(
                f"Dask gave up part of the fit: {error} If a worker died with rows that were sent to it, "
                "let the workers read them from files, which can be read again: give the path of a Parquet "
                "file, or a temp_dir= (--temp-dir) that all workers see."
            ) from error

    def _submit(self, step: Callable[[Item], Any], items: Sequence[Any]) -> list[Any]:
        return list(self.client.map(step, items, pure=False))
