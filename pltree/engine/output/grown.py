"""Trees as the loop leaves them: in codes and ordinals, before they are written out as node tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.engine.splitter import CATEGORIES, SPLITS, Splits
from pltree.errors import LimitError
from pltree.model.assemble import breadth_first
from pltree.model.routing.flat import FlatTrees, leading_to
from pltree.runtime.budget import Budget
from pltree.runtime.kernels import (
    frame_of,
    inverse,
    joined,
    keep_rows,
    positions,
    scattered,
    stable_order,
    true_positions,
)
from pltree.runtime.runs import Runs

GROWN_NODES = pl.Schema(
    {
        "root": pl.UInt32,  # Row i describes node i. This is the tree that it belongs to.
        "parent": pl.UInt32,  # Null at a root.
        "branch": pl.UInt32,  # Which of its parent's branches leads to it.
        "depth": pl.UInt32,  # Its number of ancestors.
        "n_rows": pl.Int64,  # This and the next three are as in SUMMARY.
        "weight": pl.Float64,
        "impurity": pl.Float64,
        "mean": pl.Float64,
    }
)

# The most that a node, and a class or category that it lists, take while the node table is written.
_BYTES_PER_NODE, _BYTES_PER_LISTED = 410, 75


@dataclass(frozen=True)
class Grown:
    """Four tables whose `node` is a row of `nodes`."""

    nodes: pl.DataFrame  # GROWN_NODES
    classes: pl.DataFrame  # CLASSES, with `n` only if the rule `keeps_rows_by_class`.
    tests: pl.DataFrame  # SPLITS
    categories: pl.DataFrame  # CATEGORIES

    @classmethod
    def end_to_end(cls, trees: Sequence["Grown"]) -> "Grown":
        firsts = Runs.of_sizes(pl.Series([tree.nodes.height for tree in trees])).starts

        def as_one(name: str, number: str) -> pl.DataFrame:
            tables = [getattr(tree, name) for tree in trees]
            whole = pl.concat([each for each in tables if each.height] or tables[:1], rechunk=True)
            shift = Runs.of_sizes(pl.Series(list(map(len, tables)))).spread(firsts)
            return _with(whole, **{number: whole[number] + shift})

        return cls(
            as_one("nodes", "parent"), *(as_one(name, "node") for name in ("classes", "tests", "categories"))
        )

    @property
    def bytes_to_write(self) -> int:
        return bytes_to_write(self.nodes.height, self.classes.height + self.categories.height)

    def breadth_first(self) -> "Grown":
        """With the roots first, and siblings adjacent in order of branch."""
        order = breadth_first(self.nodes["parent"])
        return self._renumbered(order, inverse(order))

    def tree(self, root: int) -> "Grown":
        """One of several trees that were grown together."""
        kept = true_positions(self.nodes["root"] == root)
        if len(kept) == self.nodes.height:
            return self
        return self._renumbered(kept, scattered(self.nodes.height, kept, positions(len(kept)), None))

    def tree_by_tree(self) -> "Grown":
        """Several trees that were grown together, end to end."""
        order = stable_order(self.nodes["root"])
        return self._renumbered(order, inverse(order))

    def first_children(self) -> pl.Series:
        """The child on each node's branch 0, which its siblings follow. It is null at a leaf."""
        firsts = true_positions((self.nodes["branch"] == 0).fill_null(False))
        return scattered(self.nodes.height, self.nodes["parent"][firsts], firsts, None)

    def flat(
        self, cut: pl.Series, n_codes: pl.Series, missing_branch: pl.Series | None
    ) -> tuple[FlatTrees, list[int]]:
        """The flat form in a dataset's own codes, and the feature of each of its columns.

        For each test, `cut` is the last code that goes left, and `missing_branch` the branch of missing
        values and of categories that are not listed. Without that, they stay. `n_codes` has those of every
        feature.
        """
        n_nodes, node, listed = self.nodes.height, self.tests["node"], self.categories
        features, first = self.tests["feature"].unique().sort(), self.first_children()
        others, is_cut = node if missing_branch is None else first[node] + missing_branch, cut.is_not_null()
        ways = {
            "if_missing": others,
            "left": first[node].zip_with(is_cut, others),
            "right": (first[node] + 1).zip_with(is_cut, others),
        }
        tests = {
            "column": scattered(n_nodes, node, features.search_sorted(self.tests["feature"], "left"), None),
            "cut": scattered(n_nodes, node, cut.cast(pl.UInt32), None),
            **{name: leading_to(n_nodes, node, child) for name, child in ways.items()},
        }
        links = {
            "node": listed["node"],
            "code": listed["code"],
            "child": first[listed["node"]] + listed["branch"],
        }
        links = keep_rows(links, links["child"] != tests["left"][listed["node"]])
        return FlatTrees(frame_of(tests), frame_of(links), n_codes[features].to_list()), features.to_list()

    def _renumbered(self, order: pl.Series, number: pl.Series) -> "Grown":
        def renumbered(table: pl.DataFrame) -> pl.DataFrame:
            by_node = Runs.of_equal(node := table["node"].rechunk())
            node = number[node[by_node.starts]]
            kept = stable_order(node).slice(node.null_count())
            rows = by_node.select(kept)
            columns = {name: rows.of(table[name]) for name in table.columns if name != "node"}
            return _with(table, **columns, node=rows.runs.spread(node[kept]))

        nodes = self.nodes[order]
        tables = map(renumbered, (self.classes, self.tests, self.categories))
        return Grown(_with(nodes, parent=number[nodes["parent"]]), *tables)


