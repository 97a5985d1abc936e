"""Which column is the target, which the weight, and how each feature is split."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl
import polars.selectors as cs

from pltree.errors import OptionError, SchemaError, unknown_column
from pltree.nodes.model import Feature

ColumnNames = str | Iterable[str] | cs.Selector


@dataclass(frozen=True)
class Roles:
    target: str
    target_dtype: pl.DataType
    features: tuple[Feature, ...]
    weight: str | None

    @property
    def columns(self) -> list[str]:
        """Every column that a fit reads: the features, the target, then the weight."""
        weight = [] if self.weight is None else [self.weight]
        return list(dict.fromkeys([*(feature.name for feature in self.features), self.target, *weight]))


def resolve_roles(
    schema: pl.Schema,
    target: str,
    *,
    features: ColumnNames | None = None,
    categorical: ColumnNames = (),
    weight: str | None = None,
) -> Roles:
    """Check every name and type before a row is read. Features keep the order in which they are named."""
    target_dtype = _dtype_of(schema, target, "target")
    if not (_is_ordered(target_dtype) or _is_nominal(target_dtype)):
        raise SchemaError(f"The target {target!r} has type {target_dtype}. It must hold labels or numbers.")
    if weight is not None and not _dtype_of(schema, weight, "weight").is_numeric():
        raise SchemaError(f"The weight {weight!r} has type {schema[weight]}. It must hold numbers.")

    chosen = cs.all() if features is None else features
    names = column_names(schema, chosen, "features", "feature")
    for role, name in ("target", target), ("weight", weight):
        if name in names and not isinstance(chosen, pl.Expr):
            raise OptionError(f"{name!r} is the {role}, so it cannot be a feature: take it out of features=.")
    names = [name for name in names if name not in (target, weight)]
    if not names:
        raise SchemaError(
            f"There is no feature to split on: no column but the target {target!r}"
            f"{'' if weight is None else ' and the weight'} is "
            f"{'in the data' if features is None else 'chosen by features='}."
        )

    nominal = set(column_names(schema, categorical, "categorical", "categorical column"))
    return Roles(target, target_dtype, tuple(_feature(n, schema[n], n in nominal) for n in names), weight)


def _is_ordered(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def _is_nominal(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum | pl.Boolean | pl.Null)


def _dtype_of(schema: pl.Schema, name: object, role: str) -> pl.DataType:
    if not isinstance(name, str):
        raise OptionError(f"The {role} must be given as a column's name, not as a {type(name).__name__}.")
    if name not in schema:
        raise unknown_column(name, schema, role)
    return schema[name]


def column_names(schema: pl.Schema, columns: ColumnNames, option: str, role: str) -> list[str]:
    if isinstance(columns, pl.Expr):
        try:
            return list(cs.expand_selector(schema, columns, strict=False))
        except (TypeError, pl.exceptions.PolarsError) as error:
            raise SchemaError(f"{option}= selects no columns of the data: {error}") from error
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    for name in names:
        _dtype_of(schema, name, role)
    return list(dict.fromkeys(names))


def _feature(name: str, dtype: pl.DataType, categorical: bool) -> Feature:
    if _is_nominal(dtype):
        return Feature(name, dtype, nominal=True)
    if not _is_ordered(dtype):
        raise SchemaError(
            f"The column {name!r} has type {dtype}, which a tree cannot split on. "
            "Leave it out with features=, or turn it into numbers or text."
        )
    if categorical and not dtype.is_integer():
        raise SchemaError(
            f"The column {name!r} has type {dtype}, but categorical= takes integer columns. "
            "Cast it to an integer or to String first."
        )
    return Feature(name, dtype, nominal=categorical)
