import threading
import time

import pytest

from pltree.runtime.threads import in_threads


def test_results_come_in_order_from_nested_calls():
    def inner(shard):
        return list(in_threads(lambda feature: (shard, feature), range(7), 3))

    assert list(in_threads(inner, range(9), 3)) == [[(shard, f) for f in range(7)] for shard in range(9)]


def test_two_shards_keep_sixteen_threads_busy():
    """The barrier opens only once sixteen of the features are being worked on at the same time."""
    everyone = threading.Barrier(16, timeout=60)

    def count_shard(_):
        return list(in_threads(lambda _: (everyone.wait(), threading.get_ident())[1], range(8), 16))

    assert len({thread for threads in in_threads(count_shard, range(2), 16) for thread in threads}) == 16


def test_a_failure_waits_for_the_work_that_has_begun():
    started, running = threading.Event(), set()

    def work(item):
        if item == 0:
            started.wait(60)
            raise KeyError
        running.add(item)
        started.set()
        threading.Event().wait(0.05)
        running.remove(item)

    with pytest.raises(KeyError):
        list(in_threads(work, range(20), 2))
    assert not running


@pytest.mark.parametrize("inner_threads", [1, 2])
def test_a_failure_stops_work_that_would_never_end(inner_threads):
    started, deadline = threading.Event(), time.monotonic() + 60

    def work(item):
        if item == 0:
            started.wait(60)
            raise KeyboardInterrupt
        while time.monotonic() < deadline:
            list(in_threads(lambda _: started.set(), range(3), inner_threads))
        ran_out.append(item)

    ran_out = []
    with pytest.raises(KeyboardInterrupt):
        list(in_threads(work, range(2), 2))
    assert not ran_out
    assert list(in_threads(abs, [-1, -2], 2)) == [1, 2]
