"""Refusing to work in a forked process in which polars would hang.

A fork copies only the thread that called it. If polars had started its pool by then, the child waits for ever
on threads that it does not have. A child of a process that had only imported polars is fine.
"""

import os
from contextlib import suppress
from pathlib import Path

from pltree.errors import PltreeError

_FIRST_POOL_THREAD = "polars-0\n"
_pool_was_started_in: set[int] = set()


def refuse_if_forked() -> None:
    if _pool_was_started_in - {os.getpid()}:
        raise PltreeError(
            "This process was forked from one that had already used polars, which would hang here. "
            "Start workers with spawn instead: multiprocessing.get_context('spawn').Pool()."
        )


def _note_the_pool() -> None:
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # A thread may end while the others are being listed.
            if name.read_text() == _FIRST_POOL_THREAD:
                _pool_was_started_in.add(os.getpid())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_the_pool)
