"""Sending rows from a node to its children.

A test has an *outcome* for each row: 0 if the value is missing, 1 or 2 for the two sides of a cut, and
otherwise the code of the row's category. A lookup then turns the node and the outcome into a destination.
Rows in a shard are compared by code, and rows in a matrix by value.
"""

from dataclasses import replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.dataset.encoding import Encoding
from pltree.engine.feature_runs import FeatureRuns
from pltree.engine.rows import CodeMatrix, NodeRows, Rows
from pltree.engine.splitter import Splits
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    cumulative_sum,
    inverse,
    is_present,
    joined,
    joined_as,
    or_else,
    positions,
    repeated,
    scattered,
    stable_order,
    take_rows,
    true_positions,
)
from pltree.runtime.keys import Lookup, unsigned_dtype
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs

MISSING, LEFT, RIGHT = 0, 1, 2


def divide(rows: Columns, is_missing: pl.Series, shares: pl.DataFrame, n_tests: int) -> Columns:
    """Replace each row whose value is missing by a fraction of it on each branch that `shares` lists.

    `rows` has `test`, `branch` and `w`. `shares` has `test`, `branch` and `share`, in order of test.
    """
    listed = Runs.of_equal(shares["test"])
    by_test = Runs.of_sizes(scattered(n_tests, shares["test"][listed.starts], listed.sizes, 0))
    known, missing = true_positions(~is_missing), true_positions(is_missing)
    copies = by_test.select(rows["test"][missing])
    divided = take_rows(rows, joined([known, missing[copies.runs.ids]]))
    branch = cast_unchecked(copies.of(shares["branch"]), rows["branch"].dtype)
    factor = joined([repeated(1.0, len(known), pl.Float64), copies.of(shares["share"])])
    return divided | {
        "branch": joined([divided["branch"].slice(0, len(known)), branch]),
        "w": divided["w"] * factor,
    }


def route(rows: Rows, splits: Splits, n_rows: int) -> tuple[Rows, pl.Series, pl.Series]:
    """The rows at the children of the nodes that split, and each child's row of `splits.tests` and branch.

    The children are numbered by branch first: every first child, then every second child, and so on. Rows
    that are in order of node then stay so if they are merely sorted by branch.
    """
    families = Runs.of_sizes(splits.tests["n_branches"])
    order = stable_order(families.ranks)
    router = _Router(rows, splits, families.offsets, inverse(order), n_rows)
    if splits.shares is not None and splits.class_factors is not None:
        weights = rows.reduce(partial(router.known_weights, splits.class_factors), _add_up_branches)
        shares = weights.with_columns(share=pl.col("w") / pl.col("w").sum().over("test"))
        router.shares = shares.sort("test", "branch")
    return rows.map(router.apply, n_nodes=len(order)), families.ids[order], families.ranks[order]


