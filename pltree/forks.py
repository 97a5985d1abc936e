"""Refusing to work in a forked process in which polars would hang.

A fork copies only the thread that called it. If polars had started threads by then, the child waits for ever
on threads that it does not have. A child of a process that had only imported polars is fine.
"""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

import polars as pl

from pltree.errors import PltreeError

_POOL_THREAD = "polars-0"
# Reading a file's schema starts only threads of Tokio. Other libraries in Rust give theirs the same name.
_TOKIO_THREAD = "tokio-rt-worker"
_PATIENCE = 10.0  # The seconds to wait for a query that should take milliseconds.

_threads_at_forks: set[tuple[int, str]] = set()  # The process that forked, and the name of a thread in it.


def refuse_if_forked() -> None:
    lost = {name for process, name in _threads_at_forks if process != os.getpid()}
    if _POOL_THREAD in lost or (_TOKIO_THREAD in lost and _polars_hangs(os.getpid())):
        raise PltreeError(
            "This process was forked from one that had already used polars, which would hang here. "
            "Start workers with spawn instead: multiprocessing.get_context('spawn').Pool()."
        )


@cache
def _polars_hangs(process: int) -> bool:
    """Try a query in a thread that can be left behind. The cache makes this happen once in each process."""
    trial = Thread(target=lambda: pl.scan_csv(b"x\n1").collect(), daemon=True)
    trial.start()
    trial.join(_PATIENCE)
    return trial.is_alive()


def _note_the_threads() -> None:
    for file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # A thread may end while the others are being listed.
            if (name := file.read_text(errors="replace").strip()) in (_POOL_THREAD, _TOKIO_THREAD):
                _threads_at_forks.add((os.getpid(), name))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_the_threads)
