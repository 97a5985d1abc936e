"""What keeps a large C5.0 fit within its memory limit changes no model, and what cannot fit is refused."""

from unittest import mock

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree.learners.c45.raising import RoutedRows
from pltree.learners.c50 import members
from pltree.learners.c50.collapsing import CollapsedParts
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

FIT = {"features": ORDERED_AND_NOMINAL}
WITH_NULLS = mixed_table(300, seed=1)
TABLES = {"whole rows": WITH_NULLS.fill_null(strategy="forward").drop_nulls(), "divided rows": WITH_NULLS}


def spy_on(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.mark.parametrize("rows", TABLES)
def test_subtrees_that_are_collapsed_in_groups_give_the_same_tree(rows):
    expected = pltree.C50().fit(TABLES[rows], "y", **FIT)
    with budget("default", list_bytes=40_000), spy_on(CollapsedParts, "graft") as graft:
        assert_same_tree(pltree.C50().fit(TABLES[rows], "y", **FIT), expected)
    assert graft.call_count > 1


@pytest.mark.parametrize("rows", TABLES)
@pytest.mark.parametrize("learner", [pltree.C45(max_depth=4), pltree.C50(max_depth=4)], ids=type)
def test_tests_that_are_pruned_a_few_at_a_time_give_the_same_tree(learner, rows):
    expected = learner.fit(TABLES[rows], "grade", **FIT)
    with budget("default", counts=60), spy_on(RoutedRows, "send_down") as sent:
        assert_same_tree(learner.fit(TABLES[rows], "grade", **FIT), expected)
    assert len(sent.call_args_list[0].args[0].test_batches) > 1


def test_trials_that_wait_on_disk_come_back_whole(tmp_path):
    learner = pltree.C50(trials=3, max_depth=3)
    expected = learner.fit(WITH_NULLS, "y", **FIT)
    with (
        budget("default", row_bytes=0, whole_values=0),
        mock.patch("pltree.model.nodes._LEAST_NODES_TO_PACK", 0),
        mock.patch.object(members, "Store", wraps=members.Store) as store,
    ):
        found = learner.fit(WITH_NULLS, "y", **FIT, memory_limit="1GB", temp_dir=tmp_path)
    assert [call.args[1] is not None for call in store.of.call_args_list] == [True] * 3
    assert not list(tmp_path.iterdir())
    assert_frame_equal(pl.from_arrow(found.table), pl.from_arrow(expected.table), rel_tol=1e-9)
    assert_frame_equal(found.transform(WITH_NULLS), expected.transform(WITH_NULLS), rel_tol=1e-9)


def test_too_many_trials_are_refused_after_the_first():
    with budget("default", tree_bytes=60_000), spy_on(members.Members, "add") as add:
        with pytest.raises(pltree.LimitError, match="or fewer, with trials"):
            pltree.C50(trials=100, max_depth=3).fit(WITH_NULLS, "y", **FIT)
    assert add.call_count == 1


@pytest.mark.parametrize(("options", "room"), [({}, 5_000), ({"rules": True, "max_depth": 3}, 30_000)])
def test_a_tree_or_its_rules_are_refused_if_they_would_outgrow_the_limit(options, room):
    with budget("default", tree_bytes=room), pytest.raises(pltree.LimitError, match=r"has reached \d+ nodes"):
        pltree.C50(**options).fit(WITH_NULLS, "y", **FIT)
