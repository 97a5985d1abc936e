"""The subsets of a nominal feature's categories that CART tries. Missing is the last category.

two classes, or a number       each cut of the categories in order of their mean, which finds the best subset
more classes, few categories   every subset
more classes and categories    each cut of one order for each class, by that class's share
"""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from pltree.engine import plan
from pltree.engine.category_penalty import penalized
from pltree.engine.objectives.base import Objective
from pltree.engine.objectives.classes import Classes
from pltree.engine.splitter import PLAN_ROWS
from pltree.engine.sweep import gain, is_first, is_last, run_ids, run_total, sweep
from pltree.runtime.runs import batches

MOST_FOR_EVERY_SUBSET = 10

SUBSETS = pl.Schema(
    {
        "order": pl.UInt32(),  # As in ORDERS.
        "categories": pl.List(pl.UInt32),  # The codes present at the node. Those that go left come first.
        "n_left": pl.UInt32(),  # How many go left.
    }
)
ORDERS = pl.Schema(
    {
        "node": pl.UInt32(),  # As in COUNTS.
        "feature": pl.UInt32(),  # As in COUNTS.
        "order": pl.UInt32(),  # The class whose share orders the categories, or a subset as a bit mask.
        "is_subset": pl.Boolean(),  # Which of those two it is.
        "n_categories": pl.UInt32(),  # Those that are present at the node.
        "start": pl.UInt32(),  # Where the counts of this feature at this node begin.
        "length": pl.UInt32(),  # How many they are.
    }
)

_Step = Callable[[pl.LazyFrame], pl.LazyFrame]

_TABLE = ("node", "feature")
_ORDER = (*_TABLE, "order")
_node, _value, _w, _order, _gain = (pl.col(name) for name in ("node", "value", "w", "order", "gain"))
_code = _value.fill_null(0).cast(pl.UInt32)


def list_orders(counts: pl.LazyFrame, nodes: pl.LazyFrame, objective: Objective) -> pl.LazyFrame:
    n_categories, has_two = pl.col("n_categories"), pl.col("n_classes") <= 2
    n_subsets = pl.lit(2, pl.UInt32).pow(n_categories.clip(1, MOST_FOR_EVERY_SUBSET) - 1)
    return (
        counts.with_row_index("start")
        .with_columns(n_categories=is_first(*_TABLE, "value"))
        .group_by(_TABLE, maintain_order=True)
        .agg(pl.first("start"), n_categories.sum(), length=pl.len(), classes=pl.col("label").unique().sort())
        .filter(n_categories > 1)
        .pipe(plan.with_nodes, nodes.select("node", "n_classes"))
        .with_columns(is_subset=~has_two & (n_categories <= MOST_FOR_EVERY_SUBSET))
        .with_columns(
            order=pl.when(has_two)
            .then(pl.lit([1], pl.List(pl.UInt32)))
            .when("is_subset")
            .then(pl.int_ranges(1, n_subsets, dtype=pl.UInt32))
            .otherwise("classes")
        )
        .explode("order")
        .select(ORDERS.names())
    )


def score_subsets(
    orders: pl.LazyFrame,
    counts: pl.LazyFrame,
    nodes: pl.LazyFrame,
    objective: Objective,
    penalty: float,
    *,
    shortlist: bool,
) -> pl.LazyFrame:
    """The admissible subsets, with SUBSETS, `gain` and the number of rows on each side."""
    orders = orders.select(*_ORDER, "is_subset", "n_categories")
    choose = partial(_admissible, penalty=penalty, shortlist=shortlist)
    found = [_cuts_of_orders(orders.filter(~pl.col("is_subset")), counts, nodes, objective, choose)]
    if isinstance(objective, Classes) and objective.n_classes not in (1, 2):
        found.append(_every_subset(orders.filter("is_subset"), counts, nodes, objective, choose))
    columns = *_TABLE, "gain", *SUBSETS, "left_n", "right_n"
    return pl.concat(each.select(columns) for each in found)


def in_several_plans(
    counts: pl.DataFrame, nodes: pl.LazyFrame, objective: Objective, penalty: float
) -> Iterator[pl.LazyFrame]:
    """Each order repeats its feature's counts, so the orders are shared out among plans of a fixed size."""
    orders = list_orders(counts.lazy(), nodes, objective).collect(engine="in-memory")
    for batch in batches(orders["length"].cast(pl.Int64), PLAN_ROWS):
        some = orders[batch]
        own = counts[some["start"][0] : some["start"][-1] + some["length"][-1]]
        yield score_subsets(some.lazy(), own.lazy(), nodes, objective, penalty, shortlist=True)


