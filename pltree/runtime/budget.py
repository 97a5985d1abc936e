"""How a memory limit is shared out, and the sizes that trade one kind of work for another."""

import re
from dataclasses import dataclass

import polars as pl
import psutil

from pltree.errors import LimitError, OptionError

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_INTERPRETER_BYTES = 230_000_000  # Python, the libraries' code and their thread pools.
_LEAST_WORKING_BYTES = 120_000_000
_BYTES_PER_COLUMN = 150_000  # Its bin edges, its share of the sample and one node's counts.
_BYTES_PER_CELL = 130  # A cell of a counts table, with the copies made while it is merged and scored.
_BYTES_PER_VALUE_READ = 24  # A value in a shard that is being read and encoded.
_BYTES_PER_CODE_IN_FLIGHT = 6
_BYTES_PER_ROW_IN_FLIGHT = 100  # The keys and masks of a pass over a shard.
MOST_SHARD_ROWS = 1_000_000
_LEAST_SHARD_ROWS = 1_000
_ROOMY_THIRD = 200_000_000  # With less, what the allocators hold on to takes all the slack.
_MOST_CELLS = 24_000_000


@dataclass(frozen=True)
class Budget:
    """None of these changes an exact tree: they decide only how long it takes and in how much memory."""

    row_bytes: int  # Encoded rows that take more than this go to disk.
    shard_rows: int
    cells: int  # The most cells in the counts of one level.
    threads: int  # How many shards are worked on at once.
    is_roomy: bool = False  # Whether some tens of megabytes may be spent on speed.
    sample_rows: int = 65_000  # Bin edges come from this many rows.
    whole_values: int = 25_000_000  # A table of no more values is its own sample.
    # 31 * 128, so that with the bin for missing values a feature still has no more than 32, 64... bins.
    codes: int = 3968  # An ordered feature with many more distinct values gets this many quantile codes.
    most_bins: int = 256  # The coarse pass joins neighbouring codes into at most this many bins...
    least_bins: int = 32  # ...and, as nodes get smaller, into no fewer than this.
    few_rows: int = 400  # A node with fewer rows is counted by code at once...
    few_values: int = 300_000  # ...and so is a level with fewer values.
    few_idle: int = 2_000  # Fewer rows at leaves than this are not worth dropping.


def plan_budget(memory_limit: int | str | None, columns: int) -> Budget:
    limit = psutil.virtual_memory().available // 2 if memory_limit is None else parse_size(memory_limit)
    fixed = _INTERPRETER_BYTES + columns * _BYTES_PER_COLUMN
    if limit < fixed + _LEAST_WORKING_BYTES:
        least = -(-(fixed + _LEAST_WORKING_BYTES) // 10**6)
        given = "Half the available memory" if memory_limit is None else f"memory_limit={memory_limit!r}"
        raise LimitError(
            f"{given} is too little to fit {columns} columns in. "
            f"The least that would do is memory_limit='{least}MB' (--memory-limit {least}MB)."
        )
    third = (limit - fixed) // 3  # One each for the rows at rest, the shards in flight and the counts.
    is_roomy = third >= _ROOMY_THIRD
    per_row = _BYTES_PER_ROW_IN_FLIGHT * (1 if is_roomy else 2)
    rows_in_flight = min(
        2 * third // (columns * _BYTES_PER_VALUE_READ),  # While rows are read, there are no counts yet.
        third // (columns * _BYTES_PER_CODE_IN_FLIGHT + per_row),
    )
    threads = max(1, min(pl.thread_pool_size(), rows_in_flight // 50_000))
    return Budget(
        row_bytes=third,
        shard_rows=max(_LEAST_SHARD_ROWS, min(MOST_SHARD_ROWS, rows_in_flight // threads)),
        cells=min(_MOST_CELLS, third // _BYTES_PER_CELL),
        threads=threads,
        is_roomy=is_roomy,
        sample_rows=max(_LEAST_SHARD_ROWS, min(Budget.sample_rows, rows_in_flight)),
        whole_values=min(Budget.whole_values, third // _BYTES_PER_VALUE_READ),
    )


def parse_size(size: int | str) -> int:
    if isinstance(size, int | float) and not isinstance(size, bool) and 0 < size < float("inf"):
        return int(size)
    match = isinstance(size, str) and re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]*)\s*", size.lower())
    if not match or match[2] not in _UNITS:
        raise OptionError(f"memory_limit must be a number of bytes or text such as '1GB', not {size!r}.")
    return int(float(match[1]) * _UNITS[match[2]])
