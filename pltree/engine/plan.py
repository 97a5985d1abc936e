"""The split search of all open nodes as one query plan.

    rows.pipe(count, sums).pipe(candidates, nodes, splitter).pipe(splitter.best, nodes)

`count` reduces the rows to a table of counts, `candidates` scores the splits that those allow, and `best`
takes one for each node. In a fit, the accelerations make the counts, already in order, and `search.py` puts
these steps on them. The schemas below are those of the frames that pass between the steps.
"""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from pltree.dataset.ordinals import to_floats
from pltree.engine.admissible import (
    NO_CUT,
    CutRule,
    has_enough_rows,
    has_enough_weight,
    is_gap_wide_enough,
    keeps_order,
)
from pltree.engine.objectives.base import Bound, Objective
from pltree.engine.run_expressions import is_first, is_last, run_ids, run_total
from pltree.engine.splitter import Splitter, built_once
from pltree.engine.steps import Nodes, Steps
from pltree.engine.sweep import sweep

# Counts have a row for each class that is present, so that one layout serves two classes and thousands.
# Where a feature needs more than 64 bits, `value` and `next_value` are Int128 in every frame.
COUNTS = pl.Schema(
    {
        "node": pl.UInt32,  # The node's position among those of its depth.
        "feature": pl.UInt32,  # The feature's position in the dataset.
        "value": pl.Int64,  # The value's ordinal, or the category's code. Null if missing.
        "label": pl.UInt32,  # The class, or 0 for a numeric target.
        "n": pl.Int64,  # How many rows have all of these.
        "w": pl.Int64,  # Their weight: `n` again, or in fixed point. The objective may add further sums.
    }
)
NODES = pl.Schema(
    {
        "node": pl.UInt32,  # As in COUNTS.
        "node_weight": pl.Float64,  # In the user's unit.
        "impurity": pl.Float64,  # Gini impurity, entropy in bits, or variance.
        "top_share": pl.Float64,  # The heaviest class's share. It is needed only with over two classes.
        "total_w": pl.Float64,  # The weight in the unit of `w`.
        "node_cost": pl.Float64,  # Weight times impurity, in the unit of the objective's sums.
        "n_classes": pl.UInt32,  # In the whole training set. 1 for a numeric target.
        "least_rows": pl.Int64,  # How many rows each branch must get.
        "tolerance": pl.Float64,  # Gains that differ by no more than this are equal.
    }
)
CUTS = pl.Schema(
    {
        "node": pl.UInt32,  # As in COUNTS.
        "feature": pl.UInt32,  # As in COUNTS.
        "value": pl.Int64,  # The largest value that goes left.
        "next_value": pl.Int64,  # The least that goes right. Null if only missing values do.
        # 0 for left and 1 for right. Null if none are missing, or they are skipped.
        "missing_branch": pl.UInt32,
        "gain": pl.Float64,  # The cost that the cut removes, as a share of the node's cost.
    }
)
# A cut has these too where each feature's best is wanted.
CUTS_BY_FEATURE = pl.Schema(
    {
        "left_share": pl.Float64,  # Of the node's weight.
        "right_share": pl.Float64,  # Of the node's weight. The rest is missing.
        "n_cuts": pl.Int64,  # Summed over a node's rows for a feature, the number of its admissible cuts.
    }
)
# If the rule has `with_range`, the candidates include rows with these columns, which are no splits.
RANGE = pl.Schema(
    {
        "lowest": pl.Int64,  # The least of these, over a node's rows for a feature, is its least value there.
        "highest": pl.Int64,  # Likewise its largest.
    }
)

_SHARED_FRAMES_ONLY = pl.QueryOptFlags.none(comm_subplan_elim=True)

KEYS = ("node", "feature", "value", "label")

_node, _feature, _value, _gain = pl.col("node"), pl.col("feature"), pl.col("value"), pl.col("gain")


def one_row_for_each_value(rows: pl.LazyFrame, features: Sequence[int], kept: Iterable[str]) -> pl.LazyFrame:
    """From a column for each feature, named by its position, to the columns `feature` and `value`."""
    names = list(map(str, features))
    long = rows.unpivot(names, index=list(kept), variable_name="feature")
    return long.with_columns(_feature.cast(pl.UInt32))


