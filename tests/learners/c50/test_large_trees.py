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
TOO_LARGE = r"has reached \d+ nodes"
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
    refused = pytest.raises(pltree.LimitError, match="or fewer, with trials")
    with budget("default", tree_bytes=60_000), spy_on(members.Members, "add") as add, refused:
        pltree.C50(trials=100, max_depth=3).fit(WITH_NULLS, "y", **FIT)
    assert add.call_count == 1


def test_a_tree_is_refused_if_it_would_outgrow_the_limit():
    with budget("default", tree_bytes=5_000), pytest.raises(pltree.LimitError, match=TOO_LARGE):
        pltree.C50().fit(WITH_NULLS, "y", **FIT)


def test_rules_need_more_room_than_their_tree():
    stripes = pl.DataFrame({"x": [x / 2 for x in range(400)], "y": [x // 40 % 2 == 0 for x in range(400)]})
    with budget("default", tree_bytes=40_000):
        assert pltree.C50().fit(stripes, "y").n_leaves == 10
        with pytest.raises(pltree.LimitError, match=TOO_LARGE):
            pltree.C50(rules=True).fit(stripes, "y")
