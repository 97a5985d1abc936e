"""Columns that are worked out from others as the rows are read, such as a target given as an expression."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from pltree.dataset.conversions import Convert, Converted
from pltree.dataset.roles import RoleNames
from pltree.errors import OptionError, SchemaError, unknown_column
from pltree.io.source import Source
from pltree.measures import IntoExpr


class Derived(Converted):
    """A source with the columns `added`, which `derive` makes from a frame of the columns in `reads`."""

    def __init__(self, source: Source, reads: Sequence[str], added: pl.Schema, derive: Convert) -> None:
        super().__init__(source, added, derive)
        self._reads, self._added, self.categorical = reads, added, source.categorical - set(added)

    def read_as(self, dtypes: Mapping[str, pl.DataType]) -> None:
        self._source.read_as({name: dtype for name, dtype in dtypes.items() if name not in self._added})
        self.schema = pl.Schema({**self._source.schema, **self._added})

    def _plan(self, columns: Sequence[str]) -> tuple[Sequence[str], Convert]:
        stored = [name for name in columns if name not in self._added]
        if len(stored) == len(columns):
            return stored, pl.DataFrame.clone
        needed = list(dict.fromkeys([*stored, *self._reads])) or self._source.schema.names()[:1]
        return needed, partial(_with_derived, self._convert, columns)


class WithExpressions(NamedTuple):
    source: Source
    target: str
    weight: str | None
    read: tuple[str, ...] = ()  # The columns that the expressions read.
    hides_column: bool = False  # Whether the target has taken the name of a column that holds something else.


def with_expressions(
    source: Source,
    target: IntoExpr,
    weight: IntoExpr | None,
    *,
    target_as: str | None = None,
    weight_as: str | None = None,
) -> WithExpressions:
    """Make columns of a target and a weight that are expressions. The last two arguments name them."""
    schema = source.schema
    added: dict[str, pl.Expr] = {}
    if isinstance(target, str) and target_as not in (None, target):
        target = _by_name(target, schema)
    if isinstance(target, pl.Expr):
        expression, own_name = target, _checked_name(target, schema, "target")
        target = target_as or own_name
        added |= {} if _is_just(expression, target) else {target: expression}
    if isinstance(weight, str) and weight in added and weight in schema:
        weight = _by_name(weight, schema)  # The column is meant, and not the target that has taken its name.
    if isinstance(weight, pl.Expr):
        expression, weight = weight, _checked_name(weight, schema, "weight")
        if weight in added or not _is_just(expression, weight):
            # A model recalls its weight by name, so the name must not be that of a column of other values.
            added[weight := weight_as or unused_name(weight, [*schema, *added])] = expression
    if not added:
        return WithExpressions(source, target, weight)
    reads = list(dict.fromkeys(name for each in added.values() for name in _columns_read(schema, each)))
    derive = partial(_evaluated, schema, added)
    dtypes = pl.LazyFrame(schema=schema).with_columns(**added).select(cs.by_name(added)).collect_schema()
    is_hiding = target in added and target in schema
    return WithExpressions(Derived(source, reads, dtypes, derive), target, weight, tuple(reads), is_hiding)


def role_names(source: Source, target: IntoExpr, options: Mapping[str, Any]) -> tuple[Source, RoleNames]:
    """The source with any expressions as columns, and the roles that a fit's keyword `options` give."""
    source, target, weight, read, hides_column = with_expressions(source, target, options["weight"])
    lists = (options[role] for role in ("features", "exclude", "categorical", "ordinal"))
    names = RoleNames(target, *lists, weight, options.get("by"), read, hides_column)  # type: ignore[call-arg]
    return source, names.with_categories_of(source)


def unused_name(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _by_name(name: str, schema: pl.Schema) -> pl.Expr:
    if name not in schema:
        raise unknown_column(name, schema, "target")
    return cs.by_name(name).as_expr()


def _is_just(expression: pl.Expr, name: str) -> bool:
    return expression.meta.is_column() and expression.meta.output_name() == name


def _checked_name(expression: pl.Expr, schema: pl.Schema, role: str) -> str:
    """The name of the column that an expression gives. Rows are read in parts, so it must go row by row."""
    if absent := [name for name in expression.meta.root_names() if name not in schema]:
        raise unknown_column(absent, schema, f"{role}'s column")
    try:
        names = pl.LazyFrame(schema=schema).select(expression).collect_schema().names()
    except pl.exceptions.PolarsError as error:
        raise SchemaError(f"The {role} cannot be worked out: {str(error).splitlines()[0]}") from error
    if len(names) != 1:
        raise OptionError(f"The {role} must be one column, and this expression gives {len(names)}.")
    if not _scan_for(schema, expression).may_stop_early:
        raise OptionError(
            f"The {role} {names[0]!r} must follow from each row alone, and this expression aggregates or "
            "reads other rows. Add it as a column first, with with_columns, and give its name."
        )
    return names[0]


def _columns_read(schema: pl.Schema, expression: pl.Expr) -> list[str]:
    has_selector = expression.meta.has_multiple_outputs()
    return _scan_for(schema, expression).columns if has_selector else expression.meta.root_names()


class _Scan(NamedTuple):
    columns: list[str]
    may_stop_early: bool  # Whether the expression's first row needs only the data's first row.


def _scan_for(schema: pl.Schema, expression: pl.Expr) -> _Scan:
    """What polars asks of a source for an expression's first row. `meta` cannot tell that for selectors."""
    asked = []

    def scan(columns: list[str] | None, _: object, n_rows: int | None, *__: object) -> Iterator[pl.DataFrame]:
        asked.append(_Scan(schema.names() if columns is None else columns, n_rows is not None))
        return iter(())

    name = unused_name("value", schema.names())
    plan = register_io_source(scan, schema=schema).with_columns(expression.alias(name)).select(name)
    with suppress(pl.exceptions.PolarsError):  # An aggregation of no rows may fail after the source is asked.
        plan.head(1).collect()
    return asked[0]


def _evaluated(schema: pl.Schema, expressions: Mapping[str, pl.Expr], rows: pl.DataFrame) -> pl.DataFrame:
    """The columns that were not read are stood in for, so that selectors and positions keep their meaning."""
    every = (
        cs.by_name(name) if name in rows else pl.lit(None, None if dtype.is_object() else dtype).alias(name)
        for name, dtype in schema.items()
    )
    plan = rows.lazy().with_columns(every).select(cs.by_name(schema)).with_columns(**expressions)
    return plan.select(cs.by_name(expressions)).collect(engine="in-memory")


def _with_derived(derive: Convert, columns: Sequence[str], rows: pl.DataFrame) -> pl.DataFrame:
    every = rows.to_dict() | derive(rows).to_dict()
    return pl.DataFrame({name: every[name] for name in columns})
