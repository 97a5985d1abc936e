"""Under a user's limit, held-out rows wait on disk and large trees wait packed. No result changes."""

from unittest import mock

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree.io.spooling import spool
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

TABLE, LATER = mixed_table(300), mixed_table(200, seed=1)
ROLES = {"features": ORDERED_AND_NOMINAL}


def stream(table):
    return table.to_arrow().to_reader(max_chunksize=70)


@pytest.mark.parametrize("target", ["y", "score"])
def test_validation_rows_from_a_stream_choose_the_same_tree(target, tmp_path):
    expected = pltree.fit(TABLE, target, validation=LATER, weight="w", **ROLES)
    with budget("default", part_rows=60):
        tree = pltree.fit(
            TABLE,
            target,
            validation=stream(LATER),
            weight="w",
            memory_limit="1GB",
            temp_dir=tmp_path,
            **ROLES,
        )
    assert expected.n_leaves > 1
    assert str(tree) == str(expected)
    assert not list(tmp_path.iterdir())


def test_boosting_records_the_same_validation_losses():
    learner = pltree.GradientBoosting(n_estimators=3, max_depth=2)
    expected = learner.fit(TABLE, "grade", validation=LATER, **ROLES)
    model = learner.fit(TABLE, "grade", validation=stream(LATER), memory_limit="1GB", **ROLES)
    assert model._model.validation_losses == pytest.approx(expected._model.validation_losses, rel=1e-12)


@pytest.mark.parametrize("learner", [pltree.CART(max_depth=4), pltree.C45(max_depth=3)])
def test_packed_trees_give_the_same_curve(learner):
    expected = pltree.fit_pruned(learner, TABLE, "grade", folds=2, **ROLES)
    with mock.patch("pltree.model.nodes._LEAST_BYTES_TO_PACK", 0):
        found = pltree.fit_pruned(learner, stream(TABLE), "grade", folds=2, memory_limit="1GB", **ROLES)
    assert_frame_equal(found.table, expected.table)
    assert_same_tree(found.tree, expected.tree)


def test_validation_rows_whose_sums_would_outgrow_the_limit_are_refused():
    with (
        mock.patch("pltree.tuning.held_out._BYTES_PER_END", 10**8),
        pytest.raises(pltree.LimitError, match="too many pairs of a leaf and a class"),
    ):
        pltree.fit(TABLE, "y", validation=LATER, memory_limit="1GB", **ROLES)


def test_rows_of_long_text_are_spooled_in_shorter_parts():
    short, long = (pl.DataFrame({"label": [letter * size] * 30}) for letter, size in [("a", 5), ("b", 48)])
    parts = spool(lambda _: [short, long], ["label"], part_rows=24, memory=10**6, scratch=None)
    assert [part.rows for part in parts] == [24, 6 + 6, 8, 8, 8]  # A long row counts as three.
    assert_frame_equal(pl.concat(part.frame for part in parts), pl.concat([short, long]))


@pytest.mark.parametrize("learner", [pltree.CART(max_depth=5), pltree.C45(max_depth=3)])
def test_conditions_are_the_same_when_written_a_few_nodes_at_a_time(learner):
    expected = learner.fit(TABLE, "grade", **ROLES).nodes["condition"]
    with mock.patch("pltree.model.conditions._NODES_AT_ONCE", 2):
        assert learner.fit(TABLE, "grade", **ROLES).nodes["condition"].to_pylist() == expected.to_pylist()
    assert len(expected) > 6
