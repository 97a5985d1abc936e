"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984).

The definition cuts the weakest link again and again, which is quadratic. The same links come from one
walk up the tree. Each subtree keeps its pruning steps in a heap, the latest on top. A node takes over its
children's heaps and absorbs every step that would come no earlier than its own, since cutting the node
removes those links with it. What is left in the root's heap is the path.
"""

import heapq
import math

import polars as pl

from pltree.edit.collapse import cheapest_subtree, collapse
from pltree.edit.risk import KEPT, TIE, check_risks, checked_alpha, equalize_ties, risk, with_splits
from pltree.model.nodes import NodeTable

_FEW_CATEGORIES = 10  # A split of so few categories gains little by chance, and is pruned as usual.


def prune_cost_complexity(model: NodeTable, alpha: float) -> NodeTable:
    """The subtree after every step of the path up to `alpha`. Zero prunes nothing."""
    alpha = checked_alpha(alpha)
    if alpha == 0:
        return model
    check_risks(model)
    if KEPT in model.nodes.columns:  # The path leads to the root, and could not stop at the kept splits.
        as_leaf = model.nodes.select(pl.when(KEPT).then(math.inf).otherwise(risk() + alpha)).to_series()
        return cheapest_subtree(model, as_leaf.to_list(), _penalties(model).to_list())
    return collapse(model, (weakest_links(model)["alpha"] <= alpha * (1 + TIE)).to_list())


def pruning_path(model: NodeTable) -> pl.DataFrame:
    """The whole tree, then one row for each weakest link cut: `alpha`, `impurity` and `n_leaves`."""
    check_risks(model)
    whole = model.nodes.select(
        alpha=0.0, impurity=risk().filter("is_leaf").sum(), n_leaves=pl.col("is_leaf").sum().cast(pl.Int64)
    )
    steps = (
        weakest_links(model)
        .filter("is_step")
        .reverse()
        .sort("alpha", maintain_order=True)
        .select("alpha", impurity="added_risk", n_leaves=-pl.col("lost_leaves"))
    )
    return pl.concat([whole, steps]).with_columns(pl.col("impurity", "n_leaves").cum_sum())


def weakest_links(model: NodeTable) -> pl.DataFrame:
    """For each node, find the `alpha` from which it has no children. It is 0 at a leaf.

    Where `is_step`, the node is itself cut then, for `added_risk` and `lost_leaves`. The other inner nodes
    go with an ancestor. Those that lead to the groups of `by=` are never cut. They get NaN, which polars
    ranks above even an infinite alpha.
    """
    parents = model.nodes["parent_id"].to_list()
    is_top = model.nodes["depth"] < len(model.info.by)
    is_step = (~model.nodes["is_leaf"] & ~is_top).to_list()
    risks = model.nodes.select(risk()).to_series().to_list()
    added_risk, lost_leaves, alphas = risks.copy(), [-1] * len(risks), [0.0] * len(risks)
    worth = (-_penalties(model)).to_list()  # What a link is judged by: its `added_risk`, less its penalties.
    heaps: dict[int, list[tuple[float, int]]] = {}

    for node in reversed(range(len(parents))):
        steps = heaps.pop(node, [])
        if is_step[node]:
            added = added_risk[node] if added_risk[node] > TIE * risks[node] else 0.0
            own, lost = max(0.0, added + worth[node]), lost_leaves[node]
            # An ID4 node with one child loses no leaf by itself: it goes when the child does.
            while steps and (not lost or -steps[0][0] * (1 + TIE) >= own / lost):
                _, absorbed = heapq.heappop(steps)
                added, own, lost = (
                    added + added_risk[absorbed],
                    own + worth[absorbed],
                    lost + lost_leaves[absorbed],
                )
                is_step[absorbed] = False
            added_risk[node], worth[node], lost_leaves[node] = added, own, lost
            alphas[node] = own / lost if lost else 0.0
            heapq.heappush(steps, (-alphas[node], node))
        if node:
            parent = parents[node]
            added_risk[parent] -= risks[node]
            lost_leaves[parent] += 1
            heaps[parent] = _merge_heaps(heaps.get(parent, []), steps)

    for node, is_leaf in enumerate(model.nodes["is_leaf"]):
        if not is_leaf and not is_step[node]:
            alphas[node] = math.nan if is_top[node] else alphas[parents[node]]
    links = {"alpha": alphas, "is_step": is_step, "added_risk": added_risk, "lost_leaves": lost_leaves}
    return pl.DataFrame(links).with_columns(alpha=equalize_ties(pl.col("alpha")))


def _penalties(model: NodeTable) -> pl.Series:
    """What `category_penalty` took off each split of many categories. Other nodes have 0.

    Such a split removes much risk by chance, and would otherwise outlast the real splits above it.
    """
    if not model.info.traits.category_penalty or not model.nodes["categories"].count():
        return pl.zeros(model.nodes.height, eager=True)
    penalty = (pl.col("removed") - pl.col("gain")).clip(0.0)
    charged = pl.when(pl.col("n_categories") > _FEW_CATEGORIES).then(penalty).otherwise(0.0)
    return with_splits(model).select(charged).to_series()


def _merge_heaps(one: list[tuple[float, int]], other: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """Push the smaller heap into the larger, so that no step moves more than log n times."""
    smaller, larger = (one, other) if len(one) < len(other) else (other, one)
    for step in smaller:
        heapq.heappush(larger, step)
    return larger
