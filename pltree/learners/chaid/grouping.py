"""From the counts of features at nodes to CHAID's tests: each feature's categories merged into groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.dataset.feature import Feature
from pltree.errors import LimitError
from pltree.learners.chaid.chi_square import compare_groups, log_bonferroni, log_p_value
from pltree.learners.chaid.merging import Merger

TESTS = pl.Schema(
    {
        "node": pl.UInt32(),  # As in COUNTS.
        "feature": pl.UInt32(),  # A feature that keeps two groups or more at that node.
        "n_branches": pl.UInt32(),  # The number of groups.
        "statistic": pl.Float64(),  # Pearson's chi-square statistic, for the groups against the classes.
        "degrees_of_freedom": pl.Int64(),  # The degrees of freedom of the chi-square test.
        "log_p_value": pl.Float64(),  # The logarithm of p, after Bonferroni's adjustment.
        "gain": pl.Float64(),  # The negative of `log_p_value`, so that more is better.
        "categories": pl.List(pl.UInt32),  # The codes present, in order, with 0 for missing values last.
        "branches": pl.List(pl.UInt32),  # The group that each category is in.
    }
)

MOST_VALUES = 2**24  # The tables that are merged together have at most so many groups times classes.
_MOST_VALUES_IN_PAIRS = 2**18

_code, _group, _weight = pl.col("code"), pl.col("group"), pl.col("weight")


def is_ordinal(feature: Feature) -> bool:
    return not feature.nominal or isinstance(feature.dtype, pl.Enum)


@dataclass(frozen=True)
class Grouping:
    """How the categories of these features are merged. An ordinal feature's codes must be in its order."""

    features: Sequence[Feature]
    alpha_merge: float
    most_values: int

    def score(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Make TESTS from counts with node, feature, code, label, n, weight and the node's `least_rows`."""
        if counts.is_empty():
            return TESTS.to_frame()
        ordinal = pl.Series([is_ordinal(feature) for feature in self.features])
        categories = _categories(counts, ordinal, join_equals=self.alpha_merge < 1)
        merger, tested = Merger(categories.height, min(self.most_values, _MOST_VALUES_IN_PAIRS)), []
        for batch in self._batches(categories, self.most_values):
            groups = merger.merge_alike(_groups(batch), self.alpha_merge)
            groups = merger.merge_small(groups, counts["least_rows"][0])
            tested.append(compare_groups(groups.lazy(), "table").collect(engine="in-memory"))
        tables = (
            categories.with_columns(group=merger.owners()[categories["group"]])
            .with_columns(branch=(_group.rank("dense").over("table") - 1).cast(pl.UInt32))
            .group_by("table")
            .agg(
                pl.first("node", "feature", "is_ordinal"),
                n_categories=pl.len(),
                has_missing=(_code == 0).any(),
                categories=_code,
                branches="branch",
            )
        )
        return _with_adjusted_p_values(
            pl.concat(tested).filter(pl.col("n_branches") > 1).join(tables, on="table").sort("table")
        )

    def _batches(self, categories: pl.DataFrame, most_values: int) -> list[pl.DataFrame]:
        """Divide the tables into batches that fit the memory limit, and refuse a table that cannot fit."""
        values = pl.col("n_classes").cast(pl.Int64) * (_group.is_first_distinct()).cast(pl.Int64)
        sizes = categories.with_columns(values=values).group_by("table", maintain_order=True)
        tables = sizes.agg(pl.first("feature", "n_classes"), pl.sum("values"))
        for _, feature, n_classes, _ in tables.filter(pl.col("values") > max(most_values, 2**22)).iter_rows():
            raise LimitError(
                f"The feature {self.features[feature].name!r} has too many categories to pair over "
                f"{n_classes:,} classes. Leave it out with exclude=, or group its categories."
            )
        batch = (tables["values"].cum_sum() // most_values)[categories["table"]]
        return categories.with_columns(batch=batch).partition_by("batch")


def _categories(counts: pl.DataFrame, ordinal: pl.Series, join_equals: bool) -> pl.DataFrame:
    """Make a row for each code of each table, missing last, that lists each class's `place` and `weight`."""
    number = pl.int_range(pl.len(), dtype=pl.UInt32)
    categories = (
        counts.lazy()
        .with_columns(place=pl.col("label").rank("dense").over("node") - 1)
        .with_columns(n_classes=pl.max("place").over("node") + 1)
        .sort("node", "feature", _code == 0, _code, "label")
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
    """Make the groups that merging starts from, each with a weight for every class of its node."""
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


def _with_adjusted_p_values(tests: pl.DataFrame) -> pl.DataFrame:
    shape = ["n_categories", "n_branches", "is_ordinal", "has_missing"]
    shapes = tests.select(shape).unique()
    factors = pl.Series("factor", [log_bonferroni(*each) for each in shapes.iter_rows()], dtype=pl.Float64)
    tests = tests.join(shapes.with_columns(factors), on=shape, maintain_order="left")
    log_p = log_p_value(tests["statistic"], tests["degrees_of_freedom"]) + tests["factor"]
    return tests.with_columns(log_p_value=log_p, gain=0.0 - log_p).select(TESTS.names()).cast(TESTS)