class _Router:
    """One depth's tests, numbered from 0, in a form that can be applied to each shard on its own."""

    def __init__(
        self, rows: Rows, splits: Splits, first_branch: pl.Series, child: pl.Series, n_rows: int
    ) -> None:
        """Branch b of test t leads to `child[first_branch[t] + b]`. About `n_rows` rows will be routed."""
        tests, listed, encoding = splits.tests, splits.categories, rows.dataset.encoding
        self.node, self.feature, self.value = tests["node"], tests["feature"], tests["value"]
        self.first_branch, self.child = first_branch, child
        test_at = scattered(rows.n_nodes, self.node, positions(tests.height), 0)
        shares = splits.shares
        self.shares = None if shares is None else shares.with_columns(test=test_at[shares["node"]])

        self.is_cut = is_present(self.value)
        # What each row is compared with: the test's value, or in a shard the code that holds it.
        if rows.is_in_matrix:
            self.cut = or_else(self.value, 0)
        else:
            self.no_code = max(each.count for each in encoding.features)  # No row has this code.
            self.cut, self.doubtful_code = _cut_codes(tests, encoding, self.no_code)

        # Each outcome of each test has a key. An outcome that is not in the lookup takes branch 0.
        n_outcomes = cast_unchecked(encoding.n_codes[self.feature].set(self.is_cut, RIGHT + 1), pl.UInt64)
        size = int(n_outcomes.sum())
        dtype = unsigned_dtype(size)  # Steps on every row are quicker in fewer bytes.
        self.first_key = cast_unchecked(cumulative_sum(n_outcomes) - n_outcomes, dtype)
        of_cuts, missing_branch = (
            self.first_key.filter(self.is_cut),
            tests["missing_branch"].filter(self.is_cut),
        )
        of_listed = self.first_key[test_at[listed["node"]]] + cast_unchecked(listed["code"], dtype)
        keys = joined([of_cuts + RIGHT, of_cuts + MISSING, of_listed])
        branches = joined(
            [repeated(1, len(of_cuts), pl.UInt32), or_else(missing_branch, 0), listed["branch"]]
        )
        self.branches = Lookup(keys, branches, size=size, default=0, uses=n_rows)

    def apply(self, rows: NodeRows) -> NodeRows:
        if "source" in rows.columns:
            rows = replace(rows, columns=rows.columns | {"source": positions(rows.runs.n_rows)})
        rows = rows.only(self.node)
        runs, n_tests = rows.runs, len(self.node)
        outcome, branch = self._outcomes_and_branches(rows)
        is_divided = self.shares is not None and (outcome == MISSING).any()
        if len(self.child) == 2 * n_tests and not is_divided:
            return _in_two(rows, branch)
        columns = rows.columns | {"test": runs.ids, "branch": branch}
        if self.shares is not None and is_divided:
            columns = divide(columns, outcome == MISSING, self.shares, n_tests)
        child = self.child[self.first_branch[columns.pop("test")] + columns.pop("branch")]
        order = stable_order(child)
        present = Runs.of_equal(child := child[order])
        sizes = scattered(len(self.child), child[present.starts], present.sizes, 0)
        return NodeRows(rows.table, take_rows(columns, order), Runs.of_sizes(sizes))

    def known_weights(self, class_factors: pl.Series, rows: NodeRows) -> pl.DataFrame:
        """The weight `w` that goes down each `branch` of each `test` undivided."""
        rows = rows.only(self.node)
        outcome, branch = self._outcomes_and_branches(rows)
        w = rows.columns["w"] * class_factors[rows.columns["y"]]
        arrivals = pl.DataFrame({"test": rows.runs.ids, "branch": branch, "w": w})
        return _add_up_branches([arrivals.filter(outcome != MISSING)])

    def _outcomes_and_branches(self, rows: NodeRows) -> tuple[pl.Series, pl.Series]:
        """Run i of the rows is at test i."""
        values, spread, dtype = self._tested_values(rows), rows.runs.spread, self.first_key.dtype
        if not self.is_cut.any():
            outcome = cast_unchecked(values, dtype)
        else:
            outcome = repeated(RIGHT, 1, dtype).zip_with(values > spread(self.cut), repeated(LEFT, 1, dtype))
            if not self.is_cut.all():
                is_cut = spread(cast_unchecked(self.is_cut, pl.UInt8)) > 0
                outcome = outcome.zip_with(is_cut, cast_unchecked(values, dtype))
        if isinstance(rows.table, Shard | CodeMatrix):
            outcome = outcome.set(values == 0, MISSING)
        elif values.has_nulls():
            outcome = outcome.set(~is_present(values), MISSING)
        return outcome, self.branches[spread(self.first_key) + outcome]

    def _tested_values(self, rows: NodeRows) -> pl.Series:
        """Each row's value or code of the feature that its test is on."""
        if isinstance(table := rows.table, Matrix):
            return table.at(rows.runs.spread(self.feature), rows.columns["row"])
        order = stable_order(self.feature)
        groups = FeatureRuns.in_groups(rows.runs, self.feature[order], order)
        codes = joined(self._codes(table, rows, group, order[group.pairs]) for group in groups)
        return rows.runs.select(order).runs.select(inverse(order)).of(codes)

    def _codes(self, shard: Shard, rows: NodeRows, group: FeatureRuns, tests: pl.Series) -> pl.Series:
        """The codes of the rows at some tests.

        A cut may fall inside a quantile code. Rows beyond it are then given the next code, to go right.
        """
        runs, row = group.chosen.runs, group.chosen.of(rows.columns["row"])
        codes = joined_as(group.of_each_feature(shard.codes, row), self.cut.dtype)
        if not ((doubtful_code := self.doubtful_code[tests]) < self.no_code).any():
            return codes
        at = true_positions(codes == runs.spread(doubtful_code))
        doubtful = runs.keeping(at)

        def read(feature: int, row: pl.Series) -> pl.Series:
            return shard.values(feature, row) if len(row) else self.value.clear()

        values = joined(group.of_each_feature(read, row[at], doubtful))
        at = at.filter(values > doubtful.spread(self.value[tests]))
        return codes.scatter(at, codes[at] + 1)


def _add_up_branches(weights: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(weights).group_by("test", "branch").sum()


def _cut_codes(tests: pl.DataFrame, encoding: Encoding, no_code: int) -> tuple[pl.Series, pl.Series]:
    """The code that holds each test's `value`. Codes are far quicker to read than raw values.

    The second column has that code only if it stands for several values, and otherwise `no_code`.
    """
    codes, doubtful_code = (repeated(each, tests.height, unsigned_dtype(no_code)) for each in (0, no_code))
    for feature in tests["feature"].filter(is_present(tests["value"])).unique():
        own, of_feature = true_positions(tests["feature"] == feature), encoding.features[feature]
        codes.scatter(own, cut := encoding.code_of(feature, tests["value"][own]).cast(codes.dtype))
        if of_feature.kind == "quantile":
            doubtful_code.scatter(
                own, cut.set(cut.is_in(of_feature.single), no_code) if of_feature.single else cut
            )
    return codes, doubtful_code


def _in_two(rows: NodeRows, branch: pl.Series) -> NodeRows:
    """Where every test has two branches, two filters sort the rows by branch."""
    goes_right = branch > 0
    columns = {
        name: joined([c.filter(~goes_right), c.filter(goes_right)]) for name, c in rows.columns.items()
    }
    n_right = cast_unchecked(rows.runs.sum(branch), pl.UInt32)
    return NodeRows(rows.table, columns, Runs.of_sizes(joined([rows.runs.sizes - n_right, n_right])))
