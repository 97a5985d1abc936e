"""From the counts of nominal features to the best partition of each table's categories."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.errors import LimitError, leave_out
from pltree.learners.c50.grouping.alike import leaders
from pltree.learners.c50.grouping.merging import GroupMerger
from pltree.learners.c50.grouping.penalty import Penalties
from pltree.measures import entropy_cost, x_log_x
from pltree.runtime.kernels import (
    Columns,
    follow_to_ends,
    frame_of,
    inverse,
    join_rows,
    keep_rows,
    positions,
    scattered,
    stable_order,
    take_rows,
    true_positions,
)
from pltree.runtime.keys import pack
from pltree.runtime.runs import Runs, batches

PARTITIONS = pl.Schema(
    {
        "node": pl.UInt32(),  # As in COUNTS.
        "feature": pl.UInt32(),  # As in COUNTS.
        "gain": pl.Float64(),  # The gain in bits, less the penalty.
        "categories": pl.List(pl.UInt32),  # The codes at the node, in order.
        "branches": pl.List(pl.UInt32),  # The branch of each category. Nearly weightless ones share the last.
        "shares": pl.List(pl.Float64),  # Each branch's share of the node's weight.
        "n_branches": pl.UInt32(),  # The number of branches.
        "n_groups": pl.UInt32(),  # The number of branches, not counting one of nearly weightless categories.
        "n_present": pl.UInt32(),  # The number of categories in those groups.
        "known": pl.Float64(),  # This and the next are as in MULTIWAY.
        "split_information": pl.Float64(),
    }
)
TIE = 1e-9  # Gains and ratios that differ by less than this are equal.
MOST_GROUPS = 10_000  # The time that merging takes grows with the square of the groups.

_PRESENT = 1e-4  # A category with no more weight than this is taken to be absent.


@dataclass(frozen=True)
class Grouping:
    least_weight: float  # A group of more weight than this is *heavy*.
    most_values: int  # At most so many groups times classes are merged at once.
    names: pl.Series  # The names of the features, for error messages.

    def partitions(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Make PARTITIONS from COUNTS of known values with `weight`, `node_weight` and `least_heavy`.

        A table is left out unless it has two categories, and `least_heavy` of them are heavy.
        """
        every = _Tables(counts.rechunk().to_dict())
        is_present, n_heavy = every.weight > _PRESENT, every.runs.count_true(every.weight > self.least_weight)
        is_valid = (n_heavy >= every.first("least_heavy")) & (every.runs.count_true(is_present) >= 2)
        if not is_valid.any():
            return PARTITIONS.to_frame()
        every = every.only(every.runs.spread(is_valid))
        is_present = every.weight > _PRESENT
        tables = every.only(is_present)
        leader, bits, penalty = self._best_partitions(tables)
        is_leader = leader == positions(len(leader))
        n_groups = tables.runs.count_true(is_leader)
        branch = (tables.runs.sum_so_far(is_leader.cast(pl.UInt32)) - 1)[leader]
        branch = every.runs.spread(n_groups).clone().scatter(true_positions(is_present), branch)
        gain = bits / tables.node_weight - penalty / tables.runs.sum(tables.weight)
        found = _describe_partitions(every, branch) | {
            "gain": gain,
            "n_groups": n_groups,
            "n_present": tables.runs.sizes,
        }
        return frame_of({name: found[name] for name in PARTITIONS})

    def _best_partitions(self, tables: "_Tables") -> tuple[pl.Series, pl.Series, pl.Series]:
        """Return each category's leader, and the bits that each table's groups give and that they cost."""
        runs, counts, apart, bits = tables.runs, tables.counts, positions(tables.runs.n_rows), tables.bits()
        merger = GroupMerger(tables.node_weight, Penalties.of(runs.sizes), self.least_weight)
        leader = leaders(runs, tables.categories, counts["label"], counts["weight"], tables.n_classes)
        is_leader, table = leader == apart, positions(runs.count)
        weight, n_groups = _sum_by(leader, tables.weight)[1], runs.count_true(is_leader)
        groups = Runs.of_sizes(n_groups)
        alike = {"table": table, "n_groups": n_groups, "bits": bits, "terms": groups.sum(x_log_x(weight))}
        offers = [
            alike | {"n_groups": runs.sizes, "terms": runs.sum(x_log_x(tables.weight))},
            keep_rows(alike, (n_groups < runs.sizes) & (groups.count_true(weight > self.least_weight) >= 2)),
        ]
        rounds = [
            merges
            for some in self._batches(tables, n_groups, merger.is_worthwhile(table, n_groups, bits))
            for merges in merger.merges(tables.groups(leader, some), bits)
        ]
        if rounds:
            merges = join_rows(rounds)
            merges = take_rows(merges, stable_order(merges["table"]))
            one, other = merges["weight"], merges["added"]
            change = (x_log_x(one + other) - x_log_x(one) - x_log_x(other)).to_frame("change")
            so_far = change.select(pl.col("change").cum_sum().over(merges["table"])).to_series()
            merges["terms"] = alike["terms"][merges["table"]] + so_far
            offers.append({name: merges[name] for name in alike})
        best = _last_of_the_best(join_rows(offers), tables, merger.penalties)
        if rounds:
            made = keep_rows(merges, merges["n_groups"] >= best["n_groups"][merges["table"]])
            leader = follow_to_ends(leader.clone().scatter(made["absorbed"], made["leader"]))
        return (
            leader.zip_with(runs.spread(best["n_groups"] < runs.sizes), apart),
            best["bits"],
            best["penalty"],
        )

    def _batches(self, tables: "_Tables", n_groups: pl.Series, is_wanted: pl.Series) -> list[pl.Series]:
        """Divide the tables to merge into batches that fit in memory, and refuse a table that cannot fit."""
        wanted, most = true_positions(is_wanted), min(MOST_GROUPS, self.most_values // tables.width)
        if len(too_large := wanted.filter(n_groups[wanted] > most)):
            name = self.names[tables.first("feature")[too_large[0]]]
            within = "" if most == MOST_GROUPS else " within the memory limit"
            raise LimitError(
                f"The feature {name!r} has {n_groups[too_large[0]]:,} categories that differ in class, "
                f"and C5.0 can group at most {most:,}{within}. {leave_out([name])}, or use CART."
            )
        return [wanted[some] for some in batches(n_groups[wanted], self.most_values // tables.width)]


@dataclass(frozen=True)
class _Tables:
    """The counts of many tables, in order of node, feature and category."""

    counts: Columns

    @cached_property
    def categories(self) -> Runs:
        """The counts of each category."""
        return Runs.of_equal(*(self.counts[name] for name in ("node", "feature", "value")))

    @cached_property
    def runs(self) -> Runs:
        """The categories of each table."""
        return Runs.of_equal(*(self.counts[name][self.categories.starts] for name in ("node", "feature")))

    @cached_property
    def weight(self) -> pl.Series:
        return self.categories.sum(self.counts["weight"])

    @cached_property
    def node_weight(self) -> pl.Series:
        return self.first("node_weight")

    @cached_property
    def n_classes(self) -> int:
        return max(2, self.counts["label"].to_frame().max().item() + 1)

    @cached_property
    def width(self) -> int:
        """The most classes in any table."""
        return int(self._classes[0].sizes.to_frame().max().item())

    @cached_property
    def _classes(self) -> tuple[Runs, pl.Series, pl.Series]:
        """The classes of each table, their weights, and each count's place among its table's."""
        table = self.categories.spread(self.runs.ids)
        key = pack([table, self.counts["label"]], [self.runs.count, self.n_classes])
        order = stable_order(key)
        classes = Runs.of_equal(key[order])
        by_table = Runs.of_equal(table[order[classes.starts]])
        return (
            by_table,
            classes.sum(self.counts["weight"][order]),
            classes.spread(by_table.ranks)[inverse(order)],
        )

    def first(self, name: str) -> pl.Series:
        """Read a column that is constant within a table, once for each table."""
        return self.counts[name][self.categories.starts[self.runs.starts]]

    def only(self, is_kept: pl.Series) -> "_Tables":
        """Keep only the marked categories."""
        return self if is_kept.all() else _Tables(keep_rows(self.counts, self.categories.spread(is_kept)))

    def bits(self) -> pl.Series:
        """The information that the categories give when they are all apart."""
        by_table, weight, _ = self._classes
        before = entropy_cost(by_table.sum(weight), by_table.sum(x_log_x(weight)))
        return before - self.runs.sum(
            entropy_cost(self.weight, self.categories.sum(x_log_x(self.counts["weight"])))
        )

    def groups(self, leader: pl.Series, tables: pl.Series) -> Columns:
        """The GROUPS of some tables."""
        own = self.runs.select(tables).positions
        counts, width = self.categories.select(own), self.width
        first, weight = _sum_by(leader[own], self.weight[own])
        group = first.search_sorted(counts.runs.spread(leader[own]))
        by_class = _sum_by(group * width + counts.of(self._classes[2]), counts.of(self.counts["weight"]))
        classes = scattered(len(first) * width, *by_class, 0.0).reshape((-1, width))
        return {"table": self.runs.ids[first], "leader": first, "weight": weight, "classes": classes}


def _last_of_the_best(offers: Columns, tables: _Tables, penalties: Penalties) -> Columns:
    """Choose each table's last partition of the best gain ratio after the `penalty`.

    An offer's `terms` is the sum of x log x over the weights of its groups.
    """
    offers = take_rows(offers, stable_order(offers["table"]))
    table, by_table, weight = offers["table"], Runs.of_equal(offers["table"]), tables.node_weight
    missing = (weight - tables.runs.sum(tables.weight)).clip(0.0)
    offers["penalty"] = penalties.at(table, offers["n_groups"])
    ratio = (offers["bits"] - offers["penalty"]) / (
        entropy_cost(weight, x_log_x(missing))[table] - offers["terms"]
    )
    best = true_positions(ratio >= by_table.spread(by_table.max(ratio) - TIE))
    return take_rows(offers, best[Runs.of_equal(table[best]).ends - 1])


def _describe_partitions(tables: _Tables, branch: pl.Series) -> Columns:
    """Make the columns of PARTITIONS that follow from the `branch` of each category."""
    runs = tables.runs
    n_branches = runs.max(branch) + 1
    branches = Runs.of_sizes(n_branches)
    share = _sum_by(runs.spread(branches.starts) + branch, tables.weight / runs.spread(tables.node_weight))[1]
    known = branches.sum(share)
    return {
        **{name: tables.first(name) for name in ("node", "feature")},
        "categories": runs.lists(tables.counts["value"][tables.categories.starts].cast(pl.UInt32)),
        "branches": runs.lists(branch),
        "shares": branches.lists(share),
        "n_branches": n_branches,
        "known": known,
        "split_information": entropy_cost(known, branches.sum(x_log_x(share))),
    }


def _sum_by(keys: pl.Series, values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct keys in order, and the sum of the values of each."""
    order = stable_order(keys)
    alike = Runs.of_equal(keys := keys[order])
    return keys[alike.starts], alike.sum(values[order])
