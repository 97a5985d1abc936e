"""The way through a `Skeleton` for the rows of its dataset, by their codes."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from pltree.algorithms.c45.skeleton import Skeleton
from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encoding import Encoding, code_name
from pltree.engine.routing import LEFT, MISSING, RIGHT, Links, Router
from pltree.engine.rows import Matrix
from pltree.runtime.kernels import Columns, positions, repeated
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.store import Store


@dataclass(frozen=True)
class Recoding:
    """Codes that decide every test. Features with raw values are coded afresh, by the tree's thresholds."""

    thresholds: Mapping[int, pl.Series]
    cut: pl.Series  # The last code that goes left at each test, or null if the test is by category.
    dtype: pl.DataType  # Holds the codes of every tested feature.

    @classmethod
    def of(cls, tests: pl.DataFrame, encoding: Encoding) -> "Recoding":
        cut, thresholds = repeated(None, tests.height, pl.UInt32), {}
        for own in tests.with_row_index("test").drop_nulls("value").partition_by("feature"):
            if encoding.features[feature := own["feature"][0]].kind == "quantile":
                thresholds[feature] = own["value"].unique().sort()
                cut.scatter(own["test"], thresholds[feature].search_sorted(own["value"]) + 1)
            else:
                cut.scatter(own["test"], encoding.code_of(feature, own["value"]))
        tested = tests["feature"].unique()
        n_codes = (len(thresholds[f]) + 1 if f in thresholds else encoding.features[f].count for f in tested)
        dtype = unsigned_dtype(max(n_codes, default=0))
        return cls(thresholds, cut.cast(dtype), dtype)

    def apply(self, shard: Shard) -> Store:
        codes = shard.store
        for feature, edges in self.thresholds.items():
            values = shard.values(feature)
            code = (edges.search_sorted(values) + 1).set(values.is_null(), 0)
            codes = codes.with_columns({code_name(feature): code.cast(unsigned_dtype(len(edges) + 1))})
        return codes


@dataclass(frozen=True)
class Paths:
    """Where a code leads. The columns are by test, and the number after the last test stands for none."""

    recoding: Recoding
    features: list[int]  # Those that some test is on.
    column: pl.Series  # The position of a test's feature in `features`.
    n_branches: pl.Series
    router: Router  # From 1 + a branch, leads to the next test as the tree was grown.
    grouping: Router | None  # Leads from a category to 1 + its branch, or to 0 if it is in no group.
    standing: pl.Series  # The test that now stands in the place of each: itself, a raised one, or none.

    @classmethod
    def of(cls, tree: Skeleton, dataset: Dataset) -> "Paths":
        tests, recoding, grouping = tree.tests, Recoding.of(tree.tests, dataset.encoding), None
        count, used, below = tests.height, tests["feature"].unique().sort(), tests.slice(1)
        links = Links(below["parent"], below["branch"] + 1, positions(count).slice(1))
        router = Router(recoding.cut, tests["n_branches"] + 1, links, otherwise=count, uses=dataset.n_rows)
        if tree.groups is not None and tree.groups.height:
            cuts = tests.with_row_index("test").drop_nulls("value")
            sides = (
                cuts.select("test", code=side, branch=side - 1).cast(pl.UInt32) for side in (LEFT, RIGHT)
            )
            test, code, branch = pl.concat([tree.groups, *sides], rechunk=True)
            n_codes, links = dataset.encoding.n_codes[tests["feature"]], Links(test, code, branch + 1)
            grouping = Router(recoding.cut, n_codes, links, otherwise=0, uses=dataset.n_rows)
        column = used.search_sorted(tests["feature"]).cast(pl.UInt32)
        return cls(
            recoding, used.to_list(), column, tests["n_branches"], router, grouping, positions(count + 1)
        )

    @property
    def nowhere(self) -> int:
        return len(self.column)

    def matrix(self, codes: Store, row: pl.Series) -> Matrix:
        """The `recoding`'s codes of the tested features, in some rows."""
        return Matrix.of(
            [codes[code_name(feature)][row].cast(self.recoding.dtype) for feature in self.features]
        )

    def outcomes(self, fragments: Columns, codes: Matrix) -> pl.Series:
        """1 + the branch that each takes at its `test`, or MISSING. Its `place` is its row in the matrix."""
        test = fragments["test"]
        code = codes.at(self.column[test], fragments["place"])
        if self.grouping is None:
            outcome = self.router.outcomes(code, lambda by_test: by_test[test]).cast(pl.UInt32)
        else:
            outcome = self.grouping.outcomes(code, lambda by_test: by_test[test])
            outcome = self.grouping.follow(outcome, lambda by_test: by_test[test]).cast(pl.UInt32)
            outcome = outcome.zip_with(outcome > 0, self.n_branches[test])
        return outcome.set(code == 0, MISSING)

    def next_test(self, test: pl.Series, branch: pl.Series) -> pl.Series:
        return self.standing[self.router.follow(branch + 1, lambda by_test: by_test[test])]
