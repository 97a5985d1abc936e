"""Every feature's worth as the first split of a tree, as one lazy plan: count, branch, score."""

from collections import defaultdict

import polars as pl
import polars.selectors as cs

from pltree.dataset.roles import Columns, Roles, resolve_roles
from pltree.errors import DataError
from pltree.measures import entropy_of_weights, gini_of_weights, nan_to_null, ratio_of, x_log_x
from pltree.sources.opening import Data, open_source, reading

_TIE = 1e-12

_weight, _value = pl.col("weight"), pl.col("value")


def score_features(
    data: Data,
    target: str,
    *,
    features: Columns | None = None,
    categorical: Columns = (),
    weight: str | None = None,
) -> pl.LazyFrame:
    """One row per feature: `conditional_entropy`, `gain`, `split_information`, `gain_ratio` and `gini`.

    A nominal feature has one branch per level. An ordered one has two, at the cut of largest gain, so
    that a column of distinct numbers does not win by default. Missing values make one more branch.
    Rows with a missing target are left out.
    """
    source = open_source(data)
    roles = resolve_roles(source.schema, target, features=features, categorical=categorical, weight=weight)
    rows = _rename(source.lazy(roles.columns), roles)
    _check_values(rows, roles)
    rows = rows.filter(_weight > 0).cache()

    alike: dict[tuple[pl.DataType, bool], list[str]] = defaultdict(list)
    for index, feature in enumerate(roles.features):
        alike[(pl.String() if feature.nominal else feature.dtype), feature.nominal].append(str(index))
    scores = []
    for (_, nominal), columns in alike.items():
        counts = _count(rows, columns)
        scores.append(_score(counts if nominal else _branch_at_best_cut(counts)))

    names = pl.Series([feature.name for feature in roles.features])
    index_of_feature = pl.col("feature").cast(pl.UInt32)
    return (
        pl.concat(scores).sort(index_of_feature).with_columns(feature=pl.lit(names).gather(index_of_feature))
    )


def _rename(rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
    """The labelled rows, with features named by position so that no name can clash with ours."""
    features = [
        cs.by_name(f.name).cast(pl.String)
        if f.nominal
        else nan_to_null(cs.by_name(f.name).as_expr(), f.dtype)
        for f in roles.features
    ]
    return rows.select(
        *(feature.alias(str(index)) for index, feature in enumerate(features)),
        label=nan_to_null(cs.by_name(roles.target).as_expr(), roles.target_dtype),
        weight=pl.lit(1.0) if roles.weight is None else cs.by_name(roles.weight).cast(pl.Float64),
    ).filter(pl.col("label").is_not_null())


def _check_values(rows: pl.LazyFrame, roles: Roles) -> None:
    """Read the weights and a float target now: a lazy plan could not say what is wrong with them."""
    faults = {}
    if roles.weight is not None:
        message = (
            f"The weight {roles.weight!r} must be finite, 0 or more and present in every row, and not all 0."
        )
        faults[message] = (~_weight.is_finite() | (_weight < 0)).fill_null(True).any() | (_weight.max() == 0)
    if roles.target_dtype.is_float():
        message = (
            f"The target {roles.target!r} holds fractions, but these measures need classes. Bin it first."
        )
        faults[message] = (pl.col("label") != pl.col("label").floor()).any()
    if faults:
        with reading():
            found = rows.select(fault.alias(str(i)) for i, fault in enumerate(faults.values())).collect()
        for message, is_found in zip(faults, found.row(0), strict=True):
            if is_found:
                raise DataError(message)


def _count(rows: pl.LazyFrame, columns: list[str]) -> pl.LazyFrame:
    """The share of the weight in each (feature, value, label)."""
    cells = rows.unpivot(columns, index=["label", "weight"], variable_name="feature")
    counts = cells.group_by("feature", "value", "label").agg(_weight.sum())
    return counts.with_columns(_weight / _weight.sum().over("feature"))


def _branch_at_best_cut(counts: pl.LazyFrame) -> pl.LazyFrame:
    """Replace each value by whether it is at or below its feature's best cut."""

    def entropy_mass(*, reverse: bool) -> pl.Expr:
        # Weight times entropy of the cells up to here. One cell changes one class's term, so sum the changes.
        in_class = _weight.cum_sum(reverse=reverse).over("label")
        changes = x_log_x(in_class) - x_log_x((in_class - _weight).clip(0.0))
        return (x_log_x(_weight.cum_sum(reverse=reverse)) - changes.cum_sum(reverse=reverse)).over("feature")

    cost = pl.col("below") + pl.col("above").shift(-1)
    is_cut = (_value != _value.shift(-1)) & (pl.col("feature") == pl.col("feature").shift(-1))
    best_cuts = (
        counts.drop_nulls("value")
        .sort("feature", "value", "label")
        .with_columns(below=entropy_mass(reverse=False), above=entropy_mass(reverse=True))
        .with_columns(cost=cost)
        .filter(is_cut)
        .group_by("feature")
        .agg(cut=_value.filter(pl.col("cost") <= pl.col("cost").min() + _TIE).min())
    )
    return (
        counts.join(best_cuts, on="feature", how="left")
        .group_by("feature", "label", value=_value <= pl.col("cut").fill_null(_value))
        .agg(_weight.sum())
    )


def _score(counts: pl.LazyFrame) -> pl.LazyFrame:
    classes = counts.group_by("feature", "label").agg(_weight.sum())
    before = classes.group_by("feature").agg(entropy=entropy_of_weights(_weight))
    branches = counts.group_by("feature", "value").agg(
        _weight.sum(), entropy=entropy_of_weights(_weight), gini=gini_of_weights(_weight)
    )
    after = branches.group_by("feature").agg(
        conditional_entropy=(_weight * pl.col("entropy")).sum(),
        split_information=entropy_of_weights(_weight),
        gini=(_weight * pl.col("gini")).sum(),
    )
    gain = (pl.col("entropy") - pl.col("conditional_entropy")).clip(0.0)
    return after.join(before, on="feature").select(
        "feature",
        "conditional_entropy",
        gain.alias("gain"),
        "split_information",
        ratio_of(gain, pl.col("split_information")).alias("gain_ratio"),
        "gini",
    )
