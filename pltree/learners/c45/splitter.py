"""C4.5's kind of split: a branch for each category, or one cut. Rows with a missing value are divided.

Each feature offers one candidate at a node, and the best gain ratio wins among those of about average gain.
Only the categories present at a node get a branch here. The empty leaves are added after pruning.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import polars as pl

from pltree.engine import plan
from pltree.engine.admissible import CutRule
from pltree.engine.multiway import score_multiway, with_shares
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import OneNode
from pltree.engine.run_expressions import is_first
from pltree.engine.splitter import Splits, Splitter
from pltree.engine.steps import Nodes, with_nodes
from pltree.learners.c45.thresholds import gap_for
from pltree.measures import entropy_cost, x_log_x

SLACK = 1e-6  # Weights, or bits, that differ by less than this are equal.
NEARLY = 0.999  # In C5.0, a gain or a ratio is as good as another if it is this share of it.

FEATURES = pl.Schema(
    {
        "feature": pl.UInt32(),  # There is a row for every feature.
        "n_categories": pl.UInt32(),  # Its categories in the whole training set, or null if it is ordered.
        "training_weight": pl.Float64(),  # The weight of the training set, repeated in every row.
    }
)

_BELOW_AVERAGE = 1e-3  # An eligible candidate's gain may be this far below the average gain.
_MANY_VALUES = 0.3  # So many categories for each unit of training weight count as very many.
_LEAST_SIDE_SHARE, _LEAST_SIDE_CAP = 0.1, 25.0

_node, _gain, _ratio, _node_weight = (pl.col(name) for name in ("node", "gain", "gain_ratio", "node_weight"))
_known, _left, _right = pl.col("known"), pl.col("left_share"), pl.col("right_share")
_is_cut = pl.col("value").is_not_null()


@dataclass(frozen=True)
class DividingSplitter(Splitter):
    """What C4.5 and C5.0 share: the least side of a cut, gain ratios, and the shares of a divided row."""

    least_weight: float
    has_missing: bool

    candidate_columns = pl.Schema(
        {
            **plan.CUTS_BY_FEATURE,
            **{"categories": pl.List(pl.UInt32), "shares": pl.List(pl.Float64), "n_branches": pl.UInt32()},
            **{"known": pl.Float64(), "split_information": pl.Float64()},
        }
    )

    @abstractmethod
    def judged(self, candidates: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
        """Add the columns of `with_ratios`, and whether each candidate `is_valid` and `is_eligible`.

        To be eligible, its gain must reach a `bar`, which rises with the gains of the valid candidates.
        """

    def features_in_doubt(self, at_best: pl.LazyFrame, at_worst: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
        """Those that may win, and those that may or may not be valid.

        If it is unsure whether one that may win reaches the bar, all are in doubt, since all set the bar.
        """
        columns = "gain", "gain_ratio", "is_valid", "bar"
        high, low = (
            self.judged(each, nodes).filter("is_first").select("node", "feature", *columns)
            for each in (at_best, at_worst)
        )
        bar, low_gain, low_ratio, is_surely_valid, low_bar = (
            pl.col("bar"),
            *(pl.col(f"{c}_low") for c in columns),
        )
        reaches_bar = is_surely_valid & (low_gain >= bar)
        to_beat = low_ratio.filter(reaches_bar & (low_ratio > SLACK)).max().over("node").fill_null(0.0)
        # In C5.0, one feature after another may take over with a slightly lower ratio.
        may_win = (_ratio >= to_beat * NEARLY ** len(self.is_nominal) - SLACK) & (_gain >= low_bar).fill_null(
            True
        )
        bar_decides = (may_win & (low_gain == _gain) & ~reaches_bar.fill_null(False)).any().over("node")
        return (
            high.filter("is_valid")
            .join(low, on=["node", "feature"], suffix="_low")
            .filter(may_win | ~is_surely_valid | bar_decides)
        )

    def with_ratios(self, candidates: pl.LazyFrame, nodes: Nodes, n_choices: pl.Expr) -> pl.LazyFrame:
        """Add `gain` and `split_information` in bits, the `gain_ratio`, and `is_first`.

        A candidate `is_first` if it is the best of its feature at its node. A cut is charged the bits that it
        takes to name one of `n_choices`.
        """
        table, information = ("node", "feature"), pl.col("split_information")
        is_near_best = plan.is_near_best(*map(pl.col, table))
        bits = pl.when(_is_cut).then(_gain * pl.col("impurity")).otherwise(_gain)
        of_cut = entropy_cost(_left + _right, x_log_x(_left) + x_log_x(_right))
        # The missing values count as one more branch.
        of_missing = entropy_cost(pl.lit(1.0), x_log_x(_known) + x_log_x((1.0 - _known).clip(0.0)))
        charge = n_choices.log(2) / _node_weight
        return (
            candidates.pipe(with_nodes, nodes, ["node_weight", "impurity", "tolerance"])
            .with_columns(is_near_best=is_near_best, known=_known.fill_null(_left + _right))
            .sort(*table, ~pl.col("is_near_best"), "value")
            .with_columns(
                is_first=is_first(*table),
                gain=pl.when(bits * _known * _node_weight >= SLACK).then(bits).otherwise(0.0)
                - pl.when(_is_cut).then(charge).otherwise(0.0),
                split_information=information.fill_null(of_cut) + of_missing,
                n_branches=pl.col("n_branches").fill_null(2),
            )
            .with_columns(
                gain_ratio=pl.when(information * _node_weight >= SLACK)
                .then(_gain / information)
                .otherwise(0.0)
            )
        )

    def splits(self, best: pl.DataFrame) -> Splits:
        splits = super().splits(best)
        if not self.has_missing:
            return splits
        shares = (
            best.lazy()
            .select("node", "known", share=pl.col("shares").fill_null(pl.concat_list(_left, _right)))
            .with_columns(branch=pl.int_ranges(pl.col("share").list.len(), dtype=pl.UInt32))
            .explode("share", "branch")
            .select("node", "branch", share=pl.col("share") / _known)
            .filter(pl.col("share") > SLACK)
        )
        return Splits(splits.tests, splits.categories, shares.collect(engine="in-memory"))

    def _least_share(self, known: Any, weight: Any, n_classes: Any) -> Any:
        least = (known * weight * _LEAST_SIDE_SHARE / n_classes).clip(None, _LEAST_SIDE_CAP)
        return (least.clip(self.least_weight) - SLACK) / weight


@dataclass(frozen=True)
class RatioSplitter(DividingSplitter):
    features: pl.LazyFrame  # FEATURES
    gaps: pl.LazyFrame | None

    @property
    def cut_rule(self) -> CutRule:
        return CutRule(skips_missing=True, by_feature=True, least_share=self._least_share, gaps=self.gaps)

    @property
    def tolerance(self) -> pl.Expr:
        return SLACK / pl.col("impurity")  # The gain of a cut comes as a share of the node's entropy.

    def by_category(self, counts: pl.LazyFrame, nodes: Nodes, *, shortlist: bool) -> pl.LazyFrame:
        """A nominal feature is a candidate if at least two of its branches have `least_weight`."""
        second_heaviest = (
            pl.col("shares").list.sort(descending=True).list.get(1, null_on_oob=True) * _node_weight
        )
        return (
            score_multiway(with_shares(counts.drop_nulls("value"), nodes))
            .pipe(with_nodes, nodes, ["node_weight"])
            .filter(second_heaviest > self.least_weight - SLACK)
            .select(
                "node", "feature", "gain", "categories", "shares", "n_branches", "known", "split_information"
            )
        )

    def best(self, candidates: pl.LazyFrame, nodes: pl.DataFrame) -> pl.LazyFrame:
        eligible = self.judged(candidates, nodes).filter("is_eligible").with_columns(gain=_ratio)
        return eligible.filter(plan.is_near_best(_node, tolerance=SLACK)).pipe(plan.FIRST_FEATURE, nodes)

    def judged(self, candidates: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
        is_valid = pl.col("is_valid")
        average = pl.when(is_valid & pl.col("counts_in_average")).then(_gain).mean().over("node")
        # A ratio counts only with about the average gain, or a split that parts off a few rows would win.
        is_eligible = is_valid & (_gain >= pl.col("bar")) & (_ratio > SLACK)
        return (
            candidates.join(self._averaged_features(), on="feature")
            .pipe(self.with_ratios, nodes, pl.col("n_cuts").sum().over("node", "feature"))
            .with_columns(is_valid=pl.col("is_first") & (~_is_cut | (_gain >= SLACK)))
            .with_columns(bar=average - _BELOW_AVERAGE)
            .with_columns(is_eligible=is_eligible.fill_null(False))
        )

    def least_gain(self, n_cuts: pl.Expr) -> pl.Expr:
        return (SLACK + n_cuts.log(2) / _node_weight) / pl.col("impurity")

    def _averaged_features(self) -> pl.LazyFrame:
        """Features with very many categories are left out of the average gain, unless all are so."""
        has_many = _MANY_VALUES * pl.col("training_weight") - pl.col("n_categories") <= SLACK
        has_many = has_many.fill_null(False)
        return self.features.with_columns(counts_in_average=~has_many | has_many.all())


def every_candidate(node: OneNode, splitter: DividingSplitter) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Return one node's candidates, with every admissible cut among them, and the node as NODES."""
    nodes = node.summary.with_columns(least_rows=1, tolerance=splitter.tolerance)
    nothing = splitter.no_candidates(node.value_dtype).lazy()
    found = pl.concat(
        [nothing, plan.candidates(node.counts, nodes, splitter, shortlist=False)], how="diagonal"
    )
    found = found.select("node", "feature", *nothing.collect_schema())
    return found.with_columns(n_cuts=pl.lit(1, pl.Int64)), nodes


