"""Which column is the target, which the weight, and how each feature is split."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.dataset.conversions import with_labels
from pltree.dataset.feature import Feature
from pltree.errors import OptionError, SchemaError, leave_out, listed, unknown_column
from pltree.io.source import Source, is_unnamed_index

ColumnNames = str | Iterable[str] | cs.Selector


@dataclass(frozen=True)
class RoleNames:
    """The roles as a user gives them, before they are looked up in the data."""

    target: str
    features: ColumnNames | None = None
    exclude: ColumnNames = ()
    categorical: ColumnNames = ()
    ordinal: ColumnNames = ()
    weight: str | None = None
    by: ColumnNames | None = None
    read: tuple[str, ...] = ()  # What the target's or weight's expression reads is no feature unless named.
    target_hides_column: bool = False  # As in `ModelInfo`.

    def with_categories_of(self, source: Source) -> "RoleNames":
        """Add to `categorical` the columns of numbers that the source itself calls categories."""
        return replace(self, categorical=[*self.categorical_in(source.schema), *source.categorical])

    def categorical_in(self, schema: pl.Schema) -> list[str]:
        return column_names(schema, self.categorical, "categorical", "categorical column")


@dataclass(frozen=True)
class RowKey:
    """An integer for each row that says which rows belong together, such as its group or its time."""

    columns: tuple[str, ...]
    value: pl.Expr


@dataclass(frozen=True)
class Roles:
    target: str
    target_dtype: pl.DataType
    features: tuple[Feature, ...]
    weight: str | None
    key: RowKey | None = None
    # The features that the user asked for by name, which are never left out.
    named: frozenset[str] = field(default=frozenset(), compare=False)
    by: tuple[str, ...] = ()  # The last features, if each group of their values is to have a tree of its own.
    carried: tuple[str, ...] = ()  # Columns of numbers that the shards keep for the learner, as `carried{i}`.
    target_hides_column: bool = False  # As in `ModelInfo`.

    @property
    def columns(self) -> list[str]:
        """Every column that a fit reads: the features, the target, the weight, then any others."""
        others = [*([] if self.weight is None else [self.weight]), *(self.key.columns if self.key else ())]
        return list(
            dict.fromkeys([*(feature.name for feature in self.features), self.target, *others, *self.carried])
        )

    def with_only(self, names: Iterable[str]) -> "Roles":
        kept = set(names)
        return replace(self, features=tuple(feature for feature in self.features if feature.name in kept))


def resolve_roles(schema: pl.Schema, given: RoleNames, multiway: str | None = None) -> Roles:
    """Check every name and type before a row is read. Features keep the order in which they are named.

    `multiway` is the name of a learner that makes a branch for each value, and so can use no floats.
    """
    target, weight = given.target, given.weight
    target_dtype = dtype_of(schema, target, "target")
    if not (_is_ordered(target_dtype) or _is_nominal(target_dtype)):
        raise SchemaError(f"The target {_with_types([target], schema)}. It must hold labels or numbers.")
    if weight is not None and not dtype_of(schema, weight, "weight").is_numeric():
        raise SchemaError(f"The weight {weight!r} has type {schema[weight]}. It must hold numbers.")
    names, nominal = _feature_names(schema, given), set(given.categorical_in(schema))
    _check_types({name: schema[name] for name in names}, nominal, multiway)
    ordinal = _ordinal_names(schema, given.ordinal, nominal)
    found = tuple(_feature(name, schema[name], name in nominal, name in ordinal) for name in names)
    target_dtype = pl.String() if target_dtype == pl.Binary else target_dtype
    named = _named(names, given.features) | nominal
    return Roles(
        target, target_dtype, found, weight, named=named, target_hides_column=given.target_hides_column
    )


def with_groups(roles: Roles, schema: pl.Schema, given: RoleNames) -> Roles:
    """Add the columns of `by=` as nominal features, so that they are encoded as any labels are."""
    if not (by := _group_names(schema, given)):
        raise OptionError("by= names no column. Name those whose values tell the groups apart.")
    if taken := [name for name in by if name in (roles.target, roles.weight)]:
        raise OptionError(
            f"by= names {taken[0]!r}, which is the {'target' if taken[0] == roles.target else 'weight'}."
        )
    if unusable := [name for name in by if not (_is_ordered(schema[name]) or _is_nominal(schema[name]))]:
        raise SchemaError(f"by= takes columns of labels or numbers, but {_with_types(unusable, schema)}.")
    groups = (_feature(name, schema[name], True, False) for name in by)
    return replace(roles, features=(*roles.features, *groups), by=tuple(by), named=roles.named | set(by))


def _group_names(schema: pl.Schema, given: RoleNames) -> list[str]:
    return column_names(schema, given.by, "by", "group column")


def _named(names: list[str], features: ColumnNames | None) -> frozenset[str]:
    if isinstance(features, pl.Expr):
        selector = str(features)
        return frozenset(name for name in names if f"'{name}'" in selector)
    return frozenset(() if features is None else names)


def _feature_names(schema: pl.Schema, given: RoleNames) -> list[str]:
    chosen = cs.all() if given.features is None else given.features
    names = column_names(schema, chosen, "features", "feature")
    for role, name in ("target", given.target), ("weight", given.weight):
        if name in names and not isinstance(chosen, pl.Expr):
            raise OptionError(f"{name!r} is the {role}, so it cannot be a feature: take it out of features=.")
    names = [name for name in names if name not in (given.target, given.weight)]
    if not names:
        raise SchemaError(
            f"There is no feature to split on: no column but the target {given.target!r}"
            f"{'' if given.weight is None else ' and the weight'} is "
            f"{'in the data' if given.features is None else 'chosen by features='}."
        )
    excluded = set(column_names(schema, given.exclude, "exclude", "excluded column"))
    if excluded.issuperset(names):
        raise SchemaError("There is no feature to split on: exclude= leaves none.")
    excluded |= {*_group_names(schema, given), *set(given.read) - _named(names, given.features)}
    if excluded.issuperset(names):
        raise SchemaError(
            "There is no feature to split on. The columns of by= are none, and those that the target's or "
            "the weight's expression reads are features only if features= names them."
        )
    return [name for name in names if name not in excluded]


def _ordinal_names(schema: pl.Schema, ordinal: ColumnNames, categorical: set[str]) -> set[str]:
    names = column_names(schema, ordinal, "ordinal", "ordinal column")
    if others := [name for name in names if not isinstance(schema[name], pl.Enum)]:
        raise SchemaError(
            f"ordinal= takes Enum columns, whose type declares an order, but {_with_types(others, schema)}. "
            "Cast labels to pl.Enum([lowest, ..., highest]), which Parquet keeps and CSV does not. "
            "Numbers and times are in order already."
        )
    if both := [name for name in names if name in categorical]:
        raise OptionError(f"Both ordinal= and categorical= name {listed(both)}. Choose one.")
    return set(names)


def in_role_types(source: Source, roles: Roles) -> Source:
    """Read the source's labels in the types that `roles` gave them."""
    integers = (each.name for each in roles.features if each.nominal and each.dtype == pl.Int64)
    return with_labels(source, roles.columns, [name for name in integers if source.schema[name].is_float()])


