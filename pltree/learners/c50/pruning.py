"""C5.0's local pruning. It is C4.5's, with other estimates, small branches pooled, and *regrowing*.

If a raised child had clearly fewer rows than the node that it replaces, only its test is kept, and that
test's branches are grown anew from the node's rows. Growing has a large fixed cost, so such tests are held
back until nothing else can be judged, and are then regrown together, after which the judging goes on.

A skeleton has three more columns of `tests` here:

    label       the test's likeliest class when it was grown, which its empty leaves have
    is_judged   whether the test and all below it have been pruned
    may_regrow  false once it has been raised or regrown, or lies below a test that has
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.engine.rows import Rows
from pltree.learners.c45.pruner import Pruner, RaisingTrial
from pltree.learners.c45.pruning import limit_with_no_errors, wilson_limit
from pltree.learners.c45.skeleton import Skeleton
from pltree.learners.c45.splitter import SLACK
from pltree.model.likeliest import first_of_largest
from pltree.runtime.keys import sum_by_keys
from pltree.runtime.runs import Runs

EMPTY = 0.05  # A branch with less weight than this is an empty leaf.

_LEAST_SHARE_TO_RAISE, _SHARE_TO_KEEP = 0.1, 0.95
# The normal deviate at some levels of confidence. C5.0 interpolates between these.
_DEVIATES = [(0, 4), (0.001, 3.09), (0.005, 2.58), (0.01, 2.33), (0.05, 1.65), (0.1, 1.28), (0.2, 0.84)]
_DEVIATES += [(0.4, 0.25), (1, 0)]

_weight, _label = pl.col("weight"), pl.col("label")

# Such a function grows collapsed trees from some rows and their nodes' depths. Each test names its tree's
# node as `root`.
Regrow = Callable[[Rows, pl.Series], Skeleton]


def estimated_errors(weight: pl.Expr, errors: pl.Expr, confidence: float) -> pl.Expr:
    """The upper limit, at this confidence, of the errors of a leaf that made `errors` in `weight` cases."""
    (low, at_low), (high, at_high) = next(pair for pair in pairwise(_DEVIATES) if confidence <= pair[1][0])
    z = at_low + (at_high - at_low) * (confidence - low) / (high - low)
    is_fraction = (errors < 1) & (weight > 1)
    wrong = pl.when(is_fraction).then(1.0).otherwise(errors)
    limit = (
        pl.when(wrong + 0.5 >= weight)
        .then(wrong + 0.67 * (weight - wrong))
        .otherwise(wilson_limit(weight, wrong, z))
    )
    with_none = limit_with_no_errors(weight, confidence)
    between = with_none + errors * (limit - with_none)
    return pl.when(errors < SLACK).then(with_none).when(is_fraction).then(between).otherwise(limit)


def likeliest_labels(counts: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """For each group of counts in order, find its `weight`, its `errors` and its first heaviest `label`."""
    classes = sum_by_keys(counts.select(*keys, "label", "weight"), "weight")
    groups, weight = Runs.of_equal(*classes[keys]), classes["weight"]
    total, top = groups.sum(weight), groups.max(weight)
    first = first_of_largest(groups, weight, SLACK)
    return classes[first].with_columns(weight=total, errors=total - top)


def filled_branches(tree: Skeleton) -> pl.DataFrame:
    """The `likeliest_labels` of the branches that are not empty."""
    return likeliest_labels(tree.counts, "test", "branch").filter(_weight >= EMPTY)


@dataclass(frozen=True)
class LocalPruning:
    dataset: Dataset
    confidence: float
    least_weight: float
    class_factors: pl.Series | None  # The dataset's weights have yet to be multiplied by these.
    regrow: Regrow | None

    def prune(self, tree: Skeleton) -> Skeleton:
        """Prune the tree, and count it on all the dataset's rows, whichever of them it was grown from."""
        tests = tree.tests.with_columns(is_judged=False, may_regrow=self.regrow is not None)
        tree = replace(tree, tests=tests)
        while tree.tests.height:
            pruner = _Pruner(tree, self)
            pruner.judge_all()
            if not pruner.is_held.any():
                return pruner.result(recount=True)
            stumps = pruner.stumps()
            del pruner, tree  # Growing needs their room.
            tree = self._regrown(*stumps)
            del stumps
        return tree

    def _regrown(self, tree: Skeleton, rows: Rows, stem: pl.Series, branch: pl.Series) -> Skeleton:
        """Grow a subtree from each node of `rows`, on that `branch` of the test `stem`."""
        assert self.regrow is not None
        new = self.regrow(rows, tree.depths()[stem] + 1)
        new = replace(new, tests=new.tests.with_columns(is_judged=False, may_regrow=False))
        return tree.grafted([new], "root", stem, branch)


