"""The tables that tests fit on."""

import os
from pathlib import Path

import polars as pl
import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "data"
REFERENCE = ROOT.parent / "shared"


def unavailable(reason):
    """Skip a test that lacks a program or a file. CI must have them all, so there the test fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def reference_file(relative):
    """A file of the public data sets and reference answers, which are kept beside the repository."""
    path = REFERENCE / relative
    if not path.exists():
        unavailable(f"the reference file {relative} is not beside the repository")
    return path


def public_set(name):
    """One of the public data sets. Its label is the column `target`."""
    return pl.read_parquet(reference_file(f"data/{name}.parquet"))
