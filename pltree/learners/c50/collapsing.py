"""Collapsing: making a leaf of each test whose leaves make about as many errors as it would.

That removes most of a grown tree, and depends only on what lies below each test. So each group of subtrees is
collapsed as soon as it is grown, and the whole tree is never in memory. No counts are kept either, since
pruning counts the rows again. In their place, `tests` has these columns:

    label      the test's likeliest class
    as_leaf    the errors that it would make as a leaf
    as_leaves  the errors that its branches would make as leaves
"""

from dataclasses import replace

import polars as pl

from pltree.engine.output.grown import Grown, GrownParts, bytes_to_write, check_tree_room
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c50.pruning import filled_branches, likeliest_labels
from pltree.runtime.budget import Budget
from pltree.runtime.kernels import positions, scattered

_NEARLY_ALL = 0.999
_BYTES_PER_TEST, _BYTES_PER_LISTED = 250, 40  # What a test, and a class or category of it, take in pruning.


class CollapsedParts(GrownParts):
    """Collects the top of a tree as it is, and the subtrees below that in their collapsed form."""

    def __init__(self) -> None:
        super().__init__(keeps_rows_by_class=True)
        self._below: list[Skeleton] = []
        self._n_tests = self._n_branches = self._n_listed_below = 0

    def graft(self, subtrees: Grown, roots: pl.Series) -> None:
        node = subtrees.tests["node"]
        tests = subtrees.tests.with_columns(node_in_top=roots[node.set(node >= len(roots), None)])
        tree = _collapsed(_with_errors(replace(subtrees, tests=tests)))
        self._below.append(_without_counts(tree))
        self._n_tests += tree.tests.height
        self._n_branches += tree.n_nodes - 1
        self._n_listed_below += tree.n_listed

    def check_room(self, budget: Budget) -> None:
        n_bytes = self._n_tests * _BYTES_PER_TEST + self._n_listed_below * _BYTES_PER_LISTED
        n_bytes += bytes_to_write(self._n_nodes, self._n_listed)
        check_tree_room(budget, self._n_nodes + self._n_branches, n_bytes)

    def skeleton(self, top: Grown) -> Skeleton:
        """The collapsed trees, from the `top` that was collected here. Each test names its tree as `root`."""
        nodes, below, self._below = top.nodes, self._below, []
        stem = scattered(nodes.height, top.tests["node"], positions(top.tests.height), None)[nodes["parent"]]
        tree = _collapsed(
            _without_counts(_with_errors(top)).grafted(below, "node_in_top", stem, nodes["branch"])
        )
        return replace(tree, tests=tree.tests.drop("as_leaf", "as_leaves"))


def _with_errors(grown: Grown) -> Skeleton:
    tests = grown.tests.with_columns(root=grown.nodes["root"][grown.tests["node"]])
    if "all_branches" in tests.columns:
        tests = tests.with_columns(n_branches="all_branches").drop("all_branches")
    tree = Skeleton.grouped(replace(grown, tests=tests))
    own = likeliest_labels(tree.counts, "test")
    sums = filled_branches(tree).group_by("test").agg(pl.sum("errors"))
    tests = tree.tests.with_columns(
        own["label"],
        as_leaf=own["errors"],
        as_leaves=scattered(own.height, sums["test"], sums["errors"], 0.0),
    )
    return replace(tree, tests=tests)


def _without_counts(tree: Skeleton) -> Skeleton:
    return replace(tree, counts=tree.counts.clear())


def _collapsed(tree: Skeleton) -> Skeleton:
    parents, as_leaf, below = (tree.tests[name].to_list() for name in ("parent", "as_leaf", "as_leaves"))
    becomes_leaf = [False] * len(parents)
    for test in reversed(range(len(parents))):
        becomes_leaf[test] = below[test] >= _NEARLY_ALL * as_leaf[test]
        if not becomes_leaf[test] and parents[test] is not None:
            below[parents[test]] -= as_leaf[test] - below[test]
    del parents, as_leaf, below
    return tree.cut_back(becomes_leaf)
