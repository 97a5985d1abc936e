"""The last step for a C5.0 tree: listing all the categories of each branch, and merging like leaves."""

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import SLACK
from pltree.learners.c50.finishing import branch_labels
from pltree.learners.c50.pruning import EMPTY
from pltree.model.likeliest import Costs
from pltree.runtime.kernels import flags, keep_rows, positions, repeated, scattered, true_positions
from pltree.runtime.keys import sum_by_keys
from pltree.runtime.runs import Runs

_BRANCH = "test", "branch"

_weight = pl.col("weight")


def tidy(tree: Skeleton, encoding: Encoding, costs: Costs | None) -> Skeleton:
    """List the categories of each last branch that can reach it, and merge sibling leaves of one label.

    After this, `groups` has every category that a row can have at a test, and an empty leaf has no counts.
    """
    if tree.tests.is_empty():
        return tree
    tests, groups = tree.tests, _all_groups(tree, encoding)
    moved, is_kept = _merged_branches(tree, groups, encoding, costs)
    n_branches = moved.group_by("test").agg(pl.max("new") + 1)

    def renumbered(table: pl.DataFrame, test: str) -> pl.DataFrame:
        both = table.join(
            moved, left_on=[test, "branch"], right_on=_BRANCH, how="left", maintain_order="left"
        )
        return both.with_columns(branch=pl.coalesce("new", "branch")).drop("new")

    filled = tree.counts.filter(_weight.sum().over(_BRANCH) >= EMPTY)
    if encoding.has_missing:
        merged = _sum_merged_branches(renumbered(_with_divided_rows(filled, tree), "test"))
    else:
        merged = sum_by_keys(renumbered(filled, "test"), "n", "weight")
    tests = renumbered(tests, "parent").with_columns(tests["n_branches"].clone().scatter(*n_branches))
    return Skeleton(tests, merged, tree.root, renumbered(groups, "test")).keep_tests(is_kept)


def _merged_branches(
    tree: Skeleton, groups: pl.DataFrame, encoding: Encoding, costs: Costs | None
) -> tuple[pl.DataFrame, pl.Series]:
    """Give the `new` number of each `branch` of each nominal `test`, and mark the tests that still divide."""
    tests, test, branch = tree.tests, pl.col("test"), pl.col("branch")
    merges_leaves = pl.Series([len(codes.values) > 2 for codes in encoding.features])[tests["feature"]]
    branches = (
        groups.select(_BRANCH)
        .unique()
        .join(branch_labels(tree, costs).select(*_BRANCH, "label"), on=_BRANCH, how="left")
        .join(tests.select("branch", test="parent").with_row_index("child"), on=_BRANCH, how="left")
        .with_columns(pl.col("label").fill_null(pl.lit(tests["label"]).gather(test)))
        .sort(_BRANCH)
        .rechunk()
    )
    by_test, is_kept = Runs.of_equal(branches["test"]), repeated(True, tests.height, pl.Boolean)
    # Costs can give all the leaves of a test one label. It is then a leaf, which may merge in its turn.
    while True:
        is_merged = merges_leaves[branches["test"]] & ~is_kept[branches["child"]].fill_null(False)
        first = branches.select(branch.min().over(test, "label", pl.when(~is_merged).then(branch)))["branch"]
        is_first = first == branches["branch"]
        undivided = branches["test"][by_test.starts].filter(by_test.count_true(is_first) == 1)
        if not is_kept[undivided].any():
            new = (first.to_frame().select(branch.rank("dense").over(branches["test"])) - 1).to_series()
            return branches.select(*_BRANCH, new=new.cast(pl.UInt32)), is_kept
        is_kept &= ~flags(tests.height, undivided)


def _all_groups(tree: Skeleton, encoding: Encoding) -> pl.DataFrame:
    """The tree's `groups`, where each nominal test's last branch has all other codes that reach it."""
    assert tree.groups is not None
    feature, last = tree.tests["feature"], tree.tests["n_branches"] - 1
    listed = tree.groups.filter(tree.groups["branch"] < last[tree.groups["test"]])
    waiting = _with_branch_above(tree, true_positions(encoding.is_category[feature]))
    first = waiting.filter(pl.col("above").is_null())["test"]
    every = Runs.of_sizes(encoding.n_codes[feature[first]] - 1)
    reaching, found = pl.DataFrame({"test": every.spread(first), "code": every.ranks + 1}), [listed]
    while reaching.height:
        others = reaching.join(listed, on=["test", "code"], how="anti")
        found.append(others.with_columns(branch=last[others["test"]]).select(listed.columns))
        done = pl.concat([listed.join(reaching, on="test", how="semi"), found[-1]]).rename({"test": "above"})
        reaching = waiting.join(done, on=["above", "branch"]).select("test", "code")
    return pl.concat(found).sort(*_BRANCH, "code")


def _with_branch_above(tree: Skeleton, test: pl.Series) -> pl.DataFrame:
    """For each `test`, any nearest test `above` it of the same feature, and the `branch` from there."""
    parent, branch, feature = tree.tests["parent", "branch", "feature"]
    child = scattered(len(test), test.clear(), test.clear(), None)
    climbing = {"place": positions(len(test)), "at": test}
    while len(at := climbing["at"]):
        is_found = feature[parent[at]] == feature[test[climbing["place"]]]  # This is null at the root.
        child.scatter(climbing["place"].filter(is_found), at.filter(is_found))
        climbing = keep_rows(climbing | {"at": parent[at]}, ~is_found.fill_null(True))
    return pl.DataFrame({"test": test, "above": parent[child], "branch": branch[child]})


def _with_divided_rows(counts: pl.DataFrame, tree: Skeleton) -> pl.DataFrame:
    """Add `n_divided` to some of the tree's counts: how many of the `n` rows were divided at that test.

    Such a row is counted on every branch that gets a share, so the branches have more rows than the test.
    """
    tests = tree.tests.select("branch", test="parent").with_row_index("child")
    below_root = tests.join(tree.counts, on=["test", "branch"]).select("label", "n", test="child")
    at_tests = pl.concat([tree.root.select("label", "n", test=pl.lit(0, pl.UInt32)), below_root])
    has_share = _weight.sum().over("test", "branch") > SLACK * _weight.sum().over("test")
    repeats = pl.col("n").sum().over("test", "label") - pl.col("at_test")
    n_shares = pl.col("has_share").sum().over("test", "label").cast(pl.Int64)
    divided = (
        tree.counts.join(at_tests.rename({"n": "at_test"}), on=["test", "label"])
        .with_columns(has_share=has_share)
        .select("test", "branch", "label", n_divided=repeats // (n_shares - 1).clip(1) * pl.col("has_share"))
    )
    return counts.join(divided, on=["test", "branch", "label"], how="left", maintain_order="left")


def _sum_merged_branches(counts: pl.DataFrame) -> pl.DataFrame:
    """Add up the counts of merged branches. They have the same divided rows, which count only once."""
    n_divided = pl.col("n_divided").fill_null(0)
    n = pl.sum("n") - n_divided.sum() + n_divided.max()
    return counts.group_by("test", "branch", "label").agg(n, _weight.sum())
