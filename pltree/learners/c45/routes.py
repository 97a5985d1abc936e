"""The way through a `Skeleton` for the rows of its dataset, by their codes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encoding import Encoding, code_name
from pltree.learners.c45.skeleton import Skeleton
from pltree.model.routing.flat import LISTED, FlatTrees
from pltree.model.routing.walk import Walk, code_matrix
from pltree.runtime.kernels import Columns, cast_unchecked, frame_of, positions, repeated, sums_before
from pltree.runtime.keys import Lookup, unsigned_dtype
from pltree.runtime.matrix import Matrix
from pltree.runtime.store import Store


@dataclass(frozen=True)
class Recoding:
    """Codes that decide every test. Features with raw values are coded afresh, by the tree's thresholds."""

    thresholds: Mapping[int, pl.Series]
    cut: pl.Series  # The last code that goes left at each test, or null if the test is by category.
    n_codes: pl.Series  # The number of codes of each feature.

    @classmethod
    def of(cls, tests: pl.DataFrame, encoding: Encoding) -> "Recoding":
        cut, thresholds = repeated(None, tests.height, pl.UInt32), {}
        for own in tests.with_row_index("test").drop_nulls("value").partition_by("feature"):
            if encoding.features[feature := own["feature"][0]].kind == "quantile":
                thresholds[feature] = own["value"].unique().sort()
                cut.scatter(own["test"], thresholds[feature].search_sorted(own["value"]) + 1)
            else:
                cut.scatter(own["test"], encoding.code_of(feature, own["value"]))
        n_codes = [len(thresholds[f]) + 2 if f in thresholds else n for f, n in enumerate(encoding.n_codes)]
        return cls(thresholds, cut, pl.Series(n_codes, dtype=pl.UInt32))

    def apply(self, shard: Shard) -> Store:
        codes = shard.store
        for feature, edges in self.thresholds.items():
            values = shard.values(feature)
            code = (edges.search_sorted(values) + 1).set(values.is_null(), 0)
            codes = codes.with_columns({code_name(feature): code.cast(unsigned_dtype(len(edges) + 1))})
        return codes


@dataclass(frozen=True)
class SkeletonRoutes:
    """The lookups that lead a row from test to test of a skeleton, while pruning changes it.

    The nodes of its flat trees are the skeleton's tests. The number after the last test stands for no test.
    """

    recoding: Recoding
    features: list[int]  # The tested features, which are the columns of the flat trees.
    n_branches: pl.Series
    branches: FlatTrees  # These tests lead to the numbers of their branches, and not to nodes.
    to_branch: Walk  # The walk over `branches`.
    is_by_code: pl.Series | None  # The tests whose branch b takes the code b + 1. They list none.
    links: pl.DataFrame  # Each `child` test as the tree was grown, with its parent `node` and its `branch`.
    to_child: Lookup  # The child in `links`, by the `_key` of a test and a branch.
    standing: pl.Series  # The test that now stands in the place of each: itself, a raised one, or none.

    @classmethod
    def of(cls, tree: Skeleton, dataset: Dataset) -> "SkeletonRoutes":
        tests, recoding = tree.tests, Recoding.of(tree.tests, dataset.encoding)
        count, used, is_cut = tests.height, tests["feature"].unique().sort(), recoding.cut.is_not_null()
        n_branches = tests["n_branches"]
        flat = {
            "column": used.search_sorted(tests["feature"]),
            "cut": recoding.cut,
            "if_missing": n_branches * 0,
            "left": (n_branches - 1).set(is_cut, 0),
            "right": n_branches - 1,
        }
        listed = (
            LISTED.to_frame()
            if tree.groups is None
            else tree.groups.select("code", node="test", child="branch")
        )
        branches = FlatTrees(frame_of(flat), listed, recoding.n_codes[used].to_list())
        links = frame_of(
            {"node": tests["parent"], "branch": tests["branch"], "child": positions(count)}
        ).slice(1)
        keys, size = _key(n_branches, links["node"], links["branch"]), int(n_branches.cast(pl.Int64).sum())
        to_child = Lookup(keys, links["child"], size=size, default=count, uses=dataset.n_rows)
        is_by_code = ~is_cut if tree.groups is None and not is_cut.all() else None
        return cls(
            recoding,
            used.to_list(),
            n_branches,
            branches,
            Walk(branches),
            is_by_code,
            links,
            to_child,
            positions(count + 1),
        )

    @property
    def nowhere(self) -> int:
        return len(self.n_branches)

    def matrix(self, codes: Store, row: pl.Series) -> Matrix:
        """Gather the `recoding`'s codes of the tested features for some rows."""
        return code_matrix([codes[code_name(feature)][row] for feature in self.features], len(row))

    def branch_taken(self, codes: Matrix, row: pl.Series, test: pl.Series) -> Columns:
        """Find each row's `branch` at its test, and whether its value there `is_missing`."""
        code = cast_unchecked(self.to_branch.codes(codes, row, test), pl.UInt32)
        branch, is_missing = self.to_branch.child(test, code), code == 0
        if self.is_by_code is not None:
            branch = (code - 1).zip_with(self.is_by_code[test] & ~is_missing, branch)
        return {"branch": branch, "is_missing": is_missing}

    def next_test(self, test: pl.Series, branch: pl.Series) -> pl.Series:
        return self.standing[self.to_child[_key(self.n_branches, test, branch)]]

    def to_last_test(self) -> Walk:
        """The walk from test to test in the tree as it stands. A row stays where its branch is a leaf."""

        def led(test: pl.Series, branch: pl.Series) -> pl.Series:
            child = self.next_test(test, branch)
            return test.zip_with(child == self.nowhere, child)

        tests, listed, test = self.branches.tests, self.branches.listed, positions(self.nowhere)
        ways = {way: led(test, tests[way]) for way in ("left", "right")}
        if self.is_by_code is not None:
            ways = {way: test.zip_with(self.is_by_code, child) for way, child in ways.items()}
            links = self.links.filter(self.is_by_code[self.links["node"]])
            listed = frame_of({"node": links["node"], "code": links["branch"] + 1, "child": links["branch"]})
        listed = listed.with_columns(child=led(listed["node"], listed["child"]))
        return Walk(replace(self.branches, tests=tests.with_columns(**ways, if_missing=test), listed=listed))


def _key(n_branches: pl.Series, test: pl.Series, branch: pl.Series) -> pl.Series:
    """Number all the branches of all the tests in one sequence."""
    return sums_before(n_branches.cast(pl.UInt64))[test] + branch