def _is_ordered(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def _is_nominal(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum | pl.Binary | pl.Boolean | pl.Null)


def dtype_of(schema: pl.Schema, name: object, role: str) -> pl.DataType:
    return schema[_checked_names(schema, [name], role)[0]]


def _checked_names(schema: pl.Schema, names: list[Any], role: str) -> list[str]:
    for name in names:
        if not isinstance(name, str):
            raise OptionError(f"The {role} must be given as a column's name, not as a {type(name).__name__}.")
    if absent := [name for name in names if name not in schema]:
        raise unknown_column(absent, schema, role)
    return list(dict.fromkeys(names))


def column_names(schema: pl.Schema, columns: ColumnNames | None, option: str, role: str) -> list[str]:
    if columns is None:
        return []
    if isinstance(columns, pl.Expr):
        try:
            return _selected(schema, columns)
        except (TypeError, pl.exceptions.PolarsError) as error:
            raise SchemaError(f"{option}= selects no columns of the data: {error}") from error
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    return _checked_names(schema, names, role)


def _selected(schema: pl.Schema, selector: pl.Expr) -> list[str]:
    """The columns that match. An index that pandas stored is left out, unless the selector names it."""
    names = cs.expand_selector(schema, selector, strict=False)
    return [name for name in names if not is_unnamed_index(name) or name in str(selector)]


def _check_types(dtypes: dict[str, pl.DataType], categorical: set[str], multiway: str | None) -> None:
    """Raise one error for all the features that cannot be used, so that one more try is enough."""
    unusable = [name for name, dtype in dtypes.items() if not (_is_ordered(dtype) or _is_nominal(dtype))]
    floats = [
        name for name, dtype in dtypes.items() if multiway and dtype.is_float() and name not in categorical
    ]
    faults, remedies = [], [leave_out(unusable + floats)]
    if unusable:
        faults.append(f"A tree cannot split on every column: {_with_types(unusable, dtypes)}.")
        remedies.append("convert to numbers or text")
    if floats:
        faults.append(
            f"{multiway} makes a branch for each value, so it cannot use the float "
            f"{'column' if len(floats) == 1 else 'columns'} {listed(floats)}."
        )
        remedies += ["use C45 or CART, which cut numbers", "name floats that are whole in categorical="]
    if faults:
        raise SchemaError(f"{' '.join(faults)} {'; or '.join(remedies)}.")

    ordered = (name for name, dtype in dtypes.items() if name in categorical and _is_ordered(dtype))
    if others := [name for name in ordered if not (dtypes[name].is_integer() or dtypes[name].is_float())]:
        raise SchemaError(
            f"categorical= takes integer columns and whole floats, but {_with_types(others, dtypes)}. "
            "Cast to an integer or to String first."
        )


def _with_types(names: list[str], dtypes: dict[str, pl.DataType]) -> str:
    kinds = {pl.Object: "values of mixed or unknown types", pl.Unknown: "a type that polars cannot read"}
    return ", ".join(f"{n!r} has {kinds.get(type(dtypes[n]), f'type {dtypes[n]}')}" for n in names)


def _feature(name: str, dtype: pl.DataType, categorical: bool, ordinal: bool) -> Feature:
    if dtype == pl.Binary:
        dtype = pl.String()
    elif categorical and dtype.is_float():
        dtype = pl.Int64()
    return Feature(name, dtype, nominal=categorical or (_is_nominal(dtype) and not ordinal))
