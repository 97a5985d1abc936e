"""The candidates of one depth, from sorted lists. They stand in for `plan.count` and `plan.candidates`."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from pltree.engine.accelerations.sorted_lists import lists
from pltree.engine.accelerations.sorted_lists.best import best_of_nodes
from pltree.engine.accelerations.sorted_lists.depth import Depth
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes, Partition
from pltree.engine.rows import Rows
from pltree.engine.scale import Scale
from pltree.engine.search import Search
from pltree.engine.splitter import Splitter
from pltree.runtime.kernels import true_positions
from pltree.runtime.threads import in_threads


class SortedLists(Search):
    def __init__(self, splitter: Splitter) -> None:
        super().__init__(splitter)
        self._blocks: list[Block] = []
        self._n_rows = 0  # At the depth that the blocks were made for.
        self._branch = pl.Series(dtype=pl.UInt32)

    def follow(self, parent: pl.Series, branch: pl.Series) -> None:
        self._branch = branch

    def make_room(self) -> None:
        self._blocks = []

    def candidates(
        self, rows: Rows, nodes: pl.DataFrame, scale: Scale, for_plan: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        [here] = rows.collect(lambda all_rows: all_rows)
        open_nodes = OpenNodes(here, true_positions(nodes["is_open"]))
        depth = Depth(self.splitter, rows.dataset.encoding, open_nodes, scale, for_plan)
        n_values = open_nodes.n_rows * len(self.splitter.is_nominal)
        threads = rows.dataset.budget.threads if n_values > lists.BLOCK_VALUES // 2 else 1
        self._arrange(depth, threads)
        nominal = [block for block in self._blocks if depth.is_nominal(block)]
        ordered = [block for block in self._blocks if not depth.is_nominal(block)]

        by_category = partial(depth.by_category, nominal, rows, threads)
        if ordered and not depth.rule.by_feature:
            yield from best_of_nodes(depth, ordered, by_category if nominal else None, threads)
        else:
            yield from by_category(for_plan)
            yield from in_threads(depth.best_cuts_of_features, ordered, threads)

    def _arrange(self, depth: Depth, threads: int) -> None:
        """Bring the lists to this depth. The nominal features' blocks come first."""
        open_nodes, old = depth.open_nodes, self._blocks
        if old:
            partition = Partition(open_nodes, self._branch, self._n_rows)
            # Each block is let go as soon as its successor has been made.
            new = list(in_threads(lambda i: partition.apply(_taken(old, i)), range(len(old)), threads))
        else:
            sort = partial(
                lists.sort_block, encoding=depth.encoding, open_nodes=open_nodes, labels=depth.labels
            )
            planned = (lists.plan_blocks(depth.lists(kind), open_nodes.n_rows) for kind in (True, False))
            new = list(in_threads(sort, [block for kind in planned for block in kind], threads))
        kinds = ([block for block in new if depth.is_nominal(block) == kind] for kind in (True, False))
        self._blocks = [block for kind in kinds for block in lists.joined_blocks(kind)]
        self._n_rows = open_nodes.rows.runs.n_rows


def _taken(blocks: list[Block], index: int) -> Block:
    block, blocks[index] = blocks[index], None  # type: ignore[call-overload]
    return block
