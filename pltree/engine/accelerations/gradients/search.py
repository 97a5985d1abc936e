"""The candidates of one depth of boosting."""

from collections.abc import Iterator

import polars as pl

from pltree.engine import plan
from pltree.engine.accelerations.gradients.histograms import Places, sum_gradients
from pltree.engine.objectives.newton import RootScale
from pltree.engine.rows import Rows
from pltree.engine.scale import Scale
from pltree.engine.search import Search, category_candidates, count_values
from pltree.engine.splitter import Splitter, in_plan_sizes
from pltree.runtime.kernels import Columns, frame_of, joined, positions, scattered, take_rows, true_positions
from pltree.runtime.keys import unpack
from pltree.runtime.runs import Runs


class Gradients(Search):
    hands_over = False

    def __init__(self, splitter: Splitter, rows: Rows) -> None:
        super().__init__(splitter)
        self._places = Places(tuple(rows.dataset.encoding.n_codes))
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
        open_nodes, places = true_positions(nodes["is_open"]), self._places.runs
        if not rows.accelerates("dense_counting"):
            counts = count_values(rows, open_nodes, range(places.count), scale)
            yield plan.collect(plan.candidates(counts.lazy(), for_plan, self.splitter))
            return
        parents, self._kept = self._kept, None
        together = max(1, rows.dataset.budget.counts // places.n_rows)
        is_one_batch = len(open_nodes) <= together
        for first in range(0, len(open_nodes), together):
            some = open_nodes.slice(first, together)
            if is_one_batch and parents is not None and rows.accelerates("subtraction"):
                sums = self._by_subtraction(rows, nodes, *parents)
            else:
                sums = sum_gradients(rows, some, self._places)
            self._kept = (some, sums) if is_one_batch else None
            at = true_positions(sums["n"] > 0)
            slot, place = unpack(at, [len(some), places.n_rows])
            code = places.ranks[place].cast(pl.Int64)
            counts = frame_of(
                {"node": some[slot], "feature": places.ids[place], "value": code.set(code == 0, None)}
                | take_rows(sums, at)
            )
            is_nominal = self.splitter.is_nominal[counts["feature"]]
            yield from category_candidates(counts[true_positions(is_nominal)], for_plan, self.splitter, 1)
            for own in in_plan_sizes(counts[true_positions(~is_nominal)]):
                yield plan.collect(
                    own.lazy().pipe(plan.cuts(self.splitter, has_missing=own["value"].has_nulls()), for_plan)
                )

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
