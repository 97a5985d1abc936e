"""Sending rows from a node to its children.

A test has an *outcome* for each row: 0 if the value is missing, 1 or 2 for the two sides of a cut, and
otherwise the code of the row's category. A lookup then turns the node and the outcome into a destination.
Rows in a shard are compared by code, and rows in a matrix by value.
"""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.dataset.encoding import Encoding
from pltree.engine.rows import CodeMatrix, NodeRows, Rows
from pltree.engine.splitter import Splits
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    cumulative_sum,
    inverse,
    is_present,
    joined,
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


@dataclass(frozen=True)
class Links:
    """Where some outcomes of some tests lead."""

    test: pl.Series
    outcome: pl.Series
    destination: pl.Series


class Router:
    """Routes rows through any number of tests at once, which are numbered from 0."""

    def __init__(self, cut: pl.Series, n_codes: pl.Series, links: Links, *, uses: int) -> None:
        """A test with a null `cut` is by category. Outcomes with no link take branch 0.

        `n_codes` is that of each test's feature, and `uses` says about how many rows will be routed.
        """
        is_cut = is_present(cut)
        n_outcomes = cast_unchecked(n_codes.set(is_cut, RIGHT + 1), pl.UInt64)
        size = int(n_outcomes.sum())
        self._dtype = unsigned_dtype(size)  # Steps on every row are quicker in fewer bytes.
        self._cut = cut.set(~is_cut, 0) if is_cut.any() else None
        self._is_cut = None if is_cut.all() else cast_unchecked(is_cut, pl.UInt8)
        self._first = cast_unchecked(cumulative_sum(n_outcomes) - n_outcomes, self._dtype)
        keys = self._first[links.test] + cast_unchecked(links.outcome, self._dtype)
        self._lookup = Lookup(keys, links.destination, size=size, default=0, uses=uses)

    def outcomes(self, values: pl.Series, runs: Runs) -> pl.Series:
        """`values` has each row's value of the feature that its test is on, or null. Run i is at test i."""
        if self._cut is None:
            outcome = cast_unchecked(values, self._dtype)
        else:
            left, right = (repeated(side, 1, self._dtype) for side in (LEFT, RIGHT))
            outcome = right.zip_with(values > runs.spread(self._cut), left)
            if self._is_cut is not None:
                outcome = outcome.zip_with(runs.spread(self._is_cut) > 0, cast_unchecked(values, self._dtype))
        return outcome.set(~is_present(values), MISSING) if values.has_nulls() else outcome

    def follow(self, outcomes: pl.Series, runs: Runs) -> pl.Series:
        return self._lookup[runs.spread(self._first) + outcomes]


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
    tests, categories = splits.tests, splits.categories
    test_at = scattered(rows.n_nodes, tests["node"], positions(tests.height), 0)
    cuts = true_positions(is_present(tests["value"]))
    right, missing, second = (repeated(each, len(cuts), pl.UInt32) for each in (RIGHT, MISSING, 1))
    missing_branch = tests["missing_branch"][cuts]
    links = Links(
        joined([cuts, cuts, test_at[categories["node"]]]),
        joined([right, missing, categories["code"]]),
        joined([second, missing_branch.set(~is_present(missing_branch), 0), categories["branch"]]),
    )
    n_codes = rows.dataset.encoding.n_codes[tests["feature"]]
    cut = tests["value"] if rows.is_in_matrix else _cut_codes(tests, rows.dataset.encoding)
    router = Router(cut, n_codes, links, uses=n_rows)
    shares = splits.shares
    if shares is not None:
        shares = shares.with_columns(test=test_at[shares["node"]])
    families = Runs.of_sizes(tests["n_branches"])
    order = stable_order(families.ranks)
    step = _Step(
        tests["node"], tests["feature"], tests["value"], cut, router, shares, families.offsets, inverse(order)
    )
    if shares is not None and splits.class_factors is not None:
        weights = rows.reduce(partial(step.known_weights, splits.class_factors), _add_up_branches)
        shares = weights.with_columns(share=pl.col("w") / pl.col("w").sum().over("test"))
        step = replace(step, shares=shares.sort("test", "branch"))
    return rows.map(step.apply, n_nodes=len(order)), families.ids[order], families.ranks[order]


