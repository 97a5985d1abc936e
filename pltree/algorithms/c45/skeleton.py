"""A C4.5 tree as its tests alone. A leaf is a branch that leads to no test, so an empty one costs nothing.

Branch b of a nominal test takes the code b + 1. Those of a cut are 0 and 1.
"""

from dataclasses import dataclass

import polars as pl

from pltree.algorithms.c45.gain_ratio import SLACK
from pltree.algorithms.c45.ratio_splits import no_tests
from pltree.dataset.encoding import Encoding
from pltree.engine.criteria import entropy_term
from pltree.engine.grown import Grown
from pltree.engine.route import children_of
from pltree.engine.tally import per_node, places

_weight = pl.col("weight")


@dataclass(frozen=True)
class Skeleton:
    """Row i of `tests` is test i. A test comes after its parent, so the root is test 0 if there is any."""

    tests: pl.DataFrame  # parent, branch, feature, gain, branches, and a cut as in Splits
    counts: pl.DataFrame  # test, branch, label, n, weight: what goes down each branch
    root: pl.DataFrame  # label, n, weight

    @classmethod
    def of(cls, grown: Grown, encoding: Encoding) -> "Skeleton":
        nodes, levels = grown.nodes, grown.levels
        tests = pl.concat([no_tests(encoding), grown.tests], how="diagonal").sort("node")
        firsts = nodes.filter(nodes["branch"] == 0)
        child = (
            per_node(nodes.height, firsts["parent"], firsts["node"], None)[levels["node"]] + levels["branch"]
        )
        branch = nodes["branch"].clone().scatter(child, levels["code"] - 1)
        parent = per_node(nodes.height, tests["node"], places(tests.height), None)[nodes["parent"]]
        ways = [len(codes.values) if codes.feature.nominal else 2 for codes in encoding.columns]
        tests = tests.with_columns(
            parent=parent[tests["node"]],
            branch=branch[tests["node"]],
            branches=pl.Series(ways, dtype=pl.UInt32)[tests["feature"]],
        )
        node, classes = grown.classes["node"], grown.classes.select("label", "n", "weight")
        counts = pl.DataFrame({"test": parent[node], "branch": branch[node]}).hstack(classes)
        return cls(tests.drop("node"), counts.filter(node > 0), classes.filter(node == 0))

    def keeping(self, is_kept: pl.Series) -> "Skeleton":
        """The parent of each test that is kept must be kept too."""
        kept = is_kept.arg_true()
        number = per_node(len(is_kept), kept, places(len(kept)), None)
        tests, counts = self.tests[kept], self.counts
        return Skeleton(
            tests.with_columns(parent=number[tests["parent"]]),
            counts.with_columns(test=number[counts["test"]]).drop_nulls("test"),
            self.root,
        )

    def depths(self) -> pl.Series:
        """Each step doubles how far up a test has counted."""
        above = self.tests["parent"]
        depth = above.is_not_null().cast(pl.UInt32)
        while above.null_count() < len(above):
            depth, above = depth + depth[above].fill_null(0), above[above]
        return depth

    def to_grown(self) -> Grown:
        """With a node for every branch, the empty ones too."""
        tests = self.tests
        first_child = tests["branches"].cum_sum() - tests["branches"] + 1
        node = (first_child[tests["parent"]] + tests["branch"]).fill_null(0)
        children = children_of(pl.DataFrame({"node": places(tests.height), "branches": tests["branches"]}))
        test, branch = children["parent"], children["branch"]
        levels = pl.DataFrame({"node": node[test], "code": branch + 1, "branch": branch})

        below = self.counts.filter(_weight.sum().over("test", "branch") >= SLACK)
        below = below.with_columns(node=first_child[below["test"]] + below["branch"])
        classes = pl.concat(
            each.select("node", "label", "n", "weight")
            for each in (self.root.with_columns(node=pl.lit(0, pl.UInt32)), below)
        ).sort("node", "label")
        summary = classes.group_by("node").agg(
            _weight.sum(),
            n_rows=pl.sum("n"),
            impurity=entropy_term(_weight / _weight.sum(), pl.lit(1.0)).sum().abs(),
        )
        filled, of_root = summary.drop_in_place("node"), branch.clear(1)
        nodes = {
            "node": places(children.height + 1),
            "parent": pl.concat([of_root, node[test]]),
            "branch": pl.concat([of_root, branch]),
            "depth": pl.concat([of_root.fill_null(0), self.depths()[test] + 1]),
            **{column.name: per_node(children.height, filled, column, 0) for column in summary},
        }
        # With nothing beyond a cut, its threshold is its own value.
        splits = tests.drop("parent", "branch").with_columns(
            node=node, next_code=node.clear(len(node)), next_value=tests["value"].clear(len(node))
        )
        return Grown(pl.DataFrame(nodes), classes, splits, levels.filter(tests["code"].is_null()[test]))
