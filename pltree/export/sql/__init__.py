"""A model as one SQL expression: a tree in `cases`, a forest or boosting in `sums`, the rest in `votes`.

The other modules here need the extra `sql`, so they are imported only when used.
"""

from collections.abc import Callable
from typing import Literal

import polars as pl

from pltree.errors import OptionError, SchemaError, import_extra, listed, refusal
from pltree.model.base import Model
from pltree.model.ensembles import Combination
from pltree.model.nodes import NodeTable
from pltree.model.rules import RuleTable

# The names of the subclasses of `Dialect`. They are listed here so that they can be shown without sqlglot.
DIALECTS = (
    *("duckdb", "sqlite", "postgres", "clickhouse", "mysql", "mariadb", "tsql", "fabric"),
    *("snowflake", "redshift", "spark", "databricks", "trino", "athena", "presto", "bigquery"),
)

Output = Literal["prediction", "proba", "leaf_id"]


def to_sql(
    model: Model, dialect: str = "duckdb", *, output: Output = "prediction", label: object = None
) -> str:
    dialect = "postgres" if dialect == "postgresql" else dialect
    if dialect not in DIALECTS:
        raise OptionError(f"Unknown dialect {dialect!r}. Those that work are {listed(DIALECTS)}.")
    import_extra("sqlglot", "sql")
    from pltree.export.sql.cases import Cases, tree_sql
    from pltree.export.sql.sums import sums_sql
    from pltree.export.sql.terms import Terms
    from pltree.export.sql.votes import rules_sql, vote_sql

    terms = Terms(dialect)
    _check_names(model, terms.dialect.name, terms.dialect.folded)
    if output not in ("prediction", "proba", "leaf_id"):
        raise refusal("output", output, "'prediction', 'proba' or 'leaf_id'")
    class_id = _wanted_class(model, output, label)
    if isinstance(model, RuleTable):
        sql = rules_sql(model, terms, class_id)
    elif isinstance(model, Combination):
        sql = (vote_sql if model.name == "vote" else sums_sql)(model, terms, class_id)
    else:
        assert isinstance(model, NodeTable)
        if output == "leaf_id":
            return Cases(model, terms).sql(model.nodes["node_id"], blends=False)
        sql = tree_sql(model, terms, class_id)
    classes = model.info.classes
    return terms.finished(sql, pl.Float64() if classes is None or output == "proba" else classes.dtype)


def _wanted_class(model: Model, output: str, label: object) -> int | None:
    """The class whose probability is wanted: the one that `label` is, or is the text of."""
    if output != "proba":
        if label is not None:
            raise OptionError(
                "label names the class whose probability is wanted, so it needs output='proba'."
            )
        return None
    _ = model.info.class_list  # It refuses a regression.
    return model.info.class_position(label, "With output='proba', label")


def _check_names(model: Model, dialect: str, folded: Callable[[str], str]) -> None:
    seen: dict[str, str] = {}
    for feature in model.tested_features:
        first = seen.setdefault(folded(feature.name), feature.name)
        if first != feature.name:
            raise SchemaError(
                f"{dialect} cannot tell the features {first!r} and {feature.name!r} apart, as it "
                "ignores case. Rename one and fit again."
            )
