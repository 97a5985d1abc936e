"""CHAID's kind of split: a branch for each group of categories, scored by an adjusted p-value."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.algorithms.chaid.chi_square import compare_groups, log_bonferroni, log_p_value
from pltree.algorithms.chaid.merging import TIE, Merger, log_of
from pltree.engine.level import Level
from pltree.engine.splits import LEVELS, Splits
from pltree.errors import LimitError
from pltree.nodes.model import Feature

MOST_VALUES = 2**24  # Groups times classes, in the tables that are merged together.
_MOST_VALUES_IN_PAIRS = 2**18

_code, _group, _weight = pl.col("code"), pl.col("group"), pl.col("weight")


def is_ordinal(feature: Feature) -> bool:
    return not feature.nominal or isinstance(feature.dtype, pl.Enum)


@dataclass(frozen=True)
class Grouping:
    """How the categories of these features are merged. An ordinal feature's codes must be in its order."""

    features: Sequence[Feature]
    alpha_merge: float
    least_rows: int

    def score(self, cells: pl.DataFrame, most_values: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The tests of the features that keep two groups or more, and the `branch` of each category.

        `cells` has node, feature, code, label, n and weight.
        """
        ordinal = pl.Series([is_ordinal(feature) for feature in self.features])
        categories = _categories(cells, ordinal, join_equals=self.alpha_merge < 1)
        merger, tested = Merger(categories.height, min(most_values, _MOST_VALUES_IN_PAIRS)), []
        for batch in self._batches(categories, most_values):
            groups = merger.merge_small(merger.merge_alike(_groups(batch), self.alpha_merge), self.least_rows)
            tested.append(compare_groups(groups.lazy(), "table").collect(engine="in-memory"))
        tables = categories.group_by("table").agg(
            pl.first("node", "feature", "is_ordinal"), categories=pl.len(), has_missing=(_code == 0).any()
        )
        tests = pl.concat(tested).filter(pl.col("branches") > 1).join(tables, on="table").sort("table")
        group = merger.owners()[categories["group"]]
        branches = categories.with_columns(group=group).select(
            "node", "feature", "code", branch=_group.rank("dense").over("table") - 1
        )
        return _adjusted(tests), branches

    def _batches(self, categories: pl.DataFrame, most_values: int) -> list[pl.DataFrame]:
        values = pl.col("n_classes").cast(pl.Int64) * (_group.is_first_distinct()).cast(pl.Int64)
        sizes = categories.with_columns(values=values).group_by("table", maintain_order=True)
        tables = sizes.agg(pl.first("feature", "n_classes"), pl.sum("values"))
        for _, feature, n_classes, _ in tables.filter(pl.col("values") > max(most_values, 2**22)).iter_rows():
            raise LimitError(
                f"The feature {self.features[feature].name!r} has too many levels to compare in pairs over "
                f"{n_classes:,} classes. Leave it out with features=, or group its levels."
            )
        batch = (tables["values"].cum_sum() // most_values)[categories["table"]]
        return categories.with_columns(batch=batch).partition_by("batch")


def _categories(cells: pl.DataFrame, ordinal: pl.Series, join_equals: bool) -> pl.DataFrame:
    """A row for each code of each table, missing last, with lists of its classes' `place` and `weight`."""
    number = pl.int_range(pl.len(), dtype=pl.UInt32)
    categories = (
        cells.lazy()
        .with_columns(place=pl.col("label").rank("dense").over("node") - 1)
        .with_columns(n_classes=pl.max("place").over("node") + 1)
        .sort("node", "feature", _code - 1, "label")  # Code 0 wraps round to the end.
        .with_columns(category=pl.struct("node", "feature", "code").rle_id())
        .group_by("category", maintain_order=True)
        .agg(pl.first("node", "feature", "code", "n_classes"), pl.sum("n"), "place", "weight")
        .with_columns(
            table=pl.struct("node", "feature").rle_id(),
            group=number,
            is_ordinal=pl.lit(ordinal).gather(pl.col("feature")),
        )
    )
    if join_equals:
        # Nominal categories with the same class shares have p = 1, so they would be the first to merge.
        # A table's last category waits for its turn, since merging stops at two groups.
        shares = (_weight / _weight.list.sum() * 1e12 + 0.5).cast(pl.List(pl.Int64))
        waits = pl.col("is_ordinal") | pl.col("table").is_last_distinct()
        categories = categories.with_columns(shares=shares, alone=pl.when(waits).then(_group)).with_columns(
            _group.min().over("table", "alone", "place", "shares")
        )
    return categories.collect(engine="in-memory")


def _groups(categories: pl.DataFrame) -> pl.DataFrame:
    """The first groups, each with a weight for every class of its node."""
    groups = categories.group_by("group", maintain_order=True).agg(
        pl.first("table", "is_ordinal", "n_classes"), pl.sum("n"), is_floating=(_code == 0).all()
    )
    present = categories.lazy().select("group", "place", "weight").explode("place", "weight")
    weights = (
        groups.lazy()
        .select("group", place=pl.int_ranges("n_classes", dtype=pl.UInt32))
        .explode("place")
        .join(present.group_by("group", "place").sum(), ["group", "place"], "left", maintain_order="left")
        .with_columns(_weight.fill_null(0.0))
        .group_by("group", maintain_order=True)
        .agg(weights=_weight)
    )
    return groups.drop("n_classes").with_columns(weights.collect(engine="in-memory")["weights"])


def _adjusted(tests: pl.DataFrame) -> pl.DataFrame:
    shape = ["categories", "branches", "is_ordinal", "has_missing"]
    shapes = tests.select(shape).unique()
    factors = pl.Series("factor", [log_bonferroni(*each) for each in shapes.iter_rows()], dtype=pl.Float64)
    tests = tests.join(shapes.with_columns(factors), on=shape, maintain_order="left")
    log_p = log_p_value(tests["statistic"], tests["degrees_of_freedom"]) + tests["factor"]
    return tests.select(
        "node", "feature", "branches", "statistic", "degrees_of_freedom", log_p_value=log_p, gain=0.0 - log_p
    )


def best_grouped_splits(grouping: Grouping, alpha_split: float, level: Level) -> Splits:
    cells = level.cells.with_columns(weight=level.counter.rulers.real_weight())
    scores, branches = grouping.score(cells, min(level.budget.cells, MOST_VALUES))
    log_p = pl.col("log_p_value")
    least = log_p.min().over("node")
    best = scores.filter(log_p <= least + TIE * least.abs().clip(1.0), least <= log_of(alpha_split))
    tests = best.filter(pl.col("node").is_first_distinct()).drop("degrees_of_freedom")
    chosen = branches.join(tests, on=["node", "feature"], how="semi", maintain_order="left")
    return Splits(
        tests, pl.concat([chosen.select(LEVELS.names()), _absent_levels(chosen, grouping.features)])
    )


def _absent_levels(chosen: pl.DataFrame, features: Sequence[Feature]) -> pl.DataFrame:
    """An Enum's levels that a node lacks join the group above them, or else the last."""
    counts = [len(f.dtype.categories) if isinstance(f.dtype, pl.Enum) else 0 for f in features]
    count = pl.lit(pl.Series(counts, dtype=pl.UInt32)).gather(pl.col("feature"))
    present = chosen.filter(_code > 0, count > 0)
    last = pl.when(pl.col("node").is_last_distinct()).then(count).otherwise(_code)
    covered = pl.int_ranges(_code.shift(fill_value=0).over("node") + 1, last + 1, dtype=pl.UInt32)
    return (
        present.select("node", "branch", own=_code, code=covered)
        .explode("code")
        .filter(_code != pl.col("own"))
        .select(LEVELS.names())
    )