def _cuts_of_orders(
    orders: pl.LazyFrame, counts: pl.LazyFrame, nodes: pl.LazyFrame, objective: Objective, choose: _Step
) -> pl.LazyFrame:
    run, category, ends_category = pl.col("run"), pl.col("category"), pl.col("ends_category")
    amount = pl.col("s") if objective.is_numeric else _w * (pl.col("label") == _order)
    mean = run_total(amount, category, ends_category) / run_total(_w, category, ends_category)
    cuts = (
        orders.join(counts, on=_TABLE, maintain_order="left_right")
        .with_columns(run=run_ids(*_ORDER))
        .with_columns(category=run_ids(run, _value), ends_category=is_last(run, _value))
        # Rounded, so that equal means stay in the order of their categories whatever the weights' last bits.
        .sort(run, mean.round(10), _value.is_null(), maintain_order=True)
        .pipe(plan.with_nodes, nodes)
        .pipe(sweep, objective)
        .with_row_index("place")
        .with_columns(
            n_left=(pl.col("place") + 1 - pl.col("place").filter(is_first(run)).gather(run)).cast(pl.UInt32)
        )
    )
    chosen = choose(cuts.with_columns(n_categories=objective.categories_charged()))
    listed = (
        cuts.join(chosen.select(run), on="run", how="semi", maintain_order="left")
        .group_by(run)
        .agg(categories=_code)
    )
    return chosen.join(listed, on="run")


def _every_subset(
    subsets: pl.LazyFrame, counts: pl.LazyFrame, nodes: pl.LazyFrame, objective: Classes, choose: _Step
) -> pl.LazyFrame:
    place = pl.col("place")
    counts = (
        counts.join(subsets, on=_TABLE, how="semi")
        .sort(*_TABLE, "value", nulls_last=True)
        .with_columns(place=run_ids(*_TABLE, "value"))
        .with_columns(place - place.filter(is_first(*_TABLE)).gather(run_ids(*_TABLE)))
        .with_columns(bit=pl.lit(2, pl.UInt32).pow(place))
    )
    goes_left, total_w = (_order & pl.col("bit")) > 0, pl.col("total_w")
    sides = {"left": pl.col("left_w"), "right": pl.col("right_w"), "whole": _w}
    scored = (
        subsets.join(counts, on=_TABLE)
        .with_columns(left_n=pl.col("n") * goes_left, left_w=_w * goes_left)
        .group_by(*_ORDER, "label")
        .agg(pl.sum("n", "w", "left_n", "left_w"), pl.first("n_categories"))
        .with_columns(right_n=pl.col("n") - pl.col("left_n"), right_w=_w - pl.col("left_w"))
        .pipe(plan.with_nodes, nodes.select("node", total_w))
        .with_columns(**{f"{side}_terms": objective.term(weight, total_w) for side, weight in sides.items()})
        .group_by(_ORDER)
        .agg(pl.sum("w", "^(left|right|whole)_.*$"), pl.first("n_categories"))
        .pipe(plan.with_nodes, nodes)
        .with_columns(whole_cost=objective.cost_of_terms(_w, pl.col("whole_terms"), total_w))
        .with_columns(gain=gain(objective.cost("left") + objective.cost("right")))
        .sort(_ORDER)
    )
    chosen = choose(scored.with_columns(n_categories=objective.categories_charged()))
    listed = (
        chosen.select(_ORDER)
        .join(counts.filter(is_first(*_TABLE, "value")), on=_TABLE)
        .sort(~goes_left, place)
        .group_by(_ORDER)
        .agg(categories=_code, n_left=goes_left.sum().cast(pl.UInt32))
    )
    return chosen.join(listed, on=_ORDER)


def _admissible(subsets: pl.LazyFrame, penalty: float, shortlist: bool) -> pl.LazyFrame:
    """A feature's earlier subsets win ties, so one that gains no more than an earlier one cannot win."""
    subsets = subsets.filter(plan.has_enough_rows())
    if penalty:
        n_rows = pl.col("left_n") + pl.col("right_n")
        subsets = subsets.with_columns(gain=penalized(_gain, penalty, pl.col("n_categories"), n_rows))
    if shortlist:
        leads = (_gain > _gain.cum_max().shift().over(_TABLE)).fill_null(True)
        subsets = subsets.filter(plan.is_near_best(_node)).filter(leads)
    return subsets
