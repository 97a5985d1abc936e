"""A fitted ensemble: its members, and a thin front for what is derived from them."""

from functools import cached_property
from typing import Literal

import pyarrow as pa

from pltree.errors import OptionError
from pltree.export.sql_votes import votes_to_sql
from pltree.fitted import Fitted
from pltree.models import storage
from pltree.models.ensemble import EnsembleModel
from pltree.nodes.model import Model
from pltree.rule_set import RuleSet
from pltree.tree import Tree


class Ensemble(Fitted[EnsembleModel]):
    """Several immutable trees, or rule sets, whose answers are combined."""

    @property
    def members(self) -> list[Tree | RuleSet]:
        """Each is a whole model, which can be printed and used alone."""
        return [Tree(each) if isinstance(each, Model) else RuleSet(each) for each in self._model.members]

    @cached_property
    def table(self) -> pa.Table:
        """The model itself: the members' tables end to end, with a `tree_id` or a `set_id`."""
        return storage.to_arrow(self._model)

    @property
    def nodes(self) -> pa.Table:
        """The `table` of an ensemble of trees."""
        if not isinstance(self._model.members[0], Model):
            raise NoNodesError("This is an ensemble of rule sets, which have no nodes. Use its table.")
        return self.table

    def to_sql(
        self,
        dialect: str = "duckdb",
        *,
        output: Literal["prediction", "proba"] = "prediction",
        label: object = None,
    ) -> str:
        """One SQL expression for the prediction, or for the probability of the class `label`."""
        return votes_to_sql(self._model, dialect, output=output, label=label)


class NoNodesError(OptionError, AttributeError):
    """It is an AttributeError too, so that `hasattr` and a notebook's completion work."""
