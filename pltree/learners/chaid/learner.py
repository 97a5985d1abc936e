"""CHAID: merges the categories that do not differ, and splits on the most significant feature."""

from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.roles import RoleNames, Roles
from pltree.edit.start import Start
from pltree.engine.grow import GrowthRule, Stopping
from pltree.engine.objectives.classes import Entropy
from pltree.engine.one_node import count_one_node
from pltree.engine.output.grown import Grown
from pltree.engine.rows import Rows
from pltree.learners import options
from pltree.learners.case_weights import CaseLearner, plan_in_cases
from pltree.learners.chaid.chi_square import special_functions
from pltree.learners.chaid.deciles import with_ordinal_codes
from pltree.learners.chaid.grouping import MOST_VALUES, Grouping
from pltree.learners.chaid.splitter import TEST_COLUMNS, GroupSplitter, list_candidates
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.models import Tree
from pltree.runtime.progress import Report

_LEAF_ROWS, _LEAST_LEAVES = 50, 4


@dataclass(frozen=True, kw_only=True)
class CHAID(CaseLearner):
    """Kass's chi-square automatic interaction detection. It needs scipy, from the extra `chaid`.

    Ordered features are cut into deciles. An Enum is ordinal, in its declared order, unless it is named in
    `categorical`. The node table also has each split's `statistic` and Bonferroni-adjusted `log_p_value`.
    """

    alpha_merge: float = 0.05
    alpha_split: float = 0.05
    min_samples_split: int | float | None = None
    min_samples_leaf: int | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_number(self, "alpha_merge", most=1)
        options.check_number(self, "alpha_split", most=1)
        options.check_size(self, "min_samples_split", 2, optional=True)
        options.check_size(self, "min_samples_leaf", 1, optional=True)

    def _roles(self, schema: pl.Schema, names: RoleNames) -> Roles:
        special_functions()  # Without scipy, fail before the data is read.
        named = names.categorical_in(schema)
        roles = super()._roles(schema, replace(names, categorical=named))
        # Every Enum is grouped in its declared order here, so `ordinal` has nothing to add.
        labelled = (replace(f, nominal=True) if isinstance(f.dtype, pl.Enum) else f for f in roles.features)
        unordered = (
            replace(f, dtype=pl.String()) if f.name in named and isinstance(f.dtype, pl.Enum) else f
            for f in labelled
        )
        return replace(roles, features=tuple(unordered))

    def _prepared(self, dataset: Dataset) -> Dataset:
        return with_ordinal_codes(super()._prepared(dataset))

    def _grow_on(self, start: Start, dataset: Dataset, roles: Roles, report: Report | None) -> Tree:
        return super()._grow_on(start, self._prepared(dataset), roles, report)

    def _rule(self, rows: Rows) -> GrowthRule:
        encoding, most_values = rows.dataset.encoding, min(rows.dataset.budget.counts, MOST_VALUES)
        grouping = Grouping([codes.feature for codes in encoding.features], self.alpha_merge, most_values)
        return GrowthRule(
            GroupSplitter(Entropy.of(rows), encoding.is_category, grouping, self.alpha_split),
            Stopping(self.max_depth, can_split=pl.col("n_rows") >= pl.col("split_rows")),
            self._size_limits(),
        )

    def _size_limits(self) -> dict[str, pl.Expr]:
        """The default sizes are SPSS's 100 and 50 rows, or less where those would leave no room to split."""
        leaf = (pl.col("n_rows") // _LEAST_LEAVES).clip(1, _LEAF_ROWS)
        split = leaf * 2 if self.min_samples_split is None else self.min_samples_split
        return options.size_limits(split, leaf if self.min_samples_leaf is None else self.min_samples_leaf)

    def _node_table(self, grown: Grown, dataset: Dataset, info: ModelInfo) -> NodeTable:
        model = super()._node_table(grown, dataset, info)
        absent = [pl.lit(None, pl.Float64).alias(name) for name in TEST_COLUMNS if name not in model.nodes]
        return model.with_columns(*absent, threshold=_two_way_cuts(model.nodes))

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        node = count_one_node(plan_in_cases(rows, roles, keeps_counts=True), roles, Entropy(None))
        return list_candidates(node, self.alpha_merge, self._size_limits()["least_rows"])


def _two_way_cuts(nodes: pl.DataFrame) -> pl.Series:
    """Return the column `threshold`, filled in for the splits that part an ordered feature in two."""
    first = nodes.filter(pl.len().over("parent_id") == 2).drop_nulls("upper")
    return nodes["threshold"].clone().scatter(first["parent_id"], first["upper"].cast(pl.Float64))
