"""The counts of one node straight from a user's rows, as a plan that reads nothing until it is collected.

`candidate_splits` and `score_features` start from these. What a fit knows from its `Dataset`, such as the
number of classes, is a column here.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from pltree.dataset.columns import finite_times, labels
from pltree.dataset.feature import label_dtype
from pltree.dataset.ordinals import ordinal_dtype, ordinals, to_floats
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.engine import plan
from pltree.engine.objectives.base import Objective
from pltree.engine.objectives.classes import Classes
from pltree.engine.objectives.poisson import Poisson
from pltree.expressions import column, nan_to_null
from pltree.measures import poisson_deviance
from pltree.runtime.fixed_point import ONE, to_fixed_point, weight_in_fixed_point

_w, _y, _value, _feature = pl.col("w"), pl.col("y"), pl.col("value"), pl.col("feature")


@dataclass(frozen=True)
class OneNode:
    roles: Roles
    counts: pl.LazyFrame  # COUNTS, with the `text` of each category.
    summary: pl.LazyFrame  # One row: NODES, less `least_rows` and `tolerance`, and with `n_rows`.

    @property
    def is_nominal(self) -> pl.Series:
        return pl.Series([feature.nominal for feature in self.roles.features])

    @property
    def value_dtype(self) -> pl.DataType:
        return _value_dtype(self.roles)

    def feature_name(self) -> pl.Expr:
        return (
            pl.lit(pl.Series([feature.name for feature in self.roles.features]))
            .gather(_feature)
            .alias("feature")
        )

    def as_float(self, ordinal: pl.Expr) -> pl.Expr:
        """The number that a `value` of an ordered feature stands for."""
        dtypes = [feature.dtype for feature in self.roles.features]
        is_float = pl.lit(pl.Series([dtype.is_float() for dtype in dtypes])).gather(_feature)
        units = pl.Series([10.0**dtype.scale if isinstance(dtype, pl.Decimal) else 1.0 for dtype in dtypes])
        whole = ordinal.cast(pl.Float64) / pl.lit(units).gather(_feature)
        return pl.when(is_float).then(to_floats(pl.when(is_float).then(ordinal))).otherwise(whole)

    def category_labels(self) -> pl.LazyFrame:
        """The `text` of each code of each `feature`. The codes are named `categories`, as in candidates."""
        labelled = self.counts.drop_nulls("text")
        return labelled.select("feature", "text", categories=_value.cast(pl.UInt32)).unique()

    def with_labels(self, candidates: pl.LazyFrame) -> pl.LazyFrame:
        """With the labels in place of the codes in each list of `categories`, sorted and without code 0."""
        numbered = candidates.with_row_index("candidate")
        listed = (
            numbered.select("candidate", "feature", "categories")
            .drop_nulls("categories")
            .explode("categories")
            .join(self.category_labels(), on=["feature", "categories"], how="left")
            .group_by("candidate")
            .agg(categories=pl.col("text").drop_nulls().sort())
        )
        return numbered.drop("categories").join(listed, on="candidate", how="left", maintain_order="left")


def count_one_node(
    rows: pl.LazyFrame,
    roles: Roles,
    objective: Objective,
    class_weight: Callable[[pl.Expr, pl.Expr], pl.Expr] | None = None,
) -> OneNode:
    """`class_weight` gives a factor from the classes and the number of rows of each."""
    Reader(roles, objective.is_numeric)  # Checks the target's type.
    rows = _usable_rows(rows, roles, objective)
    sums = {"w": _w}
    if objective.is_numeric:
        share, mean, impurity = _w / _w.sum(), pl.col("mean"), pl.col("impurity")
        loss = poisson_deviance(_y, mean) if isinstance(objective, Poisson) else (_y - mean) * (_y - mean)
        rows = rows.with_columns(mean=(_y * share).sum().clip(_y.min(), _y.max()), label=0)
        rows = rows.with_columns(impurity=(loss * share).sum())
        deviation = objective.deviation(_y, mean, pl.when(impurity > 0).then(impurity.sqrt()).otherwise(1.0))
        sums |= dict(objective.moments(share, deviation))
        sums |= {"impurity": impurity * share, "mean": mean * share}
    rows = rows.with_columns(node=pl.lit(0, pl.UInt32), **sums).cache()

    kinds = []
    for nominal in (True, False):
        if features := [i for i, feature in enumerate(roles.features) if feature.nominal == nominal]:
            counts = rows.pipe(plan.one_row_for_each_value, features, ["node", "label", *sums]).pipe(
                plan.count, sums
            )
            code = _value.rank("dense").over("feature").cast(_value_dtype(roles))
            kinds.append(counts.with_columns(text=_value, value=code) if nominal else counts)
    counts = pl.concat([*kinds, pl.LazyFrame(schema={"text": pl.String})], how="diagonal").cache()

    # The counts of any one feature hold each row once.
    classes = counts.filter(feature=0).group_by("label").agg(pl.sum("n", *sums))
    factor = pl.lit(1.0) if class_weight is None else class_weight(pl.col("label"), pl.col("n"))
    classes = (
        classes.with_columns(factor=factor, number=(pl.col("label").rank("dense") - 1).cast(pl.UInt32))
        .with_columns(_w * pl.col("factor"), n_classes=pl.len().cast(pl.UInt32))
        .filter(_w > 0)
        .with_columns(node_weight=_w.sum())
    )
    impurity = objective.impurity_of_weights(_w) if isinstance(objective, Classes) else pl.sum("impurity")
    if isinstance(objective, Poisson):
        node_cost = impurity / pl.sum("mean") * ONE + 1
    else:
        node_cost = pl.lit(ONE) if objective.is_numeric else impurity * ONE + 1
    summary = classes.select(
        pl.first("node_weight", "n_classes"),
        node=pl.lit(0, pl.UInt32),
        n_rows=pl.sum("n"),
        impurity=impurity,
        top_share=_w.max() / _w.sum(),
        total_w=ONE,
        node_cost=node_cost,
    )
    counts = counts.join(classes.select("label", "number", "factor", "node_weight"), on="label").select(
        *("node", "feature", "value", "text", "n"),
        *(to_fixed_point(pl.col(name)) for name in sums if name not in ("w", "impurity", "mean")),
        label="number",
        w=weight_in_fixed_point(_w * pl.col("factor") / pl.col("node_weight")),
    )
    return OneNode(roles, counts, summary)


def _value_dtype(roles: Roles) -> pl.DataType:
    return ordinal_dtype([feature.dtype for feature in roles.features if not feature.nominal])


def _usable_rows(rows: pl.LazyFrame, roles: Roles, objective: Objective) -> pl.LazyFrame:
    """`label` or `y`, `w`, and each feature under its position, for rows with a target and a weight."""
    features = [
        labels(column(feature.name), feature.dtype, feature.dtype).alias(str(index))
        if feature.nominal
        else ordinals(
            finite_times(column(feature.name), feature.dtype), feature.dtype, _value_dtype(roles)
        ).alias(str(index))
        for index, feature in enumerate(roles.features)
    ]
    dtype, name = roles.target_dtype, "y" if objective.is_numeric else "label"
    target = nan_to_null(column(roles.target), dtype).cast(
        pl.Float64 if objective.is_numeric else label_dtype(dtype)
    )
    weight = pl.lit(1.0) if roles.weight is None else column(roles.weight).cast(pl.Float64)
    rows = rows.select(*features, target.alias(name), w=weight).drop_nulls(name)
    if roles.weight is not None:
        is_usable = (_w.is_finite() & (_w >= 0)).fill_null(False)
        rows = _require(
            rows, is_usable, f"Every value of the weight {roles.weight!r} must be finite, 0 or more."
        )
    if objective.is_numeric:
        rows = _require(
            rows, _y.is_finite() | (_w == 0), f"The target {roles.target!r} holds an infinite value."
        )
        if isinstance(objective, Poisson):
            is_count = ((_y >= 0) | (_w == 0)) & ((_y > 0) & (_w > 0)).any()
            message = f"For Poisson the target {roles.target!r} must be 0 or more, and not always 0."
            rows = _require(rows, is_count, message)
    elif dtype.is_float() or dtype.is_decimal():
        number = pl.col("label").cast(pl.Float64)
        message = f"The target {roles.target!r} holds fractions, which are no classes. Use CARTRegressor."
        rows = _require(rows, (number.is_finite() & (number == number.floor())) | (_w == 0), message)
    return rows.filter(_w > 0)


def _require(rows: pl.LazyFrame, condition: pl.Expr, message: str) -> pl.LazyFrame:
    """Make the plan fail with `message` if any row breaks `condition`.

    A plan with no Python in it cannot raise our errors. So such a row casts the message to a number, which
    fails with an error in which polars quotes the text.

    The check is made part of the weight, so that no filter on the weight can be moved ahead of it.
    """
    return rows.with_columns(w=pl.when(~condition).then(pl.lit(message)).cast(pl.Float64).fill_null(_w))
