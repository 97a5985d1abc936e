"""Time pltree beside its peers, and print a Markdown table.

Every run has a process of its own and starts from the same Parquet file. Reading is timed and imports are
not. "Ratio" is a run's time for each row over that of the first run of its comparison, so a peer at 20 is
20 times slower than pltree. "Held out" is accuracy, or R2 for regression, on rows that were not trained on.
"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import psutil

from benchmarks import plot
from benchmarks.cases import CASES, ON_REQUEST, Run, Table
from benchmarks.measure import Result, in_new_process
from benchmarks.tables import ROOT, Settings, UnavailableError

COLUMNS = ["Case", "Contender", "Rows", "Seconds", "Ratio", "Peak MB", "Held out", "Note"]
SLOW_SECONDS = 20


class Bench:
    """Measures each distinct run once, however many cases show it."""

    def __init__(self, settings: Settings, repeat: int, with_peers: bool) -> None:
        self.settings, self.repeat, self.with_peers = settings, repeat, with_peers
        self.measured: dict[str, tuple[int, Result]] = {}
        self.failures = 0

    def compare(self, title: str, runs: list[Run]) -> Iterator[dict[str, Any]]:
        """Print a row for each run as it finishes, and yield its figures."""
        first_per_row = None
        for run in runs:
            if run.is_peer and not self.with_peers:
                continue
            try:
                rows, result = self.measure(run)
            except Exception as error:  # One failure must not cost an hour of other rows.
                skipped = isinstance(error, UnavailableError)
                self.failures += not skipped
                reason = f"skipped: {error}" if skipped else f"failed: {error!r:.200}"
                print_row(title, run.contender, *[""] * 5, reason)
                continue
            per_row, peak_mb = result.seconds / rows, result.peak_bytes / 1e6
            first_per_row = per_row if run is runs[0] else first_per_row
            ratio = f"{per_row / first_per_row:.2f}" if first_per_row else ""
            held_out = "" if result.held_out is None else f"{result.held_out:.4f}"
            figures = f"{rows:,}", f"{result.seconds:.3g}", ratio, f"{peak_mb:,.0f}", held_out
            print_row(title, run.contender, *figures, result.note)
            yield {"contender": run.contender, "rows": rows, "seconds": result.seconds, "peak_mb": peak_mb}

    def measure(self, run: Run) -> tuple[int, Result]:
        """The median time and the highest peak."""
        if repr(run) not in self.measured:
            files = run.table.files(self.settings)
            options = {
                k: v.files(self.settings) if isinstance(v, Table) else v for k, v in run.options.items()
            }
            results = [in_new_process(run.work, files, **options)]
            if results[0].seconds <= SLOW_SECONDS:
                results += [in_new_process(run.work, files, **options) for _ in range(self.repeat - 1)]
            median = sorted(results, key=lambda result: result.seconds)[len(results) // 2]
            median.peak_bytes = max(result.peak_bytes for result in results)
            self.measured[repr(run)] = files.rows, median
        return self.measured[repr(run)]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: all but {', '.join(ON_REQUEST)}")
    add("--list", action="store_true", help="list the cases")
    add(
        "--repeat",
        type=int,
        default=1,
        help=f"runs to take the median of; work that takes over {SLOW_SECONDS} s runs once",
    )
    add("--only", choices=["pltree"], help="skip the peers")
    add("--scale", type=float, default=1.0, help="multiply the rows by this, for a smoke test")
    work_dir = Path(tempfile.gettempdir(), "pltree-benchmarks")
    add("--work-dir", type=Path, default=work_dir, help="keeps generated tables; default: %(default)s")
    data_dir = ROOT.parent / "shared" / "data"
    add("--data-dir", type=Path, default=data_dir, help="holds the public sets; default: %(default)s")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"no case is named {unknown[0]!r}; the cases are {', '.join(CASES)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for name, case in CASES.items():
            print(f"{name:18}", "; ".join(case), *["(only on request)"] * (name in ON_REQUEST))
        return 0

    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    settings = Settings(arguments.work_dir, arguments.data_dir, arguments.scale)
    bench = Bench(settings, arguments.repeat, with_peers=not arguments.only)
    packages = ["polars", *["scikit-learn", "lightgbm"] * bench.with_peers]
    print(
        f"{len(os.sched_getaffinity(0))} cores, {psutil.virtual_memory().total / 1e9:.0f} GB,",
        f"{platform.machine()}, Python {platform.python_version()},",
        ", ".join(f"{package} {version(package)}" for package in packages) + "\n",
    )
    print_row(*COLUMNS)
    print_row("---", "---", *["--:"] * 5, "---")
    for name in arguments.cases or [name for name in CASES if name not in ON_REQUEST]:
        points = [p for title, runs in CASES[name].items() for p in bench.compare(f"{name}: {title}", runs)]
        if name == "scaling" and points:
            complete = settings.scale == 1 and len(points) == sum(map(len, CASES[name].values()))
            path = (ROOT / "docs" if complete else settings.work_dir) / "scaling.svg"
            plot.draw(pl.DataFrame(points), path)
            print(f"Wrote {path}", file=sys.stderr)
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
