"""From a model's tables to its flat form, with the codings that lead there from a user's columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.dataset.feature import Feature, is_ordered
from pltree.model.info import Unmatched
from pltree.model.routing.coding import Coding, code_bounds, code_labels
from pltree.model.routing.flat import LISTED, FlatTrees, leading_to
from pltree.model.routing.walk import Walk, code_matrix
from pltree.runtime.kernels import (
    cast_unchecked,
    chained,
    frame_of,
    joined,
    positions,
    repeated,
    scattered,
    stable_order,
    true_positions,
)
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs

# Rows are walked in slices of this size, so that the columns of a step stay in the processor's cache.
_ROWS_AT_ONCE, _CODES_AT_ONCE = 2**16, 2**22


@dataclass(frozen=True)
class Routes:
    """All that is needed to send a user's rows down a model: its flat form, and how to code each column."""

    flat: FlatTrees
    codings: list[Coding]  # For each column of `flat`.
    starts: list[int]  # Node i of the model's table t is node `starts[t] + i` of `flat`.

    @classmethod
    def of(
        cls, tables: Sequence[pl.DataFrame], features: Sequence[Feature], unmatched: Unmatched
    ) -> "Routes":
        """Make the routes of a model from its `test_tables` and its `tested_features`."""

        def joint_column(name: str) -> pl.Series:
            return chained(table[name] for table in tables)

        by_table = Runs.of_sizes(pl.Series(list(map(len, tables))))
        parent = cast_unchecked(joint_column("parent_id"), pl.UInt32).rechunk() + by_table.spread(
            by_table.starts
        )
        names = pl.Enum([feature.name for feature in features])
        tested = cast_unchecked(joint_column("feature").cast(names).to_physical(), pl.UInt32).rechunk()

        def child_where(is_taken: pl.Series) -> pl.Series:
            """For each node, its child for which `is_taken` holds, or the node itself if it has none."""
            child = true_positions(is_taken & parent.is_not_null())
            return leading_to(len(parent), parent[child], child)

        lower, upper, categories = joint_column("lower"), joint_column("upper"), joint_column("categories")
        has_lower, has_upper, has_labels = (
            each.is_not_null().rechunk() for each in (lower, upper, categories)
        )
        if_missing = child_where(joint_column("takes_missing").fill_null(False).rechunk())
        left, right = child_where(~has_labels & ~has_lower), child_where(~has_labels & ~has_upper)
        unlisted = if_missing if unmatched == "follow_missing" else positions(len(parent))

        # A cut is read from its left branch, or from its right if it has no other, as in a rule. A list of
        # labels is skipped if its branch is where unlisted labels go anyway.
        has_bound = has_upper | (has_lower & (left[parent] == parent))
        is_listed = has_labels & (unlisted[parent] != positions(len(parent)))
        bounds = _branches_by_column(
            tested, parent, has_bound, len(features), bound=upper.zip_with(has_upper, lower)
        )
        lists = _branches_by_column(tested, parent, is_listed, len(features), categories=categories)
        is_multiway = set(tested[parent.filter(has_lower & has_upper)].unique())

        # A test that only parts the present values from the missing has no bound, and keeps this cut of 0.
        # Any cut would do, since its left and right lead to the same child.
        cut = repeated(None, len(parent), pl.UInt32).scatter(
            true_positions(left != positions(len(parent))), 0
        )
        codings, listed = [], [LISTED.to_frame()]
        for column, (feature, bounded, labelled) in enumerate(zip(features, bounds, lists, strict=True)):
            if not is_ordered(feature):
                coding, own = code_labels(feature, labelled)
                listed.append(own)
            else:
                coding, codes = code_bounds(feature, bounded["bound"])
                if column in is_multiway:
                    child = true_positions((tested[parent] == column).fill_null(False) & ~has_labels)
                    last = scattered(len(parent), bounded["child"], codes, coding.n_codes - 1)[child]
                    listed.append(_intervals_as_lists(parent[child], child, last))
                    cut.scatter(parent[child], None)
                else:
                    cut.scatter(bounded["node"], codes)
            codings.append(coding)
        is_cut = cut.is_not_null()
        ways = {"left": left.zip_with(is_cut, unlisted), "right": right.zip_with(is_cut, unlisted)}
        tests = frame_of({"column": tested, "cut": cut, "if_missing": if_missing, **ways})
        flat = FlatTrees(tests, pl.concat(listed, rechunk=True), [coding.n_codes for coding in codings])
        return cls(flat, codings, by_table.offsets.to_list())

    @cached_property
    def walk(self) -> Walk:
        return Walk(self.flat)

    @property
    def rows_at_once(self) -> int:
        return max(1, min(_ROWS_AT_ONCE, _CODES_AT_ONCE // (len(self.codings) + 1)))

    def coded(self, columns: Iterable[pl.Series], height: int) -> Matrix:
        """The codes of the user's columns, which are given in the order of the codings."""
        pairs = zip(self.codings, columns, strict=False)
        return code_matrix([coding.codes(values, values.dtype) for coding, values in pairs], height)

    def in_slices(self, rows: pl.DataFrame, most_rows: int = _ROWS_AT_ONCE) -> Iterator[Matrix]:
        """The codes of a frame that begins with the tested features, a slice of rows at a time.

        An empty frame gives one empty slice, so that a caller's result still has its type.
        """
        for some in rows.iter_slices(min(most_rows, self.rows_at_once)) if rows.height else [rows]:
            yield self.coded(some, some.height)

    def ends(
        self, rows: Matrix, depths: Sequence[int], chosen: Callable[[int], pl.Series] | None = None
    ) -> Iterator[tuple[pl.Series, pl.Series]]:
        """Yield for each tree the positions of the rows that were walked, and the node where each ends.

        `depths` has the depth of each tree. `chosen` gives the positions to walk for a tree's number, and by
        default all rows are walked. Where the rows are few, several trees are walked together.
        """
        together, every = max(1, _ROWS_AT_ONCE // max(1, rows.height)), positions(rows.height)
        for first in range(0, len(depths), together):
            trees = range(first, min(first + together, len(depths)))
            own = [every if chosen is None else chosen(tree) for tree in trees]
            runs = Runs.of_sizes(pl.Series(list(map(len, own))))
            root = runs.spread(pl.Series(self.starts[trees.start : trees.stop], dtype=pl.UInt32))
            end = self.walk.descend(rows, joined(own), root, max(depths[trees.start : trees.stop]))
            yield from ((each, end.slice(at, len(each))) for each, at in zip(own, runs.starts, strict=True))


def _branches_by_column(
    tested: pl.Series, parent: pl.Series, is_chosen: pl.Series, n_columns: int, **values: pl.Series
) -> Iterator[pl.DataFrame]:
    """For each column in turn, the chosen branches of its tests: their `node`, their `child` and `values`."""
    child = true_positions(is_chosen)
    branches = frame_of({"node": parent[child], "child": child})
    branches = branches.hstack(
        [each.filter(is_chosen).rechunk().alias(name) for name, each in values.items()]
    )
    order = stable_order(column := tested[branches["node"]])
    runs = Runs.of_ids(column[order], n_columns)
    return (branches[order.slice(start, size)] for start, size in zip(runs.starts, runs.sizes, strict=True))


def _intervals_as_lists(node: pl.Series, child: pl.Series, last: pl.Series) -> pl.DataFrame:
    """LISTED for tests of more than two intervals, from the `last` code of each interval, in order."""
    first = Runs.of_equal(node).previous(last, 0) + 1
    codes = Runs.of_sizes(last + 1 - first)
    return frame_of(
        {"node": node[codes.ids], "code": first[codes.ids] + codes.ranks, "child": child[codes.ids]}
    )
