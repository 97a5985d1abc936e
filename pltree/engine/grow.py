"""The one growth loop. At each depth, for all nodes together, it

1. summarises the rows at each node, and asks the stopping rule which nodes are *open* to a split;
2. searches the open nodes for their best splits (`search.py`);
3. routes their rows to the children (`routing.py`).

A learner gives it a `GrowthRule`. Open nodes with few rows are handed over to the same loop, which finishes
their subtrees in memory with sorted lists as its search.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.engine.accelerations.sorted_lists import handover, in_memory
from pltree.engine.accelerations.sorted_lists.drawn import DrawnLists
from pltree.engine.accelerations.sorted_lists.search import SortedLists
from pltree.engine.output.grown import Grown, GrownParts
from pltree.engine.routing import route
from pltree.engine.rows import Rows
from pltree.engine.search import Counting, Search
from pltree.engine.splitter import Splitter
from pltree.runtime.allocators import make_room_to_copy
from pltree.runtime.kernels import Columns, frame_of, positions, repeated, rows_at, take_rows, true_positions
from pltree.runtime.progress import Report


@dataclass(frozen=True)
class Stopping:
    """When a node that is not pure becomes a leaf without being searched."""

    max_depth: int | None = None
    can_split: pl.Expr = field(default_factory=lambda: pl.lit(True))  # Over a node's SUMMARY and its state.

    def is_open(self) -> pl.Expr:
        is_open = self.can_split & ~pl.col("is_pure")
        return is_open if self.max_depth is None else is_open & (pl.col("depth") < self.max_depth)

    def pass_down(self, parents: pl.DataFrame, tests: pl.DataFrame) -> Columns:
        """For each split, the columns of state that its children are to have in place of their parent's."""
        return {}


@dataclass(frozen=True)
class GrowthRule:
    splitter: Splitter
    stopping: Stopping
    # Columns that each root works out from its SUMMARY, and that its children inherit.
    # One of them may be `least_rows`, which is otherwise 1.
    state: Mapping[str, pl.Expr] = field(default_factory=dict)
    # Whether the learner reads how many rows each class has at each node. With many classes, that is large.
    keeps_rows_by_class: bool = True


def grow(
    rows: Rows, rule: GrowthRule, report: Report | None = None, depths: pl.Series | None = None
) -> Grown:
    """Grow a tree from each node of `rows`. Their `depths` are 0 unless given."""
    grown = grow_into(_parts_for(rule), rows, rule, report, depths)
    make_room_to_copy(grown.bytes_to_write, rows.dataset.budget)
    grown = grown.breadth_first()
    make_room_to_copy(grown.bytes_to_write, rows.dataset.budget)
    return grown


def grow_into(
    parts: GrownParts, rows: Rows, rule: GrowthRule, report: Report | None, depths: pl.Series | None
) -> Grown:
    """`grow`, for a learner that collects the parts in its own way. A node comes after its parent."""
    depths = repeated(0, rows.n_nodes, pl.UInt32) if depths is None else depths
    return _grow(parts, rows, {"root": positions(rows.n_nodes), "depth": depths}, rule, report)


def _parts_for(rule: GrowthRule) -> GrownParts:
    return GrownParts(keeps_rows_by_class=rule.keeps_rows_by_class)


def _search_for(rows: Rows, splitter: Splitter) -> Search:
    if splitter.objective.has_root_scale or not rows.is_in_matrix:
        return Counting(splitter, rows.dataset) if rows.accelerates("bins") else Search(splitter)
    return SortedLists(splitter) if splitter.sampler is None else DrawnLists(splitter, rows)


def _grow(grown: GrownParts, rows: Rows, state: Columns, rule: GrowthRule, report: Report | None) -> Grown:
    search = _search_for(rows, rule.splitter)
    parent = branch = repeated(None, rows.n_nodes, pl.UInt32)
    derived = rule.stopping.is_open().alias("is_open"), rule.splitter.tolerance.alias("tolerance")
    while True:
        # A node's sums come from a pass over its rows, and not from its parent's winning cut. Its mean, its
        # variance and the gain are then the same to the last bit, however the cut was found.
        summary = rule.splitter.objective.summarize(rows)
        if "least_rows" not in state:
            initial = {"least_rows": pl.lit(1, pl.Int64), **rule.state}
            state = state | summary.nodes.with_columns(**initial)[list(initial)].to_dict()
        nodes = frame_of(state | summary.nodes.to_dict() | {"parent": parent, "branch": branch})
        nodes = nodes.with_columns_seq(derived)
        first_id = grown.add_nodes(nodes, summary.classes)
        grown.check_room(rows.dataset.budget)

        groups = handover.choose_groups(rows, nodes, search, rule.stopping.max_depth)
        if groups:
            search.make_room()
            for group, subtrees in zip(groups, _finish(rows, state, groups, rule, report), strict=True):
                grown.graft(subtrees, group + first_id)
                grown.check_room(rows.dataset.budget)
            nodes = nodes.with_columns(is_open=nodes["is_open"].clone().scatter(pl.concat(groups), False))

        open_nodes = true_positions(nodes["is_open"])
        if open_nodes.is_empty():
            return grown.joined()
        splits, n_rows = search.best_splits(rows, nodes), int(nodes["n_rows"][open_nodes].sum())
        if report is not None:
            report(nodes["depth"][open_nodes[0]], len(open_nodes), n_rows)
        if splits.tests.is_empty():
            return grown.joined()
        grown.add_splits(splits, first_id)

        rows, test, branch = route(rows, splits, n_rows)
        splitting = splits.tests["node"]
        inherited = take_rows(state, splitting) | rule.stopping.pass_down(
            rows_at(nodes, splitting), splits.tests
        )
        state = take_rows(inherited | {"depth": inherited["depth"] + 1}, test)
        if rule.splitter.sampler is not None:
            state["seed"] = rule.splitter.sampler.child_seeds(state["seed"], branch)
        parent = splitting[test] + first_id
        search.follow(splitting[test], branch)


def _finish(
    rows: Rows, state: Columns, groups: list[pl.Series], rule: GrowthRule, report: Report | None
) -> Iterator[Grown]:
    """The subtrees below each group of nodes. On a cluster, each group is grown on one of the workers.

    In one process the groups take turns, and only their lists share the threads. Each depth has a fixed cost
    in Python, which threads could not share.
    """
    dataset, report = in_memory.without_rows(rows.dataset), report if rows.parts.is_local else None
    return rows.regroup(
        (
            partial(in_memory.take, group, dataset.budget.threads),
            partial(_grow_in_lists, dataset, take_rows(state, group), rule, report),
        )
        for group in groups
    )


def _grow_in_lists(
    dataset: Dataset,
    state: Columns,
    rule: GrowthRule,
    report: Report | None,
    pieces: list[in_memory.ShardRows],
) -> Grown:
    return _grow(_parts_for(rule), Rows.here(dataset, in_memory.join(pieces)), state, rule, report)
