"""How a memory limit is shared out, and the sizes that trade one kind of work for another."""

import math
import re
from dataclasses import dataclass, replace

import polars as pl
import psutil

from pltree.errors import LimitError, OptionError
from pltree.runtime.container import container_bytes

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_INTERPRETER_BYTES = 230_000_000  # Python, the libraries' code and their thread pools.
_LEAST_WORKING_BYTES = 120_000_000
_BYTES_PER_COLUMN = 150_000  # A column's bin edges, its share of the sample and one node's counts.
_BYTES_PER_COUNT = 200  # A row of a counts table, with the copies made while it is merged and scored.
_BYTES_PER_VALUE_READ = 24  # A value in a part that is being read and encoded.
_BYTES_PER_CODE_READ = 6
_BYTES_PER_ROW_IN_FLIGHT = 100  # The keys and masks of a pass over a shard.
_MOST_PART_ROWS, _LEAST_PART_ROWS = 1_000_000, 1_000
_MOST_SHARD_ROWS = 1_020_000  # The allocator does not reuse a column of over 8 MiB, so larger ones are slow.
# Allocators keep about so many bytes that a pass has freed. Up to half of the shards' room is left for that.
_KEPT_BY_ALLOCATORS = 45_000_000
_MOST_COUNTS = 24_000_000
_FEW_CLASSES, _VERY_MANY_CLASSES, _FEW_CODES = 32, 500, 30_000

ACCELERATIONS = frozenset({"subtraction", "bins", "sorted_lists"})


@dataclass(frozen=True)
class Budget:
    """The sizes that a fit works in. They change its time and memory, but never an exact tree."""

    row_bytes: int  # Encoded rows that take more than this go to disk.
    list_bytes: int  # Room for the subtrees that are being finished in sorted lists.
    part_rows: int  # How many rows a thread reads and encodes at once.
    readers: int  # How many parts are read at once.
    shard_rows: int  # How many encoded rows a thread works on at once, if they have sums.
    counts: int  # The most rows that a counts table may have.
    threads: int
    model_bytes: int  # Room for an ensemble's trees.
    tree_bytes: float = math.inf  # Room for one tree as it is written out, under a limit that the user gave.
    sample_rows: int = 65_000  # The edges of codes come from this many rows.
    whole_values: int = 25_000_000  # A table of no more values is read at once, and is its own sample.
    few_rows: int = 50_000  # A table of no more rows goes straight to sorted lists.
    # An ordered feature with many more distinct values gets this many quantile codes. It is 31 * 128, so that
    # with the bin for missing values a feature still has no more than 32, 64... bins.
    codes: int = 3968
    bins: int = 256  # Neighbouring codes are counted together, in at most this many bins.
    accelerations: frozenset[str] = ACCELERATIONS  # Tests switch these off, to compare with the plain plan.

    @property
    def is_given(self) -> bool:
        """Whether the user gave the limit. The default one leaves half the machine free."""
        return self.tree_bytes < math.inf

    @property
    def counts_in_one_run(self) -> int:
        """The most counts of one feature at one node, which cannot be scored a slice at a time."""
        return max(1, self.counts // 3)

    def rows_in_a_shard(self, *, has_sums: bool) -> int:
        """Plain counts need half the room that sums of weights or of a numeric target do."""
        return self.shard_rows * (1 if has_sums else 2)

    def with_less_work(self) -> "Budget":
        """Work in smaller pieces, to leave room for something else."""
        return replace(
            self, **{name: getattr(self, name) * 2 // 3 for name in ("list_bytes", "counts", "shard_rows")}
        )

    def beside(self, row_bytes: int, n_classes: int, most_codes: int) -> "Budget":
        """What is left once the rows are read. With many classes or categories, a growing tree is large."""
        budget = replace(self, tree_bytes=self.tree_bytes - min(row_bytes, self.row_bytes))
        if not self.is_given:
            return budget
        if n_classes > _FEW_CLASSES or most_codes > _FEW_CODES:
            budget = budget.with_less_work()
        if n_classes > _VERY_MANY_CLASSES:
            budget = budget.with_less_work()
        return budget


def plan_budget(memory_limit: int | str | None, columns: int) -> Budget:
    fixed = _INTERPRETER_BYTES + columns * _BYTES_PER_COLUMN
    limit = _default_limit(fixed + _LEAST_WORKING_BYTES) if memory_limit is None else parse_size(memory_limit)
    if limit < fixed + _LEAST_WORKING_BYTES:
        least = -(-(fixed + _LEAST_WORKING_BYTES) // 10**6)
        given = "Half the available memory" if memory_limit is None else f"memory_limit={memory_limit!r}"
        raise LimitError(
            f"{given} is too little to fit {columns} columns in. "
            f"The least that would do is memory_limit='{least}MB' (--memory-limit {least}MB)."
        )
    third = (limit - fixed) // 3  # The stored rows, the shards in use and the counts get a third each.
    per_row = _BYTES_PER_ROW_IN_FLIGHT * third // max(third // 2, third - _KEPT_BY_ALLOCATORS)
    rows_in_flight = min(
        2 * third // (columns * _BYTES_PER_VALUE_READ),  # While rows are read, there are no counts yet.
        third // (columns * _BYTES_PER_CODE_READ + per_row),
    )
    threads = max(1, min(pl.thread_pool_size(), third // per_row // 100_000))
    readers = max(1, min(threads, rows_in_flight // 50_000))
    return Budget(
        row_bytes=third,
        list_bytes=3 * third // 2,
        part_rows=max(_LEAST_PART_ROWS, min(_MOST_PART_ROWS, rows_in_flight // readers)),
        readers=readers,
        shard_rows=min(_MOST_SHARD_ROWS, third // per_row // threads),
        counts=min(_MOST_COUNTS, third // _BYTES_PER_COUNT),
        threads=threads,
        model_bytes=third,
        tree_bytes=math.inf if memory_limit is None else 3 * third,
        sample_rows=max(_LEAST_PART_ROWS, min(Budget.sample_rows, rows_in_flight)),
        whole_values=min(Budget.whole_values, third // _BYTES_PER_VALUE_READ),
    )


def _default_limit(least: int) -> int:
    """Half of the memory that the process may use.

    In a small container it is raised to `least`, the lowest limit allowed, as small tables use far less.
    """
    of_machine, container = int(psutil.virtual_memory().available) // 2, container_bytes()
    return of_machine if container is None else min(of_machine, max(container // 2, least))


def parse_size(size: int | str) -> int:
    if isinstance(size, int | float) and not isinstance(size, bool) and 0 < size < float("inf"):
        return int(size)
    match = isinstance(size, str) and re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]*)\s*", size.lower())
    if not match or match[2] not in _UNITS:
        raise OptionError(f"memory_limit must be a number of bytes or text such as '1GB', not {size!r}.")
    return int(float(match[1]) * _UNITS[match[2]])
