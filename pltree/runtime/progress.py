"""A line on standard error that shows how far a fit has come."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

_QUIET_SECONDS = 1.5


class Report(Protocol):
    def __call__(self, depth: int, open_nodes: int, rows: int, stage: str = "") -> None: ...


def at_stage(report: Report | None, stage: str) -> Report | None:
    """Put a stage such as "tree 7 of 100" before each line of a report, for a fit of many trees."""
    return None if report is None else partial(report, stage=f"{stage}, ")


@contextmanager
def progress_line(wanted: bool | None) -> Iterator[Report | None]:
    """Yield a function to call with each depth, its open nodes and their rows, or None if nobody watches."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if wanted is None else wanted):
        yield None
        return
    from tqdm import tqdm

    with tqdm(
        desc="reading",
        unit=" rows",
        unit_scale=True,
        bar_format="pltree: {desc} [{elapsed}, {rate_noinv_fmt}]",
        delay=0 if wanted else _QUIET_SECONDS,
        mininterval=0,
        miniters=1,
        leave=bool(wanted),
        file=sys.stderr,
    ) as line:

        def report(depth: int, open_nodes: int, rows: int, stage: str = "") -> None:
            line.set_description_str(f"{stage}depth {depth}, {open_nodes:,} open nodes", refresh=False)
            line.update(rows)

        yield report
