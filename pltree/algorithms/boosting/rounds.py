"""One round after another: grow a tree for each score, give it its steps, and move every row's fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pltree.algorithms.boosting.coded_tree import CodedTree
from pltree.algorithms.boosting.fits import AllFits
from pltree.algorithms.boosting.members import Member, Stepping
from pltree.algorithms.boosting.sample import Sample
from pltree.algorithms.boosting.trees import Arrived
from pltree.engine.grow import Rule, grow
from pltree.engine.output.grown import Grown
from pltree.runtime.progress import Report


@dataclass
class Rounds:
    fits: AllFits
    sample: Sample
    rule: Rule  # It lacks the state `l2`, whose unit differs from tree to tree.
    stepping: Stepping

    def __post_init__(self) -> None:
        self._totals, loss = self.fits.summary()
        self.losses = [loss]  # Of the rows that are held out, after 0, 1, 2... rounds.

    def next(self, report: Report | None) -> list[Member]:
        grown, units = zip(*self._grow(report), strict=True)
        trees = [CodedTree(tree, self.fits.dataset.encoding) for tree in grown]
        arrived = Arrived(self.fits, trees, self._totals)
        members = list(map(self.stepping.member, grown, units, arrived.leaf_sums(), self._totals))
        self.fits = arrived.moved([member.steps for member in members])
        self._totals, loss = self.fits.summary()
        self.losses.append(loss)
        return members

    def _grow(self, report: Report | None) -> Iterator[tuple[Grown, float]]:
        """A tree for each score, with its `Member.unit`. Small ones share each depth's cost."""
        totals, together = self._totals, self.sample.trees_together(self.fits)
        for first in range(0, len(totals), together):
            scores = range(first, min(first + together, len(totals)))
            rows, units = self.sample.draw(self.fits, len(self.losses), scores, totals)
            state = {**self.rule.state, "l2": pl.lit(units["hessian"] * self.stepping.l2)}
            grown = grow(rows, Rule(self.rule.splitter, self.rule.stopping, state), report)
            trees = map(grown.tree, range(len(scores)))
            yield from zip(trees, units["hessian"] / units["gradient"], strict=True)
