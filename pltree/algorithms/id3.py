"""ID3 and its ancestor CLS: every feature is nominal, and a split has a branch for each value."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import polars as pl

from pltree.algorithms.base import Learner
from pltree.algorithms.options import check_choice, check_number
from pltree.dataset.encoding import Encoding
from pltree.dataset.roles import Columns, Roles
from pltree.engine.candidates import multiway_candidates
from pltree.engine.criteria import ENTROPY
from pltree.engine.grow import Rule
from pltree.engine.multiway import best_multiway_splits
from pltree.errors import SchemaError


@dataclass(frozen=True, kw_only=True)
class NominalLearner(Learner):
    def _roles(
        self,
        schema: pl.Schema,
        target: str,
        features: Columns | None,
        categorical: Columns,
        weight: str | None,
    ) -> Roles:
        roles = super()._roles(schema, target, features, categorical, weight)
        for feature in roles.features:
            if feature.dtype.is_float():
                raise SchemaError(
                    f"{type(self).__name__} makes a branch for each value, so it cannot use the float column "
                    f"{feature.name!r}. Use C45 or CART, which cut numbers, or leave it out with features=."
                )
        return replace(roles, features=tuple(replace(feature, nominal=True) for feature in roles.features))

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        return multiway_candidates(rows, roles)


@dataclass(frozen=True, kw_only=True)
class ID3(NominalLearner):
    """Splits on the feature of largest information gain, or gain ratio, while that reaches `min_gain`."""

    criterion: Literal["gain", "gain_ratio"] = "gain"
    min_gain: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "criterion", ("gain", "gain_ratio"))
        check_number(self, "min_gain")

    def _rule(self, encoding: Encoding) -> Rule:
        return Rule(ENTROPY, partial(best_multiway_splits, self.criterion, self.min_gain), self.max_depth)


@dataclass(frozen=True, kw_only=True)
class CLS(NominalLearner):
    """Hunt's Concept Learning System: splits on the first feature that has two values or more."""

    def _rule(self, encoding: Encoding) -> Rule:
        return Rule(ENTROPY, partial(best_multiway_splits, None, 0.0), self.max_depth)
