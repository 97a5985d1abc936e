"""Adding up the answers of many trees, for forests and gradient boosting.

The trees are added in their order, so a row's answer does not depend on the batch that it comes in.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import polars as pl

from pltree.model.nodes import NodeTable
from pltree.model.routing.masks import MOST_NODES, Masks
from pltree.model.routing.routes import Routes
from pltree.model.shares import long_shares
from pltree.runtime.kernels import cast_unchecked, joined, repeated
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs

# A column for each class. Regression, and the boosting of two classes, have a single column.
Scores = list[pl.Series]

_SCORES_AT_ONCE = 2**22
_LEAST_ROWS_FOR_MASKS = 10_000  # Masks make a call for each node, which fewer rows would not repay.


class TreeSums:
    """The answers at the leaves of all the trees, laid out by the node numbers of `routes`."""

    def __init__(self, trees: Sequence[NodeTable], routes: Routes, start: Sequence[float]) -> None:
        """With several scores in `start`, the trees add to them in turn."""
        self.routes, self._start, self._depths = routes, start or [0.0], [tree.depth for tree in trees]
        # For trees of classes: each node's run of `_answers`, and the class of each of those answers.
        self._classes: tuple[Runs, pl.Series] | None = None
        if trees[0].info.classes is None:
            self._n_scores = len(self._start)
            self._answers = joined(tree.columns("prediction")["prediction"] for tree in trees)
            return
        sizes, class_id, self._answers = map(joined, zip(*map(_shares_at_leaves, trees), strict=True))
        self._n_scores, self._classes = len(trees[0].info.class_list), (Runs.of_sizes(sizes), class_id)

    @property
    def rows_at_once(self) -> int:
        return min(self.routes.rows_at_once, max(1, _SCORES_AT_ONCE // self._n_scores))

    def of(self, rows: Matrix) -> Scores:
        """Each row's sums over all the trees."""
        if self._classes is not None:
            stacked = self._stacked(rows, None, 1, rows.height)
            return [stacked.slice(k * rows.height, rows.height) for k in range(self._n_scores)]
        sums = [repeated(start, rows.height, pl.Float64) for start in self._start]
        for tree, answers in enumerate(self._answers_by_tree(rows)):
            sums[tree % self._n_scores] += answers
        return sums

    def _answers_by_tree(self, rows: Matrix) -> Iterator[pl.Series]:
        """For trees of numbers, each one's answer for every row."""
        if rows.height < _LEAST_ROWS_FOR_MASKS or self._masks is None:
            return (self._answers[leaf] for _, leaf in self.routes.ends(rows, self._depths))
        columns = [rows.column(j) for j in range(len(self.routes.codings))]
        return (answers[tree.leaves(columns, rows.height)] for tree, answers in self._masks)

    @cached_property
    def _masks(self) -> list[tuple[Masks, pl.Series]] | None:
        """Each tree as masks, with its answers, if all the trees are small enough for that."""
        spans = list(pairwise(self.routes.starts))
        if any(end - start > MOST_NODES for start, end in spans):
            return None
        return [(Masks(self.routes.flat.tree(start, end)), self._answers[start:end]) for start, end in spans]

    def of_chosen(self, rows: Matrix, chosen: Callable[[int], pl.Series]) -> pl.Series:
        """A forest's sums, one row's after another's.

        A tree adds only to the rows whose positions `chosen` gives for that tree's number.
        """
        return self._stacked(rows, chosen, self._n_scores, 1)

    def _stacked(
        self, rows: Matrix, chosen: Callable[[int], pl.Series] | None, row_step: int, class_step: int
    ) -> pl.Series:
        """The sums in one column, where those of neighbouring rows, and classes, lie these steps apart."""
        stacked = repeated(0.0, rows.height * self._n_scores, pl.Float64)
        for row, entry in self.routes.ends(rows, self._depths, chosen):
            at = row * row_step
            if self._classes is not None:
                listed = self._classes[0].select(entry)
                entry = listed.positions
                at = cast_unchecked(self._classes[1][entry], pl.UInt32) * class_step + listed.runs.spread(at)
            stacked.scatter(at, stacked[at] + self._answers[entry])
        return stacked


def _shares_at_leaves(tree: NodeTable) -> tuple[pl.Series, pl.Series, pl.Series]:
    """How many classes each node answers with, and then each of those classes and its share.

    A leaf lists only the classes that it holds, which in a deep tree is one of perhaps thousands.
    """
    proba, is_leaf = tree.columns("proba", "is_leaf")
    _, class_id, share = long_shares(proba.filter(is_leaf), tree.info)
    return proba.list.len().set(~is_leaf, 0).cast(pl.UInt16), class_id.cast(pl.UInt16), share
