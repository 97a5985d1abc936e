"""The split search of all open nodes as one query plan. This is the definition that every fit keeps to.

    rows.pipe(count, sums).pipe(candidates, nodes, splitter).pipe(splitter.best, nodes)

`count` reduces the rows to a table of counts, `candidates` scores the splits that those allow, and `best`
takes one for each node. The schemas below are those of the frames that pass between these steps.
"""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from pltree.dataset.ordinals import to_floats
from pltree.engine.splitter import CutRule, Splitter, keeps_order
from pltree.engine.sweep import is_first, run_ids, sweep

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
        "top_share": pl.Float64,  # Of the heaviest class. It may be 1 unless there are over two classes.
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
# A cut has these too if the rule has `with_range`. A row with a null `gain` is no cut, and only carries them.
RANGE = pl.Schema(
    {
        "lowest": pl.Int64,  # The least of these, over a node's rows for a feature, is its least value there.
        "highest": pl.Int64,  # Likewise its largest.
    }
)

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
    counts: pl.LazyFrame, nodes: pl.LazyFrame, splitter: Splitter, *, shortlist: bool = True
) -> pl.LazyFrame:
    """Every admissible split with its score. A `shortlist` may leave out those that cannot be the best."""
    counts = counts.sort(KEYS)
    is_nominal = pl.lit(splitter.is_nominal).gather(_feature)
    found = []
    if splitter.is_nominal.any():
        found.append(splitter.by_category(counts.filter(is_nominal), nodes, shortlist=shortlist))
    if splitter.cut_rule is not None and not splitter.is_nominal.all():
        cuts = score_cuts(counts.filter(~is_nominal), nodes, splitter).filter("is_admissible")
        found.append(shortlist_cuts(cuts, splitter.cut_rule) if shortlist else cuts)
    return pl.concat(found, how="diagonal")


def score_cuts(counts: pl.LazyFrame, nodes: pl.LazyFrame, splitter: Splitter) -> pl.LazyFrame:
    """The cut after each value of ordered features, with its `gain` and whether it `is_admissible`.

    The counts of one feature at one node must be adjacent and in order of value, the missing ones first.
    """
    rule = splitter.cut_rule
    assert rule is not None
    arranged = _without_missing(counts) if rule.skips_missing else _missing_on_each_side(counts)
    amount = pl.col("s") if splitter.objective.is_numeric else pl.col("w") * pl.col("label")
    cuts = (
        arranged.with_columns(run=run_ids(_node, _feature, "missing_branch"))
        .pipe(with_nodes, nodes)
        .pipe(sweep, splitter.objective, **({} if rule.directions is None else {"amount": amount}))
        .with_columns(
            next_value=_value.shift(-1),
            left_share=pl.col("left_w") / pl.col("total_w"),
            right_share=pl.col("right_w") / pl.col("total_w"),
        )
    )
    if rule.with_range:
        cuts = cuts.with_columns(lowest=_value.min().over("run"), highest=_value.max().over("run"))
    # Missing values alone on the left would only mirror their being alone on the right.
    is_admissible = has_enough_rows() & _value.is_not_null()
    if rule.least_share is not None:
        least = rule.least_share(pl.col("left_share") + pl.col("right_share"), pl.col)
        is_admissible &= pl.min_horizontal("left_share", "right_share") > least
    if rule.gaps is not None:
        cuts, gap = cuts.join(rule.gaps, on="feature", how="left", maintain_order="left"), pl.col("gap")
        below, above = (to_floats(pl.when(gap.is_not_null()).then(side)) for side in ("value", "next_value"))
        is_admissible &= gap.is_null() | (below + gap < above)
    if rule.directions is not None:
        left, right = ([pl.col(f"{side}_w"), pl.col(f"{side}_amount")] for side in ("left", "right"))
        direction = pl.lit(rule.directions).gather(_feature)
        is_admissible &= keeps_order(direction, left, right, _gain) | pl.col("next_value").is_null()
    return cuts.with_columns(is_admissible=is_admissible)


def shortlist_cuts(cuts: pl.LazyFrame, rule: CutRule) -> pl.LazyFrame:
    """The cuts that tie with the best of their node, or with the best of their feature at that node."""
    if not rule.by_feature:
        return cuts.filter(is_near_best(_node)).select(CUTS.names())
    return (
        cuts.with_columns(n_cuts=pl.len().over("run").cast(pl.Int64))
        .filter(is_near_best(pl.col("run")))
        .with_columns(pl.col("n_cuts") * is_first("run"))
        .select(*CUTS, *CUTS_BY_FEATURE, *(RANGE if rule.with_range else ()))
    )


def first_of_each_node(candidates: pl.LazyFrame, *order: str | pl.Expr) -> pl.LazyFrame:
    """Breaks ties: each node's first candidate in this order."""
    return candidates.sort("node", *order).filter(is_first(_node))


def with_nodes(frame: pl.LazyFrame, nodes: pl.LazyFrame) -> pl.LazyFrame:
    return frame.join(nodes, on="node", how="left", maintain_order="left")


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


def has_enough_rows() -> pl.Expr:
    return (pl.col("left_n") >= pl.col("least_rows")) & (pl.col("right_n") >= pl.col("least_rows"))


def is_near_best(*group: pl.Expr, tolerance: pl.Expr | float | None = None) -> pl.Expr:
    """Whether a `gain` ties with the best of its group. NaN never does, though polars ranks it highest."""
    slack = pl.col("tolerance") if tolerance is None else tolerance
    return (_gain >= _gain.max().over(group) - slack) & _gain.is_not_nan()


def _without_missing(counts: pl.LazyFrame) -> pl.LazyFrame:
    return counts.filter(_value.is_not_null()).with_columns(missing_branch=pl.lit(None, pl.UInt32))


def _missing_on_each_side(counts: pl.LazyFrame) -> pl.LazyFrame:
    """Where a feature has missing values at a node, its counts are repeated with those last."""
    table = pl.col("table")
    has_missing = _value.is_null().filter(is_first(table)).gather(table)
    missing_first = counts.with_columns(table=run_ids(_node, _feature)).with_columns(
        missing_branch=pl.when(has_missing).then(pl.lit(0, pl.UInt32))
    )
    missing_last = (
        missing_first.filter(missing_branch=0)
        .sort(table * 2 + _value.is_null(), maintain_order=True)
        .with_columns(missing_branch=pl.lit(1, pl.UInt32))
    )
    return pl.concat([missing_first, missing_last], rechunk=True)
