"""Saving, loading and pickling. A saved file may be old, damaged or written by anyone.

`saved/` holds files of format version 1, and `saved/2/` of version 2. In each, `expected.parquet` has rows
with each tree's answers. Every later pltree must give those, so the files are never written again.
"""

import json
import math
import pickle
import warnings
from contextlib import suppress
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import pltree
from tests.support.datasets import DATA

SAVED = Path(__file__).parents[1] / "saved"
NAMES = ["cart", "regressor", "id3", "c45", "chaid"]
ROWS = pl.read_parquet(SAVED / "expected.parquet")


def saved(name):
    return SAVED / f"{name}.parquet"


def answers(tree, rows=ROWS):
    return rows.select(tree.predict(), tree.leaf_id(), *([tree.predict_proba()] if tree.classes else []))


def reloaded(tree, path):
    tree.save(path)
    return pltree.load(path)


def parts(name):
    table = pq.read_table(saved(name))
    return table, json.loads(table.schema.metadata[b"pltree"])


def write(path, table, metadata):
    pq.write_table(table.replace_schema_metadata({"pltree": json.dumps(metadata)}), path)


def with_cell(table, name, row, value):
    values = table[name].to_pylist()
    values[row] = value
    return table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("storage") / "tree.parquet"


@pytest.mark.parametrize("name", NAMES)
def test_files_of_version_1_give_their_answers(name):
    assert_frame_equal(answers(pltree.load(saved(name))), ROWS[name].struct.unnest(), rel_tol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_files_of_version_1_open_whole(name):
    old = pl.read_parquet(saved(name))
    assert_frame_equal(pl.DataFrame(pltree.load(saved(name)).nodes).drop("mean", "proba"), old)


@pytest.mark.parametrize("name", ["chosen", "shrunk_regressor", "balanced"])
def test_files_of_version_2_give_their_answers_and_all_that_they_hold(name):
    tree, rows = pltree.load(saved(f"2/{name}")), pl.read_parquet(saved("2/expected"))
    assert_frame_equal(answers(tree, rows), rows[name].struct.unnest(), rel_tol=1e-12)
    assert json.loads(tree.nodes.schema.metadata[b"pltree"]).items() >= parts(f"2/{name}")[1].items()


@pytest.mark.parametrize(
    ("fields", "proba", "message"),
    [
        ({"kind": "network"}, None, "kind 'network'. Upgrade"),
        ({"strength": -1.0}, None, "strength"),
        ({"class_factors": [1.0]}, None, "class factors"),
        ({"validation": {"loss": "low"}}, None, "metric"),
        ({}, [], "node 1, proba does not add up to 1"),
        ({}, [{"label": "Emperor", "probability": 1.0}], "node 1, proba has an unknown class"),
    ],
    ids=str,
)
def test_a_broken_answer_is_refused(fields, proba, message, path):
    table, metadata = parts("2/chosen")
    write(path, table if proba is None else with_cell(table, "proba", 1, proba), metadata | fields)
    with pytest.raises(pltree.ModelFileError, match=message):
        pltree.load(path)


@pytest.mark.parametrize("name", NAMES)
def test_saving_and_pickling_change_nothing(name, path):
    tree = pltree.load(saved(name))
    for copy in reloaded(tree, path), pickle.loads(pickle.dumps(tree)):
        assert copy.nodes.equals(tree.nodes, check_metadata=True)
        assert (copy.classes, copy.features, copy.target) == (tree.classes, tree.features, tree.target)
        assert_frame_equal(answers(copy), answers(tree))


@pytest.mark.parametrize(
    "dtype",
    [
        *(pl.Boolean, pl.UInt8, pl.Int128, pl.Float32, pl.Decimal(5, 2), pl.String, pl.Date, pl.Time),
        *(pl.Datetime("ns", "Asia/Tokyo"), pl.Duration("ms"), pl.Categorical, pl.Enum(["1", "2", "0"])),
    ],
    ids=str,
)
def test_each_type_of_feature_and_class_comes_back(dtype, path):
    values = pl.Series(
        [0, 1, 1], dtype=pl.String if dtype in (pl.Categorical, pl.Enum) else None, strict=False
    )
    rows = pl.DataFrame({"x": values.cast(dtype), "y": values.cast(dtype)})
    tree = reloaded(pltree.CART().fit(rows, "y"), path)
    assert_frame_equal(rows.select(y=tree.predict()), rows.select("y"))


def test_any_parquet_reader_opens_the_file_and_finds_the_options(path):
    pltree.CART(max_depth=1, criterion="entropy").fit(DATA / "loan.parquet", "approved").save(path)
    with duckdb.connect() as database:
        assert database.read_parquet(str(path)).select("n_rows").fetchall() == [(15,), (9,), (6,)]
    metadata = json.loads(pl.read_parquet_metadata(path)["pltree"])
    assert (metadata["format_version"], metadata["learner"]) == (2, "CART")
    assert metadata["options"].items() >= {"max_depth": 1, "criterion": "entropy"}.items()


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    old = tmp_path / "tree.parquet"
    old.write_bytes(b"old")
    monkeypatch.setattr(pq.ParquetWriter, "write_table", fill_the_disk)
    with pytest.raises(pltree.LimitError, match=r"tree\.parquet.*disk full"):
        pltree.load(saved("id3")).save(old)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {old: b"old"}


@pytest.mark.parametrize("name", [".", "absent/tree.parquet"])
def test_a_place_that_cannot_be_written_is_named(name, tmp_path):
    with pytest.raises(pltree.OptionError, match="Cannot write"):
        pltree.load(saved("id3")).save(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no file"), (".", "no file"), ("loan.csv", "fit a model"), ("loan.parquet", "fit a model")],
)
def test_a_file_that_is_no_tree(name, message):
    with pytest.raises(pltree.ModelFileError, match=message):
        pltree.load(DATA / name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tree\nversion=v4\nnum_class=1\n", "of LightGBM. Convert it with pltree.import_model"),
        (b'{"name": "tree", "version": "v4"}', "of LightGBM. Convert it with pltree.import_model"),
        (b'{"learner":{"attributes":{}}}', "of XGBoost. Convert it with pltree.import_model"),
        (b"{L\0\0\0\0\0\0\0\x07learner{L", "of XGBoost. Convert it with pltree.import_model"),
        (b"CBM1\0\0", "Open it in CatBoost"),
        (pickle.dumps({"a": 1}), "If you trust it, open it with pickle.load"),
        (b"", "empty"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_another_kind_of_model_is_named(content, message, path):
    path.write_bytes(content)
    with pytest.raises(pltree.ModelFileError, match=message):
        pltree.load(path)


def test_the_other_files_of_pltree_are_named(path):
    tree = pltree.load(saved("id3"))
    for write_it, message in [
        (lambda: path.write_bytes(tree.to_onnx(missing="-?-").SerializeToString()), "Run it in onnxruntime"),
        (lambda: pl.DataFrame(tree.nodes).write_parquet(path), "not the metadata"),
        (lambda: path.write_bytes(saved("id5r_state_1").read_bytes()), "pltree.resume"),
    ]:
        write_it()
        with pytest.raises(pltree.ModelFileError, match=message):
            pltree.load(path)


@pytest.mark.parametrize("kind", [pltree.Tree, pltree.RuleSet, pltree.Ensemble])
def test_a_model_is_not_made_by_calling_its_class(kind, path):
    tree = pltree.load(saved("cart"))
    for args, options in ((tree.nodes,), {}), (("tree.parquet",), {}), ((), {}), ((), {"max_depth": 3}):
        with pytest.raises(pltree.OptionError, match=r"\.fit\(data, target\).*pltree\.load"):
            kind(*args, **options)
    pq.write_table(tree.nodes, path)
    assert str(pltree.load(path)) == str(tree)


def test_a_later_format_names_both_versions(path):
    table, metadata = parts("cart")
    write(path, table, metadata | {"format_version": 3})
    with pytest.raises(pltree.ModelFileError, match=r"version 3.*version 2"):
        pltree.load(path)


@pytest.mark.parametrize(
    ("column", "row", "value", "message"),
    [
        ("parent_id", 1, 3, "node 1.*cycle"),
        ("parent_id", 2, 2, "node 2.*cycle"),
        ("depth", 3, 2**40, "node 3, depth"),
        ("feature", 0, "other", "node 0, feature"),
        ("prediction", 4, "other", "node 4, prediction is not a class"),
        ("weight", 0, math.nan, "node 0, weight"),
    ],
)
def test_a_broken_table_names_the_node(column, row, value, message, path):
    table, metadata = parts("cart")
    write(path, with_cell(table, column, row, value), metadata)
    with pytest.raises(pltree.ModelFileError, match=message):
        pltree.load(path)


def assert_refused_or_working(path):
    try:
        tree = pltree.load(path)
    except pltree.ModelFileError as error:
        assert path.name in str(error)
        return
    blank = pl.DataFrame({name: [None] for name in tree.features})
    assert 0 <= answers(tree, blank)["leaf_id"].item() < len(tree.nodes)
    assert len(str(tree).partition("\n\n")[2].splitlines()) == len(tree.nodes)
    assert tree.rules().filter(~pl.col("otherwise")).height == tree.n_leaves
    with suppress(pltree.SchemaError):  # A feature's name or type may be what changed.
        assert answers(tree)["prediction"].null_count() == 0
        assert tree.node_stats(ROWS)["n_rows"][0] == ROWS.height
    uses = tree.to_dict, tree.to_svg, tree.to_html, tree.to_sql, tree.feature_importance, tree.pruning_path
    for use in uses:
        with (
            suppress(pltree.PltreeError),
            warnings.catch_warnings(action="ignore", category=pltree.PltreeWarning),
        ):
            use()


_TEXTS = st.sampled_from(["", "x", "nan", "inf", "-inf", "1e999999999", "1e99", "-0", "1/3", "9" * 40, "\0"])
_ODD_CELLS = {
    pa.int64(): st.integers(-2, 9) | st.sampled_from([2**31, 2**63 - 1, -(2**63)]),
    pa.float64(): st.sampled_from([math.nan, math.inf, -math.inf, -1.0, 0.0, 5e-324, 1.7e308]),
    pa.large_string(): _TEXTS,
    pa.bool_(): st.booleans(),
}
_ODD_FIELDS = _TEXTS | st.sampled_from(
    [
        None,
        True,
        False,
        0,
        -1,
        2**70,
        1.5,
        [],
        {},
        [[]],
        "\ud800",
        "blend",
        "stop",
        "Date",
        "Float64",
        "String",
    ]
)


@given(name=st.sampled_from(NAMES), data=st.data())
def test_changed_cells(name, data, path):
    table, metadata = parts(name)
    column = data.draw(st.sampled_from(table.column_names))
    others = st.sampled_from([None, *table[column].to_pylist()])
    for row in data.draw(st.lists(st.integers(0, len(table) - 1), min_size=1, max_size=2)):
        value = data.draw(_ODD_CELLS.get(table[column].type, others) | others)
        table = with_cell(table, column, row, value)
    write(path, table, metadata)
    assert_refused_or_working(path)


@given(name=st.sampled_from(NAMES), data=st.data())
def test_lost_repeated_and_retyped_rows_and_columns(name, data, path):
    table, metadata = parts(name)
    row, column = data.draw(st.integers(0, len(table))), data.draw(st.integers(0, table.num_columns - 1))
    other = table.column(data.draw(st.integers(0, table.num_columns - 1)))
    changes = [
        table[:row],
        table[row:],
        pa.concat_tables([table, table[row:]]),
        table.remove_column(column),
        table.set_column(column, table.column_names[column], other),
        table.append_column(data.draw(st.sampled_from(["depth", "node", "share", "tested", "*"])), other),
    ]
    write(path, changes[data.draw(st.integers(0, len(changes) - 1))], metadata)
    assert_refused_or_working(path)


@given(name=st.sampled_from(NAMES), data=st.data())
def test_changed_metadata(name, data, path):
    table, metadata = parts(name)

    def places(holder):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                yield from places(holder[key])

    holder, key = data.draw(st.sampled_from(list(places(metadata))))
    holder[key] = data.draw(_ODD_FIELDS)
    if data.draw(st.integers(0, 5)) == 5:
        del holder[key]
    write(path, table, metadata)
    assert_refused_or_working(path)


@given(name=st.sampled_from(NAMES), random=st.randoms(use_true_random=True))
def test_changed_bytes(name, random, path):
    content = saved(name).read_bytes()
    start = random.randrange(len(content))
    end = start + random.choice([1, 1, 1, 4, len(content)])
    path.write_bytes(content[:start] + random.randbytes(random.choice([0, 1, 1, 1, 4])) + content[end:])
    assert_refused_or_working(path)
