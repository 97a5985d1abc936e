"""C5.0's kind of split: groups of categories, or one cut. Rows with a missing value are divided, as in C4.5.

Each feature offers one candidate at a node. Among those whose gain reaches a *bar*, the best gain ratio wins,
with a slight preference for fewer branches. The categories that a node lacks share one more, empty, branch.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.ordinals import to_floats
from pltree.engine import plan
from pltree.engine.admissible import CutRule
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import OneNode
from pltree.engine.run_expressions import is_first
from pltree.engine.splitter import SPLITS, Splits
from pltree.engine.steps import Nodes, with_nodes
from pltree.learners.c45.splitter import NEARLY, SLACK, DividingSplitter, every_candidate
from pltree.learners.c50.grouping.candidates import PARTITIONS, TIE, Grouping

_LEAST_GAIN = 1e-4
# Between these numbers of rows per class, the bar moves from the mean gain to the gain of chance.
_FEW_ROWS, _MANY_ROWS = 500, 1000
_BAR_OF_CHANCE = 0.9
_BRANCHES_OF_A_CUT = 3  # Its missing values count as a branch when candidates are compared.

_gain, _ratio, _node_weight, _feature = (
    pl.col(name) for name in ("gain", "gain_ratio", "node_weight", "feature")
)
_is_grouped = pl.col("n_categories") > 2
_is_cut = pl.col("value").is_not_null()


@dataclass(frozen=True)
class GroupingSplitter(DividingSplitter):
    # For each `feature`: `n_categories`, which is 0 if it is ordered, and `training_rows`.
    features: pl.LazyFrame
    is_float: pl.Series
    grouping: Grouping
    has_bar: bool = True
    leaves_per_weight: float | None = None  # In boosting, this limits the size of the later trees.
    class_factors: pl.Series | None = None  # What each class's weight has been multiplied by.

    candidate_columns = pl.Schema({**plan.CUTS_BY_FEATURE, **dict(list(PARTITIONS.items())[3:])})

    @property
    def cut_rule(self) -> CutRule:
        return CutRule(skips_missing=True, by_feature=True, with_range=True, least_share=self._least_share)

    @property
    def tolerance(self) -> pl.Expr:
        return TIE / pl.col("impurity")

    def most_leaves(self, weight: pl.Expr) -> pl.Expr:
        """The most leaves that a node of this weight may have below it."""
        if self.leaves_per_weight is None:
            return pl.lit(float("inf"))
        return (weight * self.leaves_per_weight + 0.5).floor()

    def by_category(self, counts: pl.LazyFrame, nodes: Nodes, *, shortlist: bool) -> pl.LazyFrame:
        """Grouping takes many rounds, so this step of the plan runs in Python."""
        return plan.in_python(self._in_users_units(counts, nodes), self._partitions, PARTITIONS)

    def category_plans(self, counts: pl.DataFrame, nodes: pl.DataFrame) -> Iterable[pl.LazyFrame]:
        """Each round of grouping serves all nodes at once, so the counts are not divided."""
        return [
            self._partitions(self._in_users_units(counts.lazy(), nodes).collect(engine="in-memory")).lazy()
        ]

    def best(self, candidates: pl.LazyFrame, nodes: pl.DataFrame) -> pl.LazyFrame:
        """C5.0 goes through the features in order, and holds the best candidate so far.

        Another takes over if its ratio is larger, or is nearly as large and it has fewer branches, or as many
        branches and a larger gain. The first candidate of the best ratio always does, so it is held first.
        """
        eligible = self.judged(candidates, nodes).filter("is_eligible")
        is_best = _ratio >= _ratio.max().over("node") - TIE
        left = eligible.filter(is_best.cum_max().over("node")).collect(engine="in-memory")
        branches = pl.when(_is_grouped).then("all_branches").otherwise(_BRANCHES_OF_A_CUT)
        ratio_held, branches_held, gain_held = (
            each.first().over("node") for each in (_ratio, branches, _gain)
        )
        is_simpler = (branches < branches_held) | ((branches == branches_held) & (_gain > gain_held + TIE))
        takes_over = (_ratio > ratio_held + TIE) | ((_ratio > NEARLY * ratio_held) & is_simpler)
        while (marked := left.with_columns(takes_over=takes_over))["takes_over"].any():
            so_far = pl.col("takes_over").cum_max().over("node")
            left = marked.filter(so_far | ~pl.col("takes_over").any().over("node"))
        return left.lazy().filter(is_first("node")).with_columns(gain=_ratio)

    def judged(self, candidates: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
        """It adds `all_branches` too, which counts an empty branch with the others."""
        table, n_categories = ("node", "feature"), pl.col("n_categories")
        span = self._distance(pl.col("lowest"), pl.col("highest"))
        # Only so many gaps as wide as the cut's fit in the range, which caps the choices it is charged for.
        by_width = (span / self._distance(pl.col("value"), pl.col("next_value"))).fill_nan(None)
        all_branches = (pl.col("n_groups") + (pl.col("n_present") < n_categories)).fill_null(2)
        is_valid = pl.col("is_first") & (_gain >= _LEAST_GAIN)
        is_valid &= ~_is_grouped | (pl.col("all_branches") <= self.most_leaves(_node_weight) + 1)
        return (
            candidates.with_columns(pl.min("lowest").over(table), pl.max("highest").over(table))
            .drop_nulls("gain")
            .join(self.features, on="feature")
            .pipe(self.with_ratios, nodes, pl.min_horizontal(pl.sum("n_cuts").over(table), by_width))
            .with_columns(all_branches=all_branches.cast(pl.UInt32))
            .with_columns(is_valid=is_valid)
            .pipe(with_nodes, nodes, ["n_classes"])
            .with_columns(bar=NEARLY * self._bar())
            .with_columns(is_eligible=(pl.col("is_valid") & (_gain >= pl.col("bar"))).fill_null(False))
        )

    def least_gain(self, n_cuts: pl.Expr) -> pl.Expr:
        """A cut across a wide gap is charged next to nothing, however many other cuts there are."""
        return _LEAST_GAIN / pl.col("impurity")

    def splits(self, best: pl.DataFrame) -> Splits:
        splits = super().splits(best)
        listed = best.drop_nulls("branches")["branches"].explode(empty_as_null=False)
        divided_out = None if self.class_factors is None else 1 / self.class_factors
        return replace(
            splits,
            tests=best.select(*SPLITS, "all_branches"),
            categories=splits.categories.with_columns(branch=listed),
            class_factors=divided_out,
        )

    def _bar(self) -> pl.Expr:
        if not self.has_bar:
            return pl.lit(0.0)
        per_class = (pl.col("training_rows") // pl.col("n_classes")).cast(pl.Float64)
        by_chance = ((per_class - _FEW_ROWS) / (_MANY_ROWS - _FEW_ROWS)).clip(0.0, 1.0)
        mean, count = pl.when("is_valid").then(_gain).mean().over("node"), pl.sum("is_valid").over("node")
        return (1 - by_chance) * mean + by_chance * _BAR_OF_CHANCE * count.log(2) / _node_weight

    def _distance(self, low: pl.Expr, high: pl.Expr) -> pl.Expr:
        """Measure the distance between two ordinals, in any unit that is the same throughout a feature."""
        is_float = pl.lit(self.is_float).gather(_feature)
        as_floats = to_floats(pl.when(is_float).then(high)) - to_floats(pl.when(is_float).then(low))
        # Halves are subtracted, since the whole difference may not fit its type.
        whole = (high // 2 - low // 2).cast(pl.Float64) * 2 + (high % 2 - low % 2)
        return pl.when(is_float).then(as_floats).otherwise(whole)

    def _in_users_units(self, counts: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
        return (
            with_nodes(counts.drop_nulls("value"), nodes, ["node_weight", "total_w"])
            .join(self.features, on="feature", how="left", maintain_order="left")
            .select(
                "node",
                "feature",
                "label",
                "node_weight",
                pl.col("value").cast(pl.UInt32),
                weight=plan.users_weight(),
                least_heavy=2 - _is_grouped,
            )
        )

    def _partitions(self, counts: pl.DataFrame) -> pl.DataFrame:
        return self.grouping.partitions(counts) if counts.height else PARTITIONS.to_frame()


def list_candidates(node: OneNode, least_weight: float, most_values: int) -> pl.LazyFrame:
    """One node's candidates, as `candidate_splits` shows them. Only a feature's best cut can be eligible."""
    features, value = node.roles.features, pl.col("value")
    # Weights are divided by their mean, so the node weighs as much as it has rows.
    node = replace(node, summary=node.summary.with_columns(node_weight=pl.col("n_rows").cast(pl.Float64)))
    sizes = (
        node.counts.group_by("feature")
        .agg(n_categories=value.drop_nulls().n_unique())
        .with_columns(pl.col("n_categories") * pl.lit(node.is_nominal).gather(_feature))
        .join(node.summary.select(training_rows="n_rows"), how="cross")
    )
    names, is_float = zip(*((each.name, each.dtype.is_float()) for each in features), strict=True)
    grouping = Grouping(least_weight - SLACK, most_values, pl.Series(names))
    splitter = GroupingSplitter(
        Entropy(None), node.is_nominal, least_weight, True, sizes, pl.Series(is_float), grouping
    )
    judged = splitter.judged(*every_candidate(node, splitter))
    groups = (
        judged.select("feature", "categories", "branches")
        .explode("categories", "branches")
        .join(node.category_labels(), on=["feature", "categories"])
        .group_by("feature", "branches")
        .agg(pl.col("text").sort())
        .group_by("feature")
        .agg(groups=pl.col("text").sort_by("branches"))
    )
    return (
        judged.join(groups, on="feature", how="left")
        .sort("feature", value)
        .select(
            node.feature_name(),
            pl.when(_is_cut).then(node.as_float(value)).alias("threshold"),
            *("groups", "gain", "split_information", "gain_ratio", "is_eligible"),
        )
    )
