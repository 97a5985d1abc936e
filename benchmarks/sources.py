"""One table from each kind of source, to see that `memory_limit` holds for them all."""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import pltree
from benchmarks.measure import Result, in_new_process, timed
from benchmarks.tables import ROOT, Files, Generated, Settings
from pltree.runtime.budget import parse_size


def _gzipped_csv(frame: pl.DataFrame, path: Path) -> None:
    with pa.output_stream(path, compression="gzip") as stream:
        stream.write(frame.write_csv().encode())


def _one_batch_stream(frame: pl.DataFrame, path: Path) -> None:
    table = frame.rechunk().to_arrow()
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


def _with_int96(frame: pl.DataFrame, path: Path) -> None:
    table = frame.with_columns(pl.col("i3").cast(pl.Datetime("us"))).to_arrow()
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)


WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    "small-groups.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=20_000),
    "one-group.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=frame.height),
    "int96.parquet": _with_int96,
    "batches.arrow": lambda frame, path: frame.write_ipc(path, compression="lz4", record_batch_size=65_536),
    "one-batch.arrow": lambda frame, path: frame.write_ipc(path, record_batch_size=frame.height),
    "one-batch-lz4.arrow": lambda frame, path: frame.write_ipc(
        path, compression="lz4", record_batch_size=frame.height
    ),
    "one-batch.arrows": _one_batch_stream,
    "plain.csv": pl.DataFrame.write_csv,
    "packed.csv.gz": _gzipped_csv,
    "table.delta": pl.DataFrame.write_delta,
}


@dataclass(frozen=True)
class Saved:
    """A generated table, written again by one of `WRITERS`."""

    table: Generated
    form: str

    def files(self, settings: Settings) -> Files:
        files = self.table.files(settings)
        path = files.train.with_name(f"{files.train.stem}-{self.form}")
        if not path.exists():
            in_new_process(_write, files, self.form, path.with_suffix(".unfinished"))
            path.with_suffix(".unfinished").rename(path)
        return replace(files, train=path)


def _write(files: Files, form: str, path: Path) -> None:
    WRITERS[form](files.scan().collect(), path)


def _duckdb(path: Path) -> Any:
    import duckdb

    return duckdb.read_parquet(str(path))


def _arrow_stream(path: Path) -> pa.RecordBatchReader:
    file = pq.ParquetFile(path, pre_buffer=False)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())


OPENERS: dict[str, Callable[[Path], Any]] = {
    "path": Path,
    "pl.scan_parquet": pl.scan_parquet,
    "pl.scan_parquet, filtered": lambda path: pl.scan_parquet(path).filter(pl.col("i0") > 0),
    "pl.scan_ipc": pl.scan_ipc,
    "pl.scan_csv": pl.scan_csv,
    "pltree.scan_csv": pltree.scan_csv,
    "DuckDB": _duckdb,
    "Arrow stream": _arrow_stream,
}


def fit(files: Files, opener: str, memory_limit: str) -> Result:
    """A refusal is a result too. The note says whether the limit held."""
    place = _in_mock_bucket(files.train) if opener == "s3://" else nullcontext((None, None))
    with place as (url, storage_options), warnings.catch_warnings(record=True) as caught, timed() as result:
        options = {
            "memory_limit": memory_limit,
            "temp_dir": files.work_dir,
            "storage_options": storage_options,
        }
        try:
            pltree.CART(max_depth=6).fit(
                url or OPENERS[opener](files.train), files.target, progress=False, **options
            )
        except pltree.LimitError:
            result.note = "refused, "
    result.note += "warned, " * any(each.category is pltree.PltreeWarning for each in caught)
    result.note += "within the limit" if result.peak_bytes <= parse_size(memory_limit) else "OVER THE LIMIT"
    return result


@contextmanager
def _in_mock_bucket(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """The server has a process of its own, so that its memory is not counted."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    program = (
        "import json, pathlib, sys\n"
        "from tests.support.buckets import mock_s3\n"
        "with mock_s3() as server:\n"
        "    server.upload(pathlib.Path(sys.argv[1]), 'data')\n"
        "    print(json.dumps(server.options), flush=True)\n"
        "    sys.stdin.read()\n"
    )
    command = [sys.executable, "-c", program, str(path)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"s3://data/{path.name if path.is_file() else ''}", json.loads(server.stdout.readline())


KINDS = [
    *((form, "path") for form in WRITERS),
    *((form, "s3://") for form in ("small-groups.parquet", "one-group.parquet", "plain.csv", "table.delta")),
    *(("small-groups.parquet", how) for how in ("pl.scan_parquet, filtered", "DuckDB", "Arrow stream")),
    *(("one-group.parquet", how) for how in ("pl.scan_parquet", "pl.scan_parquet, filtered")),
    ("one-batch.arrow", "pl.scan_ipc"),
    *(("plain.csv", how) for how in ("pltree.scan_csv", "pl.scan_csv")),
]