def count(rows: pl.LazyFrame, sums: Iterable[str]) -> pl.LazyFrame:
    """The rows of each class for each value of each feature at each node."""
    return rows.group_by(KEYS).agg(pl.len().cast(pl.Int64).alias("n"), *map(pl.sum, sums))


def add_up(counts: list[pl.DataFrame]) -> pl.DataFrame:
    """The counts of several shards as one."""
    return pl.concat(counts).group_by(KEYS).sum()


def candidates(
    counts: pl.LazyFrame, nodes: Nodes, splitter: Splitter, *, shortlist: bool = True
) -> pl.LazyFrame:
    """Every admissible split with its score. A `shortlist` may leave out those that cannot be the best.

    Counts that are already in order and of one kind go straight to `cuts` or to `Splitter.by_category`.
    """
    counts = counts.sort(KEYS)
    is_nominal = pl.lit(splitter.is_nominal).gather(_feature)
    found = []
    if splitter.is_nominal.any():
        found.append(splitter.by_category(counts.filter(is_nominal), nodes, shortlist=shortlist))
    if splitter.cut_rule is not None and not splitter.is_nominal.all():
        found.append(by_value(counts.filter(~is_nominal), nodes, splitter, shortlist=shortlist))
    return pl.concat(found, how="diagonal")


def by_value(
    counts: pl.LazyFrame, nodes: Nodes, splitter: Splitter, *, shortlist: bool = True
) -> pl.LazyFrame:
    """The candidates of ordered features from counts in order, with each feature's RANGE if it is wanted."""
    assert splitter.cut_rule is not None
    found = counts.pipe(cuts(splitter, has_missing=True, shortlist=shortlist), nodes)
    return (
        pl.concat([found, counts.pipe(RANGES, nodes)], how="diagonal")
        if splitter.cut_rule.with_range
        else found
    )


@built_once
def cuts(splitter: Splitter, *, has_missing: bool, shortlist: bool = True) -> Steps:
    """The candidates of ordered features."""
    scored = score_cuts(splitter, has_missing=has_missing)
    return scored.then(shortlist_cuts(splitter)) if shortlist else scored.filter("is_admissible")


def score_cuts(
    splitter: Splitter, *, has_missing: bool, kept: Sequence[str] = (), bound: Bound | None = None
) -> Steps:
    """The cut after each value of ordered features, with its `gain` and whether it `is_admissible`.

    The counts of one feature at one node must be adjacent and in order of value, the missing ones first.
    """
    rule, objective = splitter.cut_rule, splitter.objective
    assert rule is not None
    amount = pl.col("s") if objective.is_numeric else pl.col("w") * pl.col("label")
    steps = (
        _arrange_missing(has_missing, rule)
        .then(
            sweep(
                objective, ["missing_branch", *kept], {} if rule.directions is None else {"s": amount}, bound
            )
        )
        .with_columns(next_value=_value.shift(-1))
        .with_nodes("tolerance", *(["total_w", "node_weight", "n_classes"] if rule.by_feature else []))
    )
    left_w, right_w = pl.col("left_w"), pl.col("right_w")
    # Missing values alone on the left would only mirror their being alone on the right.
    is_admissible = is_admissible_split(objective) & _value.is_not_null()
    if rule.by_feature:
        steps = steps.with_columns(
            left_share=left_w / pl.col("total_w"), right_share=right_w / pl.col("total_w")
        )
    if rule.least_share is not None:
        steps = steps.with_columns(least_w=rule.least_weight(left_w + right_w, pl.col))
        is_admissible &= has_enough_weight(left_w, right_w, pl.col("least_w"))
    if rule.gaps is not None:
        gap, number = pl.col("gap"), pl.col("number")
        steps = steps.with_table(rule.gaps, on="feature")
        steps = steps.with_columns(number=to_floats(pl.when(gap.is_not_null()).then(_value)))
        is_admissible &= is_gap_wide_enough(number, number.shift(-1), gap)
    if rule.directions is not None:
        left, right = [left_w, pl.col("left_s")], [right_w, pl.col("right_s")]
        direction = pl.lit(rule.directions).gather(_feature)
        is_admissible &= keeps_order(direction, left, right, _gain) | pl.col("next_value").is_null()
    return steps.with_columns(is_admissible=is_admissible)


