"""The rows of a dataset sent through a finished skeleton, and in parts where a value is missing."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pltree.algorithms.c45.paths import Paths
from pltree.algorithms.c45.skeleton import Skeleton
from pltree.dataset.dataset import Dataset, Shard
from pltree.engine.routing import MISSING, divide
from pltree.engine.rows import Matrix
from pltree.runtime.kernels import Columns, keep_rows, positions, repeated
from pltree.runtime.runs import Runs
from pltree.runtime.store import Store

_SHARES_AT_ONCE = 200_000

_weight = pl.col("weight")


@dataclass(frozen=True)
class Classifier:
    paths: Paths | None  # None if the tree is one leaf, which then stands as branch 0 of test 0.
    divided: pl.DataFrame  # The `share` of a row with a missing value that each `branch` of a `test` gets.
    leaves: pl.DataFrame  # The `share` of each `class_id` on each `branch` of a `test`.
    n_classes: int

    @classmethod
    def of(cls, tree: Skeleton, dataset: Dataset) -> "Classifier":
        counts, branch = tree.counts, ("test", "branch")
        if tree.tests.is_empty():
            counts = tree.root.with_columns(pl.lit(0, pl.UInt32).alias(name) for name in branch)
        counts = counts.select(*branch, "label", "weight")
        weights = counts.group_by(branch).agg(_weight.sum()).sort(branch)
        every = Runs.of_sizes(tree.tests["n_branches"])
        empty = pl.DataFrame({"test": every.ids, "branch": every.ranks}).join(weights, on=branch, how="anti")
        as_their_tests = empty.join(counts.group_by("test", "label").agg(_weight.sum()), on="test")
        return cls(
            Paths.of(tree, dataset) if tree.tests.height else None,
            weights.with_columns(share=_weight / _weight.sum().over("test")),
            pl.concat([counts, as_their_tests]).select(
                *branch, class_id="label", share=_weight / _weight.sum().over(branch)
            ),
            len(tree.root),
        )

    def codes(self, shard: Shard) -> Store:
        return shard.store if self.paths is None else self.paths.recoding.apply(shard)

    def shares(
        self, codes: Store, rows: pl.Series, hidden: int | None = None
    ) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
        """A few of these rows at a time, with the `share` of each `class_id` for each `row` of the few.

        The `hidden` feature is taken to be missing in all of them.
        """
        step = max(1, _SHARES_AT_ONCE // self.n_classes)
        for start in range(0, len(rows), step):
            some, sums = rows.slice(start, step), None
            for ended in self._ends(codes, some, hidden):
                parts = pl.DataFrame(ended).join(self.leaves, on=["test", "branch"])
                parts = parts.select("class_id", row="place", share=pl.col("share") * pl.col("w"))
                sums = pl.concat([parts] if sums is None else [sums, parts]).group_by("class_id", "row").sum()
            assert sums is not None
            yield some, sums

    def _ends(self, codes: Store, rows: pl.Series, hidden: int | None) -> Iterator[Columns]:
        """The fragments of the rows at their leaves, in batches of bounded size."""
        paths, zeros = self.paths, repeated(0, len(rows), pl.UInt32)
        start = {
            "place": positions(len(rows)),
            "w": repeated(1.0, len(rows), pl.Float64),
            "test": zeros,
            "branch": zeros,
        }
        if paths is None:
            yield start
            return
        matrix, moving, ended = paths.matrix(codes, rows), [start], list[Columns]()
        while moving:
            fragments = self._stepped(paths, moving.pop(), matrix, hidden)
            child = paths.next_test(fragments["test"], fragments["branch"])
            ended.append(keep_rows(fragments, child == paths.nowhere))
            going_on = pl.DataFrame(keep_rows(fragments | {"test": child}, child != paths.nowhere))
            moving += (some.to_dict() for some in going_on.iter_slices(_SHARES_AT_ONCE))
            if not moving or sum(len(each["w"]) for each in ended) * self.n_classes > _SHARES_AT_ONCE:
                yield pl.concat(map(pl.DataFrame, ended)).to_dict()
                ended = []

    def _stepped(self, paths: Paths, fragments: Columns, matrix: Matrix, hidden: int | None) -> Columns:
        outcome = paths.outcomes(fragments, matrix)
        is_missing = outcome == MISSING
        if hidden is not None:
            is_missing |= paths.column[fragments["test"]] == paths.features.index(hidden)
        fragments = fragments | {"branch": (outcome - 1).set(is_missing, 0)}
        return divide(fragments, is_missing, self.divided, paths.nowhere) if is_missing.any() else fragments
