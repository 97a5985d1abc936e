"""CHAID: merges the categories that do not differ, and splits on the most significant feature."""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.algorithms import options
from pltree.algorithms.base import Learner
from pltree.algorithms.chaid.chi_square import special_functions
from pltree.algorithms.chaid.deciles import with_ordinal_codes
from pltree.algorithms.chaid.grouped import Grouping, best_grouped_splits
from pltree.algorithms.chaid.grouped_candidates import grouped_candidates
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import Training
from pltree.dataset.roles import Columns, Roles, column_names
from pltree.engine.criteria import ENTROPY
from pltree.engine.grow import Report, Rule
from pltree.nodes.model import Model, TreeInfo

_TEST_COLUMNS = ("statistic", "log_p_value")


@dataclass(frozen=True, kw_only=True)
class CHAID(Learner):
    """Kass's chi-square automatic interaction detection. It needs scipy, from the extra `chaid`.

    Ordered features are cut into deciles. An Enum is ordinal, in its declared order, unless it is named in
    `categorical`. The node table also has each split's `statistic` and Bonferroni-adjusted `log_p_value`.
    """

    alpha_merge: float = 0.05
    alpha_split: float = 0.05
    min_samples_split: int | float = 100
    min_samples_leaf: int | float = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_number(self, "alpha_merge", most=1)
        options.check_number(self, "alpha_split", most=1)
        options.check_size(self, "min_samples_split", 2)
        options.check_size(self, "min_samples_leaf", 1)

    def _roles(
        self,
        schema: pl.Schema,
        target: str,
        features: Columns | None,
        categorical: Columns,
        weight: str | None,
    ) -> Roles:
        special_functions()  # Without scipy, fail before the data is read.
        named = column_names(schema, categorical, "categorical", "categorical column")
        roles = super()._roles(schema, target, features, named, weight)
        unordered = (
            replace(f, dtype=pl.String()) if f.name in named and isinstance(f.dtype, pl.Enum) else f
            for f in roles.features
        )
        return replace(roles, features=tuple(unordered))

    def _rule(self, encoding: Encoding) -> Rule:
        leaf_rows = options.rows_meant(self.min_samples_leaf, encoding.n_rows)
        split_rows = max(2 * leaf_rows, options.rows_meant(self.min_samples_split, encoding.n_rows))
        grouping = Grouping([codes.feature for codes in encoding.columns], self.alpha_merge, leaf_rows)
        choose = partial(best_grouped_splits, grouping, self.alpha_split)
        return Rule(ENTROPY, choose, self.max_depth, can_split=pl.col("n_rows") >= split_rows)

    def _learn(self, training: Training, info: TreeInfo, report: Report | None) -> Model:
        nodes = super()._learn(with_ordinal_codes(training), info, report).nodes
        absent = [pl.lit(None, pl.Float64).alias(name) for name in _TEST_COLUMNS if name not in nodes.columns]
        return Model(nodes.with_columns(*absent, threshold=_two_way_cuts(nodes)), info)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        leaf_rows = partial(options.rows_meant, self.min_samples_leaf)
        return grouped_candidates(rows, roles, self.alpha_merge, leaf_rows)


def _two_way_cuts(nodes: pl.DataFrame) -> pl.Series:
    first = nodes.filter(pl.len().over("parent_id") == 2).drop_nulls("upper")
    return nodes["threshold"].clone().scatter(first["parent_id"], first["upper"].cast(pl.Float64))
