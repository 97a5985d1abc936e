"""A forest whose members are packed, and walked, saved and loaded in groups, is the same forest."""

import pickle
from contextlib import ExitStack, contextmanager
from unittest import mock

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import pltree
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table

TABLE = mixed_table(150)
FITS = {
    "y": pltree.RandomForest(n_estimators=7, max_depth=5),
    "score": pltree.RandomForestRegressor(n_estimators=7, max_depth=5),
}


@contextmanager
def as_if_large(nodes_together):
    with ExitStack() as patches:
        patches.enter_context(mock.patch("pltree.model.nodes._LEAST_NODES_TO_PACK", 0))
        patches.enter_context(mock.patch("pltree.learners.forest.out_of_bag._MOST_BYTES_TO_WALK", 20_000))
        for module in "base", "ensembles", "routing.routes", "storage.files":
            patches.enter_context(mock.patch(f"pltree.model.{module}.NODES_TOGETHER", nodes_together))
        yield


def fit(target):
    return FITS[target].fit(TABLE, target, features=ORDERED_AND_NOMINAL)


def is_packed(forest):
    return all(isinstance(tree.table, bytes) and "nodes" not in vars(tree) for tree in forest._model.trees)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("nodes_together", [7, 200])
@pytest.mark.parametrize("target", FITS)
def test_a_packed_forest_answers_as_a_plain_one_and_stays_packed(target, nodes_together, tmp_path):
    plain, rows = fit(target), mixed_table(60, seed=1)
    expected = rows.select(plain.predict())
    with as_if_large(nodes_together):
        fitted = fit(target)
        fitted.save(tmp_path / "forest.parquet")
        for forest in fitted, pltree.load(tmp_path / "forest.parquet"), pickle.loads(pickle.dumps(fitted)):
            assert forest.nodes.equals(plain.nodes)
            assert forest.oob_score == pytest.approx(plain.oob_score, rel=1e-12)
            assert_frame_equal(rows.select(forest.predict()), expected, check_exact=True)
            assert (
                list(map(forest.predict_row, rows.iter_rows(named=True))) == expected["prediction"].to_list()
            )
            assert_frame_equal(forest.feature_importance(), plain.feature_importance())
            assert str(forest) == str(plain)
            assert str(forest.members[3]) == str(plain.members[3])
            assert is_packed(forest)
        assert fitted.to_python() == plain.to_python()
        assert fitted.to_sql() == plain.to_sql()


def test_a_fault_in_a_later_group_names_its_member(tmp_path):
    table = fit("y").nodes
    depth = pl.DataFrame(table).select(pl.col("depth") + (pl.col("tree_id") == 5)).to_series()
    edited = table.set_column(table.schema.get_field_index("depth"), "depth", depth.to_arrow())
    pq.write_table(edited, tmp_path / "forest.parquet")
    with (
        as_if_large(100),
        pytest.raises(pltree.ModelFileError, match="in member 5, at node 0, depth is wrong"),
    ):
        pltree.load(tmp_path / "forest.parquet")
