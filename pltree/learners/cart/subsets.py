"""The subsets of a nominal feature's categories that CART tries. Missing is the last category.

two classes, or a number       each cut of the categories in order of their mean, which finds the best subset
more classes, few categories   every subset
more classes and categories    each cut of one order for each class, by that class's share
"""

from collections.abc import Iterator

import polars as pl

from pltree.engine import plan
from pltree.engine.admissible import NO_CUT
from pltree.engine.category_penalty import less_charge, ranked_last_if_spent
from pltree.engine.objectives.base import Objective
from pltree.engine.objectives.classes import Classes
from pltree.engine.run_expressions import is_first, is_last, run_ids, run_total
from pltree.engine.splitter import PLAN_ROWS, Splitter, built_once
from pltree.engine.steps import Nodes, Steps, with_nodes
from pltree.engine.sweep import gain, sweep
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

_MEAN_STEPS = 1e10  # Means are rounded to so many steps, so that equal ones tie whatever their last bits.
_KEYS_PER_RUN = 2**36  # A mean has up to 2 * _MEAN_STEPS steps, and a step has two keys: present and missing.

_TABLE = ("node", "feature")
_ORDER = (*_TABLE, "order")
_node, _value, _w, _order, _gain = (pl.col(name) for name in ("node", "value", "w", "order", "gain"))
_code = _value.fill_null(0).cast(pl.UInt32)
_ONLY_ORDER = pl.lit(1, pl.UInt32).alias("order")  # By the share of class 1, or by a numeric mean.
_SCORED = (*_TABLE, "gain", "order", "n_left", "left_n", "right_n")


def is_in_one_order(objective: Objective) -> bool:
    return objective.is_numeric or objective.n_classes in (1, 2)


def score_subsets(
    counts: pl.LazyFrame, nodes: Nodes, splitter: Splitter, penalty: float, *, shortlist: bool
) -> pl.LazyFrame:
    """The admissible subsets, with SUBSETS, `gain` and the number of rows on each side."""
    if is_in_one_order(splitter.objective):
        return counts.with_columns(_ONLY_ORDER).pipe(_cuts_of_orders(splitter, penalty, shortlist), nodes)
    return _in_many_orders(_list_orders(counts, nodes), counts, nodes, splitter, penalty, shortlist)


def in_several_plans(
    counts: pl.DataFrame, nodes: pl.DataFrame, splitter: Splitter, penalty: float
) -> Iterator[pl.LazyFrame]:
    """Each order repeats its feature's counts, so the orders are shared out among plans of a fixed size."""
    orders = plan.collect(_list_orders(counts.lazy(), nodes))
    for batch in batches(orders["length"].cast(pl.Int64), PLAN_ROWS):
        some = orders[batch]
        own = counts[some["start"][0] : some["start"][-1] + some["length"][-1]]
        yield _in_many_orders(some.lazy(), own.lazy(), nodes, splitter, penalty, True)


