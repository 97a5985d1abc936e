"""Running an exported SQL expression over a frame in real databases."""

import datetime as dt
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import cache
from pathlib import Path

import duckdb
import polars as pl
import pytest


def find_program(name, *folders):
    """A program's path. Without it the test is skipped, but in CI it fails."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")]))
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@cache
def _duckdb():
    return duckdb.connect(config={"threads": 1})


def in_duckdb(frame, sql):
    with _duckdb().cursor() as database:
        database.register("given", frame.with_row_index("row_no").to_arrow())
        answers = database.execute(f"SELECT {sql} FROM given ORDER BY row_no").fetchall()
    return [answer for (answer,) in answers]


def in_sqlite(frame, sql):
    frame = frame.with_row_index("row_no")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE given ({', '.join(map(quoted, frame.columns))})")
        rows = zip(*map(for_sqlite, frame), strict=True)
        database.executemany(f"INSERT INTO given VALUES ({', '.join('?' * frame.width)})", rows)
        return [answer for (answer,) in database.execute(f"SELECT {sql} FROM given ORDER BY row_no")]


def for_sqlite(column):
    """A column's values in the forms that the manual asks for."""
    column = column.alias("")  # polars reads some names as patterns.
    if column.dtype == pl.Duration:
        return column.to_physical().to_list()
    if column.dtype == pl.Datetime:
        utc = column.dt.convert_time_zone("UTC") if column.dtype.time_zone else column
        return utc.dt.to_string("%F %T%.f").to_list()
    if column.dtype == pl.Time:
        return column.dt.to_string("%T%.f").to_list()
    return [float(v) if isinstance(v, Decimal) else str(v) if isinstance(v, dt.date) else v for v in column]


@contextmanager
def postgres_server():
    """Start a throwaway server on loopback, and yield the function that runs SQL in it."""
    import psycopg

    programs = Path(find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).parent
    user = "postgres" if os.geteuid() == 0 else None  # The server will not run as root.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{home}/data", *arguments]
            subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=tester", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k {home} -F -c jit=off -c timezone=America/Lima"
        run("pg_ctl", "start", "--wait", "-l", f"{home}/log", "-o", settings)
        try:
            address = {"host": "127.0.0.1", "port": port, "user": "tester", "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True) as database:
                yield lambda frame, sql: _in_postgres(database, frame, sql)
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


def _in_postgres(database, frame, sql):
    frame = frame.with_row_index("row_no")
    columns = ", ".join(f"{quoted(name)} {_postgres_type(dtype)}" for name, dtype in frame.schema.items())
    with database.transaction(force_rollback=True):
        database.execute(f"CREATE TEMPORARY TABLE given ({columns})")
        with database.cursor().copy("COPY given FROM STDIN") as copy:
            for row in frame.iter_rows():
                copy.write_row(row)
        return [answer for (answer,) in database.execute(f"SELECT {sql} FROM given ORDER BY row_no")]


def _postgres_type(dtype):
    if dtype == pl.Datetime:
        return "timestamptz" if dtype.time_zone else "timestamp"
    if dtype.is_integer():
        return "numeric" if dtype == pl.UInt64 else "bigint"
    names = {
        pl.Float32: "real",
        pl.Float64: "double precision",
        pl.Decimal: "numeric",
        pl.Boolean: "boolean",
        pl.Date: "date",
        pl.Time: "time",
        pl.Duration: "interval",
    }
    return names.get(dtype.base_type(), "text")
