"""One pool of threads for independent polars calls. Most kernels use one core, and all release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import chain, islice
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BETWEEN_WAKES = 0.2

_this_thread = threading.local()
# For each call of `in_threads` that the running code works for, whether it has stopped waiting for results.
_given_up: ContextVar[tuple[threading.Event, ...]] = ContextVar("given_up", default=())


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Apply `work` to the items in threads, and yield the results in order, with few waiting at a time.

    `work` may call this too. So a pass over shards shares out each shard's features, and every thread has
    something to do even where the shards are few. After an error or Ctrl-C, work that has begun stops at its
    next item of such an inner call, and so does not go on for as long as a whole tree may take.
    """
    rest = iter(items)
    first = deque(islice(rest, 2))
    items = chain((first.popleft() for _ in range(len(first))), rest)  # No item is kept once it is taken.
    if threads < 2 or len(first) < 2:
        yield from map(partial(_unless_given_up, work), items)
        return
    tasks: deque[_Task[Item, Result]] = deque()
    given_up = threading.Event()
    step = partial(_for_callers, (*_given_up.get(), given_up), work)
    try:
        for item in items:
            tasks.append(_Task(_pool(threads), step, item))
            if len(tasks) > threads + 1:
                yield _next_result(tasks)
        while tasks:
            yield _next_result(tasks)
    finally:  # After a failure, no task may go on to write in a scratch folder that is being removed.
        given_up.set()
        wait([task.future for task in tasks if not task.future.cancel()])


def _for_callers(callers: tuple[threading.Event, ...], work: Callable[[Item], Result], item: Item) -> Result:
    before = _given_up.set(callers)
    try:
        return _unless_given_up(work, item)
    finally:
        _given_up.reset(before)


def _unless_given_up(work: Callable[[Item], Result], item: Item) -> Result:
    if any(each.is_set() for each in _given_up.get()):
        raise CancelledError
    return work(item)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(threads, "pltree", setattr, (_this_thread, "is_in_pool", True))
    # Start every thread now. An executor adds one only if it counts none as idle, and cancelled calls upset
    # that count.
    everyone = threading.Barrier(threads, timeout=10)
    wait([pool.submit(everyone.wait) for _ in range(threads)])
    return pool


class _Task(Generic[Item, Result]):
    def __init__(self, pool: ThreadPoolExecutor, work: Callable[[Item], Result], item: Item) -> None:
        # A cancelled call stays in the pool's queue for a while, and must not keep its columns alive there.
        self._call = [(work, item)]
        self.future = pool.submit(_run, self._call)

    def run_here_unless_started(self) -> None:
        if self.future.cancel():
            result, self.future = _run(self._call), Future()
            self.future.set_result(result)


def _run(call: list[tuple[Callable[[Item], Result], Item]]) -> Result:
    work, item = call.pop()
    return work(item)


def _next_result(tasks: deque[_Task[Item, Result]]) -> Result:
    # A thread of the pool runs waiting tasks itself. If all of them just waited, the pool would deadlock.
    if hasattr(_this_thread, "is_in_pool"):
        for task in tasks:
            if tasks[0].future.done():
                break
            task.run_here_unless_started()
    # A wait with no end may sleep through Ctrl-C, since polars has its own handler for that signal.
    while not tasks[0].future.done():
        with suppress(TimeoutError):
            tasks[0].future.exception(_SECONDS_BETWEEN_WAKES)
    result = tasks[0].future.result()
    tasks.popleft()
    return result
