"""The rules that a cut must keep to. Each serves the plan and the sorted lists alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from pltree.engine.category_penalty import NOTHING_LEFT
from pltree.measures import Column

NO_CUT = -1.0  # The gain of a position after which there is no admissible cut.


@dataclass(frozen=True)
class CutRule:
    """Which cuts of an ordered feature are admissible, and which of them a splitter wants to see."""

    skips_missing: bool = False  # Otherwise the missing values are tried on each side of each cut.
    by_feature: bool = False  # Whether it wants each feature's best cut, and not only the node's.
    with_range: bool = False  # With `by_feature`: whether it wants each feature's RANGE at the node too.
    # The share of a node's weight that each side must exceed. It is given the share whose value is known,
    # the node's weight and the number of classes, as expressions or as Series.
    least_share: Callable[[Any, Any, Any], Any] | None = None
    gaps: pl.LazyFrame | None = None  # For a float `feature`, the `gap` that two values must be apart by.
    directions: pl.Series | None = None  # For each feature: see `keeps_order`. None if all are free.

    def least_weight(self, known_w: Column, of_node: Callable[[str], Column]) -> Column:
        """The `w` that each side must exceed. `of_node` reads a column of NODES."""
        assert self.least_share is not None
        total = of_node("total_w")
        least: Column = (
            self.least_share(known_w / total, of_node("node_weight"), of_node("n_classes")) * total
        )
        return least


def has_enough_rows(left_n: Column, right_n: Column, least_rows: Column) -> Column:
    return (left_n >= least_rows) & (right_n >= least_rows)


def has_enough_weight(left_w: Column, right_w: Column, least_w: Column) -> Column:
    return (left_w > least_w) & (right_w > least_w)


def is_gap_wide_enough(below: Column, above: Column, gap: Column) -> Column:
    """Whether two floats are more than `gap` apart. Where that is null, any gap will do."""
    return (below + gap < above).fill_null(True)


def keeps_order(direction: Column, left: Sequence[Column], right: Sequence[Column], gain: Column) -> Column:
    """Whether the mean rises across a cut if its feature's direction is 1, and falls if that is -1.

    Each side is its weight and its weighted sum of the target. Equal means do neither, so that rounding
    cannot decide. A cut between the present and the missing values has no order, and is not held to this.
    """
    left_mean, right_mean = (s.cast(pl.Float64) / w.cast(pl.Float64) for w, s in (left, right))
    return (direction == 0) | (((right_mean > left_mean) == (direction > 0)) & (gain > NOTHING_LEFT))
