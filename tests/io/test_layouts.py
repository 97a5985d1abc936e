"""Folders and lake tables as they are really laid out. Each gives its live rows, under any memory limit."""

import itertools
import json

import deltalake
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pyiceberg.catalog.sql import SqlCatalog

import pltree
from pltree import cli
from pltree.io import delta, spooling
from pltree.io.opening import open_source

ROWS = pl.select(n=pl.int_range(60)).with_columns(
    x=pl.when(pl.col("n") % 7 > 0).then(pl.col("n") / 4),
    word=pl.format("é {}", pl.col("n") % 5),
    key=pl.format("0{}", pl.col("n") // 20),
)
WRITERS = {
    "parquet": lambda rows, path, size: rows.write_parquet(path, row_group_size=size),
    "arrow": lambda rows, path, size: rows.write_ipc(path, record_batch_size=size),
    "arrows": lambda rows, path, _: rows.write_ipc_stream(path, compression="lz4"),
    "csv": lambda rows, path, _: rows.write_csv(path),
}


def write(rows, path, group_rows=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    WRITERS[path.suffix[1:]](rows, path, group_rows)
    return path


def rows_of(data):
    return open_source(data).lazy().collect()


def rows_in_parts(data, folder, columns=None, part_rows=7, memory=0):
    source, paths = open_source(data), (folder / f"{number}.spooled" for number in itertools.count())
    parts = source.parts(
        columns or list(source.schema), part_rows=part_rows, memory=memory, scratch=paths.__next__
    )
    return pl.concat(part.read(pl.LazyFrame.lazy) for part in parts)


@given(
    format=st.sampled_from([*WRITERS, "delta"]),
    is_partitioned=st.booleans(),
    file_rows=st.sampled_from([5, 10, 20]),
    group_rows=st.integers(1, 20),
    columns=st.permutations(ROWS.columns).flatmap(lambda names: st.integers(1, 4).map(lambda n: names[:n])),
    limits=st.lists(st.tuples(st.integers(1, 70), st.sampled_from([0, 300, 10**9])), min_size=2, max_size=2),
    idle_bytes=st.sampled_from([5000, 10**8]),
)
def test_a_source_gives_the_same_rows_under_any_limit(
    format, is_partitioned, file_rows, group_rows, columns, limits, idle_bytes, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("table")
    for number, rows in enumerate(ROWS.iter_slices(file_rows)):
        if format == "delta":
            deltalake.write_deltalake(folder, rows, mode="append", partition_by=["key"] * is_partitioned)
        elif is_partitioned:
            write(rows.drop("key"), folder / f"key={rows['key'][0]}" / f"{number:02}.{format}", group_rows)
        else:
            write(rows, folder / f"{number:02}.{format}", group_rows)
    whole = rows_of(folder)
    # A lake table has no order of its own, and two digits in a CSV cell are a number.
    expected = ROWS.cast({"key": pl.Int64}) if format == "csv" and not is_partitioned else ROWS
    assert_frame_equal(whole, expected, check_row_order=format != "delta", check_column_order=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spooling, "_IDLE_BYTES", idle_bytes)
        patch.setattr(delta, "_ENGINE_BYTES", -(10**6))
        for part_rows, memory in limits:
            found = rows_in_parts(folder, tmp_path_factory.mktemp("scratch"), columns, part_rows, memory)
            assert_frame_equal(found, whole.select(columns))


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("part_rows", [7, 100])
def test_a_column_that_later_files_add_or_that_is_null_is_missing_there(format, part_rows, tmp_path):
    rows = ROWS.drop("key")
    pieces = [rows[:20].drop("x").with_columns(word=None), rows[20:40], rows[40:].with_columns(x=None)]
    for number, piece in enumerate(pieces):
        write(piece, tmp_path / "t" / f"{number}.{format}")
    expected = pl.concat(pieces, how="diagonal_relaxed")
    assert_frame_equal(rows_of(tmp_path / "t"), expected)
    assert_frame_equal(rows_in_parts(tmp_path / "t", tmp_path, part_rows=part_rows), expected)
    assert_frame_equal(rows_in_parts(tmp_path / "t", tmp_path, ["n"], part_rows), rows.select("n"))


@pytest.mark.parametrize("format", WRITERS)
def test_a_renamed_column_is_an_error_only_if_it_is_used(format, tmp_path):
    write(ROWS[:30], tmp_path / f"0.{format}")
    write(ROWS[30:].rename({"x": "X"}), tmp_path / f"1.{format}")
    with pytest.raises(pltree.SchemaError, match=r"'x' is in .*0\.\w+ but not in .*1\."):
        pltree.CART().fit(tmp_path, "word")
    assert pltree.CART(max_depth=1).fit(tmp_path, "word", features=["n"]).nodes["n_rows"][0].as_py() == 60


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("pattern", ["*/*/*.parquet", "*/*", "year=2024/*"])
def test_a_glob_that_a_shell_expanded_gives_the_folders_result(pattern, tmp_path, monkeypatch, capsys):
    for (key,), rows in ROWS.group_by("key"):
        write(rows.drop("key"), tmp_path / "seed=1" / "events" / "year=2024" / f"key={key}" / "0.parquet")
    monkeypatch.chdir(tmp_path / "seed=1")
    names = sorted(
        str(path.relative_to(tmp_path / "seed=1")) for path in tmp_path.glob(f"*/events/{pattern}")
    )
    assert_frame_equal(rows_of(names), rows_of("events"))
    assert cli.main(["fit", *names, "--target", "word", "-a", "cart", "--max-depth", "2"]) == 0
    assert capsys.readouterr().out == f"{pltree.CART(max_depth=2).fit('events', 'word')}\n"


def test_files_from_unlike_folders_have_no_keys(tmp_path):
    paths = [write(ROWS, tmp_path / "run=1" / "a.parquet"), write(ROWS, tmp_path / "b.parquet")]
    assert_frame_equal(rows_of(paths), pl.concat([ROWS, ROWS]))


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_files_of_failed_and_overwritten_databricks_jobs_are_left_out(pattern, tmp_path):
    def job(number, rows, removed=(), commits=True):
        name = write(rows, tmp_path / f"part-00000-tid-{number}-5f3a-1-1-c000.snappy.parquet").name
        (tmp_path / f"_started_{number}").touch()
        if commits:
            (tmp_path / f"_committed_{number}").write_text(json.dumps({"added": [name], "removed": removed}))
        return name

    job(1, ROWS[:5], commits=False)
    with pytest.raises(pltree.DataError, match="_started_ and _committed_"):
        rows_of(tmp_path / pattern)
    job(3, ROWS[:30], removed=[job(2, ROWS)])
    job(4, ROWS[30:50])
    write(ROWS, tmp_path / "part-00000-tid-4-second-attempt.parquet")
    write(ROWS[50:], tmp_path / "written-by-hand.parquet")
    assert_frame_equal(rows_of(tmp_path / pattern), ROWS)
    (tmp_path / "_committed_4").write_text('{"added": ["pa')
    with pytest.raises(pltree.DataError, match="_committed_4"):
        rows_of(tmp_path / pattern)


def test_delta_partition_values_come_from_the_log(tmp_path):
    deltalake.write_deltalake(tmp_path / "t", ROWS, partition_by="key")
    (tmp_path / "t" / "key=00").rename(tmp_path / "t" / "key=99")
    [log] = (tmp_path / "t" / "_delta_log").glob("*.json")
    log.write_text(log.read_text().replace("key=00/", "key=99/"))
    assert_frame_equal(rows_in_parts(tmp_path / "t", tmp_path), ROWS, check_row_order=False)


def test_a_delta_table_with_mapped_and_awkward_names_is_read(tmp_path):
    names = {"n": "Swapped", "x": 'a "b".c; --', "word": "*", "key": "select"}
    types = {"n": "long", "x": "double", "word": "string", "key": "string"}
    fields = [
        {"name": names[stored], "type": types[stored], "nullable": True}
        | {"metadata": {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": stored}}
        for number, stored in enumerate(names, 1)
    ]
    table = {"id": "1", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    table["schemaString"] = json.dumps({"type": "struct", "fields": fields})
    table["configuration"] = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"}
    size = write(ROWS, tmp_path / "t" / "0.parquet").stat().st_size
    file = {
        "path": "0.parquet",
        "size": size,
        "partitionValues": {},
        "modificationTime": 0,
        "dataChange": True,
    }
    actions = [
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": table},
        {"add": file},
    ]
    (tmp_path / "t" / "_delta_log").mkdir()
    (tmp_path / "t" / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert_frame_equal(rows_in_parts(tmp_path / "t", tmp_path), ROWS.rename(names))


@pytest.mark.filterwarnings("ignore::polars.exceptions.PerformanceWarning")  # It advises a plugin.
def test_an_iceberg_plan_is_run_as_it_is_or_refused(tmp_path, monkeypatch):
    rows = pl.select(a=pl.int_range(50_000), b=-pl.int_range(50_000))
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=str(tmp_path))
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", rows.to_arrow().schema)
    table.append(rows.to_arrow())
    for old, new in ("a", "c"), ("b", "a"), ("c", "b"):
        table.update_schema().rename_column(old, new).commit()
    catalog.close()
    monkeypatch.setattr(spooling, "_IDLE_BYTES", 2_000_000)
    assert_frame_equal(
        rows_in_parts(pl.scan_iceberg(table), tmp_path, part_rows=30_000), rows.rename({"a": "b", "b": "a"})
    )
    monkeypatch.setattr(spooling, "_IDLE_BYTES", 1_000_000)
    with pytest.raises(pltree.LimitError, match="raise the limit by"):
        rows_in_parts(pl.scan_iceberg(table), tmp_path)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["0.5", "1"], [0.5, 1.0]),
        (["1", "1.0"], None),
        (["1.1", "1.10"], None),
        (["01-02-03", "1-2-3"], None),
    ],
)
def test_no_two_partition_keys_are_merged(keys, expected, tmp_path):
    for key in keys:
        write(ROWS[:1], tmp_path / f"z={key}" / "0.parquet")
    assert rows_of(tmp_path)["z"].to_list() == (expected or keys)


def test_a_key_that_only_later_files_store_comes_from_the_folder(tmp_path):
    write(ROWS[:1], tmp_path / "z=1" / "0.parquet")
    write(ROWS[:1].with_columns(z=pl.lit(2, pl.Int64)), tmp_path / "z=2" / "0.parquet")
    assert rows_of(tmp_path)["z"].to_list() == [1, 2]


def test_a_link_into_a_delta_table_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path / "t", ROWS, partition_by="key")
    (tmp_path / "link").symlink_to(tmp_path / "t" / "key=00")
    with pytest.raises(pltree.DataError, match="deleted rows"):
        rows_of(tmp_path / "link")
