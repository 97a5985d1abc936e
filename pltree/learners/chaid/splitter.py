"""CHAID's kind of split: a branch for each group of categories, scored by an adjusted p-value.

Merging categories takes many rounds, so that step of the plan runs in Python.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from pltree.dataset.columns import labels
from pltree.dataset.ordinals import from_ordinals
from pltree.engine import plan
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import OneNode
from pltree.engine.splitter import CATEGORIES, SPLITS, Splits, Splitter
from pltree.engine.steps import Nodes, with_nodes
from pltree.learners.chaid.deciles import decile
from pltree.learners.chaid.grouping import MOST_VALUES, TESTS, Grouping, is_ordinal
from pltree.learners.chaid.merging import TIE, log_of

TEST_COLUMNS = ("statistic", "log_p_value")  # CHAID adds these to the node table.

_code, _value, _feature = pl.col("code"), pl.col("value"), pl.col("feature")


@dataclass(frozen=True)
class GroupSplitter(Splitter):
    grouping: Grouping
    alpha_split: float

    def by_category(self, counts: pl.LazyFrame, nodes: Nodes, *, shortlist: bool) -> pl.LazyFrame:
        return plan.in_python(_in_users_units(counts, nodes), self.grouping.score, TESTS)

    def category_plans(self, counts: pl.DataFrame, nodes: pl.DataFrame) -> Iterable[pl.LazyFrame]:
        """Each round of merging serves all nodes at once, so the counts are not divided."""
        return [self.grouping.score(_in_users_units(counts.lazy(), nodes).collect(engine="in-memory")).lazy()]

    def best(self, candidates: pl.LazyFrame, nodes: pl.DataFrame) -> pl.LazyFrame:
        top = pl.col("gain").max().over("node")
        is_best = plan.is_near_best(pl.col("node"), tolerance=TIE * top.abs().clip(1.0))
        return candidates.filter(is_best, -top <= log_of(self.alpha_split)).pipe(plan.FIRST_FEATURE, nodes)

    def splits(self, best: pl.DataFrame) -> Splits:
        chosen = best.select("node", "feature", code="categories", branch="branches").explode(
            "code", "branch"
        )
        categories = pl.concat(
            [chosen.select(CATEGORIES.names()), self._absent_categories(chosen)], rechunk=True
        )
        return Splits(best.select(*SPLITS, *TEST_COLUMNS), categories)

    def _absent_categories(self, chosen: pl.DataFrame) -> pl.DataFrame:
        """An Enum's categories that a node lacks join the group above them, or else the last."""
        counts = [
            len(f.dtype.categories) if isinstance(f.dtype, pl.Enum) else 0 for f in self.grouping.features
        ]
        count = pl.lit(pl.Series(counts, dtype=pl.UInt32)).gather(_feature)
        present = chosen.filter(_code > 0, count > 0)
        last = pl.when(pl.col("node").is_last_distinct()).then(count).otherwise(_code)
        covered = pl.int_ranges(_code.shift(fill_value=0).over("node") + 1, last + 1, dtype=pl.UInt32)
        return (
            present.select("node", "branch", own=_code, code=covered)
            .explode("code")
            .filter(_code != pl.col("own"))
            .select(CATEGORIES.names())
        )


def _in_users_units(counts: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
    code = _value.fill_null(0).cast(pl.UInt32)
    return with_nodes(counts, nodes, ["least_rows", "node_weight", "total_w"]).select(
        "node", "feature", "label", "n", "least_rows", code=code, weight=plan.users_weight()
    )


def list_candidates(node: OneNode, alpha_merge: float, least_rows: pl.Expr) -> pl.LazyFrame:
    """List one node's candidates. `groups` has each branch's labels, intervals' largest values, or null."""
    counts = _ordinal_counts(node)
    is_nominal = pl.Series([True] * len(node.roles.features))
    splitter = GroupSplitter(
        Entropy(None), is_nominal, Grouping(node.roles.features, alpha_merge, MOST_VALUES), 1.0
    )
    tests = plan.candidates(
        counts, node.summary.with_columns(least_rows=least_rows), splitter, shortlist=False
    )
    texts = counts.select("feature", "text", categories=_value.fill_null(0).cast(pl.UInt32)).unique()
    groups = (
        tests.select("feature", "categories", "branches")
        .explode("categories", "branches")
        .join(texts, on=["feature", "categories"], maintain_order="left")
        .group_by("feature", "branches", maintain_order=True)
        .agg("text")
        .sort("feature", "branches")
        .group_by("feature")
        .agg(groups="text")
    )
    scores = "statistic", "degrees_of_freedom", "log_p_value", "gain"
    return (
        tests.join(groups, on="feature")
        .sort("feature")
        .select(node.feature_name(), pl.col("n_branches").alias("branches"), "groups", *scores)
    )


def _ordinal_counts(node: OneNode) -> pl.LazyFrame:
    """Recode the counts in the order in which CHAID may merge categories, and add each code's `text`."""
    by_dtype: dict[pl.DataType, list[int]] = defaultdict(list)
    for index, feature in enumerate(node.roles.features):
        if is_ordinal(feature):
            by_dtype[feature.dtype].append(index)
    is_ordered = ~pl.lit(node.is_nominal).gather(_feature) & _value.is_not_null()
    intervals = (
        node.counts.filter(is_ordered)
        .group_by("feature", "value")
        .agg(pl.sum("w"))
        .sort("feature", "value")
        .select("feature", "value", code=(decile(pl.col("w").cast(pl.Float64)) + 1).over("feature"))
        .with_columns(edge=_value.max().over("feature", "code"))
    )
    codes, texts = [_code], [pl.col("text")]
    for dtype, features in by_dtype.items():
        if isinstance(dtype, pl.Enum):
            codes.append(
                pl.when(_feature.is_in(features)).then("text").cast(dtype).to_physical().cast(pl.UInt32) + 1
            )
        else:
            texts.append(
                labels(from_ordinals(pl.when(_feature.is_in(features)).then("edge"), dtype), dtype, dtype)
            )
    return (
        node.counts.join(intervals, on=["feature", "value"], how="left")
        .with_columns(
            value=pl.coalesce(*(code.cast(node.value_dtype) for code in codes), _value),
            text=pl.coalesce(texts),
        )
        .group_by(*plan.KEYS, "text")
        .agg(pl.sum("n", "w"))
    )
