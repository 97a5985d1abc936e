"""A tree of C4.5 or C5.0 as its tests alone.

A leaf is a branch that leads to no test, so an empty one costs nothing. The branches of a cut are 0 and 1.
Unless the categories are grouped, branch b of a nominal test takes the code b + 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.edit.collapse import surviving_nodes
from pltree.engine.objectives.classes import Entropy
from pltree.engine.output.grown import Grown, bytes_to_write, check_tree_room
from pltree.engine.splitter import SPLITS
from pltree.learners.c45.splitter import SLACK
from pltree.runtime.budget import Budget
from pltree.runtime.kernels import joined, one_past_largest, positions, scattered
from pltree.runtime.keys import sum_by_keys
from pltree.runtime.runs import Runs

BRANCH_COUNTS = pl.Schema(
    {
        "test": pl.UInt32,  # A row of `Skeleton.tests`.
        "branch": pl.UInt32,  # One of its branches.
        "label": pl.UInt32,  # A class that goes down that branch.
        "n": pl.Int64,  # Its rows, or fractions of rows.
        "weight": pl.Float64,  # Their weight.
    }
)

_BYTES_PER_NODE = 80  # What a skeleton itself takes.

_weight = pl.col("weight")


@dataclass(frozen=True)
class Skeleton:
    """Row i of `tests` is test i. A test comes after its parent, so the root is test 0 if there is any."""

    tests: pl.DataFrame  # SPLITS, with the `parent` test and its `branch` in place of `node`.
    counts: pl.DataFrame  # BRANCH_COUNTS
    root: pl.DataFrame  # The `label`, `n` and `weight` of each class in the whole training set.
    groups: pl.DataFrame | None  # The `branch` that a `code` takes at a `test`. Any other takes the last.

    @classmethod
    def of(cls, grown: Grown, encoding: Encoding) -> "Skeleton":
        """Make C4.5's skeleton, in which a nominal test has a branch for every category of its feature."""
        nodes, tests, listed = grown.nodes, grown.tests, grown.categories
        child = grown.first_children()[listed["node"]] + listed["branch"]
        nodes = nodes.with_columns(branch=nodes["branch"].clone().scatter(child, listed["code"] - 1))
        n_branches = [len(codes.values) if codes.feature.nominal else 2 for codes in encoding.features]
        tests = tests.with_columns(n_branches=pl.Series(n_branches, dtype=pl.UInt32)[tests["feature"]])
        return replace(cls.grouped(replace(grown, nodes=nodes, tests=tests)), groups=None)

    @classmethod
    def grouped(cls, grown: Grown) -> "Skeleton":
        """Make C5.0's skeleton, whose branches are as they were grown. Each grown tree gives one root."""
        nodes, tests, listed, node = grown.nodes, grown.tests, grown.categories, grown.classes["node"]
        test = scattered(nodes.height, tests["node"], positions(tests.height), None)
        parent, branch, classes = test[nodes["parent"]], nodes["branch"], grown.classes.drop("node")
        return cls(
            tests.drop("node").with_columns(parent=parent[tests["node"]], branch=branch[tests["node"]]),
            pl.DataFrame({"test": parent[node], "branch": branch[node]}).hstack(classes).drop_nulls("test"),
            classes.filter(node == 0),
            listed.select(test[listed["node"]].alias("test"), "code", "branch"),
        )

    @property
    def n_nodes(self) -> int:
        return 1 + int(self.tests["n_branches"].cast(pl.Int64).sum())

    @property
    def n_listed(self) -> int:
        """The number of classes and categories that its branches list."""
        return self.counts.height + (0 if self.groups is None else self.groups.height)

    def check_room(self, budget: Budget, *, listed_per_node: int = 0, bytes_per_node: int = 0) -> None:
        """Refuse a tree that could not be written out beside this skeleton, with these extras for a node."""
        n_nodes = self.n_nodes
        n_bytes = bytes_to_write(n_nodes, self.n_listed + n_nodes * listed_per_node)
        check_tree_room(budget, n_nodes, n_bytes + n_nodes * (_BYTES_PER_NODE + bytes_per_node))

    def keep_tests(self, is_kept: pl.Series) -> "Skeleton":
        """Keep only the marked tests, and renumber them. The parent of a marked test must be marked too."""
        kept = is_kept.arg_true()
        # The extra place is for the parent that pruning gives to the root, which stands for no test.
        number = scattered(len(is_kept) + 1, kept, positions(len(kept)), None)
        tests = self.tests[kept]

        def renumbered(table: pl.DataFrame) -> pl.DataFrame:
            return table.with_columns(test=number[table["test"]]).drop_nulls("test")

        return Skeleton(
            tests.with_columns(parent=number[tests["parent"]]),
            renumbered(self.counts),
            self.root,
            None if self.groups is None else renumbered(self.groups),
        )

    def cut_back(self, becomes_leaf: Sequence[bool]) -> "Skeleton":
        """Remove the marked tests, and every test below them."""
        survives = pl.Series(surviving_nodes(self.tests["parent"], becomes_leaf), dtype=pl.Boolean)
        return self.keep_tests(survives & ~pl.Series(becomes_leaf, dtype=pl.Boolean))

    def grafted(
        self, below: Sequence["Skeleton"], place: str, stem: pl.Series, branch: pl.Series
    ) -> "Skeleton":
        """Attach more trees, which have no counts.

        A tree whose root has i in the column `place` goes on `branch[i]` of the test `stem[i]`.
        """
        assert self.groups is not None
        tests, groups, first = [self.tests], [self.groups], self.tests.height
        for new in below:
            assert new.groups is not None
            links = (
                (pl.col("parent") + first).fill_null(stem[new.tests[place]]),
                pl.col("branch").fill_null(branch[new.tests[place]]),
            )
            tests.append(new.tests.with_columns(links).select(self.tests.columns))
            groups.append(new.groups.with_columns(pl.col("test") + first))
            first += new.tests.height
        whole = pl.concat(tests, how="vertical_relaxed", rechunk=True)
        return replace(self, tests=whole, groups=pl.concat(groups, rechunk=True))

    def with_inner_counts(self) -> "Skeleton":
        """Add the counts of the branches that lead to tests, which are the sums of those of their leaves."""
        depth, parent, branch = self.depths(), self.tests["parent"], self.tests["branch"]
        leaves = self.counts.with_columns(depth=depth[self.counts["test"]])
        found = leaves.partition_by("depth", as_dict=True, include_key=False)
        for own in range(one_past_largest(depth) - 1, 0, -1):
            sums = sum_by_keys(found.get((own,), self.counts.clear()).drop("branch"), "n", "weight")
            inner = sums.with_columns(test=parent[sums["test"]], branch=branch[sums["test"]])
            found[own - 1,] = pl.concat([found.get((own - 1,), inner.clear()), inner], how="diagonal")
        return replace(self, counts=pl.concat(each[BRANCH_COUNTS.names()] for each in found.values()))

    def subtree_sums(self, by_test: pl.Series) -> list[float]:
        """Add up an amount over each test and all the tests below it."""
        parents, sums = self.tests["parent"].to_list(), by_test.to_list()
        for test in range(len(parents) - 1, 0, -1):
            sums[parents[test]] += sums[test]
        return sums

    def depths(self) -> pl.Series:
        """Find each test's depth. Every step doubles how far up the ancestors have been counted."""
        above = self.tests["parent"]
        depth = above.is_not_null().cast(pl.UInt32)
        while above.null_count() < len(above):
            depth, above = depth + depth[above].fill_null(0), above[above]
        return depth

    def to_grown(self) -> Grown:
        """Convert the tree to the engine's form, with a node for every branch, even an empty one."""
        tests, families = self.tests, Runs.of_sizes(self.tests["n_branches"])
        first_child, test, branch = families.starts + 1, families.ids, families.ranks
        node = (first_child[tests["parent"]] + tests["branch"]).fill_null(0)
        listed = self.groups
        if listed is None:
            listed = pl.DataFrame({"test": test, "code": branch + 1, "branch": branch})
            listed = listed.filter(tests["value"].is_null()[test])

        below = self.counts.filter(_weight.sum().over("test", "branch") >= SLACK)
        below = below.with_columns(node=first_child[below["test"]] + below["branch"])
        at_root = self.root.with_columns(node=pl.lit(0, pl.UInt32))
        classes = pl.concat(each.select("node", "label", "n", "weight") for each in (at_root, below))
        classes = classes.sort("node", "label").rechunk()
        summary, filled = Entropy(None).summary_of(classes).nodes, classes["node"].unique(maintain_order=True)
        nothing = branch.clear(1)
        nodes = {
            "parent": joined([nothing, node[test]]),
            "branch": joined([nothing, branch]),
            "depth": joined([nothing.fill_null(0), self.depths()[test] + 1]),
            **{
                name: scattered(len(test) + 1, filled, summary[name], 0)
                for name in ("n_rows", "weight", "impurity")
            },
        }
        splits = tests.with_columns(node=node).select(SPLITS.names())
        categories = listed.select(node[listed["test"]].alias("node"), "code", "branch")
        return Grown(pl.DataFrame(nodes), classes, splits, categories)
