"""From a model's tables to its flat form, with the codings that lead there from a user's columns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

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
from pltree.runtime.runs import Runs, in_groups

# Rows are walked in slices of this size, so that the columns of a step stay in the processor's cache.
_ROWS_AT_ONCE, _CODES_AT_ONCE = 2**16, 2**22

TEST_COLUMNS = ("parent_id", "feature", "lower", "upper", "categories", "takes_missing")
# Small members share their calls in groups of this many nodes. Large ones are unpacked one at a time.
NODES_TOGETHER = 50_000


@dataclass(frozen=True)
class Routes:
    """All that is needed to send a user's rows down a model: its flat form, and how to code each column."""

    flat: FlatTrees
    codings: list[Coding]  # For each column of `flat`.
    starts: list[int]  # Node i of the model's table t is node `starts[t] + i` of `flat`.

    @classmethod
    def of(
        cls, tables: Iterable[pl.DataFrame], features: Sequence[Feature], unmatched: Unmatched
    ) -> "Routes":
        """Make the routes of a model from its `test_tables` and its `tested_features`."""
        starts, branches = [0], _Branches(features, unmatched)
        for group in in_groups(tables, NODES_TOGETHER):
            branches.add(group, starts[-1])
            starts += list(accumulate(map(len, group), initial=starts[-1]))[1:]
        flat, codings = branches.coded()
        return cls(flat, codings, starts)

    @cached_property
    def walk(self) -> Walk:
        return Walk(self.flat)

    @property
    def rows_at_once(self) -> int:
        return rows_to_walk(len(self.codings))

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


def rows_to_walk(n_columns: int) -> int:
    return max(1, min(_ROWS_AT_ONCE, _CODES_AT_ONCE // (n_columns + 1)))


class _Branches:
    """Gathers the little that the flat form needs of each table, since a forest's tables may not all fit."""

    def __init__(self, features: Sequence[Feature], unmatched: Unmatched) -> None:
        self._features, self._follows_missing = features, unmatched == "follow_missing"
        self._tests: dict[str, list[pl.Series]] = defaultdict(list)  # The columns of TESTS.
        # For each feature, tables of `node` and `child`: with a `bound`, with `categories`, and for the tests
        # that have more than two intervals.
        self._bounds: list[list[pl.DataFrame]] = [[] for _ in features]
        self._lists: list[list[pl.DataFrame]] = [[] for _ in features]
        self._intervals: list[list[pl.DataFrame]] = [[] for _ in features]

    def add(self, tables: Sequence[pl.DataFrame], first: int) -> None:
        """Add some tables, whose nodes are numbered on from `first`."""

        def joint_column(name: str) -> pl.Series:
            return chained(table[name] for table in tables)

        by_table = Runs.of_sizes(pl.Series(list(map(len, tables))))
        parent = cast_unchecked(joint_column("parent_id"), pl.UInt32).rechunk()
        parent, node = parent + by_table.spread(by_table.starts), positions(len(parent))
        names = pl.Enum([feature.name for feature in self._features])
        tested = cast_unchecked(joint_column("feature").cast(names).to_physical(), pl.UInt32).rechunk()

        def child_where(is_taken: pl.Series) -> pl.Series:
            """For each node, its child for which `is_taken` holds, or the node itself if it has none."""
            child = true_positions(is_taken & parent.is_not_null())
            return leading_to(len(parent), parent[child], child)

        def add_by_feature(to: list[list[pl.DataFrame]], is_chosen: pl.Series, **values: pl.Series) -> None:
            child = true_positions(is_chosen)
            order = stable_order(column := tested[parent[child]])
            runs = Runs.of_ids(column[order], len(to))
            chosen = {name: each.filter(is_chosen).rechunk() for name, each in values.items()}
            branches = frame_of({"node": parent[child] + first, "child": child + first, **chosen})
            for own, start, size in zip(to, runs.starts, runs.sizes, strict=True):
                if size or not own:  # Every feature gets one table at least, which gives the types.
                    own.append(branches[order.slice(start, size)])

        lower, upper, categories = joint_column("lower"), joint_column("upper"), joint_column("categories")
        has_lower, has_upper, has_labels = (
            each.is_not_null().rechunk() for each in (lower, upper, categories)
        )
        if_missing = child_where(joint_column("takes_missing").fill_null(False).rechunk())
        left, right = child_where(~has_labels & ~has_lower), child_where(~has_labels & ~has_upper)
        unlisted = if_missing if self._follows_missing else node

        # A cut is read from its left branch, or from its right if it has no other, as in a rule. A list of
        # labels is skipped if its branch is where unlisted labels go anyway.
        is_lone_right = has_lower & ~has_upper & (left[parent] == parent)
        bound = upper.zip_with(has_upper, lower) if is_lone_right.any() else upper
        add_by_feature(self._bounds, has_upper | is_lone_right, bound=bound)
        add_by_feature(self._lists, has_labels & (unlisted[parent] != node), categories=categories)
        # If one test of a feature has more than two intervals, all its tests list their codes, since the
        # native expression reads a column either as codes or as numbers.
        is_multiway = tested.is_in(tested[parent.filter(has_lower & has_upper)].implode()).fill_null(False)
        if is_multiway.any():
            add_by_feature(self._intervals, is_multiway[parent].fill_null(False) & ~has_labels)

        # A test that only parts the present values from the missing has no bound, and keeps this cut of 0.
        # Any cut would do, since its left and right lead to the same child.
        is_cut = ((left != node) | (right != node)) & ~is_multiway
        ways = {
            "if_missing": if_missing,
            "left": left.zip_with(is_cut, unlisted),
            "right": right.zip_with(is_cut, unlisted),
        }
        cut = repeated(0, len(node), pl.UInt32).set(~is_cut, None)
        for name, column in {
            "column": tested,
            "cut": cut,
            **{k: way + first for k, way in ways.items()},
        }.items():
            self._tests[name].append(column)

    def coded(self) -> tuple[FlatTrees, list[Coding]]:
        """The flat form of all the tables, and its codings. What was gathered is freed as it is used."""
        tests = {name: joined(self._tests.pop(name)) for name in list(self._tests)}
        cut, codings, listed = tests["cut"], [], [LISTED.to_frame()]
        for feature in self._features:
            bounds, lists, intervals = (each.pop(0) for each in (self._bounds, self._lists, self._intervals))
            if not is_ordered(feature):
                coding, own = code_labels(feature, pl.concat(lists))
                listed.append(own)
            else:
                bounded = pl.concat(bounds, rechunk=True)
                coding, codes = code_bounds(feature, bounded["bound"])
                cut.scatter(bounded["node"], codes)
                if any(map(len, intervals)):
                    node, child = pl.concat(intervals, rechunk=True)
                    last = scattered(len(cut), bounded["child"], codes, coding.n_codes - 1)[child]
                    listed.append(_intervals_as_lists(node, child, last))
                    cut.scatter(node, None)
            codings.append(coding)
        n_codes = [coding.n_codes for coding in codings]
        return FlatTrees(frame_of(tests), pl.concat(listed, rechunk=True), n_codes), codings


def _intervals_as_lists(node: pl.Series, child: pl.Series, last: pl.Series) -> pl.DataFrame:
    """LISTED for tests of more than two intervals, from the `last` code of each interval, in order."""
    first = Runs.of_equal(node).previous(last, 0) + 1
    codes = Runs.of_sizes(last + 1 - first)
    return frame_of(
        {"node": node[codes.ids], "code": first[codes.ids] + codes.ranks, "child": child[codes.ids]}
    )
