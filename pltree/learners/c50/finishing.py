"""Global pruning, which needs only a C5.0 tree's counts, and the labels of its leaves."""

import heapq
import math

import polars as pl

from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c50.pruning import filled_branches, likeliest_labels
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
