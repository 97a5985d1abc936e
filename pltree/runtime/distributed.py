"""The training rows as the engine sees them: shards that pure functions are applied to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pltree.runtime.budget import MOST_SHARD_ROWS, Budget
from pltree.runtime.shards import Columns, Shard, join_rows
from pltree.runtime.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


class Distributed(ABC, Generic[Item]):
    """A list of items that are kept in this process or on a cluster, and worked on where they are."""

    @abstractmethod
    def map(self, step: Callable[[Item], Result]) -> "Distributed[Result]":
        """Apply `step` to each item, and keep the results where the items are."""

    @abstractmethod
    def collect(self, step: Callable[[Item], Result]) -> Iterator[Result]:
        """Apply `step` to each item, and bring the results here in order. They should be small."""

    @abstractmethod
    def regroup(
        self, jobs: Sequence[tuple[Callable[[Item], Any], Callable[[list[Any]], Result]]]
    ) -> Iterator[Result]:
        """For each job (take, work): apply `take` to every item, and `work` to all the pieces at once."""

    @property
    @abstractmethod
    def is_local(self) -> bool: ...


@dataclass(frozen=True)
class Local(Distributed[Item]):
    items: Sequence[Item]
    threads: int

    def map(self, step: Callable[[Item], Result]) -> "Local[Result]":
        return Local(list(self.collect(step)), self.threads)

    def collect(self, step: Callable[[Item], Result]) -> Iterator[Result]:
        return in_threads(step, self.items, self.threads)

    def regroup(
        self, jobs: Sequence[tuple[Callable[[Item], Any], Callable[[list[Any]], Result]]]
    ) -> Iterator[Result]:
        return (work(list(self.collect(take))) for take, work in jobs)

    @property
    def is_local(self) -> bool:
        return True


Rows = Distributed[Shard]


def in_memory(pieces: list[Columns], budget: Budget) -> Rows:
    """Join pieces into full shards. The list is emptied on the way, so that no row is held twice."""
    shards = []
    while pieces:
        batch = [pieces.pop()]
        height = len(batch[0]["node"])
        while pieces and (height := height + len(pieces[-1]["node"])) <= budget.shard_rows:
            batch.append(pieces.pop())
        shards.append(Shard.of(join_rows(batch)))
    return Local(shards, budget.threads)


def in_pairs(on_disk: Rows, budget: Budget) -> Rows:
    """A pass pays for each key in each shard, so larger shards are quicker."""
    if 2 * budget.shard_rows > 1.25 * MOST_SHARD_ROWS:
        return on_disk
    shards = list(on_disk.collect(lambda shard: shard))
    return Local([Shard.spanning(shards[i : i + 2]) for i in range(0, len(shards), 2)], budget.threads)
