"""Each node's best cut in any list, for a splitter that does not compare one feature with another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

import polars as pl

from pltree.engine.accelerations.sorted_lists.depth import Depth
from pltree.engine.accelerations.sorted_lists.lists import Block
from pltree.engine.admissible import NO_CUT
from pltree.engine.splitter import ByCategory, best_by_node
from pltree.runtime.kernels import (
    Columns,
    frame_of,
    join_rows,
    keep_rows,
    larger,
    positions,
    scattered,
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
    depth: Depth, blocks: list[Block], by_category: ByCategory | None, threads: int
) -> Iterator[pl.DataFrame]:
    """The first cuts that tie with the best of their node, and the subsets that may beat them."""
    found = list(in_threads(partial(contenders, depth), blocks, threads))
    best = reduce(larger, (each.best for each in found))
    cuts = first_to_reach(depth, found, best - depth.tolerance)
    if by_category is not None:
        nodes, open_nodes, best_subset = depth.for_plan, depth.open_nodes.nodes, best
        for subsets in by_category(nodes.hstack(_known(nodes.height, cuts)) if cuts.height else nodes):
            best_subset = larger(
                best_subset, best_by_node(nodes.height, subsets["node"], subsets["gain"])[open_nodes]
            )
            yield subsets
        # A subset that gains a hair more than the best cut may tie with it, but not with an earlier cut.
        floor = best_subset - depth.tolerance
        if cuts.height:
            in_doubt = scattered(nodes.height, open_nodes, floor.set(floor > best, NO_CUT), NO_CUT)
            if (cuts["gain"] < in_doubt[cuts["node"]]).any():
                cuts = first_to_reach(depth, found, floor)
    yield cuts


def contenders(depth: Depth, block: Block) -> Contenders:
    n_lists, n_nodes, swept = block.n_lists, depth.open_nodes.count, depth.gains.sweep(block)
    runs, gain = swept.runs, swept.gain.set(~depth.is_admissible(block, swept), NO_CUT)
    best = _best_of_lists(runs.max(gain), n_nodes)
    floor = (best - depth.tolerance).set(best == NO_CUT, 0.0)
    at = true_positions(gain >= runs.spread(tiled(floor, n_lists)))
    run = runs.ids[at]
    node = run if n_lists == 1 else tiled(positions(n_nodes), n_lists)[run]
    return Contenders(block, best, {"at": at, "run": run, "node": node, "gain": gain[at]})


def first_to_reach(depth: Depth, found: list[Contenders], floor: pl.Series) -> pl.DataFrame:
    """Each run's first cut that reaches its node's `floor`, in the first feature that has such a cut."""
    floor, chosen = floor.clone(), []
    for each in found:
        cuts = keep_rows(each.cuts, each.cuts["gain"] >= floor[each.cuts["node"]])
        if not len(cuts["at"]):
            continue
        cuts = take_rows(cuts, Runs.of_equal(cuts["run"]).starts)
        if each.block.n_lists > 1:
            feature = each.block.features[each.block.list_of(cuts["run"], len(floor))]
            # Of several values scattered to one place, the last one stays.
            first = scattered(len(floor), cuts["node"].reverse(), feature.reverse(), 0)
            cuts = keep_rows(cuts, feature == first[cuts["node"]])
        chosen.append(depth.described(each.block, cuts))
        floor.scatter(cuts["node"], float("inf"))
    return frame_of(join_rows(chosen) if chosen else {})


def _known(n_nodes: int, cuts: pl.DataFrame) -> list[pl.Series]:
    """The KNOWN columns. Where a node has two cuts, either will do."""
    gain = scattered(n_nodes, cuts["node"], cuts["gain"], NO_CUT)
    return [
        gain.alias("known_gain"),
        scattered(n_nodes, cuts["node"], cuts["feature"], 0).alias("known_feature"),
    ]


def _best_of_lists(by_run: pl.Series, n_nodes: int) -> pl.Series:
    """Each node's greatest value in any list. The lists are folded in half until one is left."""
    while (n_lists := len(by_run) // n_nodes) > 1:
        half = -(-n_lists // 2) * n_nodes
        by_run = larger(by_run.slice(0, half), by_run.slice(len(by_run) - half))
    return by_run
