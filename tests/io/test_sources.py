import datetime as dt
import itertools
import os
import pickle
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from pltree.errors import DataError, LimitError, OptionError, SchemaError
from pltree.io import ipc, parquet
from pltree.io.opening import open_source

ROWS = 100
TABLE = pl.DataFrame(
    {
        "id": range(ROWS),
        "*": [None if i % 7 == 0 else i / 4 for i in range(ROWS)],
        "^i.*$": [f"level {i % 5}" for i in range(ROWS)],
        "a.b": [i % 2 == 0 for i in range(ROWS)],
    }
)
TYPED = TABLE.with_columns(
    enum=cs.by_name("^i.*$").cast(pl.Enum([f"level {i}" for i in (4, 3, 2, 1, 0, 9)])),
    category=cs.by_name("^i.*$").cast(pl.Categorical),
    day=pl.col("id").cast(pl.Date),
    moment=pl.col("id").cast(pl.Datetime("ns", "Asia/Tokyo")),
    time=pl.col("id").cast(pl.Time),
    span=pl.col("id").cast(pl.Duration("ms")),
    price=pl.lit(Decimal("19.99")),
    nothing=None,
)


@pytest.fixture
def parts_of(tmp_path):
    folder = tmp_path / "scratch [1]"
    folder.mkdir()
    numbers = itertools.count()

    def parts_of(data, columns=None, part_rows=30, memory=0):
        source = open_source(data)
        return source.parts(
            columns or list(source.schema),
            part_rows=part_rows,
            memory=memory,
            scratch=lambda: folder / f"{next(numbers)}.arrow",
        )

    return parts_of


def rows_of(parts):
    frames = [pickle.loads(pickle.dumps(part)).read(lambda rows: rows) for part in parts]
    assert [frame.height for frame in frames] == [part.rows for part in parts]
    return pl.concat(frames)


