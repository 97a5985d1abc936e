"""Reading the rows of a shard for features that are each wanted at only some nodes.

A step on a shard costs about a millisecond in calls, however few its rows. So features that have few rows are
laid end to end, with a run for each feature at each of its nodes, and share the step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from pltree.runtime.runs import ChosenRuns, Runs, batches

VALUES_TOGETHER = 130_000  # Few enough for the cache, and enough to repay the calls.


@dataclass(frozen=True)
class FeatureRuns:
    """A run of rows for each of some pairs of a feature and a node."""

    pairs: slice  # Which of the pairs that were given to `in_groups`.
    chosen: ChosenRuns  # The rows of each pair's node.
    features: list[int]
    first_runs: pl.Series  # Of each feature, and then the number of runs.

    @classmethod
    def in_groups(cls, nodes: Runs, feature: pl.Series, node: pl.Series) -> Iterator["FeatureRuns"]:
        """The pairs are in order of feature. A feature with many rows is a group by itself."""
        by_feature = Runs.of_equal(feature)
        features, starts = feature[by_feature.starts].to_list(), by_feature.offsets
        for some in batches(by_feature.sum(nodes.sizes[node].cast(pl.Int64)), VALUES_TOGETHER):
            pairs = slice(starts[some.start], starts[some.stop])
            first_runs = starts[some.start : some.stop + 1] - pairs.start
            yield cls(pairs, nodes.select(node[pairs]), features[some], first_runs)

    def of_each_feature(
        self, read: Callable[[int, pl.Series], pl.Series], column: pl.Series, runs: Runs | None = None
    ) -> list[pl.Series]:
        """Call `read` with each feature and its part of a column.

        The column has the chosen rows, or else is divided by `runs`, which has one run for each pair.
        """
        bounds = (runs or self.chosen.runs).offsets[self.first_runs].to_list()
        return [
            read(feature, column.slice(start, stop - start))
            for feature, start, stop in zip(self.features, bounds, bounds[1:], strict=False)
        ]
