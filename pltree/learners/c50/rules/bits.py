"""The bits that it takes to state a condition, and a set of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.learners.c50.rules.conditions import Condition, Rule
from pltree.learners.value_counts import count_codes, count_values
from pltree.measures import x_log_x
from pltree.runtime.runs import batches

WORTH_OF_A_BIT = 0.23  # A bit that states a rule counts for this much of a bit that states a row's class.


def log_factorial(n: int) -> float:
    return math.lgamma(n + 1) / math.log(2)


@dataclass(frozen=True)
class DescriptionLength:
    of_feature: float  # The bits that name a feature.
    of_value: dict[int, float]  # The bits that name each feature's threshold, or one of its categories.
    n_categories: list[int]

    @classmethod
    def of(cls, dataset: Dataset, tested: Sequence[int]) -> "DescriptionLength":
        of_value, features = {}, dataset.encoding.features
        for feature in tested:
            counts = count_codes(dataset, feature)
            if features[feature].feature.nominal:
                of_value[feature] = -float(x_log_x(counts["n"] / dataset.n_rows).sum())
            else:
                n_cuts = _n_distinct(dataset, feature, counts) - 1
                of_value[feature] = 1 + math.log2(n_cuts) / 2 if n_cuts > 1 else 0.0
        return cls(math.log2(len(features)), of_value, [len(codes.values) for codes in features])

    def of_rule(self, rule: Rule) -> float:
        """Count the bits that state a rule's conditions, and how many they are."""
        return self.of_set(rule.conditions) + math.log2(len(rule.conditions))

    def of_set(self, conditions: Sequence[Condition]) -> float:
        """Count the bits that state some conditions, whose order need not be stated."""
        return sum(map(self._of_one, conditions)) - log_factorial(len(conditions))

    def _of_one(self, condition: Condition) -> float:
        if len(condition.codes) <= 1:
            return self.of_feature + self.of_value[condition.feature]
        n = self.n_categories[condition.feature]
        chosen = min(len(condition.codes), n - 1)
        return self.of_feature + log_factorial(n) - log_factorial(chosen) - log_factorial(n - chosen)


def _n_distinct(dataset: Dataset, feature: int, counts: pl.DataFrame) -> int:
    """Count a feature's distinct values. Raw values are read a few codes at a time, to fit the budget."""
    if dataset.encoding.features[feature].kind != "quantile":
        return counts.height
    ranges = batches(counts["n"], dataset.budget.counts)
    return sum(count_values(dataset, feature, counts["code"][some]).height for some in ranges)
