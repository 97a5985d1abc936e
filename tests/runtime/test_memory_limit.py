"""A real fit keeps to its `memory_limit`. `benchmarks/limits.py` does this for every learner, at length."""

import re
import subprocess
import sys

import polars as pl
import pytest

LIMIT_MB = 360
FIT = """
import sys, pltree
tree = pltree.CART(max_depth=3).fit(sys.argv[1], "y", memory_limit=sys.argv[2], temp_dir=sys.argv[3])
print(open("/proc/self/status").read(), tree)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the peak of one process alone")
def test_a_fit_of_more_than_its_limit_keeps_to_it(tmp_path):
    row, path = pl.int_range(2_000_000), tmp_path / "rows.parquet"
    rows = pl.select((row * (j + 1.5)).sin().alias(f"x{j}") for j in range(23))
    rows = rows.with_columns(y=pl.col("x0") + pl.col("x1") > 0.5)
    assert rows.estimated_size() > LIMIT_MB * 1e6
    rows.write_parquet(path, compression="uncompressed", row_group_size=100_000)
    done = subprocess.run(
        [sys.executable, "-c", FIT, path, f"{LIMIT_MB}MB", tmp_path], capture_output=True, text=True
    )
    path.unlink()
    assert "2,000,000 rows" in done.stdout, done.stderr
    assert int(re.search(r"VmHWM:\s*(\d+) kB", done.stdout)[1]) * 1024 <= LIMIT_MB * 1e6
