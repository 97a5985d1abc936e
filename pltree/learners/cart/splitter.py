"""CART's kind of split: the best cut of an ordered feature, or the best subset of a nominal one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.ordinals import midpoint
from pltree.engine import plan
from pltree.engine.admissible import CutRule
from pltree.engine.category_penalty import penalized, within_two_branches
from pltree.engine.objectives.base import Objective
from pltree.engine.one_node import OneNode
from pltree.engine.output.grown import Grown
from pltree.engine.splitter import SPLITS, Splits, Splitter, built_once, listed_categories
from pltree.engine.steps import Nodes, Steps, with_nodes
from pltree.learners.cart import subsets
from pltree.runtime.kernels import cast_unchecked, frame_of, scattered
from pltree.runtime.runs import Runs

TIE = 1e-10  # Gains are shares of the node's weighted impurity, and are equal when this close.

_gain = pl.col("gain")
# The first feature wins a tie, then the lowest threshold or first subset, then missing values to the right.
_TIE_ORDER = ("feature", "value", "order", "n_left", pl.col("missing_branch") == 0)


@dataclass(frozen=True)
class TwoWaySplitter(Splitter):
    least_decrease: float = 0.0  # Of the impurity, times the node's share of the root's weight.
    category_penalty: float = 0.0
    directions: pl.Series | None = None

    candidate_columns = subsets.SUBSETS
    reads_state = ("root_weight",)

    @property
    def cut_rule(self) -> CutRule:
        return CutRule(directions=self.directions)

    @property
    def tolerance(self) -> pl.Expr:
        return pl.lit(TIE)

    def by_category(self, counts: pl.LazyFrame, nodes: Nodes, *, shortlist: bool) -> pl.LazyFrame:
        return subsets.score_subsets(counts, nodes, self, self.category_penalty, shortlist=shortlist)

    def category_plans(self, counts: pl.DataFrame, nodes: pl.DataFrame) -> Iterable[pl.LazyFrame]:
        if subsets.is_in_one_order(self.objective):
            return super().category_plans(counts, nodes)
        return subsets.in_several_plans(counts, nodes, self, self.category_penalty)

    def less_penalty(
        self, gain: pl.Series, n_categories: pl.Series, n_rows: pl.Series, of_node: Callable[[str], pl.Series]
    ) -> pl.Series:
        if not self.category_penalty:
            return gain
        n_charged = self.objective.charged_categories(n_categories, of_node)
        return penalized(gain, self.category_penalty, n_charged, n_rows)

    def best(self, candidates: pl.LazyFrame, nodes: pl.DataFrame) -> pl.LazyFrame:
        return candidates.pipe(_first_of_the_best(self), nodes)

    def splits(self, best: pl.DataFrame) -> Splits:
        owner, code, place = listed_categories(best)
        branch = cast_unchecked(place >= best["n_left"][owner], pl.UInt32)
        return Splits(
            best[SPLITS.names()], frame_of({"node": best["node"][owner], "code": code, "branch": branch})
        )


@built_once
def _first_of_the_best(splitter: TwoWaySplitter) -> Steps:
    order = _TIE_ORDER if splitter.sampler is None else ("priority", *_TIE_ORDER)
    steps = (
        Steps().filter(plan.is_near_best(pl.col("node"), tolerance=TIE)).then(plan.first_of_each_node(*order))
    )
    if splitter.least_decrease > 0:
        decrease = (_gain + TIE) * pl.col("impurity") * (pl.col("node_weight") / pl.col("root_weight"))
        steps = steps.with_nodes("impurity", "node_weight", "root_weight")
        steps = steps.filter(decrease >= splitter.least_decrease)
    return steps.with_columns(
        gain=pl.when(_gain > TIE).then(_gain).otherwise(0.0), n_branches=pl.lit(2, pl.UInt32)
    )


def with_decreases(grown: Grown, category_penalty: float, criterion: str) -> Grown:
    """Give tests the `gain` that users see: the decrease in impurity, times the node's share of weight.

    It is worked out from the nodes alone, so that no way of searching can change its last digit.
    """
    nodes, tests = grown.nodes, grown.tests
    is_root = nodes["parent"].is_null()  # There may be several trees, end to end.
    cost = nodes["weight"] * (1 / nodes["weight"].filter(is_root))[is_root.cum_sum() - 1] * nodes["impurity"]
    # A test's two children are adjacent. A kept split of `start` may have more, and gets its gain later.
    left = grown.first_children()[tests["node"]]
    decrease = cost[tests["node"]] - (cost[left] + cost[(left + 1).clip(None, nodes.height - 1)])
    if category_penalty and grown.categories.height:
        subsets = Runs.of_equal(grown.categories["node"])
        node = grown.categories["node"][subsets.starts]
        n_categories = scattered(nodes.height, node, subsets.sizes, 2)[tests["node"]]
        if grown.classes.height:
            top_share = Runs.of_equal(grown.classes["node"]).max(grown.classes["weight"]) / nodes["weight"]
            impurity = nodes["impurity"][tests["node"]]
            n_categories = within_two_branches(n_categories, impurity, top_share[tests["node"]], criterion)
        own_cost, n_rows = cost[tests["node"]], nodes["n_rows"][tests["node"]]
        decrease = penalized(decrease / own_cost, category_penalty, n_categories, n_rows) * own_cost
    gain = decrease.set((tests["gain"] == 0) | (decrease < 0), 0.0)
    return replace(grown, tests=tests.with_columns(gain=gain))


def list_candidates(
    node: OneNode,
    objective: Objective,
    least_rows: pl.Expr,
    category_penalty: float,
    directions: pl.Series | None,
) -> pl.LazyFrame:
    """Every admissible split of one node, as `candidate_splits` shows it."""
    splitter = TwoWaySplitter(objective, node.is_nominal, 0.0, category_penalty, directions)
    nodes = node.summary.with_columns(least_rows=least_rows, tolerance=splitter.tolerance)
    found = plan.candidates(node.counts, nodes, splitter, shortlist=False)
    found = pl.concat([splitter.no_candidates(node.value_dtype).lazy(), found], how="diagonal").sort(
        _TIE_ORDER
    )
    value, next_value, listed = pl.col("value"), pl.col("next_value"), pl.col("categories")
    on_left = listed.list.head(pl.col("n_left").fill_null(0))
    threshold = midpoint(node.as_float(value), node.as_float(next_value))
    described = found.with_columns(
        threshold=pl.when(value.is_not_null() & next_value.is_null()).then(float("inf")).otherwise(threshold),
        categories=on_left,
        missing_left=pl.when(listed.list.contains(0))
        .then(on_left.list.contains(0))
        .otherwise(pl.col("missing_branch") == 0),
    )
    described = with_nodes(described, nodes, ["impurity"])
    return node.with_labels(described).select(
        node.feature_name(),
        "threshold",
        "categories",
        "missing_left",
        gain=_gain.clip(0.0) * pl.col("impurity"),
        left_rows="left_n",
        right_rows="right_n",
    )