class GrownParts:
    """Collects a `Grown`, a depth or a group of subtrees at a time."""

    def __init__(self, *, keeps_rows_by_class: bool) -> None:
        self._keeps_rows_by_class = keeps_rows_by_class
        self._nodes: list[pl.DataFrame] = []
        self._classes: list[pl.DataFrame] = []
        self._tests: list[pl.DataFrame] = []
        self._categories = [CATEGORIES.to_frame()]
        self._n_nodes = 0
        self._n_listed = 0  # The rows of the classes and categories, which `check_room` needs at every depth.

    def add_nodes(self, nodes: pl.DataFrame, classes: pl.DataFrame) -> int:
        """Gives the number of the first of them."""
        first, self._n_nodes = self._n_nodes, self._n_nodes + nodes.height
        self._nodes.append(pl.DataFrame([nodes[name] for name in GROWN_NODES if name in nodes.columns]))
        kept = {each.name: each for each in classes if each.name != "n" or self._keeps_rows_by_class}
        self._classes.append(frame_of(kept | {"node": classes["node"] + first}))
        self._n_listed += classes.height
        return first

    def add_splits(self, splits: Splits, first: int) -> None:
        self._tests.append(_with(splits.tests, node=splits.tests["node"] + first))
        if splits.categories.height:
            self._categories.append(_with(splits.categories, node=splits.categories["node"] + first))
            self._n_listed += splits.categories.height

    def graft(self, subtrees: Grown, roots: pl.Series) -> None:
        """Add what has been grown below some nodes that are here already, and are the first of `subtrees`."""
        below = subtrees.nodes.slice(len(roots))
        number = joined([roots, positions(below.height) + self._n_nodes])
        self._nodes.append(_with(below, parent=number[below["parent"]]))
        self._n_nodes += below.height
        classes = subtrees.classes[true_positions(subtrees.classes["node"] >= len(roots))]
        self._classes.append(_with(classes, node=number[classes["node"]]))
        self._categories.append(_with(subtrees.categories, node=number[subtrees.categories["node"]]))
        self._n_listed += classes.height + subtrees.categories.height
        if subtrees.tests.height:
            self._tests.append(_with(subtrees.tests, node=number[subtrees.tests["node"]]))

    def check_room(self, budget: Budget) -> None:
        check_tree_room(budget, self._n_nodes, bytes_to_write(self._n_nodes, self._n_listed))

    def joined(self) -> Grown:
        """The classes stay in pieces, since they may be many and `breadth_first` will copy them anyway."""
        tables = self._nodes, self._tests or [SPLITS.to_frame()], self._categories
        nodes, tests, categories = (pl.concat(pieces).rechunk() for pieces in tables)
        return Grown(nodes, pl.concat(self._classes, rechunk=False), tests, categories)


def bytes_to_write(n_nodes: int, n_listed: int) -> int:
    """The most memory that writing a node table takes. `n_listed` counts its classes and categories."""
    return n_nodes * _BYTES_PER_NODE + n_listed * _BYTES_PER_LISTED


def check_tree_room(budget: Budget, n_nodes: int, n_bytes: int) -> None:
    """Refuse as soon as it is clear that a tree will not fit, and before it has passed the limit."""
    if n_bytes > budget.tree_bytes:
        raise LimitError(
            f"The tree has reached {n_nodes:,} nodes, and would outgrow the "
            f"{budget.tree_bytes / 1e6:,.0f} MB that memory_limit= (--memory-limit) leaves for it. "
            "Grow a smaller tree, with max_depth or min_samples_leaf, or raise the limit."
        )


def _with(table: pl.DataFrame, **columns: pl.Series) -> pl.DataFrame:
    """`with_columns` for columns that are ready, which need no query plan."""
    return frame_of(table.to_dict() | columns)
