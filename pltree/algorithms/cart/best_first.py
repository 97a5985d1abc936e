"""`max_leaf_nodes` as pruning.

A node's split does not depend on when it is made, so growing best first gives a subtree of growing by depth.
"""

import heapq
from itertools import count

import polars as pl

from pltree.nodes.model import Model
from pltree.pruning.collapse import collapse
from pltree.pruning.risk import TIE, equalize_ties, risk


def keep_best_first(model: Model, max_leaf_nodes: int) -> Model:
    """Split the leaf of largest gain, the older on a tie, until the tree has `max_leaf_nodes` leaves."""
    gain = pl.when(pl.col("gain") > TIE * risk()).then("gain").otherwise(0.0)
    gains = model.nodes.select(gain).select(equalize_ties(pl.col("gain"))).to_series().to_list()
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
