"""Getting back freed memory, which the allocators of pyarrow and polars keep for a while."""

import time

import pyarrow as pa

from pltree.runtime.budget import Budget

_MANY_CLASS_COUNTS = 200_000
_SECONDS_THAT_POLARS_KEEPS = 0.5  # The `dirty_decay_ms` that polars sets for jemalloc.


def make_room_to_copy(n_class_counts: int, budget: Budget) -> None:
    """Call this between steps that each copy a tree's class counts, so that the freed copies do not pile up.

    polars cannot be asked to give memory back, so under a limit that the user gave this waits until it has.
    """
    if n_class_counts > _MANY_CLASS_COUNTS:
        pa.default_memory_pool().release_unused()
        if budget.is_given:
            time.sleep(_SECONDS_THAT_POLARS_KEEPS)
