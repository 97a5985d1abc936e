"""Files as real writers leave them. Each gives the clean table's tree, or a message with the remedy."""

import bz2
import datetime as dt
import gzip
import re
from decimal import Decimal

import dask.dataframe as dd
import deltalake
import duckdb
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from pyiceberg.catalog.sql import SqlCatalog

import pltree
from pltree import cli
from pltree.io import ipc, parquet
from pltree.io.opening import open_source
from tests.support.all_learners import LEARNERS, nodes_of, predictions
from tests.support.datasets import DATA

CLEAN = pl.read_parquet(DATA / "penguins.parquet").select("species", "island", "bill_length_mm", "sex")
LEARNER = pltree.CART(max_depth=2)
TREE = LEARNER.fit(CLEAN, "species")


def assert_clean(data, **options):
    tree = LEARNER.fit(data, "species", **options)
    assert (str(tree), sorted(tree.features)) == (str(TREE), sorted(TREE.features))


@pytest.fixture
def delta(tmp_path):
    wrong = CLEAN.with_columns(species=pl.lit("deleted"))
    deltalake.write_deltalake(tmp_path / "t", wrong.head(99), partition_by="island")
    deltalake.write_deltalake(tmp_path / "t", pl.concat([wrong, CLEAN]), mode="overwrite")
    deltalake.DeltaTable(tmp_path / "t").delete("species = 'deleted'")
    return tmp_path / "t"


def test_a_delta_table_gives_its_live_rows(delta, capsys):
    assert_clean(delta)
    assert TREE.evaluate(str(delta)).n_rows == CLEAN.height
    assert cli.main(["fit", str(delta), "--target", "species", "-a", "cart", "--max-depth", "2"]) == 0
    assert capsys.readouterr().out == f"{TREE}\n"


@pytest.mark.parametrize("path", ["t/*/*.parquet", "t/island=Dream", ".", "*"])
def test_the_files_of_a_delta_table_are_refused(path, delta):
    with pytest.raises(pltree.DataError, match=f"table {re.escape(str(delta))} may hold deleted rows"):
        LEARNER.fit(delta.parent / path, "species")


def test_so_are_files_that_a_shell_has_listed_but_not_one_file(delta):
    files = sorted(delta.glob("*/*.parquet"))
    with pytest.raises(pltree.DataError, match=r"deleted rows.*scan_delta"):
        TREE.evaluate(files)
    assert LEARNER.fit(files[0], "species").features == ["bill_length_mm", "sex"]


def test_a_path_that_only_passes_through_a_table_is_read(delta):
    CLEAN.write_parquet(delta.parent / "beside.parquet")
    assert_clean(delta / ".." / "*.parquet")


def test_a_subfolder_of_a_hudi_table_is_refused(tmp_path):
    for folder in ".hoodie", "2024":
        (tmp_path / folder).mkdir()
    (tmp_path / ".hoodie" / "hoodie.properties").touch()
    CLEAN.write_parquet(tmp_path / "2024" / "rows.parquet")
    with pytest.raises(pltree.DataError, match=f"Hudi table {re.escape(str(tmp_path))} may"):
        LEARNER.fit(tmp_path / "2024", "species")


@pytest.mark.filterwarnings("ignore::polars.exceptions.PerformanceWarning")  # It advises a plugin.
def test_an_iceberg_table_is_refused_with_a_remedy_that_works(tmp_path):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=tmp_path.as_uri())
    catalog.create_namespace("birds")
    table = catalog.create_table("birds.t", CLEAN.to_arrow().schema)
    table.append(CLEAN.head(9).to_arrow())
    table.overwrite(CLEAN.to_arrow())
    catalog.close()
    with pytest.raises(pltree.DataError, match=r"pl\.scan_iceberg"):
        LEARNER.fit(tmp_path / "birds" / "t", "species")
    with pytest.raises(pltree.DataError, match=r"birds.t may hold.*pl\.scan_iceberg"):
        LEARNER.fit(tmp_path / "birds" / "t" / "data", "species")
    assert_clean(pl.scan_iceberg(table))


