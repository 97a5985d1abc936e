"""Each node's best cut in any list, for a splitter that does not compare one feature with another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

import polars as pl

from pltree.engine.accelerations.sorted_lists.depth import Depth
from pltree.engine.accelerations.sorted_lists.lists import Block
from pltree.engine.admissible import NO_CUT
from pltree.engine.splitter import best_by_node
from pltree.runtime.kernels import (
    Columns,
    frame_of,
    join_rows,
    keep_rows,
    larger,
    positions,
    take_rows,
    tiled,
    true_positions,
)
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads


@dataclass(frozen=True)
class Contenders:
    """The cuts of a block that tie with its best at their node."""

    block: Block
    best: pl.Series  # By open node.
    cuts: Columns  # The position `at`, the `run`, the open `node` and the `gain` of each.


def best_of_nodes(
    depth: Depth, blocks: list[Block], known: list[pl.DataFrame], threads: int
) -> Iterator[pl.DataFrame]:
    """The first cuts that tie with the best of their node, which may be a `known` candidate."""
    found = list(in_threads(partial(contenders, depth), blocks, threads))
    best = reduce(larger, (each.best for each in found))
    for candidates in known:
        by_node = best_by_node(depth.for_plan.height, candidates["node"], candidates["gain"])
        best = larger(best, by_node[depth.open_nodes.nodes])
    if chosen := list(first_to_reach(depth, found, best - depth.tolerance)):
        yield frame_of(join_rows(chosen))


def contenders(depth: Depth, block: Block) -> Contenders:
    n_lists, n_nodes, swept = block.n_lists, depth.open_nodes.count, depth.gains.sweep(block)
    runs, gain = swept.runs, swept.gain.set(~depth.is_admissible(block, swept), NO_CUT)
    best = _best_of_lists(runs.max(gain), n_nodes)
    floor = (best - depth.tolerance).set(best == NO_CUT, 0.0)
    at = true_positions(gain >= runs.spread(tiled(floor, n_lists)))
    run = runs.ids[at]
    node = run if n_lists == 1 else tiled(positions(n_nodes), n_lists)[run]
    return Contenders(block, best, {"at": at, "run": run, "node": node, "gain": gain[at]})


def first_to_reach(depth: Depth, found: list[Contenders], floor: pl.Series) -> Iterator[Columns]:
    """The first cut of each run whose gain reaches its node's `floor`. `floor` is changed in place."""
    for each in found:
        cuts = keep_rows(each.cuts, each.cuts["gain"] >= floor[each.cuts["node"]])
        if len(cuts["at"]):
            cuts = take_rows(cuts, Runs.of_equal(cuts["run"]).starts)
            yield depth.described(each.block, cuts)
            floor.scatter(cuts["node"], float("inf"))  # Later features lose a tie.


def _best_of_lists(by_run: pl.Series, n_nodes: int) -> pl.Series:
    """Each node's greatest value in any list. The lists are folded in half until one is left."""
    while (n_lists := len(by_run) // n_nodes) > 1:
        half = -(-n_lists // 2) * n_nodes
        by_run = larger(by_run.slice(0, half), by_run.slice(len(by_run) - half))
    return by_run
