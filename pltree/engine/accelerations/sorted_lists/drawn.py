"""Lists for a forest, whose nodes each search a few features of their own.

To keep every feature's list in order would cost more than it saves. So the values are ranked once, and at
each depth a list is sorted afresh, with a run for each drawn feature of each node.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.accelerations.sorted_lists.best import contenders, first_to_reach
from pltree.engine.accelerations.sorted_lists.depth import Depth
from pltree.engine.accelerations.sorted_lists.lists import (
    Block,
    OpenNodes,
    category_keys,
    n_sweeps,
    ranks_in_order,
)
from pltree.engine.admissible import NO_CUT
from pltree.engine.rows import Rows
from pltree.engine.scale import Scale
from pltree.engine.search import Search
from pltree.engine.splitter import Splitter
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    inverse,
    or_else,
    repeated,
    stable_order,
    take_rows,
    true_positions,
)
from pltree.runtime.keys import pack
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs, batches
from pltree.runtime.threads import in_threads

_BLOCK_VALUES = 600_000  # A block costs about 150 calls, which matters more than the processor's cache.


@dataclass(frozen=True)
class RankedMatrix(Matrix):
    ranks: Matrix  # Of the values within their feature, or the codes of categories. 0 if missing.

    @classmethod
    def ranking(cls, matrix: Matrix, encoding: Encoding, threads: int) -> "RankedMatrix":
        def ranks(feature: int) -> pl.Series:
            values = matrix.column(feature)
            if encoding.features[feature].kind == "category":
                return cast_unchecked(or_else(values, 0), pl.UInt32)
            order = stable_order(values)
            return cast_unchecked(ranks_in_order(values[order]), pl.UInt32)[inverse(order)]

        columns = list(in_threads(ranks, range(len(encoding.features)), threads))
        return cls(matrix.stacked, matrix.height, Matrix.of(columns))


@dataclass(frozen=True)
class _DrawnBlock(Block):
    """One list, whose `features` and `missing_last` are those of its runs."""

    @property
    def n_lists(self) -> int:
        return 1

    def list_of(self, run: pl.Series, n_nodes: int) -> pl.Series:
        return run


class DrawnLists(Search):
    def __init__(self, splitter: Splitter, rows: Rows) -> None:
        super().__init__(splitter)
        [matrix] = rows.collect(lambda here: here.table)
        assert isinstance(matrix, Matrix)
        if not isinstance(matrix, RankedMatrix):
            matrix = RankedMatrix.ranking(matrix, rows.dataset.encoding, rows.dataset.budget.threads)
        self._ranks, self._encoding = matrix.ranks, rows.dataset.encoding
        self._n_runs = pl.Series([n_sweeps(codes) for codes in self._encoding.features])

    def candidates(
        self, rows: Rows, nodes: pl.DataFrame, scale: Scale, for_plan: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        assert self.drawn is not None
        [here], drawn = rows.collect(lambda all_rows: all_rows), self.drawn.to_dict()
        drawn["missing_last"] = drawn["node"] * 0
        if self._n_runs.max() == 2:
            copies = Runs.of_sizes(self._n_runs[drawn["feature"]])
            drawn = take_rows(drawn, copies.ids) | {"missing_last": copies.ranks}
        # The budget has room for each thread to score one list of all the rows.
        budget, is_nominal = rows.dataset.budget, self.splitter.is_nominal[drawn["feature"]]
        most = min(_BLOCK_VALUES, max(here.runs.n_rows, budget.shard_rows // 4))
        whole = Depth(self.splitter, self._encoding, OpenNodes(here, drawn["node"].head(1)), scale, for_plan)
        whole, known = replace(whole, of_all_nodes=whole.gains), repeated(NO_CUT, nodes.height, pl.Float64)
        for at in true_positions(~is_nominal), true_positions(is_nominal):
            blocks = (
                take_rows(drawn, at[each]) for each in batches(nodes["n_rows"][drawn["node"][at]], most)
            )
            search = partial(
                self._of_block, rows, whole, for_plan.hstack([known.clone().alias("known_gain")])
            )
            for found in filter(len, chain.from_iterable(in_threads(search, blocks, budget.threads))):
                known.scatter(found["node"], found["gain"])  # Any one of a node's candidates will do.
                yield found

    def _of_block(self, rows: Rows, whole: Depth, nodes: pl.DataFrame, drawn: Columns) -> list[pl.DataFrame]:
        """Each run is treated as an open node of its own, so that `Depth` can score the block as one list."""
        depth = replace(whole, open_nodes=OpenNodes(whole.open_nodes.rows, drawn["node"]))
        block = self._sorted(depth, drawn)
        if depth.is_nominal(block):
            return list(depth.by_category([block], rows, 1, nodes))
        tied, by_node = contenders(depth, block), Runs.of_equal(drawn["node"])
        best = by_node.spread(by_node.max(tied.best))
        return [first_to_reach(depth, [tied], (best - depth.tolerance).set(best == NO_CUT, 0.0))]

    def _sorted(self, depth: Depth, drawn: Columns) -> Block:
        open_nodes, encoding = depth.open_nodes, self._encoding
        runs, entries, columns = open_nodes.runs(1), open_nodes.entries, open_nodes.rows.columns
        ranks = keys = self._ranks.at(runs.spread(drawn["feature"]), columns["row"][entries])
        is_missing, n_keys = ranks == 0, self._ranks.height + 2
        has_missing = bool(is_missing.any())
        if self.splitter.is_nominal[drawn["feature"][0]]:
            labels = None if depth.labels is None else depth.labels[entries]
            ranks = keys = category_keys(
                ranks.set(is_missing, None) if has_missing else ranks, labels, encoding
            )
            n_keys = int(max(keys.top_k(1))) + 1
        elif has_missing:
            keys = ranks.set(is_missing & (runs.spread(drawn["missing_last"]) > 0), n_keys - 1)
        order = stable_order(pack([runs.ids, keys], [runs.count, n_keys]))
        return _DrawnBlock(drawn["feature"], drawn["missing_last"], has_missing, entries[order], ranks[order])
