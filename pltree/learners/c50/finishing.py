"""The last two steps for a C5.0 tree, which need only its counts: global pruning and tidying."""

import heapq
import math
from collections import defaultdict

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import SLACK
from pltree.learners.c50.pruning import EMPTY, filled_branches, likeliest_labels
from pltree.model.likeliest import Costs, Decision, cheapest
from pltree.runtime.kernels import scattered

_TIE = 1e-9

_weight = pl.col("weight")


def leaves_of(tree: Skeleton) -> pl.DataFrame:
    """The `likeliest_labels` of the leaves that are not empty, by `test` and `branch`."""
    inner = tree.tests.select("branch", test="parent")
    branches = filled_branches(tree)
    return branches.join(inner, on=["test", "branch"], how="anti", maintain_order="left")


def branch_labels(tree: Skeleton, costs: Costs | None) -> pl.DataFrame:
    """The `weight` and `label` of each `branch` of each `test` that is not empty."""
    branches = filled_branches(tree)
    if costs is None or branches.is_empty():
        return branches
    counts = tree.counts.join(branches.select("test", "branch").with_row_index("row"), on=["test", "branch"])
    shares = counts.select("row", class_id="label", share=_weight / _weight.sum().over("row"))
    return branches.with_columns(label=cheapest(Decision(costs=costs).expected_costs(shares)))


def prune_globally(tree: Skeleton, n_rows: int) -> Skeleton:
    """Cut the weakest links, for as long as the errors that this adds stay within one standard error."""
    if tree.tests.is_empty():
        return tree
    parents, leaves = tree.tests["parent"].to_list(), leaves_of(tree)
    own = leaves.group_by("test").agg(pl.sum("errors"), size=pl.len())
    below, size = (
        tree.subtree_sums(scattered(len(parents), own["test"], own[name], 0)) for name in ("errors", "size")
    )
    added = (likeliest_labels(tree.counts, "test")["errors"] - pl.Series(below, dtype=pl.Float64)).to_list()
    budget = math.sqrt(max(0, below[0] * (1 - below[0] / n_rows)))
    links = _WeakestLinks(parents, added, size)
    while budget > 0 and (weakest := links.weakest(budget)):
        if (budget := budget - sum(added[test] for test in weakest)) < -_TIE:
            break
        for test in weakest:
            links.cut(test)
    return tree.cut_back(links.is_cut)


class _WeakestLinks:
    """The state of global pruning: the errors that cutting each test would add, and its number of leaves."""

    def __init__(self, parents: list[int], added: list[float], size: list[float]) -> None:
        self._parents, self._added, self._size, self.is_cut = parents, added, size, [False] * len(parents)
        self._heap = sorted((self._strength(test), test) for test in range(len(parents)))

    def weakest(self, budget: float) -> list[int]:
        """Find the outermost tests within the budget that add the fewest errors for each leaf saved.

        A test beyond the budget is dropped for good: a cut below it lowers its errors and the budget alike.
        """
        tied: set[int] = set()
        least = math.inf
        while self._heap and self._heap[0][0] <= least + _TIE:
            strength, test = heapq.heappop(self._heap)
            if strength == self._strength(test) and self._added[test] <= budget + _TIE and self._stands(test):
                least = min(least, strength)
                tied.add(test)
        return [test for test in tied if tied.isdisjoint(self._above(test))]

    def cut(self, test: int) -> None:
        self.is_cut[test] = True
        for above in self._above(test):
            self._added[above] -= self._added[test]
            self._size[above] -= self._size[test] - 1
            heapq.heappush(self._heap, (self._strength(above), above))

    def _stands(self, test: int) -> bool:
        return not any(self.is_cut[each] for each in (test, *self._above(test)))

    def _strength(self, test: int) -> float:
        return self._added[test] / max(1, self._size[test] - 1)

    def _above(self, test: int) -> list[int]:
        above = []
        while test:
            above.append(test := self._parents[test])
        return above