def _list_orders(counts: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
    """ORDERS. `candidate_splits` comes here with two classes too, since its plan has yet to count them."""
    n_categories, has_two = pl.col("n_categories"), pl.col("n_classes") <= 2
    n_subsets = pl.lit(2, pl.UInt32).pow(n_categories.clip(1, MOST_FOR_EVERY_SUBSET) - 1)
    return (
        counts.with_row_index("start")
        .with_columns(n_categories=is_first(*_TABLE, "value"))
        .group_by(_TABLE, maintain_order=True)
        .agg(pl.first("start"), n_categories.sum(), length=pl.len(), classes=pl.col("label").unique().sort())
        .filter(n_categories > 1)
        .pipe(with_nodes, nodes, ["n_classes"])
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


def _in_many_orders(
    orders: pl.LazyFrame,
    counts: pl.LazyFrame,
    nodes: Nodes,
    splitter: Splitter,
    penalty: float,
    shortlist: bool,
) -> pl.LazyFrame:
    orders = orders.select(*_ORDER, "is_subset", "n_categories")
    repeated = orders.filter(~pl.col("is_subset")).join(counts, on=_TABLE, maintain_order="left_right")
    found = [
        repeated.pipe(_cuts_of_orders(splitter, penalty, shortlist), nodes),
        _every_subset(orders.filter("is_subset"), counts, nodes, splitter, penalty, shortlist),
    ]
    return pl.concat(each.select(*_SCORED, "categories") for each in found)


@built_once
def _cuts_of_orders(splitter: Splitter, penalty: float, shortlist: bool) -> Steps:
    """Put each run's categories in order of their mean, and cut them as values are cut."""
    run, n_left, is_chosen = pl.col("run"), pl.col("n_left"), pl.col("is_chosen")
    first_of_run = pl.int_range(1, pl.len() + 1, dtype=pl.UInt32) - n_left
    # One list of all the codes is sliced for each subset. With no subsets the list is dropped, since
    # slicing one list at no places would give one row and not none.
    codes_of_run = (
        _code.implode()
        .filter(is_chosen.any())
        .list.slice(first_of_run.filter(is_chosen), pl.col("n_categories").filter(is_chosen))
    )
    return (
        _sort_by_mean(splitter.objective)
        .then(sweep(splitter.objective, ["order"], {"values": pl.col("ends_value")}))
        .with_columns(
            n_left=pl.col("left_values"), n_categories=pl.col("left_values") + pl.col("right_values")
        )
        .then(_choose(splitter, penalty, shortlist))
        .filter(run_total(is_chosen.cum_sum(), run, pl.col("ends_run")) > 0)
        .then(_drop_later_ties(splitter) if shortlist else Steps())
        .select(pl.col(_SCORED).filter(is_chosen), categories=codes_of_run)
    )


def _sort_by_mean(objective: Objective) -> Steps:
    """Sort by run, then by mean, and then with the missing values last.

    The three are sorted as one integer, for which a mean of any size is first squeezed between -1 and 1.
    """
    steps, mean = Steps().with_columns(run=run_ids(*_ORDER)), pl.col("mean")
    if objective.is_numeric:
        steps = steps.with_columns(mean=pl.col("s") / _w)
    else:
        category = pl.col("category"), pl.col("ends_category")
        amount = pl.when(pl.col("label") == _order).then(_w).otherwise(0)
        steps = steps.with_columns(category=run_ids("run", _value), ends_category=is_last("run", _value))
        steps = steps.with_columns(
            mean=run_total(amount.cum_sum(), *category) / run_total(_w.cum_sum(), *category)
        )
    step = ((mean / (mean.abs() + 1.0) + 1.0) * _MEAN_STEPS + 0.5).cast(pl.Int64, wrap_numerical=True)
    return steps.sort(pl.col("run").cast(pl.Int64) * _KEYS_PER_RUN + step * 2 + _value.is_null())


def _every_subset(
    subsets: pl.LazyFrame,
    counts: pl.LazyFrame,
    nodes: Nodes,
    splitter: Splitter,
    penalty: float,
    shortlist: bool,
) -> pl.LazyFrame:
    objective = splitter.objective
    assert isinstance(objective, Classes)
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
        .pipe(with_nodes, nodes, ["total_w"])
        .with_columns(**{f"{side}_terms": objective.term(weight, total_w) for side, weight in sides.items()})
        .group_by(_ORDER)
        .agg(pl.sum("w", "^(left|right|whole)_.*$"), pl.first("n_categories"))
        .pipe(with_nodes, nodes, ["total_w", "node_cost", "least_rows"])
        .with_columns(whole_cost=objective.cost_of_terms(_w, pl.col("whole_terms"), total_w))
        .with_columns(gain=gain(objective.cost("left") + objective.cost("right")))
        .sort(_ORDER)
    )
    chosen = scored.pipe(_choose(splitter, penalty, shortlist), nodes).filter("is_chosen")
    if shortlist:
        chosen = chosen.pipe(_drop_later_ties(splitter), nodes).filter("is_chosen")
    listed = (
        chosen.select(_ORDER)
        .join(counts.filter(is_first(*_TABLE, "value")), on=_TABLE)
        .sort(~goes_left, place)
        .group_by(_ORDER)
        .agg(categories=_code, n_left=goes_left.sum().cast(pl.UInt32))
    )
    return chosen.join(listed, on=_ORDER)


@built_once
def _choose(splitter: Splitter, penalty: float, shortlist: bool) -> Steps:
    """Charge the penalty, and say whether each subset `is_chosen`: admissible, and on any shortlist."""
    steps = Steps().with_columns(is_chosen=plan.is_admissible_split(splitter.objective))
    if penalty:
        n_rows = pl.col("left_n") + pl.col("right_n")
        steps = steps.then(splitter.objective.charge_categories())
        steps = steps.with_columns(gain=less_charge(_gain, penalty, pl.col("n_charged"), n_rows))
        steps = steps.with_columns(gain=ranked_last_if_spent(_gain, penalty, pl.col("n_charged")))
    if shortlist:
        steps = steps.with_nodes("tolerance").with_columns(
            gain=pl.when("is_chosen").then(_gain).otherwise(NO_CUT)
        )
        steps = steps.with_columns(is_chosen=pl.col("is_chosen") & plan.is_near_best(_node))
    return steps


@built_once
def _drop_later_ties(splitter: Splitter) -> Steps:
    """Earlier subsets win ties, so one that gains no more than an earlier one cannot win.

    In a forest, ties between features are broken at random, so only a feature's own subsets are compared.
    """
    rivals = ["node"] if splitter.sampler is None else _TABLE
    leads = _gain > _gain.cum_max().shift(fill_value=NO_CUT).over(rivals)
    return Steps().with_columns(is_chosen=pl.col("is_chosen") & leads)
