"""The models that the trials give, and where they are kept until the last trial is over."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.engine.output.table import to_model
from pltree.learners.c50.boosting import Trial
from pltree.learners.c50.rules.output import to_rule_model
from pltree.learners.chance import warn_about_chance_splits
from pltree.learners.ensembles import check_room
from pltree.model.answers import with_final_answers
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.model.rules import RuleTable
from pltree.runtime.store import Store


@dataclass(frozen=True)
class Members:
    """Under a memory limit, large trees wait on disk. The next trial then has all the room of the first."""

    dataset: Dataset
    info: ModelInfo
    n_trials: int
    _sizes: list[int] = field(default_factory=list)

    def add(self, trial: Trial) -> Callable[[], NodeTable | RuleTable]:
        """Make the trial's model, and return the function that fetches it."""
        encoding, budget, info = self.dataset.encoding, self.dataset.budget, self.info
        if trial.rules is not None:
            rules = to_rule_model(trial.rules, encoding, info)
            return lambda: rules
        # Smoothing gives each node a probability for every class.
        trial.tree.check_room(budget, listed_per_node=trial.tree.root.height)
        tree = with_final_answers(to_model(trial.tree.to_grown().breadth_first(), encoding, info))
        if not self._sizes:
            warn_about_chance_splits(tree)
        if self.n_trials == 1:
            return lambda: tree
        tree = tree.packed()
        self._sizes.append(tree.n_bytes)
        check_room(budget.tree_bytes, sum(self._sizes) * self.n_trials / len(self._sizes), "trials")
        if not (budget.is_given and isinstance(tree.table, bytes)):
            return lambda: tree
        store = Store.of({"table": pl.Series([tree.table])}, self.dataset.scratch)
        return lambda: NodeTable(store["table"].item(), info)