def list_candidates(node: OneNode, least_weight: float) -> pl.LazyFrame:
    """One node's candidates, as `candidate_splits` shows them. Only a feature's best cut can be eligible."""
    value = pl.col("value")
    is_float = pl.Series([feature.dtype.is_float() for feature in node.roles.features])
    n_categories = pl.when(pl.lit(node.is_nominal).gather(pl.col("feature"))).then("n_values")
    features = (
        node.counts.group_by("feature")
        .agg(n_values=value.drop_nulls().n_unique().cast(pl.UInt32))
        .join(node.summary.select(training_weight="node_weight"), how="cross")
        .with_columns(n_categories=n_categories)
    )
    floats = node.counts.filter(pl.lit(is_float).gather(pl.col("feature"))).with_columns(
        node.as_float(value).alias("value")
    )
    splitter = RatioSplitter(
        Entropy(None),
        node.is_nominal,
        least_weight,
        True,
        features,
        floats.group_by("feature").agg(gap=gap_for(value, value, pl.sum("n"))),
    )
    found, nodes = every_candidate(node, splitter)
    return (
        splitter.judged(found, nodes)
        .sort("feature", value)
        .select(
            node.feature_name(),
            threshold=pl.when(_is_cut).then(node.as_float(value)),
            branches=pl.col("n_categories").fill_null(2),
            **{name: pl.col(name) for name in ("gain", "split_information", "gain_ratio", "is_eligible")},
        )
    )