def written(path, frame=TABLE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (frame.write_parquet if path.suffix == ".parquet" else frame.write_ipc)(path, **options)
    return path


def many_files(folder):
    for index, frame in enumerate(TABLE.iter_slices(12)):
        order = frame.columns if index % 2 == 0 else frame.columns[::-1]
        written(folder / "many" / f"{index}.parquet", frame.select(cs.by_name(order)))
    (folder / "many" / "_SUCCESS").touch()
    (folder / "many" / "README.txt").touch()
    written(folder / "many" / "_temporary" / "0.parquet")
    written(folder / "many" / "empty.parquet", TABLE.clear())
    return folder / "many"


SOURCES = {
    "frame": lambda _: TABLE,
    "plan": lambda _: TABLE.lazy(),
    "pyarrow": lambda _: TABLE.to_arrow(),
    "pandas": lambda _: TABLE.to_pandas().set_axis([i * i for i in range(ROWS)]),
    "parquet": lambda folder: written(folder / "t [1].parquet", row_group_size=14),
    "one row group": lambda folder: str(written(folder / "t.parquet")),
    "ipc": lambda folder: written(folder / "t.arrow"),
    "folder": many_files,
    "glob": lambda folder: f"{many_files(folder)}/*.parquet",
    "list": lambda folder: sorted(many_files(folder).glob("*.parquet")),
}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("memory", [0, 1500, 10**6])
def test_every_source_gives_every_row_once(kind, memory, tmp_path, parts_of):
    data = SOURCES[kind](tmp_path)
    parts = parts_of(data, ["^i.*$", "*"], memory=memory)
    assert_frame_equal(rows_of(parts), TABLE.select(cs.by_name("^i.*$", "*")))
    assert all(0 < part.rows <= 30 for part in parts)
    assert len(parts) <= 5
    assert sum(part.bytes_held for part in parts) <= memory
    source = open_source(data)
    assert source.schema == TABLE.schema
    assert_frame_equal(source.lazy().collect(), TABLE)
    assert source.lazy().head(9).filter(cs.by_name("a.b")).select("id").collect()["id"].to_list() == [
        0,
        2,
        4,
        6,
        8,
    ]
    assert source.lazy().select(pl.len()).collect().item() == ROWS


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
@pytest.mark.parametrize("frame", [TYPED, TYPED.with_columns(wide=pl.col("id").cast(pl.Int128))])
def test_large_files_stream_with_their_types(name, frame, tmp_path, parts_of, monkeypatch):
    monkeypatch.setattr(parquet, "_LARGE_GROUP_VALUES", 0)
    monkeypatch.setattr(ipc, "_LARGE_IPC_BYTES", 0)
    path = written(tmp_path / name, frame)
    backwards = frame.columns[::-1]
    assert_frame_equal(rows_of(parts_of(path, backwards)), frame.select(cs.by_name(backwards)))
    assert_frame_equal(open_source(path).lazy().collect(), frame)


def test_a_plan_runs_once_and_only_for_the_columns_asked(parts_of):
    seen = {"used": 0, "unused": 0}

    def counted(name):
        def count(values):
            seen[name] += len(values)
            return values

        return pl.col("id").map_batches(count, pl.Int64, is_elementwise=True).alias(name)

    parts = parts_of(TABLE.lazy().select(counted("used"), counted("unused")), ["used"], memory=500)
    assert_frame_equal(rows_of(parts), rows_of(parts))
    assert seen == {"used": ROWS, "unused": 0}
    assert [part.bytes_held for part in parts] == [240, 240, 0, 0]


def test_duckdb_and_one_shot_streams(parts_of):
    with duckdb.connect() as connection:
        assert rows_of(parts_of(connection.sql("from range(70) t(n)")))["n"].to_list() == list(range(70))
    source = open_source(TABLE.to_arrow().to_reader())
    assert_frame_equal(rows_of(parts_of(source)), TABLE)
    with pytest.raises(DataError, match="only once"):
        parts_of(source)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize("pattern", ["", "/*/*/*", "/**/*.{}"])
@pytest.mark.parametrize("part_rows", [1, 10])
def test_partition_keys_are_columns(suffix, pattern, part_rows, tmp_path, parts_of):
    root = tmp_path / "x=outside"
    for index, keys in enumerate(
        ["day=2024-02-28/city=New%20York", "day=2024-02-29/city=__HIVE_DEFAULT_PARTITION__"]
    ):
        written(root / keys / f"0.{suffix}", pl.DataFrame({"x": [index] * 3}))
    expected = [(0, dt.date(2024, 2, 28), "New York")] * 3 + [(1, dt.date(2024, 2, 29), None)] * 3
    path = f"{root}{pattern.format(suffix)}"
    assert rows_of(parts_of(path, part_rows=part_rows)).rows() == expected
    assert rows_of(parts_of(path, ["day"], part_rows)).rows() == [row[1:2] for row in expected]
    assert open_source(path).lazy().collect().rows() == expected


def test_partitions_read_as_polars_reads_them(tmp_path, parts_of):
    frame = pl.DataFrame({"x": [1, 2], "n": [3, 4], "f": [0.5, 1.5], "b": [True, False]})
    frame.to_pandas().to_parquet(tmp_path / "hive", partition_cols=["n", "f", "b"])
    assert_frame_equal(open_source(tmp_path / "hive").lazy().collect(), pl.read_parquet(tmp_path / "hive"))
    assert_frame_equal(rows_of(parts_of(tmp_path / "hive")), pl.read_parquet(tmp_path / "hive"))


def test_parts_do_not_depend_on_the_working_directory(tmp_path, parts_of, monkeypatch):
    written(tmp_path / "t.parquet")
    monkeypatch.chdir(tmp_path)
    parts = parts_of("t.parquet", part_rows=ROWS)
    monkeypatch.chdir(tmp_path.parent)
    assert_frame_equal(rows_of(parts), TABLE)


@pytest.mark.parametrize(
    "change", [lambda path: os.utime(path, (1, 1)), Path.unlink, lambda path: written(path, TYPED)]
)
def test_a_changed_file_is_named(change, tmp_path, parts_of):
    parts = parts_of(written(tmp_path / "moving.parquet"), part_rows=ROWS)
    change(tmp_path / "moving.parquet")
    with pytest.raises(DataError, match=r"moving\.parquet"):
        rows_of(parts)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize("kept", [0, 200])
def test_a_truncated_file_is_named(suffix, kept, tmp_path):
    written(tmp_path / f"a.{suffix}")
    os.truncate(written(tmp_path / f"b.{suffix}"), kept)
    with pytest.raises(DataError, match=rf"b\.{suffix}"):
        open_source(tmp_path)


@pytest.mark.parametrize("other", [TABLE.drop("id"), TABLE.cast({"id": pl.String})])
def test_different_schemas_name_the_column_and_both_files_if_it_is_used(other, tmp_path, parts_of):
    written(tmp_path / "a.parquet")
    written(tmp_path / "b.parquet", other)
    with pytest.raises(SchemaError, match=r"'id'.*a\.parquet.*b\.parquet.*--exclude id"):
        parts_of(tmp_path)
    assert_frame_equal(rows_of(parts_of(tmp_path, ["a.b"], 1000)), pl.concat([TABLE.select("a.b")] * 2))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_names_the_folder(tmp_path):
    (tmp_path / "full").symlink_to("/dev/full")
    with pytest.raises(LimitError, match=f"{tmp_path}.*space.*temp_dir"):
        open_source(TABLE.lazy()).parts(["id"], part_rows=10, memory=0, scratch=lambda: tmp_path / "full")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("absent.parquet", "no file or folder 'absent.parquet'"),
        ("", "no file or folder"),
        ("absent/*.parquet", "Found no"),
        ("ftp://127.0.0.1/t.parquet", "scan_parquet"),
        (__file__, "Cannot tell the format"),
        ({"x": [1]}, "this dict"),
        ([], "this list"),
        (pl.Series([1]), "this Series"),
        (pd.DataFrame({"mixed": [1, "a"]}), "mixed"),
        (pa.table([[1], [2]], names=["x", "x"]), "two columns named 'x'"),
        (TABLE.lazy().select("absent"), "absent"),
        (TABLE.lazy().select(cs.string().cast(pl.Int8)), "conversion"),
    ],
)
def test_what_cannot_be_read_says_why(data, message, parts_of):
    with pytest.raises((DataError, OptionError, SchemaError), match=message):
        parts_of(data)


