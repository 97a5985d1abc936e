"""A fitted rule set: the table of rules, and a thin front for what is derived from it."""

from functools import cached_property
from typing import Any, Literal

import polars as pl
import pyarrow as pa

from pltree.export.rules import list_rules
from pltree.export.sql_votes import votes_to_sql
from pltree.fitted import Fitted
from pltree.models import storage
from pltree.models.firing import fired
from pltree.models.rule_set import RuleModel


class RuleSet(Fitted[RuleModel]):
    """Immutable if-then rules in no order, which vote on each row. Print the set to read it."""

    @cached_property
    def table(self) -> pa.Table:
        """The model itself, one row for each rule. `pl.from_arrow(rule_set.table)` makes it a frame."""
        return storage.to_arrow(self._model)

    @property
    def default_class(self) -> Any:
        """The prediction for a row that no rule covers."""
        assert self.classes is not None
        return self.classes[self._model.default]

    def rules(self) -> pl.DataFrame:
        """Each `rule` as text, with its `prediction`, `cover`, `errors`, `confidence` and `lift`."""
        return list_rules(self._model)

    def fired(self) -> pl.Expr:
        """An expression named `fired`: a list of the `rule_id` of each rule that covers the row."""
        return fired(self._model)

    def to_sql(
        self,
        dialect: str = "duckdb",
        *,
        output: Literal["prediction", "proba"] = "prediction",
        label: object = None,
    ) -> str:
        """One SQL expression for the prediction, or for the probability of the class `label`."""
        return votes_to_sql(self._model, dialect, output=output, label=label)
