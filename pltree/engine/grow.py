"""The one growth loop: count, score, choose and route, once per level for all open nodes together.

A learner gives it a `Rule`. Where a level's counts would not fit the budget, or are as large as the rows
themselves on a cluster, the open nodes are divided into groups and the same loop finishes each group.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from pltree.dataset.load import Training
from pltree.engine import placement
from pltree.engine.criteria import Criterion
from pltree.engine.grown import Grown, graft, join_parts
from pltree.engine.level import Level, count_level, plan_level
from pltree.engine.route import Router, children_of
from pltree.engine.splits import LEVELS, Splits
from pltree.engine.summary import summarize
from pltree.engine.tally import per_node, places
from pltree.runtime.distributed import in_memory
from pltree.runtime.shards import Columns

Report = Callable[[int, int, int], None]  # Is told a level's depth, open nodes and rows.

_NO_SPLITS = Splits(pl.DataFrame(schema={"node": pl.UInt32, "feature": pl.UInt32, "gain": pl.Float64}))


@dataclass(frozen=True)
class Rule:
    criterion: Criterion | None  # None for squared error.
    choose: Callable[[Level], Splits]
    max_depth: int | None
    can_split: pl.Expr = field(default_factory=lambda: pl.lit(True))  # Over the summary of an impure node.
    coarsen: bool = False  # Whether `choose` can work from bins of several codes.
    max_splits: int | None = None  # Growth need only go as far as best-first order would with this many.


def grow(
    training: Training, rule: Rule, report: Report | None = None, roots: int = 1, depth: int = 0
) -> Grown:
    """Grow a tree from each of the first `roots` nodes of the rows."""
    parts: list[Grown] = []
    family = pl.DataFrame({"parent": places(0).clear(roots), "branch": places(0).clear(roots)})
    first, first_parent, parents = 0, 0, None
    best_first = _BestFirst(rule.max_splits, roots) if rule.max_splits is not None else None
    while True:
        summary = summarize(training.rows, family.height, training.encoding, rule.criterion)
        levels_left = None if rule.max_depth is None else rule.max_depth - depth
        is_open = rule.can_split & ~pl.col("is_pure") & (levels_left != 0)
        if best_first is not None:
            is_open &= best_first.may_come_up()
        nodes = summary.nodes.hstack(family).with_columns(is_open=is_open)
        splits, groups = _NO_SPLITS, []

        if nodes["is_open"].any():
            n_stored, training = training.n_rows, placement.settle(training, nodes, levels_left)
            if parents is not None and training.n_rows < n_stored:
                parents = parents.without(nodes["parent"].filter(~nodes["is_open"]))
            is_large, widths, cells = plan_level(training, nodes, rule.coarsen)
            groups = placement.groups_to_finish_apart(training, nodes, cells, levels_left)
            if not groups:
                level = count_level(training, nodes, is_large, widths, parents)
                splits, parents = rule.choose(level), level.inheritance()
                del level
                if report is not None:
                    report(depth, int(nodes["is_open"].sum()), placement.open_rows(nodes))

        parts.append(_record(nodes, summary.classes, splits, depth, first, first_parent))
        if splits.tests.is_empty():
            break
        router = Router.of(splits, nodes.height, training.encoding, training.n_rows)
        training = replace(training, rows=training.rows.map(router.route))
        family = children_of(splits.tests)
        if best_first is not None:
            best_first.advance(splits.tests, family["parent"])
        first, first_parent, depth = first + nodes.height, first, depth + 1

    del parents
    free = first + nodes.height
    for group, subtrees in zip(
        groups, _finish_apart(training, rule, report, nodes.height, groups, depth), strict=True
    ):
        parts.append(graft(subtrees, group + first, free))
        free += parts[-1].nodes.height
    return join_parts(parts)


def _record(
    nodes: pl.DataFrame, classes: pl.DataFrame, splits: Splits, depth: int, first: int, first_parent: int
) -> Grown:
    def renumbered(table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(table.to_dict() | {"node": table["node"] + first})

    kept = {
        name: nodes[name]
        for name in ("branch", "n_rows", "weight", "impurity", "mean")
        if name in nodes.columns
    }
    place = {
        "node": nodes["node"] + first,
        "parent": nodes["parent"] + first_parent,
        "depth": nodes["node"] * 0 + depth,
    }
    levels = splits.levels[LEVELS.names()] if splits.levels.columns != LEVELS.names() else splits.levels
    return Grown(
        pl.DataFrame(place | kept), renumbered(classes), renumbered(splits.tests), renumbered(levels)
    )


def _finish_apart(
    training: Training, rule: Rule, report: Report | None, n_nodes: int, groups: list[pl.Series], depth: int
) -> Iterator[Grown]:
    if training.rows.is_local:
        for group in groups:
            yield grow(placement.only(training, n_nodes, group), rule, report, len(group), depth)
        return
    bare = replace(training, rows=in_memory([], training.task_budget), budget=training.task_budget)
    yield from training.rows.regroup(
        [
            (placement.taker(n_nodes, group), partial(_grow_on_worker, bare, rule, len(group), depth))
            for group in groups
        ]
    )


def _grow_on_worker(bare: Training, rule: Rule, roots: int, depth: int, pieces: list[Columns]) -> Grown:
    return grow(placement.gathered(bare, list(pieces)), rule, None, roots, depth)


class _BestFirst:
    """Best-first growth reaches a node only after every split whose path's weakest gain is stronger."""

    def __init__(self, max_splits: int, roots: int) -> None:
        self._max_splits = max_splits
        self._weakest = pl.repeat(float("inf"), roots, eager=True)
        self._strongest_paths = pl.Series(dtype=pl.Float64)

    def may_come_up(self) -> pl.Series:
        full = len(self._strongest_paths) >= self._max_splits
        return self._weakest >= (self._strongest_paths[-1] * (1 - 1e-9) if full else float("-inf"))

    def advance(self, tests: pl.DataFrame, parent: pl.Series) -> None:
        above = self._weakest[tests["node"]]
        paths = above.zip_with(above < tests["gain"], tests["gain"])
        self._weakest = per_node(len(self._weakest), tests["node"], paths, None)[parent]
        self._strongest_paths = (
            pl.concat([self._strongest_paths, paths]).sort(descending=True).head(self._max_splits)
        )
