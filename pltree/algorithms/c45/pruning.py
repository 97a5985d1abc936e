"""C4.5's pruning: collapsing splits that do not lower the training error, then judging by estimated errors.

Tests are judged in rounds, each of which takes every test whose children have been judged. A test that gives
way to its heaviest child has that child's subtree judged again.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import polars as pl

from pltree.algorithms.c45.raising import Flow
from pltree.algorithms.c45.skeleton import Skeleton
from pltree.algorithms.c45.splitter import SLACK
from pltree.dataset.dataset import Dataset
from pltree.runtime.kernels import positions, scattered

_ERRORS_WORTH_A_SPLIT = 1e-3
_FOR_THE_SMALLER = 0.1 + SLACK  # The smaller of two trees wins unless it is worse by this many errors.

_weight, _estimate = pl.col("weight"), pl.col("estimate")
_errors = _weight.sum() - _weight.max()


def estimated_errors(weight: pl.Expr, errors: pl.Expr, confidence: float) -> pl.Expr:
    """The upper limit, at this confidence, of the errors of a leaf that made `errors` in `weight` cases."""
    z = -NormalDist().inv_cdf(confidence)

    def limit(wrong: pl.Expr) -> pl.Expr:
        """Wilson's interval, with a correction for continuity."""
        seen = wrong + 0.5
        spread = (seen * (1.0 - seen / weight) + z * z / 4).sqrt()
        upper = (seen + z * z / 2 + z * spread) / (1.0 + z * z / weight)
        return pl.when(seen >= weight).then(pl.max_horizontal(weight, wrong)).otherwise(upper)

    with_none = weight * (1.0 - pl.lit(confidence) ** (1.0 / weight))
    from_one = limit(errors.clip(1.0))
    estimate = with_none + errors.clip(None, 1.0) * (from_one - with_none)
    return pl.when(weight >= SLACK).then(estimate).otherwise(0.0)


def collapse(tree: Skeleton) -> Skeleton:
    """Make a leaf of each test whose leaves make no fewer training errors than it would."""
    if tree.tests.is_empty():
        return tree
    branches = tree.counts.lazy().group_by("test", "branch").agg(errors=_errors)
    own = tree.counts.lazy().group_by("test", "label").agg(_weight.sum()).group_by("test").agg(own=_errors)
    saved = (
        own.join(branches.group_by("test").agg(pl.sum("errors")), on="test")
        .sort("test")
        .select(pl.col("own") - pl.col("errors"))
        .collect(engine="in-memory")
        .to_series()
        .to_list()
    )
    parents = tree.tests["parent"].to_list()
    for test in range(len(parents) - 1, 0, -1):
        saved[parents[test]] += saved[test]
    is_kept = [saved[0] > _ERRORS_WORTH_A_SPLIT]
    for test in range(1, len(parents)):
        is_kept.append(is_kept[parents[test]] and saved[test] > _ERRORS_WORTH_A_SPLIT)
    return tree.keeping(pl.Series(is_kept))


def prune(tree: Skeleton, confidence: float, training: Dataset | None) -> Skeleton:
    """Subtrees are raised only if given the `training` rows."""
    if tree.tests.is_empty():
        return tree
    pruner = _Pruner(tree, confidence, training)
    while pruner.judge_ready_tests():
        pass
    return pruner.result()


@dataclass(frozen=True)
class _Trial:
    """What raising would give at each test that is being judged."""

    flow: Flow
    heavy: pl.Series  # For each test, its heaviest child.
    in_heavy: pl.Series  # For each test, whether it lies in the heaviest child of its judge.
    was_sent: pl.Series  # For each test, whether its rows were sent down again.
    leaves: pl.DataFrame  # The weight of each class at each leaf that the rows then reach.
    estimate: pl.Series  # For each test, the estimated errors of those leaves.


