"""The memory that a boosted model's trees will take, as judged from those that have grown so far."""

from dataclasses import dataclass

from pltree.engine.output.grown import Grown
from pltree.learners.ensembles import check_room
from pltree.runtime.budget import Budget

_BYTES_PER_NODE, _BYTES_PER_CATEGORY, _BYTES_PER_TREE = 400, 40, 30_000
_TREES_TO_JUDGE_BY = 10  # Fewer may be much larger than the rest, so until then the others count as empty.


@dataclass
class Room:
    """Refuses the fit as soon as the trees so far show that they will not all fit in memory."""

    budget: Budget
    n_certain: int  # How many trees will be grown whatever happens.
    n_grown: int = 0
    size: int = 0

    def __post_init__(self) -> None:
        check_room(self.budget.model_bytes, self.n_certain * _BYTES_PER_TREE)

    def add(self, tree: Grown) -> None:
        self.n_grown += 1
        self.size += _BYTES_PER_NODE * tree.nodes.height + _BYTES_PER_CATEGORY * tree.categories.height
        n_trees = max(self.n_grown, self.n_certain)
        mean = self.size / max(self.n_grown, min(n_trees, _TREES_TO_JUDGE_BY))
        check_room(self.budget.model_bytes, n_trees * (_BYTES_PER_TREE + mean))
