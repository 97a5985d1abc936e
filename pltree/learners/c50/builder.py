"""One C5.0 tree from weighted rows: grown, collapsed, pruned locally and globally, and tidied."""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.engine.grow import GrowthRule, Stopping, grow_into
from pltree.engine.objectives.classes import Entropy
from pltree.engine.rows import NodeRows, Rows
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import SLACK
from pltree.learners.c45.thresholds import snap_cuts
from pltree.learners.c50.collapsing import CollapsedParts
from pltree.learners.c50.finishing import prune_globally
from pltree.learners.c50.grouping.candidates import Grouping
from pltree.learners.c50.pruning import LocalPruning
from pltree.learners.c50.splitter import GroupingSplitter
from pltree.learners.c50.tidying import tidy
from pltree.model.likeliest import Costs
from pltree.runtime.kernels import positions, repeated, scattered
from pltree.runtime.progress import Report

_PURE_ENOUGH = 0.999


@dataclass(frozen=True)
class TreeBuilder:
    dataset: Dataset  # Its rows of weight 0 take no part, except that their values may become thresholds.
    confidence: float
    min_samples_leaf: float
    max_depth: int | None
    costs: Costs | None
    class_factors: pl.Series | None  # See `costs.class_factors`. The dataset's weights are without them.
    report: Report | None
    has_bar: bool = True  # Whether a split's gain must reach the splitter's bar. In winnowing it need not.
    leaves_per_weight: float | None = None  # Set for the later trees in boosting, which are never regrown.
    sitting_out: float = 0.0  # Rows of no more weight than this take part only in pruning.

    @property
    def least_factor(self) -> float:
        return 1.0 if self.class_factors is None else min(self.class_factors)

    @property
    def least_weight(self) -> float:
        return self.min_samples_leaf * self.least_factor

    def with_features(self, kept: list[int]) -> "TreeBuilder":
        """Return a builder that uses only these features. With none at all, its tree is a single leaf."""
        return replace(self, dataset=self.dataset.with_features(kept)) if kept else replace(self, max_depth=0)

    def tree(self) -> Skeleton:
        tree = self.prune_locally(self.unpruned())
        return self.tidied(tree if self.costs else prune_globally(tree, self.dataset.n_rows))

    def unpruned(self) -> Skeleton:
        rows = Rows.at_roots(self.dataset)
        counted = rows.map(partial(_weigh_rows, None, 0.0)) if rows.is_weighted else rows
        root = Entropy.of(rows).summarize(counted).classes.drop("node")
        del counted
        return replace(self._grow_and_collapse(rows, None), root=root)

    def prune_locally(self, tree: Skeleton) -> Skeleton:
        regrow = self._grow_and_collapse if self.leaves_per_weight is None else None
        return LocalPruning(
            self.dataset, self.confidence, self.least_weight, self.class_factors, regrow
        ).prune(tree)

    def tidied(self, tree: Skeleton) -> Skeleton:
        tree = tidy(tree, self.dataset.encoding, self.costs)
        tree.check_room(self.dataset.budget)
        return tree

    def _grow_and_collapse(self, rows: Rows, depths: pl.Series | None) -> Skeleton:
        if rows.is_weighted or self.dataset.encoding.has_missing or self.class_factors is not None:
            rows = rows.map(partial(_weigh_rows, self.class_factors, self.sitting_out), is_weighted=True)
        top = grow_into(parts := CollapsedParts(), rows, self._rule(rows), self.report, depths)
        del rows
        tree = parts.skeleton(top)
        return replace(tree, tests=snap_cuts(tree.tests, self.dataset))

    def _rule(self, rows: Rows) -> GrowthRule:
        encoding, least, weight = self.dataset.encoding, self.least_weight, pl.col("weight")
        features = [codes.feature for codes in encoding.features]
        sizes = {
            "feature": positions(len(features)),
            "n_categories": (encoding.n_codes - 1) * encoding.is_category,
        }
        splitter = GroupingSplitter(
            Entropy.of(rows),
            encoding.is_category,
            least,
            encoding.has_missing,
            pl.LazyFrame(sizes).with_columns(training_rows=self.dataset.n_rows),
            pl.Series([feature.dtype.is_float() for feature in features]),
            Grouping(
                least - SLACK, self.dataset.budget.counts, pl.Series([feature.name for feature in features])
            ),
            self.has_bar,
            self.leaves_per_weight,
            self.class_factors,
        )
        is_mixed = pl.col("top_weight") < _PURE_ENOUGH * weight
        can_split = (weight + SLACK >= 2 * least) & is_mixed & (splitter.most_leaves(weight) >= 2)
        return GrowthRule(splitter, Stopping(self.max_depth, can_split))


def class_weights(root: pl.DataFrame, n_classes: int) -> pl.Series:
    """List the weight of every class, from the `label` and `weight` of the classes that are present."""
    return scattered(n_classes, root["label"], root["weight"], 0.0)


def _weigh_rows(class_factors: pl.Series | None, sitting_out: float, rows: NodeRows) -> NodeRows:
    weight = rows.columns["w"] if "w" in rows.columns else repeated(1.0, rows.runs.n_rows, pl.Float64)
    weight = weight if class_factors is None else weight * class_factors[rows.columns["y"]]
    return rows.with_weights(weight.set(weight <= sitting_out, 0.0))