@pytest.mark.parametrize("index", ["__null_dask_index__", "__index_level_0__"])
def test_a_stored_index_is_no_feature_unless_named(index, tmp_path, capsys):
    frame = CLEAN.to_pandas().set_axis([n * n for n in range(CLEAN.height)])
    if "dask" in index:
        dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path)
    else:
        frame.to_parquet(tmp_path / "t.parquet")
    for data in tmp_path, pl.scan_parquet(tmp_path), pq.read_table(tmp_path):
        assert_clean(data)
    assert_clean(tmp_path, features=cs.numeric() | cs.string())
    for named in [index], cs.by_name(index):
        assert LEARNER.fit(tmp_path, "species", features=named).features == [index]
    assert cli.main(["score-features", str(tmp_path), "-t", "species", "--exclude", "sex"]) == 0
    assert index not in capsys.readouterr().out


@pytest.mark.parametrize("large_group", [0, 2**23])
def test_int96_times_keep_the_year_9999(large_group, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_LARGE_GROUP_VALUES", large_group)
    years = [1500, 2020, 2500, 9999]
    rows = pl.DataFrame({"end": [dt.datetime(year, 12, 31) for year in years], "y": list("abcd")})
    path = tmp_path / "spark.parquet"
    pq.write_table(rows.to_arrow(), path, use_deprecated_int96_timestamps=True, store_schema=False)
    tree = pltree.CART().fit(path, "y")
    assert tree.nodes == pltree.CART().fit(rows, "y").nodes
    assert tree.evaluate(path).accuracy == 1


@pytest.mark.parametrize(
    "value", ["'{}'::json", "uuid()", "'a'::enum('a', 'b')", "map {'a': 1}", "[{'a': 1}]"]
)
def test_a_streamed_column_is_what_polars_reads(value, tmp_path):
    duckdb.sql(f"select {value} as x").write_parquet(str(path := tmp_path / "t.parquet"))
    assert_frame_equal(pl.concat(open_source(path).batches(["x"])), pl.read_parquet(path))


def test_a_folder_loses_no_file(tmp_path):
    for folder in "csv", "hive":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "README").write_text("Penguins")
        (tmp_path / folder / "metadata.json").write_text("{}")
    CLEAN[:100].write_csv(tmp_path / "csv" / "part-0.csv")
    (tmp_path / "csv" / "part-1.csv.gz").write_bytes(gzip.compress(CLEAN[100:].write_csv().encode()))
    CLEAN[:100].write_parquet(tmp_path / "hive" / "000000_0")
    CLEAN[100:].write_parquet(tmp_path / "hive" / "000001_0.parquet")
    assert_clean(tmp_path / "csv")
    assert_clean(tmp_path / "hive")


@pytest.mark.parametrize("name", ["000001_0", "part-1.orc", "b.csv.zip", "a.csv.gz"])
def test_a_file_that_may_hold_rows_is_named(name, tmp_path):
    CLEAN.write_csv(tmp_path / "a.csv")
    (tmp_path / name).write_text("Adelie\x01Dream")
    with pytest.raises(pltree.DataError, match=f"{name}.*glob"):
        LEARNER.fit(tmp_path, "species")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.data", CLEAN.write_csv),
        ("t.dat", lambda path: CLEAN.write_csv(path, separator="\t")),
        ("t.dat", CLEAN.write_parquet),
        ("t.csv.gz", lambda path: CLEAN.to_pandas().to_csv(path, index=False)),
        ("t.data.bz2", lambda path: path.write_bytes(bz2.compress(CLEAN.write_csv().encode()))),
        ("t.csv.zst", lambda path: duckdb.from_arrow(CLEAN.to_arrow()).write_csv(str(path))),
        ("t.parquet.gzip", lambda path: CLEAN.to_pandas().to_parquet(path, compression="gzip")),
        ("t.arrow", CLEAN.write_ipc_stream),
        ("t.arrows", lambda path: CLEAN.write_ipc_stream(path, compression="zstd")),
    ],
)
def test_a_named_file_is_read_by_what_it_holds(name, write, tmp_path):
    write(tmp_path / name)
    assert_clean(tmp_path / name)