def is_admissible_split(objective: Objective) -> pl.Expr:
    """The rules that a subset of categories shares with a cut."""
    is_large_enough = has_enough_rows(pl.col("left_n"), pl.col("right_n"), pl.col("least_rows"))
    return is_large_enough & _gain.is_finite() & objective.admits()


def shortlist_cuts(splitter: Splitter) -> Steps:
    """The admissible cuts that tie with the best of their node, or of their feature at that node."""
    assert splitter.cut_rule is not None
    admissible = Steps().with_columns(gain=pl.when("is_admissible").then(_gain).otherwise(NO_CUT))
    if not splitter.cut_rule.by_feature:
        return admissible.filter(pl.col("is_admissible") & is_near_best(_node)).select(*CUTS)
    run, so_far = pl.col("run"), pl.col("is_admissible").cum_sum()
    return (
        admissible.with_columns(n_cuts=run_total(so_far, run, pl.col("ends_run")))
        .filter(pl.col("is_admissible") & is_near_best(run.set_sorted()))
        .with_columns(pl.col("n_cuts").cast(pl.Int64) * is_first(run))
        .select(*CUTS, *CUTS_BY_FEATURE)
    )


# The RANGE of each feature at each node, from counts in order.
RANGES = (
    Steps()
    .filter(_value.is_not_null())
    .with_columns(starts=is_first(_node, _feature), ends=is_last(_node, _feature))
    .select(
        pl.col("node", "feature").filter("starts"),
        lowest=_value.filter("starts"),
        highest=_value.filter("ends"),
    )
)


def first_of_each_node(*order: str | pl.Expr) -> Steps:
    """Break ties: take each node's first candidate in this order."""
    return Steps().sort("node", *order).filter(is_first(_node))


FIRST_FEATURE = first_of_each_node("feature")


def collect(steps: pl.LazyFrame) -> pl.DataFrame:
    """Run a plan on counts. They are small and in memory, so the streaming engine would only cost its start.

    `collect_all` runs the whole plan in one of polars' threads, where `collect` would wake one for each step.
    The steps are written in their best order, so the optimizer only looks for a frame that is used twice.
    """
    return pl.collect_all([steps], engine="in-memory", optimizations=_SHARED_FRAMES_ONLY)[0]


def in_python(
    counts: pl.LazyFrame, step: Callable[[pl.DataFrame], pl.DataFrame], schema: pl.Schema
) -> pl.LazyFrame:
    """A step of the plan that runs in Python. It needs all of `counts`, so nothing is pushed past it."""
    return counts.map_batches(
        step, schema=schema, predicate_pushdown=False, projection_pushdown=False, slice_pushdown=False
    )


def users_weight() -> pl.Expr:
    """The `w` of COUNTS in the user's unit. The counts must have the columns of their node."""
    return pl.col("w") * (pl.col("node_weight") / pl.col("total_w"))


def is_near_best(*group: pl.Expr, tolerance: pl.Expr | float | None = None) -> pl.Expr:
    """Whether a `gain` ties with the best of its group. NaN never does, though polars ranks it highest."""
    slack = pl.col("tolerance") if tolerance is None else tolerance
    return (_gain >= _gain.max().over(group) - slack) & _gain.is_not_nan()


def _arrange_missing(has_missing: bool, rule: CutRule) -> Steps:
    """Number the runs, and say in `missing_branch` on which side each has the missing values.

    Unless they are skipped, the counts of a feature that has any at a node are repeated, with those last.
    """
    table, is_missing = pl.col("table"), _value.is_null()
    if rule.skips_missing or not has_missing:
        present = Steps().filter(~is_missing) if has_missing else Steps()
        return present.with_columns(run=run_ids(_node, _feature), missing_branch=pl.lit(None, pl.UInt32))
    missing_last = (
        Steps()
        .filter(pl.col("missing_branch") == 0)
        .sort(table * 2 + is_missing)
        .with_columns(missing_branch=pl.lit(1, pl.UInt32))
    )
    begins_with_missing = is_missing.filter(is_first(table)).gather(table)
    return (
        Steps()
        .with_columns(table=run_ids(_node, _feature))
        .with_columns(missing_branch=pl.when(begins_with_missing).then(pl.lit(0, pl.UInt32)))
        .with_copy(missing_last)
        .with_columns(run=run_ids(table, "missing_branch"))
    )
