"""Merging two groups at a time. Each round makes one merge in every table that still needs it.

A merge's *loss* is the bits of information that it gives up. Each group remembers the least loss of merging
with any later group, and that partner. After a merge, only the groups that had one of the two as partner
look again at all others. So a table of P groups costs about P ** 2 losses, and not P ** 3.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import polars as pl

from pltree.learners.c50.grouping.one_table import TableMerger
from pltree.learners.c50.grouping.penalty import Penalties
from pltree.measures import entropy_cost, x_log_x
from pltree.runtime.kernels import (
    Columns,
    joined,
    positions,
    repeated,
    scattered,
    take_rows,
    true_positions,
)
from pltree.runtime.runs import ChosenRuns, Runs, batches

GROUPS = pl.Schema(
    {
        "table": pl.UInt32(),  # The groups are in order of table, and then of `leader`.
        "leader": pl.UInt32(),  # The first of the group's categories.
        "weight": pl.Float64(),
        "classes": pl.Array(pl.Float64, 2),  # The weight of each class. There may be more than two.
    }
)
MERGES = pl.Schema(
    {
        "table": pl.UInt32,
        "leader": pl.UInt32,  # The leader of the group that takes the other in.
        "absorbed": pl.UInt32,  # The leader of the group that is taken in.
        "weight": pl.Float64,  # The weight of the first group.
        "added": pl.Float64,  # The weight of the second group.
        "n_groups": pl.UInt32,  # The number of groups that the table is left with.
        "bits": pl.Float64,  # The information that these groups give: their gain times the node's weight.
    }
)

_NEARLY_THE_BEST = 1e-4  # The first pair whose gain is within this of the best is merged.
_ROUNDING = 1e-12
_VALUES_AT_ONCE = 250_000
# How long a merge and a round take, where one class's term of a loss takes 1 in plain Python.
_TERMS_IN_A_MERGE, _TERMS_IN_A_ROUND = 50, 8_000
_MOST_ONE_BY_ONE = 2_000  # The losses of all pairs of so many groups take 16 MB.


@dataclass(frozen=True)
class GroupMerger:
    node_weight: pl.Series  # The weight of each table's node.
    penalties: Penalties
    least_weight: float  # A group of more weight is *heavy*. If just two are, they may not be merged.

    def is_worthwhile(self, table: pl.Series, n_groups: pl.Series, bits: pl.Series) -> pl.Series:
        """Merging never adds information, so a table is done once it could pay for no later partition."""
        return bits >= self.penalties.least_below(table, n_groups)

    def merges(self, groups: Columns, bits: pl.Series) -> Iterator[Columns]:
        """The MERGES of each round, from GROUPS whose tables are all worthwhile. `bits` is by table."""
        tables, count = Runs.of_equal(groups["table"]), len(groups["table"])
        bits = bits[groups["table"][tables.starts]]
        if not _is_python_quicker(groups, tables):
            cost, least = _cost(groups["weight"], _flat(groups["classes"])), repeated(inf, count, pl.Float64)
            groups = groups | {"cost": cost, "least": least, "partner": groups["leader"]}
            groups = _with_partners(
                groups | {"is_barred": self._is_barred(groups, tables)}, tables, positions(count)
            )
        while not _is_python_quicker(groups, tables):
            table = groups["table"][tables.starts]
            first, second, loss = _next_pairs(groups, tables, self.node_weight[table])
            bits, n_groups = bits - loss, tables.sizes - 1
            yield {
                **take_rows({name: groups[name] for name in ("table", "leader", "weight")}, first),
                **{"absorbed": groups["leader"][second], "added": groups["weight"][second]},
                **{"n_groups": n_groups, "bits": bits},
            }
            goes_on = self.is_worthwhile(table, n_groups, bits)
            if not goes_on.any():
                return
            groups, tables = self._merged(groups, tables, (first, second, loss), goes_on)
            bits = bits.filter(goes_on)
        yield self._one_by_one(groups, tables, bits)

    def _one_by_one(self, groups: Columns, tables: Runs, bits: pl.Series) -> Columns:
        """Make all the remaining MERGES in plain Python, a table at a time."""
        table, leader, found = groups["table"][tables.starts], groups["leader"].to_list(), []
        classes, tolerance = groups["classes"].to_list(), self.node_weight[table] * _NEARLY_THE_BEST
        floors = self.penalties.least_below(groups["table"], tables.ranks + 1).to_list()
        for number, start, size, left, slack in zip(
            table, tables.starts, tables.sizes, bits, tolerance, strict=True
        ):
            merges = TableMerger(classes[start : start + size], self.least_weight, slack).merges()
            for n_groups, (first, second, *weights, loss) in zip(
                range(size - 1, 0, -1), merges, strict=False
            ):
                left -= loss
                leaders = leader[start + first], leader[start + second]
                found.append((number, *leaders, *weights, n_groups, left))
                if left < floors[start + n_groups - 1]:
                    break
        return pl.DataFrame(found, MERGES, orient="row").to_dict()

    def _merged(
        self, groups: Columns, tables: Runs, pairs: tuple[pl.Series, ...], goes_on: pl.Series
    ) -> tuple[Columns, Runs]:
        """Return the groups of the tables that go on, with each union in the place of its first part."""
        first, second, loss = pairs
        count, leader, partner = tables.n_rows, groups["leader"], groups["partner"]
        union = {name: groups[name][first] + groups[name][second] for name in ("weight", "cost", "classes")}
        union["cost"] += loss
        is_stale = (partner == tables.spread(leader[first])) | (partner == tables.spread(leader[second]))
        kept = true_positions(tables.spread(goes_on) & (positions(count) != tables.spread(second)))
        place_of_union = scattered(count, first, positions(len(first)) + count, None)
        source = place_of_union.fill_null(positions(count))[kept]
        groups = {
            name: joined([column, union[name]])[source] if name in union else column[kept]
            for name, column in groups.items()
        }
        tables, is_union = Runs.of_sizes(tables.sizes.filter(goes_on) - 1), source >= count
        was_barred, groups["is_barred"] = groups["is_barred"], self._is_barred(groups, tables)
        groups = _offer_unions(groups, tables, true_positions(is_union))
        is_stale = is_stale[kept] | is_union | (groups["is_barred"] != was_barred)
        return _with_partners(groups, tables, true_positions(is_stale)), tables

    def _is_barred(self, groups: Columns, tables: Runs) -> pl.Series:
        is_heavy = groups["weight"] > self.least_weight
        return is_heavy & tables.spread(tables.count_true(is_heavy) == 2)


def _is_python_quicker(groups: Columns, tables: Runs) -> bool:
    """Whether merging the tables one by one would take less time than the rounds that the largest needs."""
    sizes = tables.sizes.cast(pl.Float64)
    largest, width = sizes.max(), _width(groups["classes"])
    assert isinstance(largest, float)
    work = float((sizes * (sizes * width + _TERMS_IN_A_MERGE)).sum())
    return largest <= _MOST_ONE_BY_ONE and work < largest * _TERMS_IN_A_ROUND


def _next_pairs(groups: Columns, tables: Runs, node_weight: pl.Series) -> tuple[pl.Series, ...]:
    """Choose the two groups that each table merges, and give the loss of merging them."""
    limit = tables.min(groups["least"]) + node_weight * _NEARLY_THE_BEST
    first = tables.first_true(groups["least"] <= tables.spread(limit))
    later = ChosenRuns(Runs.of_sizes(tables.ends - first - 1), first + 1)
    loss = _losses(groups, later.runs.spread(first), later.positions)
    at = later.runs.first_true(loss <= later.runs.spread(limit + node_weight * _ROUNDING))
    return first, later.positions[at], loss[at]


def _with_partners(groups: Columns, tables: Runs, stale: pl.Series) -> Columns:
    """Find the `least` loss and the `partner` of the `stale` groups afresh."""
    least, partner = groups["least"].clone().scatter(stale, inf), groups["partner"].clone()
    n_later = tables.ends[tables.ids[stale]] - stale - 1
    stale, n_later = stale.filter(n_later > 0), n_later.filter(n_later > 0)
    for some in batches(n_later.cast(pl.Int64), _VALUES_AT_ONCE // _width(groups["classes"])):
        later = ChosenRuns(Runs.of_sizes(n_later[some]), stale[some] + 1)
        loss = _losses(groups, later.runs.spread(stale[some]), later.positions)
        at = later.runs.first_true(loss == later.runs.spread(later.runs.min(loss)))
        least.scatter(stale[some], loss[at])
        partner.scatter(stale[some], groups["leader"][later.positions[at]])
    return groups | {"least": least, "partner": partner}


def _offer_unions(groups: Columns, tables: Runs, union: pl.Series) -> Columns:
    """Make each table's new union the partner of the earlier groups that lose least by merging with it."""
    earlier = ChosenRuns(Runs.of_sizes(union - tables.starts), tables.starts)
    if not earlier.runs.n_rows:
        return groups
    own, other = earlier.positions, earlier.runs.spread(union)
    loss = _losses(groups, own, other)
    is_better = loss < groups["least"][own]
    found = {"least": loss.filter(is_better), "partner": groups["leader"][other.filter(is_better)]}
    return groups | {
        name: groups[name].clone().scatter(own.filter(is_better), new) for name, new in found.items()
    }


def _losses(groups: Columns, one: pl.Series, other: pl.Series) -> pl.Series:
    weight, cost, classes, is_barred = (groups[name] for name in ("weight", "cost", "classes", "is_barred"))
    loss = (
        _cost(weight[one] + weight[other], _flat(classes[one]) + _flat(classes[other]))
        - cost[one]
        - cost[other]
    )
    return loss.set(is_barred[one] & is_barred[other], inf) if is_barred.any() else loss


def _cost(weight: pl.Series, classes: pl.Series) -> pl.Series:
    """Give each group's weight times entropy. `classes` has equally many weights for each, end to end."""
    return entropy_cost(
        weight, Runs.of_one_size(len(weight), len(classes) // len(weight)).sum(x_log_x(classes))
    )


def _flat(classes: pl.Series) -> pl.Series:
    return pl.Series(classes.to_arrow().flatten())


def _width(classes: pl.Series) -> int:
    assert isinstance(classes.dtype, pl.Array)
    return classes.dtype.size