class _Pruner:
    """Columns are by test. Each has one more place, `none`, which stands for no test."""

    def __init__(self, tree: Skeleton, confidence: float, training: Dataset | None) -> None:
        tests = tree.tests
        self.tree, self.none, self.has_raised = tree, tests.height, False
        self.estimate = estimated_errors(_weight, pl.col("errors"), confidence)
        self.test = positions(self.none + 1)
        self.parent = tests["parent"].extend_constant(None, 1).fill_null(self.none).rechunk()
        self.branch = tests["branch"].extend_constant(None, 1).rechunk()
        # A test is its own `home` until it is pruned. Then that is the test that has the resulting leaf.
        self.home = self.test
        self.standing = self.test  # As in `Paths`.
        # A test's `judge` is the nearest test at or above it that has yet to be judged. `towards` is the
        # judge's branch that leads to it, or null if it is its own judge.
        self.judge = self.test
        self.towards = self.branch.clear(self.none + 1)
        below = tests.slice(1).select("branch", test="parent")
        self.leaves = tree.counts.join(below, on=["test", "branch"], how="anti").drop("n")
        self.start = self.flow = None
        if training is not None:
            self.start = Flow.of(training, tests)
            everywhere = self.test >= 0
            self.flow = self.start.tried(self.test * 0)[0].keeping(everywhere, everywhere)

    def judge_ready_tests(self) -> bool:
        waits = (self.judge == self.test) & (self.test != self.none)
        if not waits.any():
            return False
        is_ready = waits & ~self._marked(self.parent.filter(waits))
        owner = self.judge[self.leaves["test"]]
        is_judged = is_ready[owner]
        leaves = self.leaves.with_columns(owner=owner).filter(is_judged)
        leaves = leaves.with_columns(towards=self.towards[leaves["test"]].fill_null(leaves["branch"]))
        classes, scores = self._scores(leaves)

        test, as_leaf, as_is = scores["owner"], scores["as_leaf"], scores["as_is"]
        trial = self._try_raising(test, scores["towards"], leaves)
        as_raised = as_leaf + (math.inf if self.flow is None else 0.0)
        if trial is not None:
            as_raised = trial.estimate[test].fill_null(as_leaf)
        is_pruned = (as_leaf < as_is + _FOR_THE_SMALLER) & (as_leaf < as_raised + _FOR_THE_SMALLER)
        is_raised = ~is_pruned & (as_raised < as_is + _FOR_THE_SMALLER)

        pruned, replaced = self._marked(test.filter(is_pruned)), self._marked(test.filter(is_raised))
        self.leaves = self.leaves.filter(~(pruned | replaced)[owner])
        self._make_leaves(pruned, classes)
        if trial is not None and is_raised.any():
            self._raise(replaced, trial)
        moves_up = (is_ready & ~replaced)[self.judge]
        self.towards = self.branch[self.judge].zip_with(moves_up, self.towards)
        self.judge = self.parent[self.judge].zip_with(moves_up, self.judge)
        return True

    def result(self) -> Skeleton:
        stands = (self.home == self.test).head(-1)
        tree = self.tree
        if self.start is not None and self.has_raised and stands.any():
            _, counts = self.start.with_standing(self.standing).tried(self.standing[:1], count_inner=True)
            tests = tree.tests.with_columns(parent=self.parent.head(-1), branch=self.branch.head(-1))
            tree = replace(tree, tests=tests, counts=counts)
        return tree.keeping(stands)

    def _marked(self, tests: pl.Series) -> pl.Series:
        return scattered(self.none + 1, tests, pl.Series([True]), False)

    def _scores(self, leaves: pl.DataFrame) -> list[pl.DataFrame]:
        """The classes at each owner; and its estimates as a leaf and as it is, and its heaviest branch."""
        classes = leaves.lazy().group_by("owner", "label").agg(_weight.sum())
        as_leaf = (
            classes.group_by("owner")
            .agg(_weight.sum(), errors=_errors)
            .select("owner", as_leaf=self.estimate)
        )
        is_heaviest = _weight > _weight.max().over("owner") - SLACK
        as_is = (
            self._estimates(leaves, "owner", "towards")
            .group_by("owner", "towards")
            .agg(_weight.sum(), _estimate.sum())
            .with_columns(towards=pl.when(is_heaviest).then("towards"))
            .group_by("owner")
            .agg(pl.max("towards"), as_is=_estimate.sum())
        )
        return pl.collect_all([classes, as_leaf.join(as_is, on="owner")], engine="in-memory")

    def _estimates(self, leaves: pl.DataFrame, *kept: str) -> pl.LazyFrame:
        each = (
            leaves.lazy().group_by("test", "branch").agg(_weight.sum(), *map(pl.first, kept), errors=_errors)
        )
        return each.with_columns(estimate=self.estimate)

    def _try_raising(self, test: pl.Series, heavy_branch: pl.Series, leaves: pl.DataFrame) -> _Trial | None:
        """Send the rows of each test through its heaviest child, where that is not a leaf."""
        if self.flow is None:
            return None
        flow = self.flow.with_standing(self.standing)
        heavy = scattered(self.none + 1, test, flow.paths.next_test(test, heavy_branch), self.none)
        if (heavy == self.none).all():
            return None
        entry = heavy[self.judge]
        in_heavy = (self.towards == scattered(self.none + 1, test, heavy_branch, None)[self.judge]).fill_null(
            False
        )
        if not flow.divides:  # With no shares to change, the child's own rows stay where they are.
            entry = entry.set(in_heavy, self.none)
        flow, arrivals = flow.tried(entry)
        arrivals = arrivals.select(self.leaves.columns)
        if not flow.divides:
            both = pl.concat([arrivals, leaves.filter(in_heavy[leaves["test"]]).select(arrivals.columns)])
            arrivals = both.group_by("test", "branch", "label").sum()
        sums = (
            self._estimates(arrivals.with_columns(owner=self.judge[arrivals["test"]]), "owner")
            .group_by("owner")
            .agg(_estimate.sum())
            .collect(engine="in-memory")
        )
        estimate = scattered(self.none + 1, sums["owner"], sums["estimate"], None)
        return _Trial(flow, heavy, in_heavy, entry != self.none, arrivals, estimate)

    def _make_leaves(self, pruned: pl.Series, classes: pl.DataFrame) -> None:
        classes = classes.filter(pruned[classes["owner"]])
        test = classes.drop_in_place("owner")
        new = pl.DataFrame({"test": self.parent[test], "branch": self.branch[test]}).hstack(classes)
        self.leaves = pl.concat([self.leaves, new], rechunk=True)
        self.home = self.parent[self.judge].zip_with(pruned[self.judge], self.home)
        self.standing = self.standing.set(pruned[self.standing], self.none)

    def _raise(self, replaced: pl.Series, trial: _Trial) -> None:
        is_below = replaced[self.judge]
        self.flow, self.has_raised = trial.flow.keeping(is_below & trial.was_sent, is_below), True
        self.leaves = pl.concat(
            [self.leaves, trial.leaves.filter(is_below[trial.leaves["test"]])], rechunk=True
        )
        old = replaced.arg_true()
        self.parent = self.parent.clone().scatter(trial.heavy[old], self.parent[old])
        self.branch = self.branch.clone().scatter(trial.heavy[old], self.branch[old])
        self.standing = trial.heavy[self.standing].zip_with(replaced[self.standing], self.standing)
        self.home = self.home.set(is_below & ~trial.in_heavy, self.none)
        self.judge = self.home.zip_with(is_below, self.judge)
        self.towards = self.towards.set(is_below, None)