@dataclass(frozen=True)
class _Step:
    """One depth's routing, in a form that can be applied to each shard on its own."""

    node: pl.Series  # By test.
    feature: pl.Series  # By test.
    value: pl.Series  # By test, as in SPLITS.
    cut: pl.Series  # By test, what the router compares with: that value, or in a shard its code.
    router: Router
    shares: pl.DataFrame | None
    first_branch: pl.Series  # Branch b of test t leads to `child[first_branch[t] + b]`.
    child: pl.Series

    def apply(self, rows: NodeRows) -> NodeRows:
        if "source" in rows.columns:
            rows = replace(rows, columns=rows.columns | {"source": positions(rows.runs.n_rows)})
        rows = rows.only(self.node)
        runs, n_tests = rows.runs, len(self.node)
        outcome = self._outcomes(rows)
        branch = self.router.follow(outcome, runs)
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
        outcome, w = self._outcomes(rows), rows.columns["w"] * class_factors[rows.columns["y"]]
        arrivals = {"test": rows.runs.ids, "branch": self.router.follow(outcome, rows.runs), "w": w}
        return _add_up_branches([pl.DataFrame(arrivals).filter(outcome != MISSING)])

    def _outcomes(self, rows: NodeRows) -> pl.Series:
        table, row, spread = rows.table, rows.columns["row"], rows.runs.spread
        if isinstance(table, Matrix):
            values = table.at(spread(self.feature), row)
            outcomes = self.router.outcomes(values, rows.runs)
            return outcomes.set(values == 0, MISSING) if isinstance(table, CodeMatrix) else outcomes
        order = stable_order(self.feature)
        alike = Runs.of_equal(self.feature[order])
        by_feature = (order[start:stop] for start, stop in zip(alike.starts, alike.ends, strict=True))
        codes = joined(
            cast_unchecked(self._codes(table, rows, tests), self.cut.dtype) for tests in by_feature
        )
        codes = rows.runs.select(order).runs.select(inverse(order)).of(codes)
        return self.router.outcomes(codes, rows.runs).set(codes == 0, MISSING)

    def _codes(self, shard: Shard, rows: NodeRows, tests: pl.Series) -> pl.Series:
        """The codes of the rows at some tests of one feature.

        A cut may fall inside a quantile code. Rows beyond it are then given the next code, to go right.
        """
        feature, chosen = self.feature[tests[0]], rows.runs.select(tests)
        row = chosen.of(rows.columns["row"])
        codes = shard.codes(feature, row)
        if shard.encoding.features[feature].kind != "quantile":
            return codes
        cut, single = cast_unchecked(self.cut[tests], codes.dtype), shard.encoding.features[feature].single
        is_in_doubt = codes == chosen.runs.spread(cut)
        if single:
            is_in_doubt &= chosen.runs.spread(~cut.is_in(single))
        at = true_positions(is_in_doubt)
        test = tests[chosen.runs.ends.search_sorted(at, "right")]
        at = at.filter(shard.values(feature, row[at]) > self.value[test])
        return codes.scatter(at, codes[at] + 1)


def _add_up_branches(weights: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(weights).group_by("test", "branch").sum()


def _cut_codes(tests: pl.DataFrame, encoding: Encoding) -> pl.Series:
    """The code that holds each test's `value`. Codes are far quicker to read than raw values."""
    codes = repeated(None, tests.height, unsigned_dtype(max(each.count for each in encoding.features)))
    for feature in tests["feature"].filter(is_present(tests["value"])).unique():
        own = true_positions(tests["feature"] == feature)
        codes.scatter(own, encoding.code_of(feature, tests["value"][own]).cast(codes.dtype))
    return codes


def _in_two(rows: NodeRows, branch: pl.Series) -> NodeRows:
    """Where every test has two branches, two filters sort the rows by branch."""
    goes_right = branch > 0
    columns = {
        name: joined([c.filter(~goes_right), c.filter(goes_right)]) for name, c in rows.columns.items()
    }
    n_right = cast_unchecked(rows.runs.sum(branch), pl.UInt32)
    return NodeRows(rows.table, columns, Runs.of_sizes(joined([rows.runs.sizes - n_right, n_right])))