class _Pruner(Pruner):
    grew_from_all_rows = False

    def __init__(self, tree: Skeleton, options: LocalPruning) -> None:
        super().__init__(tree, options.dataset)
        tests, self._options, self._heavy = tree.tests, options, self.test
        self._may_regrow = tests["may_regrow"].extend_constant(False, 1).rechunk()
        is_cut = tests["value"].is_not_null()
        self._cut_feature = tests["feature"].set(~is_cut, None).extend_constant(None, 1).rechunk()
        is_judged = tests["is_judged"].extend_constant(False, 1).rechunk()
        while is_judged[self.judge].any():
            self._pass_up(is_judged)

        self._scaled, factor = _weight, pl.lit(1.0)
        if (factors := options.class_factors) is not None:
            self._scaled = _weight * pl.lit(factors).gather(_label)
            factor = pl.lit(factors).gather(1 - _label)  # A leaf's errors are of the other class.
        self._estimate = factor * estimated_errors(_weight, pl.col("errors") / factor, options.confidence)

    def estimate_leaves(self, counts: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
        scaled, sums = pl.col("scaled"), [_weight.sum()]
        if self._options.class_factors is not None:
            sums.append(_label.get(scaled.arg_max()))
        leaves = (
            counts.with_columns(scaled=self._scaled)
            .group_by(keys)
            .agg(*sums, errors=scaled.sum() - scaled.max())
        )
        return leaves.with_columns(estimate=self._estimate)

    def estimate_subtrees(self, leaves: pl.LazyFrame) -> pl.LazyFrame:
        """The light branches of each test are pooled as one leaf, and the empty ones are passed over."""
        size = pl.col("size")
        pooled = (
            leaves.with_columns(size=self._scaled.sum().over("test", "branch"))
            .with_columns(_weight * (size >= EMPTY))
            .group_by(
                "owner", "test", "label", pl.when(size > self._options.least_weight - SLACK).then("branch")
            )
            .agg(_weight.sum())
        )
        return super().estimate_subtrees(pooled)

    def branches_to_raise(self, leaves: pl.DataFrame) -> pl.LazyFrame:
        """Choose the first heaviest branch that leads to a test, unless both tests cut the same feature."""
        cuts_again = (self._cut_feature == self._cut_feature[self.parent]).fill_null(False)
        may_rise = (self.home == self.test) & (self.parent == self.judge) & ~cuts_again
        children = pl.DataFrame({"owner": self.parent, "towards": self.branch}).filter(may_rise)
        share = pl.col("share")
        return (
            leaves.lazy()
            .with_columns(weight=self._scaled)
            .group_by("owner", "towards")
            .agg(_weight.sum())
            .with_columns(share=_weight / _weight.sum().over("owner"))
            .join(children.lazy(), on=["owner", "towards"], how="semi")
            .filter(share >= _LEAST_SHARE_TO_RAISE - 1e-12, _weight > _weight.max().over("owner") - SLACK)
            .group_by("owner")
            .agg(pl.min("towards"), share.max())
        )

    def hold_back(self, to_raise: pl.DataFrame, raising: RaisingTrial) -> pl.Series:
        test = to_raise["owner"]
        held = test.filter(self._may_regrow[test] & (to_raise["share"] < _SHARE_TO_KEEP - 1e-12))
        self._heavy = self._heavy.clone().scatter(held, raising.heavy[held])
        self._may_regrow &= ~self._mask_of(test)[self.judge]
        return held

    def stumps(self) -> tuple[Skeleton, Rows, pl.Series, pl.Series]:
        """Return the tree so far, with each held test's child in its place and nothing below that.

        With it come the rows at those children's branches, and the test and branch of each of their nodes.
        """
        assert self.rows is not None
        is_below, raised = self.is_held[self.judge], self._heavy.filter(self.is_held)
        entry = self._heavy[self.judge].set(~is_below, self.none)
        rows, counts = self.rows.with_standing(self.test * 0 + self.none).send_down(entry)
        self._replace(self.is_held, self._heavy)
        stands = ((self.home == self.test) & ~is_below) | self._mask_of(raised)
        labels = likeliest_labels(counts.with_columns(weight=self._scaled), "test")
        states = {
            "parent": self.parent,
            "branch": self.branch,
            "is_judged": (self.judge != self.test) & ~is_below,
            "may_regrow": self._may_regrow,
        }
        tests = self.tree.tests.with_columns(
            self.tree.tests["label"].clone().scatter(labels["test"], labels["label"]),
            **{name: column.head(-1) for name, column in states.items()},
        )
        kept = replace(self.tree, tests=tests, counts=counts.clear()).keep_tests(stands.head(-1))

        leaves = counts.select("test", "branch").unique().sort("test", "branch")
        stem = (stands.cum_sum() - 1)[leaves["test"]]
        dataset = self._options.dataset
        dataset = replace(dataset, budget=dataset.budget.with_less_work())  # The tree takes some of the room.
        return kept, rows.arrivals(dataset, leaves), stem, leaves["branch"]
