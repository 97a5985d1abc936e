"""C4.5's pruning: collapsing splits that do not lower the training error, then judging by estimated errors.

Tests are judged in rounds, each of which takes every test whose children have been judged. A test that gives
way to its heaviest child has that child's subtree judged again.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import polars as pl

from pltree.algorithms.c45.gain_ratio import SLACK
from pltree.algorithms.c45.raising import Flow
from pltree.algorithms.c45.skeleton import Skeleton
from pltree.dataset.load import Training
from pltree.engine.tally import per_node, places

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


def prune(tree: Skeleton, confidence: float, training: Training | None) -> Skeleton:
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
    heavy: pl.Series  # By test, as are the next two: its heaviest child...
    in_heavy: pl.Series  # ...whether it lies in the heaviest child of its judge...
    was_sent: pl.Series  # ...and whether its rows were sent down again.
    leaves: pl.DataFrame
    estimate: pl.Series


class _Pruner:
    """Columns are by test. Each has one more place, `none`, which stands for no test."""

    def __init__(self, tree: Skeleton, confidence: float, training: Training | None) -> None:
        tests = tree.tests
        self.tree, self.none, self.has_raised = tree, tests.height, False
        self.estimate = estimated_errors(_weight, pl.col("errors"), confidence)
        self.test = places(self.none + 1)
        self.parent = tests["parent"].extend_constant(None, 1).fill_null(self.none).rechunk()
        self.branch = tests["branch"].extend_constant(None, 1).rechunk()
        self.home = self.test  # Itself while a test stands. Once pruned, the one whose leaf it has joined.
        self.heir = self.test  # As in Paths.
        self.judge = self.test  # The nearest test at or above this one that waits to be judged...
        self.way = self.branch.clear(self.none + 1)  # ...and the branch of that one which leads here.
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
        leaves = leaves.with_columns(way=self.way[leaves["test"]].fill_null(leaves["branch"]))
        classes, scores = self._scores(leaves)

        test, as_leaf, as_is = scores["owner"], scores["as_leaf"], scores["as_is"]
        trial = self._try_raising(test, scores["way"], leaves)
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
        self.way = self.branch[self.judge].zip_with(moves_up, self.way)
        self.judge = self.parent[self.judge].zip_with(moves_up, self.judge)
        return True

    def result(self) -> Skeleton:
        stands = (self.home == self.test).head(-1)
        tree = self.tree
        if self.start is not None and self.has_raised and stands.any():
            _, counts = self.start.with_heirs(self.heir).tried(self.heir[:1], count_inner=True)
            tests = tree.tests.with_columns(parent=self.parent.head(-1), branch=self.branch.head(-1))
            tree = replace(tree, tests=tests, counts=counts)
        return tree.keeping(stands)

    def _marked(self, tests: pl.Series) -> pl.Series:
        return per_node(self.none, tests, pl.Series([True]), False)

    def _scores(self, leaves: pl.DataFrame) -> list[pl.DataFrame]:
        """The classes at each owner; and its estimates as a leaf and as it is, and its heaviest way."""
        classes = leaves.lazy().group_by("owner", "label").agg(_weight.sum())
        as_leaf = (
            classes.group_by("owner")
            .agg(_weight.sum(), errors=_errors)
            .select("owner", as_leaf=self.estimate)
        )
        is_heaviest = _weight > _weight.max().over("owner") - SLACK
        as_is = (
            self._estimates(leaves, "owner", "way")
            .group_by("owner", "way")
            .agg(_weight.sum(), _estimate.sum())
            .with_columns(way=pl.when(is_heaviest).then("way"))
            .group_by("owner")
            .agg(pl.max("way"), as_is=_estimate.sum())
        )
        return pl.collect_all([classes, as_leaf.join(as_is, on="owner")], engine="in-memory")

    def _estimates(self, leaves: pl.DataFrame, *kept: str) -> pl.LazyFrame:
        each = (
            leaves.lazy().group_by("test", "branch").agg(_weight.sum(), *map(pl.first, kept), errors=_errors)
        )
        return each.with_columns(estimate=self.estimate)

    def _try_raising(self, test: pl.Series, heavy_way: pl.Series, leaves: pl.DataFrame) -> _Trial | None:
        """Send the rows of each test through its heaviest child, where that is not a leaf."""
        if self.flow is None:
            return None
        flow = self.flow.with_heirs(self.heir)
        heavy = per_node(self.none, test, flow.paths.next_test(test, heavy_way), self.none)
        if (heavy == self.none).all():
            return None
        entry = heavy[self.judge]
        in_heavy = (self.way == per_node(self.none, test, heavy_way, None)[self.judge]).fill_null(False)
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
        estimate = per_node(self.none, sums["owner"], sums["estimate"], None)
        return _Trial(flow, heavy, in_heavy, entry != self.none, arrivals, estimate)

    def _make_leaves(self, pruned: pl.Series, classes: pl.DataFrame) -> None:
        classes = classes.filter(pruned[classes["owner"]])
        test = classes.drop_in_place("owner")
        new = pl.DataFrame({"test": self.parent[test], "branch": self.branch[test]}).hstack(classes)
        self.leaves = pl.concat([self.leaves, new], rechunk=True)
        self.home = self.parent[self.judge].zip_with(pruned[self.judge], self.home)
        self.heir = self.heir.set(pruned[self.heir], self.none)

    def _raise(self, replaced: pl.Series, trial: _Trial) -> None:
        is_below = replaced[self.judge]
        self.flow, self.has_raised = trial.flow.keeping(is_below & trial.was_sent, is_below), True
        self.leaves = pl.concat(
            [self.leaves, trial.leaves.filter(is_below[trial.leaves["test"]])], rechunk=True
        )
        old = replaced.arg_true()
        self.parent = self.parent.clone().scatter(trial.heavy[old], self.parent[old])
        self.branch = self.branch.clone().scatter(trial.heavy[old], self.branch[old])
        self.heir = trial.heavy[self.heir].zip_with(replaced[self.heir], self.heir)
        self.home = self.home.set(is_below & ~trial.in_heavy, self.none)
        self.judge = self.home.zip_with(is_below, self.judge)
        self.way = self.way.set(is_below, None)
