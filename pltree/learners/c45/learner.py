"""C4.5, release 8: gain ratio, divided rows for missing values, and error-based pruning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import polars as pl

from pltree.dataset.dataset import Choice, Dataset
from pltree.dataset.roles import Roles
from pltree.engine.grow import GrowthRule, Stopping
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import count_one_node
from pltree.engine.output.grown import Grown
from pltree.engine.rows import Rows
from pltree.errors import is_number, refusal
from pltree.learners import options
from pltree.learners.c45 import pruning
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import FEATURES, SLACK, RatioSplitter, list_candidates
from pltree.learners.c45.thresholds import find_gaps, snap_cuts
from pltree.learners.case_weights import CaseLearner, plan_in_cases
from pltree.model.info import ModelInfo, Unmatched
from pltree.model.nodes import NodeTable


@dataclass(frozen=True, kw_only=True)
class C45(CaseLearner):
    """Quinlan's C4.5, as Weka's J48 has it. Whole weights count as cases, in `min_samples_leaf` too.

    A lower `confidence` prunes more.
    """

    confidence: float = 0.25
    min_samples_leaf: int = 2
    prune: bool = True
    subtree_raising: bool = True

    _unmatched: ClassVar[Unmatched] = "blend"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (is_number(self.confidence) and 0 < self.confidence <= 0.5):
            raise refusal("confidence", self.confidence, "a number above 0 and at most 0.5")
        options.check_whole(self, "min_samples_leaf", 1)
        options.check_choice(self, "prune", (True, False))
        options.check_choice(self, "subtree_raising", (True, False))

    def _rows(self, dataset: Dataset, roles: Roles, choices: Sequence[Choice | None]) -> Rows:
        return Rows.at_roots(dataset, choices, weighted=dataset.encoding.has_missing)

    def _rule(self, rows: Rows) -> GrowthRule:
        dataset, objective, least = rows.dataset, Entropy.of(rows), float(self.min_samples_leaf)
        training_weight = objective.summarize(rows).nodes["weight"][0]
        n_categories = [
            len(codes.values) if codes.feature.nominal else None for codes in dataset.encoding.features
        ]
        features = pl.LazyFrame(
            [(i, n, training_weight) for i, n in enumerate(n_categories)], FEATURES, orient="row"
        )
        splitter = RatioSplitter(
            objective,
            dataset.encoding.is_category,
            least,
            dataset.encoding.has_missing,
            features,
            find_gaps(dataset),
        )
        weight = pl.col("weight")
        can_split = (weight + SLACK >= 2 * least) & (weight - pl.col("top_weight") >= SLACK)
        return GrowthRule(splitter, Stopping(self.max_depth, can_split))

    def _node_table(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> NodeTable:
        tree = pruning.collapse(Skeleton.of(grown, dataset.encoding))
        tree = replace(tree, tests=snap_cuts(tree.tests, dataset))
        if self.prune:
            tree = pruning.prune(tree, float(self.confidence), dataset if self.subtree_raising else None)
        return super()._node_table(tree.to_grown(), dataset, info)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        rows = plan_in_cases(rows, roles, keeps_counts=True)
        return list_candidates(count_one_node(rows, roles, Entropy(None)), float(self.min_samples_leaf))
