"""`max_leaf_nodes`: splitting the leaf of largest gain, again and again.

A node's split does not depend on when it is made. So the engine grows depth by depth, as far as best-first
growth could possibly go, and the tree is then cut back to the splits that it would have made.
"""

import heapq
from dataclasses import dataclass, field
from itertools import count
from typing import ClassVar

import polars as pl

from pltree.edit.collapse import collapse
from pltree.edit.risk import KEPT, TIE, check_risks, equalize_ties, risk
from pltree.engine.grow import Stopping
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import Columns

_weakest = pl.col("weakest_gain")


@dataclass(frozen=True)
class BestFirst(Stopping):
    """Closes the nodes that best-first growth could not reach within `max_splits`.

    A node's `weakest_gain` is the least gain of the splits above it. Best-first growth reaches a node only
    after every split whose own path has a larger weakest gain. So once `max_splits` such splits are known,
    the node is closed.
    """

    max_splits: int = field(kw_only=True)
    # For each root, this holds the `max_splits` largest weakest gains so far.
    _strongest: dict[int, pl.Series] = field(default_factory=dict, init=False)

    STATE: ClassVar = {"weakest_gain": pl.lit(float("inf"))}

    def is_open(self) -> pl.Expr:
        bars = {root: gains[-1] for root, gains in self._strongest.items() if len(gains) == self.max_splits}
        bar = pl.col("root").replace_strict(bars, default=-1.0, return_dtype=pl.Float64)
        return super().is_open() & (pl.col("depth") < self.max_splits) & (_weakest >= bar * (1 - 1e-7))

    def pass_down(self, parents: pl.DataFrame, tests: pl.DataFrame) -> Columns:
        decrease = pl.lit(tests["gain"]) * pl.col("impurity") * (pl.col("weight") / pl.col("root_weight"))
        paths = parents.select("root", pl.min_horizontal(_weakest, decrease))
        for (root,), own in paths.partition_by("root", as_dict=True).items():
            known = self._strongest.get(root, pl.Series(dtype=pl.Float64))
            self._strongest[root] = (
                pl.concat([known, own["weakest_gain"]]).sort(descending=True).head(self.max_splits)
            )
        return {"weakest_gain": paths["weakest_gain"]}


def keep_best_first(model: NodeTable, max_leaf_nodes: int) -> NodeTable:
    """Split the leaf of largest gain, the older on a tie, until the tree has `max_leaf_nodes` leaves."""
    check_risks(model)
    gain = pl.when(pl.col("gain") > TIE * risk()).then("gain").otherwise(0.0)
    gains = model.nodes.select(gain).select(equalize_ties(pl.col("gain"))).to_series().to_list()
    if KEPT in model.nodes.columns:  # The start's splits are made first, however many they are.
        kept = model.nodes[KEPT].arg_true()
        max_leaf_nodes = max(
            max_leaf_nodes,
            int(model.nodes["parent_id"].is_in(kept.cast(pl.Int64).implode()).sum()) - len(kept) + 1,
        )
        gains = pl.Series(gains).scatter(kept, float("inf")).to_list()
    children: dict[int, list[int]] = {}
    for node, parent in enumerate(model.nodes["parent_id"]):
        children.setdefault(parent, []).append(node)

    births = count()
    splittable = [(-gains[0], next(births), 0)] if 0 in children else []
    stays_leaf, n_leaves = [True] * len(gains), 1
    while splittable:
        *_, node = heapq.heappop(splittable)
        n_leaves += len(children[node]) - 1
        if n_leaves > max_leaf_nodes:
            break
        stays_leaf[node] = False
        for child in children[node]:
            if child in children:
                heapq.heappush(splittable, (-gains[child], next(births), child))
    return collapse(model, stays_leaf)
