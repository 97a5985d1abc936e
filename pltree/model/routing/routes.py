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

_ROWS_AT_ONCE, _CODES_AT_ONCE = 2**16, 2**22  # So that the columns of a step stay in the processor's cache.


@dataclass(frozen=True)
class Routes:
    """Node i of table t is node `starts[t] + i` of `flat`."""

    flat: FlatTrees
    codings: list[Coding]  # For each column of `flat`.
    starts: list[int]

    @classmethod
    def of(
        cls, tables: Sequence[pl.DataFrame], features: Sequence[Feature], unmatched: Unmatched
    ) -> "Routes":
        """Each table has a node table's `parent_id`, `feature` and BRANCH_COLUMNS.

        `features` are those tested.
        """

        def of_all(name: str) -> pl.Series:
            return chained(table[name] for table in tables)

        by_table = Runs.of_sizes(pl.Series(list(map(len, tables))))
        parent = cast_unchecked(of_all("parent_id"), pl.UInt32).rechunk() + by_table.spread(by_table.starts)
        names = pl.Enum([feature.name for feature in features])
        tested = cast_unchecked(of_all("feature").cast(names).to_physical(), pl.UInt32).rechunk()

        def by_branch(is_taken: pl.Series) -> pl.Series:
            child = true_positions(is_taken & parent.is_not_null())
            return leading_to(len(parent), parent[child], child)

        lower, upper, categories = of_all("lower"), of_all("upper"), of_all("categories")
        has_lower, has_upper, has_labels = (
            each.is_not_null().rechunk() for each in (lower, upper, categories)
        )
        if_missing = by_branch(of_all("takes_missing").fill_null(False).rechunk())
        left, right = by_branch(~has_labels & ~has_lower), by_branch(~has_labels & ~has_upper)
        unlisted = if_missing if unmatched == "follow_missing" else positions(len(parent))

        # These branches tell their tests' cuts and lists. A cut's right branch would only repeat its left.
        has_bound = has_upper | (has_lower & (left[parent] == parent))
        is_listed = has_labels & (unlisted[parent] != positions(len(parent)))
        bounds = _by_column(tested, parent, has_bound, len(features), bound=upper.zip_with(has_upper, lower))
        lists = _by_column(tested, parent, is_listed, len(features), categories=categories)
        is_multiway = set(tested[parent.filter(has_lower & has_upper)].unique())

        # A cut between the present and the missing values has no bound. Any cut will do, as both ways are
        # one.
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
        """The same for a frame that begins with those columns, a few rows at a time.

        There is always a slice.
        """
        for some in rows.iter_slices(min(most_rows, self.rows_at_once)) if rows.height else [rows]:
            yield self.coded(some, some.height)

    def ends(
        self, rows: Matrix, depths: Sequence[int], chosen: Callable[[int], pl.Series] | None = None
    ) -> Iterator[tuple[pl.Series, pl.Series]]:
        """For each tree in turn: all the rows, or those `chosen` for it, and the node where each ends.

        Where the rows are few, several trees are walked together.
        """
        together, every = max(1, _ROWS_AT_ONCE // max(1, rows.height)), positions(rows.height)
        for first in range(0, len(depths), together):
            trees = range(first, min(first + together, len(depths)))
            own = [every if chosen is None else chosen(tree) for tree in trees]
            runs = Runs.of_sizes(pl.Series(list(map(len, own))))
            root = runs.spread(pl.Series(self.starts[trees.start : trees.stop], dtype=pl.UInt32))
            end = self.walk.descend(rows, joined(own), root, max(depths[trees.start : trees.stop]))
            yield from ((each, end.slice(at, len(each))) for each, at in zip(own, runs.starts, strict=True))


def _by_column(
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
