"""The candidates of one depth of boosting."""

from collections.abc import Iterator

import polars as pl

from pltree.engine import plan
from pltree.engine.accelerations.gradients.cuts import Layout, Sweep
from pltree.engine.accelerations.gradients.histograms import sum_gradients
from pltree.engine.objectives.newton import RootScale
from pltree.engine.rows import Rows
from pltree.engine.scale import Scale
from pltree.engine.search import Search, collect, count_values
from pltree.engine.splitter import Splits, Splitter
from pltree.runtime.kernels import Columns, joined, positions, scattered, true_positions
from pltree.runtime.runs import Runs


class Gradients(Search):
    hands_over = False

    def __init__(self, splitter: Splitter, rows: Rows) -> None:
        super().__init__(splitter)
        self._layout = Layout.of(rows.dataset.encoding)
        self._places = self._layout.places
        self._kept: tuple[pl.Series, Columns] | None = None  # The open nodes of a depth, and their sums.
        self._parent = pl.Series(dtype=pl.UInt32)

    def scale(self, rows: Rows, nodes: pl.DataFrame) -> Scale:
        return RootScale(self.splitter.objective, True, {})

    def follow(self, parent: pl.Series, branch: pl.Series) -> None:
        self._parent = parent

    def make_room(self) -> None:
        self._kept = None

    def candidates(
        self, rows: Rows, nodes: pl.DataFrame, scale: Scale, for_plan: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """The plan itself, for when the acceleration is switched off."""
        features = range(len(self.splitter.is_nominal))
        counts = count_values(rows, true_positions(nodes["is_open"]), features, scale)
        yield collect(plan.candidates(counts.lazy(), for_plan.lazy(), self.splitter))

    def best_splits(self, rows: Rows, nodes: pl.DataFrame) -> Splits:
        if not rows.accelerates("dense_counting"):
            return super().best_splits(rows, nodes)
        assert self.splitter.cut_rule is not None
        open_nodes = true_positions(nodes["is_open"])
        for_plan = self.scale(rows, nodes).for_plan(nodes, ["l2"])
        parents, self._kept, found = self._kept, None, []
        together = max(1, rows.dataset.budget.counts // self._layout.runs.n_rows)
        is_one_batch = len(open_nodes) <= together
        for first in range(0, len(open_nodes), together):
            some = open_nodes.slice(first, together)
            if is_one_batch and parents is not None and rows.accelerates("subtraction"):
                sums = self._by_subtraction(rows, nodes, *parents)
            else:
                sums = sum_gradients(rows, some, self._places)
            self._kept = (some, sums) if is_one_batch else None
            sweep = Sweep(sums, for_plan[some], self._layout, self.splitter.cut_rule)
            found.append(sweep.splits())
        if is_one_batch:
            return found[0]
        tests, categories = zip(*((each.tests, each.categories) for each in found), strict=True)
        return Splits(pl.concat(tests, rechunk=True), pl.concat(categories, rechunk=True))

    def _by_subtraction(self, rows: Rows, nodes: pl.DataFrame, parents: pl.Series, kept: Columns) -> Columns:
        """Of two children, only the one with fewer rows is summed. All first children come first."""
        half, n_rows, is_open = nodes.height // 2, nodes["n_rows"], nodes["is_open"]
        is_first_smaller = n_rows.slice(0, half) <= n_rows.slice(half)
        is_smaller = joined([is_first_smaller, ~is_first_smaller])
        sibling = joined([positions(half) + half, positions(half)])
        summed, wanted = true_positions(is_smaller & (is_open | is_open[sibling])), true_positions(is_open)
        sums, size = sum_gradients(rows, summed, self._places), self._places.runs.n_rows

        place = scattered(nodes.height, summed, positions(len(summed)), 0)
        smaller = Runs.of_one_size(len(summed), size).select(
            place.zip_with(is_smaller, place[sibling])[wanted]
        )
        parent = Runs.of_one_size(len(parents), size).select(
            parents.search_sorted(self._parent[wanted], "left")
        )
        is_summed = smaller.runs.spread(is_smaller[wanted])
        own = {name: smaller.of(column) for name, column in sums.items()}
        return {name: c.zip_with(is_summed, parent.of(kept[name]) - c) for name, c in own.items()}
