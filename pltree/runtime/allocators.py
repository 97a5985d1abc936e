"""Getting back freed memory, which the allocators of pyarrow and polars keep for a while."""

import time

import pyarrow as pa

from pltree.runtime.budget import Budget

_SECONDS_THAT_POLARS_KEEPS = 0.5  # The `dirty_decay_ms` that polars sets for jemalloc.
_LARGE_SHARE = 1 / 5  # A tree that takes less of its room fits beside whatever has been freed.


def make_room_to_copy(tree_bytes: int, budget: Budget) -> None:
    """Call this between steps that each copy a tree, so that what they have freed does not pile up.

    polars cannot be asked to give memory back, so for a tree that is large for its limit this waits until it
    has. `tree_bytes` is the most that writing the tree takes.
    """
    if tree_bytes > _LARGE_SHARE * budget.tree_bytes:
        pa.default_memory_pool().release_unused()
        time.sleep(_SECONDS_THAT_POLARS_KEEPS)
