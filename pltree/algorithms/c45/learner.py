"""C4.5, release 8: gain ratio, divided rows for missing values, and error-based pruning."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import polars as pl

from pltree.algorithms import options
from pltree.algorithms.base import Learner
from pltree.algorithms.c45 import pruning as error_based
from pltree.algorithms.c45.exact_codes import with_exact_codes
from pltree.algorithms.c45.gain_ratio import SLACK
from pltree.algorithms.c45.ratio_candidates import ratio_candidates
from pltree.algorithms.c45.ratio_splits import best_ratio_splits
from pltree.algorithms.c45.skeleton import Skeleton
from pltree.algorithms.c45.thresholds import Gaps, find_gaps, snap_cuts
from pltree.dataset.encode import EncodingOptions
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import Training
from pltree.dataset.roles import Roles
from pltree.engine.criteria import ENTROPY
from pltree.engine.grow import Report, Rule, grow
from pltree.engine.table import to_model
from pltree.nodes.model import Model, TreeInfo, Unmatched


@dataclass(frozen=True, kw_only=True)
class C45(Learner):
    """Quinlan's C4.5, as Weka's J48 has it. Weights count as cases, in `min_samples_leaf` too.

    A lower `confidence` prunes more.
    """

    confidence: float = 0.25
    min_samples_leaf: int = 2
    prune: bool = True
    subtree_raising: bool = True

    _unmatched: ClassVar[Unmatched] = "blend"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (options.is_number(self.confidence) and 0 < self.confidence <= 0.5):
            raise options.refusal("confidence", self.confidence, "a number above 0 and at most 0.5")
        options.check_whole(self, "min_samples_leaf", 1)
        options.check_choice(self, "prune", (True, False))
        options.check_choice(self, "subtree_raising", (True, False))

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions(fractional=True)

    def _rule(self, encoding: Encoding, gaps: Gaps | None = None) -> Rule:
        weight, least = pl.col("weight"), float(self.min_samples_leaf)
        return Rule(
            ENTROPY,
            partial(best_ratio_splits, least, gaps or {}),
            self.max_depth,
            can_split=(weight + SLACK >= 2 * least) & (weight - pl.col("top_weight") >= SLACK),
        )

    def _learn(self, training: Training, info: TreeInfo, report: Report | None) -> Model:
        training = with_exact_codes(training)
        encoding = training.encoding
        grown = grow(training, self._rule(encoding, find_gaps(training)), report)
        tree = error_based.collapse(Skeleton.of(grown, encoding))
        del grown
        tree = replace(tree, tests=snap_cuts(tree.tests, training))
        if self.prune:
            tree = error_based.prune(tree, float(self.confidence), training if self.subtree_raising else None)
        return to_model(tree.to_grown(), encoding, info)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        return ratio_candidates(rows, roles, float(self.min_samples_leaf))
