"""What forests and gradient boosting share: their number of trees, their seed, and room for those trees."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import polars as pl

from pltree.dataset.roles import RoleNames, Roles
from pltree.errors import LimitError
from pltree.learners import monotonic, options
from pltree.learners.base import Learner
from pltree.learners.monotonic import Monotonic
from pltree.model.info import Traits, Unmatched
from pltree.models import Ensemble
from pltree.runtime.budget import Budget


@dataclass(frozen=True, kw_only=True)
class EnsembleLearner(Learner[Ensemble]):
    n_estimators: int = 100
    max_samples: int | float | None = None
    category_penalty: float = 1.0
    monotonic: Monotonic | None = field(default=None, hash=False)
    seed: int = 0

    _unmatched: ClassVar[Unmatched] = "follow_missing"
    _traits = Traits(is_member=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_whole(self, "n_estimators", 1)
        options.check_whole(self, "seed", 0)
        options.check_number(self, "category_penalty")
        monotonic.check_option(self)
        options.check_size(self, "max_samples", 1, optional=True)

    def _roles(self, schema: pl.Schema, names: RoleNames) -> Roles:
        return monotonic.check_roles(self.monotonic, super()._roles(schema, names), schema)

    def _budget(self, roles: Roles, memory_limit: int | str | None) -> Budget:
        """Set memory aside for the trees.

        Their room comes out of a limit that the user gave. The default limit leaves half the machine free, so
        under it the trees get more room and nothing else shrinks.
        """
        whole = super()._budget(roles, memory_limit)
        if memory_limit is None:
            return replace(whole, model_bytes=4 * whole.model_bytes)
        return whole.with_less_work()

    def _rows_wanted(self, n_rows: int) -> int | None:
        """Return `max_samples` as a number of rows, or None if it is not set."""
        return None if self.max_samples is None else options.rows_of(self.max_samples, n_rows)


def check_room(room: float, size: float, count_option: str = "n_estimators") -> None:
    """Refuse as soon as it is clear that trees of `size` bytes in all will not fit."""
    if size > room:
        raise LimitError(
            f"The trees would take about {size / 1e6:,.0f} MB, and the memory limit leaves "
            f"{room / 1e6:,.0f} MB for them. Grow smaller trees, with max_depth or "
            f"min_samples_leaf, or fewer, with {count_option}, or raise memory_limit."
        )