def test_arff_and_a_cut_archive_are_explained(tmp_path):
    (tmp_path / "t.arff").write_text("@relation t")
    with pytest.raises(pltree.DataError, match=r"ARFF\. Convert it to CSV"):
        LEARNER.fit(tmp_path / "t.arff", "species")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.write_csv().encode())[:500])
    with pytest.raises(pltree.DataError, match=r"Cannot read .*t\.csv\.gz"):
        LEARNER.fit(tmp_path / "t.csv.gz", "species")


@pytest.mark.parametrize("kind", ["duckdb", "its parquet", "arrow", "its ipc"])
def test_a_column_that_polars_cannot_read_is_never_touched(kind, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(ipc, "_LARGE_IPC_BYTES", 100)
    if kind in ("duckdb", "its parquet"):
        data = duckdb.from_arrow(CLEAN.to_arrow()).select("interval 1 day as a, *, [interval 2 month] as b")
        data.write_parquet(str(tmp_path / "its parquet"))
    else:
        wide = pa.array([Decimal(1)] * CLEAN.height, pa.decimal256(50, 2))
        data = CLEAN.to_arrow().add_column(0, "a", wide)
        data = data.append_column("b", pa.array([[1]] * CLEAN.height, pa.list_view(pa.int8())))
        with pa.ipc.new_file(tmp_path / "its ipc", data.schema) as writer:
            writer.write(data)
    data = tmp_path / kind if "its" in kind else data
    with pytest.raises(pltree.SchemaError, match=r"'a' has a type that polars cannot read.*--exclude a b"):
        LEARNER.fit(data, "species")
    assert_clean(data, features=cs.exclude("a", "b"))
    assert TREE.evaluate(data).n_rows == CLEAN.height
    assert "panic" not in capfd.readouterr().err


@pytest.mark.parametrize("name", ["CART", "C45", "CHAID", "ID3", "ID5R"])
def test_text_stored_as_bytes_is_labels(name):
    text = CLEAN.select("species", "island")
    stored, learner = text.cast(pl.Binary), LEARNERS[name]
    tree = learner.fit(stored, "species")
    assert tree.nodes == learner.fit(text, "species").nodes
    assert predictions(tree, stored) == predictions(tree, text)
    assert tree.evaluate(stored).accuracy == tree.evaluate(text).accuracy
    splits = [learner.candidate_splits(rows, "species").collect() for rows in (stored, text)]
    assert_frame_equal(*splits)


def test_bytes_that_are_not_text_are_named_together():
    rows = CLEAN.with_columns(photo=pl.lit(b"\xff\xd8"), key=pl.lit(b"\x80"), word=pl.lit(b"a"))
    with pytest.raises(pltree.DataError, match=r"not UTF-8 text in 'photo' and 'key'.*--exclude photo key\)"):
        LEARNER.fit(rows, "species")


@pytest.mark.parametrize("sql_type", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize("name", ["CART", "C45", "CHAID", "ID3"])
def test_infinite_dates_are_the_first_and_the_last(name, sql_type):
    values = "('-infinity', 'a'), ('2020-01-01', 'b'), ('2021-01-01', 'b'), ('infinity', 'c')"
    rows = pl.DataFrame(duckdb.sql(f"select d::{sql_type} as d, y from (values {values}) t(d, y), range(3)"))
    tree = LEARNERS[name].fit(rows, "y")
    assert predictions(tree, rows) == rows["y"].to_list()
    assert nodes_of(tree).height > 3
    assert tree.rules().height >= 3