@pytest.mark.parametrize("pattern", ["", "*", "**/*.*"])
@pytest.mark.parametrize("name", ["b.parquet", "b.csv.gz"])
def test_a_broken_link_is_named(pattern, name, tmp_path):
    written(tmp_path / "a.parquet")
    (tmp_path / name).symlink_to(tmp_path / "unmounted")
    with pytest.raises(DataError, match=f"{name} is .* a broken link"):
        open_source(tmp_path / pattern)


@pytest.mark.parametrize("pattern", ["t [1]", "t [1]/*/", "t [1]/*/*.parquet", "*/*", "**/*.parquet", "~/t*"])
def test_a_glob_may_be_relative_and_its_folder_may_have_brackets(pattern, tmp_path, monkeypatch):
    written(tmp_path / "t [1]" / "k=1" / "0.parquet")
    written(tmp_path / "t [1]" / "_temporary" / "0.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_frame_equal(open_source(pattern).lazy().collect(), TABLE.with_columns(k=pl.lit(1, pl.Int64)))


@pytest.mark.parametrize("part_rows", [14, 40, 500])
def test_a_file_that_is_listed_twice_is_read_twice(part_rows, tmp_path, parts_of):
    path = written(tmp_path / "t.parquet", row_group_size=14)
    assert_frame_equal(rows_of(parts_of([path, path], part_rows=part_rows)), pl.concat([TABLE, TABLE]))


def test_mixed_formats_are_refused(tmp_path):
    written(tmp_path / "a.parquet")
    written(tmp_path / "b.arrow")
    with pytest.raises(DataError, match="different formats"):
        open_source(tmp_path)


def test_no_rows_give_no_parts(tmp_path, parts_of):
    empty = TABLE.clear()
    for data in empty, empty.lazy(), empty.to_arrow(), written(tmp_path / "t.parquet", empty):
        assert parts_of(data) == []
        assert_frame_equal(open_source(data).lazy().collect(), empty)


def test_parts_keep_the_order_of_the_files_whichever_are_spooled(tmp_path):
    for index, group_rows in enumerate([5, 40, 5]):
        rows = pl.select(x=pl.int_range(index * 40, index * 40 + 40))
        rows.write_parquet(tmp_path / f"{index}.parquet", row_group_size=group_rows)
    parts = open_source(tmp_path).parts(["x"], part_rows=10, memory=10**9, scratch=None)
    assert pl.concat(part.read(pl.LazyFrame.lazy) for part in parts)["x"].to_list() == list(range(120))


def test_a_row_group_that_outgrows_a_part_is_never_decoded_whole(tmp_path, monkeypatch):
    rows = pl.select(x=pl.int_range(120))
    rows.write_parquet(tmp_path / "t.parquet", row_group_size=40)
    source = open_source(tmp_path / "t.parquet")
    monkeypatch.setattr(parquet, "_scan", lambda *_, **__: pytest.fail("polars decodes whole groups."))
    parts = source.parts(["x"], part_rows=10, memory=10**9, scratch=None)
    assert_frame_equal(pl.concat(part.read(pl.LazyFrame.lazy) for part in parts), rows)
