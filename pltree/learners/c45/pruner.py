"""Pruning by estimated errors, with subtree raising, as C4.5 and C5.0 both do it.

Tests are judged in rounds, each of which takes every test whose children have been judged. A test that gives
way to its heaviest child has that child's subtree judged again.
"""

import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.learners.c45.raising import RoutedRows
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import SLACK
from pltree.runtime.kernels import flags, positions, scattered

_FOR_THE_SMALLER = 0.1 + SLACK  # The smaller of two trees wins unless it is worse by this many errors.

_weight, _estimate = pl.col("weight"), pl.col("estimate")


@dataclass(frozen=True)
class RaisingTrial:
    """What subtree raising would give at each test that is being judged."""

    rows: RoutedRows
    heavy: pl.Series  # For each test, its heaviest child.
    in_heavy: pl.Series  # For each test, whether it lies in the heaviest child of its judge.
    was_sent: pl.Series  # For each test, whether its rows were sent down again.
    leaves: pl.DataFrame  # The weight of each class at each leaf that the rows then reach.
    estimate: pl.Series  # For each test, the estimated errors of those leaves.


class Pruner(ABC):
    """The state of pruning. Each column has a place for each test, and a last place, `none`, for no test."""

    grew_from_all_rows = True  # In C5.0, some rows may take part only in pruning.

    def __init__(self, tree: Skeleton, training: Dataset | None) -> None:
        tests = tree.tests
        self.tree, self.none, self.has_raised = tree, tests.height, False
        self.test = positions(self.none + 1)
        self.parent = tests["parent"].extend_constant(None, 1).fill_null(self.none).rechunk()
        self.branch = tests["branch"].extend_constant(None, 1).rechunk()
        # A test is its own `home` until it is pruned. Then that is the test that has the resulting leaf.
        self.home = self.test
        self.standing = self.test  # This is the test that now stands in each one's place, or `none`.
        # A test's `judge` is the nearest test at or above it that has yet to be judged. `towards` is the
        # judge's branch that leads to it, or null if it is its own judge.
        self.judge = self.test
        self.towards = self.branch.clear(self.none + 1)
        self.is_held = self.test < 0  # This marks the tests that `hold_back` has put off.
        self._most_counts = sys.maxsize if training is None else training.budget.counts // 3
        self.start = self.rows = None if training is None else RoutedRows.of(training, tree)
        if self.start is None or (self.grew_from_all_rows and not self.start.divides):
            # The tree's own counts will do. To count its many leaves again would take much memory.
            rows = None if self.start is None else self.start.sent_whole(self.test * 0)
            leaves = tree.counts.join(
                tests.slice(1).select("branch", test="parent"), on=["test", "branch"], how="anti"
            )
        else:
            rows, leaves = self.start.send_down(self.test * 0)
        self.rows = None if rows is None else rows.settle(self.test >= 0, self.test >= 0)
        self.leaves = leaves.select("test", "branch", "label", "weight")

    @abstractmethod
    def estimate_leaves(self, counts: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
        """Give the `estimate` of the errors that each group of class counts would make as one leaf."""

    @abstractmethod
    def branches_to_raise(self, leaves: pl.DataFrame) -> pl.LazyFrame:
        """For each `owner` of these leaves, find any branch `towards` a child to try in its place."""

    def estimate_subtrees(self, leaves: pl.LazyFrame) -> pl.LazyFrame:
        """Give the `estimate` of the errors of each `owner`, which is the sum over its leaves."""
        return self.estimate_leaves(leaves, "owner", "test", "branch").group_by("owner").agg(_estimate.sum())

    def hold_back(self, to_raise: pl.DataFrame, raising: RaisingTrial) -> pl.Series:
        """Return the tests of `to_raise` that wait because C5.0 will regrow them. In C4.5 none waits."""
        return to_raise["owner"].clear()

    def judge_all(self) -> None:
        while self._judge_ready_tests():
            pass

    def result(self, *, recount: bool = False) -> Skeleton:
        """Return the pruned tree. Its rows are counted again if a subtree was raised, or with `recount`."""
        stands = (self.home == self.test).head(-1)
        if self.start is None or not (self.has_raised or recount) or not stands.any():
            return self.tree.keep_tests(stands)
        _, counts = self.start.with_standing(self.standing).send_down(self.standing[:1], count_inner=True)
        tests = self.tree.tests.with_columns(parent=self.parent.head(-1), branch=self.branch.head(-1))
        tree = replace(self.tree, tests=tests, counts=counts).keep_tests(stands)
        return tree if self.start.divides else tree.with_inner_counts()

    def _judge_ready_tests(self) -> bool:
        """Prune, raise or keep each test whose children have been judged. Return whether there was any."""
        waits = (self.judge == self.test) & (self.test != self.none)
        is_ready = waits & ~self._mask_of(self.parent.filter(waits)) & ~self.is_held
        if not is_ready.any():
            return False
        owner = self.judge[self.leaves["test"]]
        if (is_judged := is_ready[owner]).sum() > self._most_counts:
            # The later tests wait for another round, so that the tables of this one fit in memory.
            is_ready &= self.test <= owner.filter(is_judged).sort()[self._most_counts]
            is_judged = is_ready[owner]
        leaves = self.leaves.with_columns(owner=owner).filter(is_judged)
        leaves = leaves.with_columns(towards=self.towards[leaves["test"]].fill_null(leaves["branch"]))
        classes, scores = self._scores(leaves)

        test, as_leaf, as_is = scores["owner"], scores["as_leaf"], scores["as_is"]
        raising = self._try_raising(scores.drop_nulls("towards"), leaves)
        as_raised = as_leaf + math.inf if raising is None else raising.estimate[test].fill_null(math.inf)
        is_pruned = (as_leaf < as_is + _FOR_THE_SMALLER) & (as_leaf < as_raised + _FOR_THE_SMALLER)
        is_raised = ~is_pruned & (as_raised < as_is + _FOR_THE_SMALLER)
        if raising is not None and is_raised.any():
            self.is_held |= self._mask_of(self.hold_back(scores.filter(is_raised), raising))
            is_raised &= ~self.is_held[test]

        pruned, replaced = self._mask_of(test.filter(is_pruned)), self._mask_of(test.filter(is_raised))
        self.leaves = self.leaves.filter(~(pruned | replaced)[owner])
        self._make_leaves(pruned, classes)
        if raising is not None and is_raised.any():
            self._raise(replaced, raising)
        self._pass_up(is_ready & ~replaced & ~self.is_held)
        return True

    def _pass_up(self, is_done: pl.Series) -> None:
        """These tests have been judged, so their parents become the judges of all below them."""
        moves_up = is_done[self.judge]
        self.towards = self.branch[self.judge].zip_with(moves_up, self.towards)
        self.judge = self.parent[self.judge].zip_with(moves_up, self.judge)

    def _mask_of(self, tests: pl.Series) -> pl.Series:
        return flags(self.none + 1, tests)

    def _scores(self, leaves: pl.DataFrame) -> list[pl.DataFrame]:
        """Return two tables by owner: its class weights, and its estimates with its heaviest branch."""
        classes = leaves.lazy().group_by("owner", "label").agg(_weight.sum())
        scores = (
            self.estimate_leaves(classes, "owner")
            .select("owner", as_leaf=_estimate)
            .join(self.estimate_subtrees(leaves.lazy()).select("owner", as_is=_estimate), on="owner")
            .join(self.branches_to_raise(leaves), on="owner", how="left")
        )
        return pl.collect_all([classes, scores], engine="in-memory")

    def _try_raising(self, chosen: pl.DataFrame, leaves: pl.DataFrame) -> RaisingTrial | None:
        """Send the rows of each `owner` through the child that it has chosen, where that is not a leaf."""
        test, heavy_branch = chosen["owner"], chosen["towards"]
        if self.rows is None or chosen.is_empty():
            return None
        rows = self.rows.with_standing(self.standing)
        heavy = scattered(self.none + 1, test, rows.routes.next_test(test, heavy_branch), self.none)
        if (heavy == self.none).all():
            return None
        entry = heavy[self.judge]
        towards_heavy = scattered(self.none + 1, test, heavy_branch, None)[self.judge]
        in_heavy = (self.towards == towards_heavy).fill_null(False)
        if not rows.divides:  # With no shares to change, the child's own rows stay where they are.
            entry = entry.set(in_heavy, self.none)
        rows, arrivals = rows.send_down(entry)
        arrivals = arrivals.select(self.leaves.columns)
        if not rows.divides:
            both = pl.concat([arrivals, leaves.filter(in_heavy[leaves["test"]]).select(arrivals.columns)])
            arrivals = both.group_by("test", "branch", "label").sum()
        owned = arrivals.with_columns(owner=self.judge[arrivals["test"]])
        sums = self.estimate_subtrees(owned.lazy()).collect(engine="in-memory")
        estimate = scattered(self.none + 1, sums["owner"], sums["estimate"], None)
        return RaisingTrial(rows, heavy, in_heavy, entry != self.none, arrivals, estimate)

    def _make_leaves(self, pruned: pl.Series, classes: pl.DataFrame) -> None:
        classes = classes.filter(pruned[classes["owner"]])
        test = classes.drop_in_place("owner")
        new = pl.DataFrame({"test": self.parent[test], "branch": self.branch[test]}).hstack(classes)
        self.leaves = pl.concat([self.leaves, new], rechunk=True)
        self.home = self.parent[self.judge].zip_with(pruned[self.judge], self.home)
        self.standing = self.standing.set(pruned[self.standing], self.none)

    def _raise(self, replaced: pl.Series, raising: RaisingTrial) -> None:
        is_below = replaced[self.judge]
        self.rows, self.has_raised = raising.rows.settle(is_below & raising.was_sent, is_below), True
        self.leaves = pl.concat(
            [self.leaves, raising.leaves.filter(is_below[raising.leaves["test"]])], rechunk=True
        )
        self._replace(replaced, raising.heavy)
        self.home = self.home.set(is_below & ~raising.in_heavy, self.none)
        self.judge = self.home.zip_with(is_below, self.judge)
        self.towards = self.towards.set(is_below, None)

    def _replace(self, replaced: pl.Series, heavy: pl.Series) -> None:
        """Put the `heavy` child of each of these tests in its place."""
        old = replaced.arg_true()
        self.parent = self.parent.clone().scatter(heavy[old], self.parent[old])
        self.branch = self.branch.clone().scatter(heavy[old], self.branch[old])
        self.standing = heavy[self.standing].zip_with(replaced[self.standing], self.standing)
