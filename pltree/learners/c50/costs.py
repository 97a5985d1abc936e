"""What each mistake costs: checking the option, and the weights that stand for costs with two classes."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from pltree.errors import OptionError, first_few, is_number, refusal
from pltree.model.likeliest import Costs

CostOption = Mapping[tuple[Any, Any], float]


def check_costs(costs: object) -> None:
    example = "{('no', 'yes'): 5}"
    if not isinstance(costs, Mapping) or not all(isinstance(key, tuple) and len(key) == 2 for key in costs):
        raise refusal("costs", costs, f"None or a dict from (predicted, actual) to a cost, as {example}")
    for (predicted, actual), cost in costs.items():
        if not (is_number(cost) and cost >= 0):
            raise refusal(f"costs[{predicted!r}, {actual!r}]", cost, "a finite number, 0 or more")
        if predicted == actual and cost != 0:
            raise OptionError(
                f"costs gives {cost!r} for predicting {actual!r} rightly, which always costs 0."
            )


def cost_matrix(costs: CostOption | None, classes: list[Any]) -> Costs | None:
    """Make the matrix of costs by predicted and actual class, or return None if every mistake costs 1."""
    given = costs or {}
    if unknown := [label for pair in given for label in pair if label not in classes]:
        raise OptionError(
            f"costs names the class {unknown[0]!r}, which no training row of any weight has. "
            f"The classes are {first_few(classes)}."
        )
    if all(cost == (predicted != actual) for (predicted, actual), cost in given.items()):
        return None
    return tuple(tuple(float(given.get((one, other), one != other)) for other in classes) for one in classes)


def class_factors(costs: Costs | None, weights: pl.Series) -> pl.Series | None:
    """With two classes, each is weighted by the cost of missing it, so that the total weight is unchanged.

    A class that is free to miss would lose all its weight, so then the costs decide only the labels.
    """
    if costs is None or len(costs) != 2 or not (costs[1][0] and costs[0][1]):
        return None
    of_missing = pl.Series([costs[1][0], costs[0][1]])
    return of_missing * (float(weights.sum()) / float((of_missing * weights).sum()))
