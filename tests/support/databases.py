"""Running an exported SQL expression over a frame in real databases."""

import atexit
import datetime as dt
import importlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import cache, partial
from pathlib import Path

import duckdb
import polars as pl

from tests.support.datasets import unavailable

_DIGITS = {"ms": 3, "us": 6, "ns": 9}


def find_program(name, *folders):
    """A program's path. Without it the test is skipped, but in CI it fails."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")]))
    if found is None:
        _absent(name)
    return found


def find_module(name):
    """A module, on the terms of `find_program`."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return _absent(name)


def _absent(name):
    unavailable(f"{name} is not installed")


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


@cache
def _clickhouse():
    database = find_module("chdb").connect(":memory:")
    atexit.register(database.close)
    database.query("SET max_threads = 1, session_timezone = 'America/Lima'")
    database.query("SET allow_experimental_time_time64_type = 1, output_format_decimal_trailing_zeros = 1")
    return database


def in_clickhouse(frame, sql, **settings):
    """In chdb, which is ClickHouse inside this process."""
    frame = frame.with_row_index("row_no")
    columns = ", ".join(_clickhouse_column(column, f"c{i}") for i, column in enumerate(frame))
    structure = ", ".join(f"c{i} Nullable(String)" for i in range(frame.width))
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in zip(*map(_for_clickhouse, frame), strict=True))
        file.flush()
        given = f"SELECT {columns} FROM file('{file.name}', JSONCompactEachRow, '{structure}')"
        query = f"SELECT {sql} AS answer FROM ({given}) ORDER BY row_no"
        if settings:
            query += " SETTINGS " + ", ".join(f"{name} = {value}" for name, value in settings.items())
        lines = _clickhouse().query(query, "JSONCompactEachRowWithNamesAndTypes").bytes().splitlines()
    _, (kind,), *answers = (json.loads(line, parse_float=str, parse_int=str) for line in lines)
    return [None if answer is None else _from_clickhouse(answer, kind) for (answer,) in answers]


def _for_clickhouse(column):
    """Text that ClickHouse reads exactly. Its parser of floats may miss by a bit, so those go as bits."""
    column = column.alias("")
    if column.dtype.is_float():
        column = column.cast(pl.Float64).reinterpret(dtype=pl.UInt64)
    values = for_sqlite(column) if column.dtype.is_temporal() else column.cast(pl.String)
    return [None if value is None else str(value) for value in values]


def _clickhouse_column(column, source):
    dtype = column.dtype
    if dtype.is_float():
        source, kind = f"reinterpretAsFloat64(toUInt64({source}))", dtype
    elif dtype == pl.Datetime:
        kind = f"DateTime64({_DIGITS[dtype.time_unit]}, 'UTC')"
        if dtype.time_zone:
            source, kind = f"CAST({source} AS Nullable({kind}))", kind.replace("UTC", dtype.time_zone)
    elif dtype == pl.Decimal:
        kind = f"Decimal({dtype.precision}, {dtype.scale})"
    else:
        names = {pl.Boolean: "Bool", pl.Date: "Date32", pl.Time: "Time64(9)", pl.Duration: "Int64"}
        kind = dtype if dtype.is_integer() else names.get(dtype.base_type(), "String")
    name = quoted(column.name.replace("\\", "\\\\"))
    return f"CAST({source} AS Nullable({kind})) AS {name}"


def _from_clickhouse(answer, kind):
    assert "Variant" not in kind, "the answers have no common type"
    readers = {
        "DateTime": dt.datetime.fromisoformat,
        "Date": dt.date.fromisoformat,
        "Time": dt.time.fromisoformat,
        "Decimal": Decimal,
        "Float": float,
        "Int": int,
    }
    return next((read(answer) for name, read in readers.items() if name in kind), answer)


@contextmanager
def mariadb_server():
    """Start a throwaway server on a socket of its own, and yield the function that runs SQL in it.

    That function also takes `mode`, the session's `sql_mode`, and `text`, the type of text columns.
    """
    pymysql, program = find_module("pymysql"), find_program("mariadbd", "/usr/sbin")
    with tempfile.TemporaryDirectory() as home:
        address, log = f"{home}/socket", Path(home, "log")
        command = [program, "--no-defaults", f"--datadir={home}", f"--tmpdir={home}", f"--socket={address}"]
        # With no accounts and no InnoDB it starts in an empty folder, in a fraction of a second.
        command += ["--skip-networking", "--skip-grant-tables", "--skip-innodb"]
        command += ["--default-storage-engine=MyISAM", "--default-time-zone=-05:00"]
        command += ["--user=root"] if os.geteuid() == 0 else []
        with log.open("w") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 60
            while "ready for connections" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            with pymysql.connect(unix_socket=address, user="tester", charset="utf8mb4") as database:
                database.query("CREATE DATABASE tests CHARACTER SET utf8mb4")
                database.select_db("tests")
                yield partial(_in_mariadb, database)
        finally:
            server.kill()
            server.wait()


def _in_mariadb(database, frame, sql, mode="STRICT_ALL_TABLES", text="TEXT"):
    """NaN is stored as NULL. Text has the default collation, which ignores case, accents and end spaces."""
    frame = frame.with_row_index("row_no")
    columns = ", ".join(
        f"`{name.replace('`', '``')}` {_mariadb_type(dtype) or text}" for name, dtype in frame.schema.items()
    )
    values = (
        for_sqlite(column) if column.dtype.is_temporal() else [v if v == v else None for v in column]
        for column in frame
    )
    with database.cursor() as cursor:
        cursor.execute("SET sql_mode = 'STRICT_ALL_TABLES'")
        cursor.execute(f"CREATE OR REPLACE TEMPORARY TABLE given ({columns})")
        rows = list(zip(*values, strict=True))
        cursor.executemany(f"INSERT INTO given VALUES ({', '.join(['%s'] * frame.width)})", rows)
        cursor.execute("SET sql_mode = %s", [mode])
        cursor.execute(f"SELECT {sql} AS answer FROM given ORDER BY row_no")
        assert not cursor.warning_count, database.show_warnings()
        return [answer for (answer,) in cursor]


def _mariadb_type(dtype):
    if dtype == pl.Decimal:
        return f"DECIMAL({dtype.precision}, {dtype.scale})"
    if dtype in (pl.Int128, pl.UInt128):
        return "DECIMAL(39)"
    if dtype.is_integer():
        return "BIGINT UNSIGNED" if dtype.is_unsigned_integer() else "BIGINT"
    names = {
        pl.Float32: "FLOAT",
        pl.Float64: "DOUBLE",
        pl.Boolean: "BOOLEAN",
        pl.Date: "DATE",
        pl.Datetime: "DATETIME(6)",
        pl.Time: "TIME(6)",
        pl.Duration: "BIGINT",
    }
    return names.get(dtype.base_type())
