"""ID3 and its ancestor CLS: every feature is nominal, and a split has a branch for each value."""

from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from pltree.dataset.roles import RoleNames, Roles, resolve_roles
from pltree.engine import plan
from pltree.engine.grow import GrowthRule, Stopping
from pltree.engine.multiway import score_multiway, with_shares
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import count_one_node
from pltree.engine.rows import Rows
from pltree.engine.splitter import Splitter
from pltree.engine.steps import Nodes
from pltree.learners.base import TreeLearner
from pltree.learners.options import check_choice, check_number
from pltree.measures import ratio_of

TIE = 1e-12


@dataclass(frozen=True)
class MultiwaySplitter(Splitter):
    """A split has a branch for each value that is present at the node, and missing is one more value."""

    score: Literal["gain", "gain_ratio"] | None  # None takes the first feature that has two values or more.
    least_score: float = 0.0

    def by_category(self, counts: pl.LazyFrame, nodes: Nodes, *, shortlist: bool) -> pl.LazyFrame:
        return self.scores(with_shares(counts, nodes))

    def scores(self, shares: pl.LazyFrame) -> pl.LazyFrame:
        usable = score_multiway(shares).filter(pl.col("n_branches") > 1)
        ratio = ratio_of(pl.col("gain"), pl.col("split_information"))
        return usable.select(
            "node", "feature", "categories", "n_branches", "gain", "split_information", gain_ratio=ratio
        )

    def best(self, candidates: pl.LazyFrame, nodes: pl.DataFrame) -> pl.LazyFrame:
        if self.score is not None:
            reaches = pl.col("gain").max().over("node") >= self.least_score - TIE
            is_best = plan.is_near_best(pl.col("node"), tolerance=TIE)
            candidates = candidates.with_columns(gain=self.score).filter(is_best, reaches)
        return candidates.pipe(plan.FIRST_FEATURE, nodes)


@dataclass(frozen=True, kw_only=True)
class NominalLearner(TreeLearner):
    """The base of ID3 and CLS, which treat every feature as nominal."""

    def _roles(self, schema: pl.Schema, names: RoleNames) -> Roles:
        roles = resolve_roles(schema, names, multiway=type(self).__name__)
        return replace(roles, features=tuple(replace(feature, nominal=True) for feature in roles.features))

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        node = count_one_node(rows, roles, Entropy(None))
        splitter = MultiwaySplitter(Entropy(None), node.is_nominal, None)
        found = plan.candidates(node.counts, node.summary, splitter, shortlist=False).sort("feature")
        return found.select(
            node.feature_name(),
            pl.col("n_branches").alias("branches"),
            "gain",
            "split_information",
            "gain_ratio",
        )

    def _rule(self, rows: Rows) -> GrowthRule:
        return GrowthRule(
            self._splitter(Entropy.of(rows), rows.dataset.encoding.is_category), Stopping(self.max_depth)
        )

    def _splitter(self, objective: Entropy, is_nominal: pl.Series) -> MultiwaySplitter:
        return MultiwaySplitter(objective, is_nominal, None)


@dataclass(frozen=True, kw_only=True)
class ID3(NominalLearner):
    """Splits on the feature of largest information gain, or gain ratio, while that reaches `min_gain`."""

    criterion: Literal["gain", "gain_ratio"] = "gain"
    min_gain: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "criterion", ("gain", "gain_ratio"))
        check_number(self, "min_gain")

    def _splitter(self, objective: Entropy, is_nominal: pl.Series) -> MultiwaySplitter:
        return MultiwaySplitter(objective, is_nominal, self.criterion, self.min_gain)


@dataclass(frozen=True, kw_only=True)
class CLS(NominalLearner):
    """Hunt's Concept Learning System: splits on the first feature that has two values or more."""
