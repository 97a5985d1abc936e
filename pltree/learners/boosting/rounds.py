"""One round after another: grow a tree for each score, give it its steps, and move every row's prediction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.engine.grow import GrowthRule, grow
from pltree.engine.output.grown import Grown
from pltree.learners.boosting import leaves
from pltree.learners.boosting.coded_tree import CodedTree
from pltree.learners.boosting.losses import QuantileLoss
from pltree.learners.boosting.members import Member, StepRule
from pltree.learners.boosting.predictions import Predictions, ScoreTotals
from pltree.learners.boosting.sample import Sample
from pltree.runtime.progress import Report


@dataclass
class Rounds:
    predictions: Predictions
    sample: Sample
    rule: GrowthRule  # It lacks the state `l2`, whose unit differs from tree to tree.
    step_rule: StepRule
    n_done: int = 0  # The rounds so far, with those of any earlier model. Each draws its own sample.

    def __post_init__(self) -> None:
        # The first guess is too large, so that the first draw is small and finds the true totals.
        too_large = 4.0 * self.predictions.dataset.n_rows
        self._totals = [ScoreTotals(too_large, too_large)] * self.predictions.setting.loss.n_scores

    def next(self, report: Report | None, check: Callable[[Grown], None]) -> list[Member]:
        """`check` sees each tree as soon as it has grown, since a round of many classes is long."""
        self.n_done += 1
        grown, totals = zip(*self._grow(report, check), strict=True)
        self._totals = list(totals)
        trees = [CodedTree(tree, self.predictions.dataset.encoding) for tree in grown]
        arrived = self.predictions.with_stores(partial(leaves.with_leaves, trees))
        sums = arrived.reduce(partial(leaves.leaf_sums, [t.n_nodes for t in trees], totals), leaves.add_up)
        loss, best_steps = self.predictions.setting.loss, None
        if isinstance(loss, QuantileLoss):
            best_steps = arrived.residual_quantiles(trees[0].n_nodes, loss.quantile)
        members = list(map(partial(self.step_rule.member, best_steps=best_steps), grown, sums, totals))
        self.predictions = arrived.predicted(partial(leaves.moved, [loss.changes(m.steps) for m in members]))
        return members

    def _grow(
        self, report: Report | None, check: Callable[[Grown], None]
    ) -> Iterator[tuple[Grown, ScoreTotals]]:
        """A tree for each score, with its totals. Small trees are grown together."""
        guesses, together = list(enumerate(self._totals)), self.sample.trees_together(self.predictions)
        for first in range(0, len(guesses), together):
            drawn = self.sample.draw(self.predictions, self.n_done, dict(guesses[first : first + together]))
            state = {**self.rule.state, "l2": pl.lit(drawn.hessian_factor * self.step_rule.l2)}
            grown = grow(drawn.rows, GrowthRule(self.rule.splitter, self.rule.stopping, state), report)
            for root, totals in enumerate(drawn.totals.values()):
                check(tree := grown.tree(root))
                yield tree, totals
