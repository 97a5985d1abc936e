"""A part's columns under the engine's own names, without the rows that have no target or no weight."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.dataset.columns import finite_times
from pltree.dataset.encoding import raw_name
from pltree.dataset.feature import Feature, is_ordered_enum
from pltree.dataset.ordinals import physical
from pltree.dataset.roles import Roles
from pltree.errors import DataError, SchemaError
from pltree.expressions import column, is_text
from pltree.io.parts import Part, Select
from pltree.runtime.kernels import Columns, keep_rows


@dataclass(frozen=True)
class Reader:
    roles: Roles
    regression: bool

    def __post_init__(self) -> None:
        dtype = self.roles.target_dtype
        if self.regression and not (dtype.is_numeric() or dtype == pl.Boolean):
            raise SchemaError(
                f"The target {self.roles.target!r} has type {dtype}, but regression needs numbers. "
                "To predict a class use a learner that is no regressor, such as CART (--algorithm cart)."
            )

    def read(
        self, part: Part, names: Sequence[str] | None = None, pick: Select | None = None
    ) -> tuple[Columns, int]:
        """Read the target, the weight and the named features (or all), and count the rows with no target.

        `pick` chooses some of the part's rows before they are read.
        """
        features = {raw_name(index): feature for index, feature in enumerate(self.roles.features)}
        names = list(features) if names is None else names
        wanted = [self._feature(features[name]).alias(name) for name in names]
        target = self._column(self.roles.target, self.roles.target_dtype)
        wanted.append((target.cast(pl.Float64) if self.regression else target).alias("y"))
        if self.roles.weight is not None:
            wanted.append(column(self.roles.weight).cast(pl.Float64).alias("w"))
        if self.roles.key is not None:
            wanted.append(self.roles.key.value.alias("key"))
        wanted += (column(name).alias(f"carried{i}") for i, name in enumerate(self.roles.carried))
        columns = part.read(lambda rows: (pick(rows) if pick else rows).select(wanted)).to_dict()

        columns |= {name: physical(columns[name]) for name in names if not features[name].nominal}
        if columns["y"].dtype.is_float():
            columns["y"] = columns["y"].fill_nan(None)
        if "w" in columns:
            columns = keep_rows(columns, self._checked_weights(columns["w"], columns["y"]).fill_null(0) > 0)
        unlabelled = columns["y"].null_count()
        columns = keep_rows(columns, columns["y"].is_not_null())
        if self.regression and columns["y"].is_infinite().any():
            raise DataError(
                f"The target {self.roles.target!r} holds an infinite value. Filter such rows out."
            )
        return columns, unlabelled

    def _feature(self, feature: Feature) -> pl.Expr:
        if is_ordered_enum(feature):
            return column(feature.name).to_physical()
        return self._column(feature.name, feature.dtype)

    def _column(self, name: str, dtype: pl.DataType) -> pl.Expr:
        if is_text(dtype) or dtype == pl.Null:
            # With a private set of categories, the column's codes stay small and the set is freed with it.
            return column(name).cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
        return finite_times(column(name), dtype)

    def _checked_weights(self, weight: pl.Series, target: pl.Series) -> pl.Series:
        """Refuse unusable weights. A row with no target gets 1, so that it is counted as unlabelled."""
        unusable = ~(weight.is_finite() & (weight >= 0)).fill_null(False) & target.is_not_null()
        if unusable.any():
            found = weight.filter(unusable)[0]
            raise DataError(
                f"The weight {self.roles.weight!r} holds {'null' if found is None else found}. "
                "Every weight must be a finite number, zero or more."
            )
        return weight.zip_with(target.is_not_null(), pl.Series([1.0]))