def tidy(tree: Skeleton, encoding: Encoding, costs: Costs | None) -> Skeleton:
    """List the categories of each last branch that can reach it, and merge sibling leaves of one label.

    After this, `groups` has every category that a row can have at a test, and an empty leaf has no counts.
    """
    if tree.tests.is_empty():
        return tree
    tests, groups = tree.tests, _list_all_groups(tree, encoding)
    labels = {(test, branch): label for test, branch, label, *_ in branch_labels(tree, costs).rows()}
    child = {(parent, branch): test for test, (parent, branch) in enumerate(tests["parent", "branch"].rows())}
    facts, is_kept = tests["parent", "branch", "feature", "label"].rows(), [True] * tests.height
    moves, n_branches = [], tests["n_branches"].to_list()
    for test in sorted(groups, reverse=True):
        parent, own_branch, feature, label_if_empty = facts[test]
        merges_leaves, places = len(encoding.features[feature].values) > 2, dict[object, int]()
        for branch in (branch for branch, codes in enumerate(groups[test]) if codes):
            is_merged = merges_leaves and (test, branch) not in child
            kind = labels.get((test, branch), label_if_empty) if is_merged else ("alone", branch)
            moves.append((test, branch, places.setdefault(kind, len(places))))
        n_branches[test] = len(places)
        if len(places) == 1:  # Costs can give all its leaves one label.
            is_kept[test] = False
            del child[parent, own_branch]

    moved = pl.DataFrame(moves, dict.fromkeys(("test", "branch", "new"), pl.UInt32), orient="row")
    codes = pl.Series([groups[test][branch] for test, branch, _ in moves], dtype=pl.List(pl.UInt32))

    def renumbered(table: pl.DataFrame, test: str) -> pl.DataFrame:
        both = table.join(
            moved, left_on=[test, "branch"], right_on=["test", "branch"], how="left", maintain_order="left"
        )
        return both.with_columns(branch=pl.coalesce("new", "branch")).drop("new")

    filled = tree.counts.filter(_weight.sum().over("test", "branch") >= EMPTY)
    if encoding.has_missing:
        merged = _sum_merged_branches(renumbered(_with_divided_rows(filled, tree), "test"))
    else:
        merged = renumbered(filled, "test").group_by("test", "branch", "label").sum()
    return Skeleton(
        renumbered(tests, "parent").with_columns(n_branches=pl.Series(n_branches, dtype=pl.UInt32)),
        merged,
        tree.root,
        moved.select("test", code=codes, branch="new").explode("code", empty_as_null=False),
    ).keep_tests(pl.Series(is_kept))


def _with_divided_rows(counts: pl.DataFrame, tree: Skeleton) -> pl.DataFrame:
    """Add `n_divided` to some of the tree's counts: how many of the `n` rows were divided at that test.

    Such a row is counted on every branch that gets a share, so the branches have more rows than the test.
    """
    tests = tree.tests.select("branch", test="parent").with_row_index("child")
    below_root = tests.join(tree.counts, on=["test", "branch"]).select("label", "n", test="child")
    at_tests = pl.concat([tree.root.select("label", "n", test=pl.lit(0, pl.UInt32)), below_root])
    has_share = _weight.sum().over("test", "branch") > SLACK * _weight.sum().over("test")
    repeats = pl.col("n").sum().over("test", "label") - pl.col("at_test")
    n_shares = pl.col("has_share").sum().over("test", "label").cast(pl.Int64)
    divided = (
        tree.counts.join(at_tests.rename({"n": "at_test"}), on=["test", "label"])
        .with_columns(has_share=has_share)
        .select("test", "branch", "label", n_divided=repeats // (n_shares - 1).clip(1) * pl.col("has_share"))
    )
    return counts.join(divided, on=["test", "branch", "label"], how="left", maintain_order="left")


def _sum_merged_branches(counts: pl.DataFrame) -> pl.DataFrame:
    """Add up the counts of merged branches. They have the same divided rows, which count only once."""
    n_divided = pl.col("n_divided").fill_null(0)
    n = pl.sum("n") - n_divided.sum() + n_divided.max()
    return counts.group_by("test", "branch", "label").agg(n, _weight.sum())


def _list_all_groups(tree: Skeleton, encoding: Encoding) -> dict[int, list[list[int]]]:
    """List the codes on each branch of each nominal test. The last has all others that can reach it."""
    assert tree.groups is not None
    listed: dict[tuple[int, int], list[int]] = defaultdict(list)
    for test, code, branch in tree.groups.iter_rows():
        listed[test, branch].append(code)
    groups: dict[int, list[list[int]]] = {}
    # For each test, the codes that can reach it of each feature tested above.
    possible: list[dict[int, list[int]]] = []
    tests = tree.tests["parent", "branch", "feature", "n_branches"].rows()
    for test, (parent, branch, feature, count) in enumerate(tests):
        possible.append({} if parent is None else possible[parent])
        if parent in groups:
            possible[test] = possible[test] | {tests[parent][2]: groups[parent][branch]}
        if encoding.features[feature].feature.nominal:
            groups[test] = [listed[test, each] for each in range(count - 1)]
            taken, every = set().union(*groups[test]), range(1, encoding.features[feature].count)
            groups[test].append([code for code in possible[test].get(feature, every) if code not in taken])
    return groups
