"""The gains of `gains.py` for entropy, and for the Gini impurity of more than two classes."""

import polars as pl

from pltree.engine.accelerations.sorted_lists.gains import Cuts, Gains
from pltree.engine.accelerations.sorted_lists.lists import Block
from pltree.engine.objectives.classes import ONE_BIT, Classes
from pltree.runtime.kernels import (
    cumulative_sum,
    inverse,
    repeated,
    stable_order,
)
from pltree.runtime.runs import Runs


class ClassGains(Gains):
    """As in `Classes.prepare`, each row changes the term of its own class as it crosses the cut."""

    @property
    def objective(self) -> Classes:
        assert isinstance(self.scale.objective, Classes)
        return self.scale.objective

    def sweep(self, block: Block) -> Cuts:
        n_lists, labels = block.n_lists, self.open_nodes.rows.columns["y"][block.entries]
        by_class = stable_order(labels)
        if self.scale.is_weighted:
            parts = self.parts(self.weights(block), labels, by_class, n_lists)
        else:  # In order of class, all such blocks have the same counts at the same positions.
            if ("classes", n_lists) not in self._shared:
                ones = repeated(1, len(labels), pl.Int64)
                self._shared["classes", n_lists] = self.parts(ones, labels, by_class, n_lists)
            parts = self._shared["classes", n_lists]
        left_w, right_w, *_ = parts
        return self.cuts(n_lists, self.gain(parts, inverse(by_class), n_lists), left_w, right_w)

    def parts(
        self, w: pl.Series, labels: pl.Series, by_class: pl.Series, n_lists: int
    ) -> tuple[pl.Series, ...]:
        """The weight on each side of each cut; and by class, each row's change to each side's terms."""
        runs, total = self.open_nodes.runs(n_lists), self.by_position("total_w", n_lists)
        classes = Runs.of_equal(labels[by_class], runs.ids[by_class])
        total = total[by_class]
        so_far, to_come = (self.objective.term(side, total) for side in classes.split_sums(w[by_class]))
        changes = (
            so_far - classes.previous(so_far, 0),
            classes.previous(to_come, so_far[classes.ends - 1]) - to_come,
        )
        return *runs.split_sums(w), *changes

    def gain(self, parts: tuple[pl.Series, ...], back: pl.Series, n_lists: int) -> pl.Series:
        """`back` takes what is in order of class to the order of the lists."""
        runs, total = self.open_nodes.runs(n_lists), self.by_position("total_w", n_lists)
        left_w, right_w, left_change, right_change = parts
        left = self.objective.cost_of_terms(left_w, runs.sum_so_far(left_change[back]), total)
        right = self.objective.cost_of_terms(right_w, runs.sum_to_come(right_change[back]), total)
        return (runs.spread(left[runs.ends - 1]) - left - right) / self.by_position("node_cost", n_lists)


class EntropyGains(ClassGains):
    """Entropy's cost is linear in the terms, so one running sum serves both sides.

    It returns to 0 at the end of each run. A cut removes that sum, less the same for the sides' own weights.
    """

    def parts(
        self, w: pl.Series, labels: pl.Series, by_class: pl.Series, n_lists: int
    ) -> tuple[pl.Series, ...]:
        runs, total = self.open_nodes.runs(n_lists), self.by_position("total_w", n_lists)
        left_w, right_w, left_change, right_change = super().parts(w, labels, by_class, n_lists)
        of_left = self.objective.term(left_w, total)
        of_sides = of_left + self.objective.term(right_w, total) - runs.spread(of_left[runs.ends - 1])
        unit = self.by_run("total_w", n_lists) / self.by_run("node_cost", n_lists) / ONE_BIT
        return left_w, right_w, left_change - right_change, of_sides, runs.spread(unit)

    def gain(self, parts: tuple[pl.Series, ...], back: pl.Series, n_lists: int) -> pl.Series:
        *_, crossing, of_sides, unit = parts
        return (cumulative_sum(crossing[back]) - of_sides) * unit
