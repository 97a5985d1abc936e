"""Sending all the rows to the leaves of a round's trees: the leaves' sums, and the new predictions."""

from collections.abc import Iterator, Sequence

import polars as pl

from pltree.dataset.encoding import code_name
from pltree.learners.boosting.coded_tree import CodedTree
from pltree.learners.boosting.predictions import Piece, ScoreTotals
from pltree.runtime.fixed_point import truncated
from pltree.runtime.kernels import Columns, add_columns, cast_unchecked, stable_order
from pltree.runtime.runs import Runs
from pltree.runtime.store import Store

LEAF_SUMS = pl.Schema(
    {
        "n": pl.Int64,  # Row i describes node i. These are the rows that end there, less those held out.
        "gradient": pl.Int64,  # These two are as in `ScoreTotals`, but with the sign, and a total is WHOLE.
        "hessian": pl.Int64,
        "squares": pl.Int128,  # The sum of gradient ** 2 / hessian, with both in those units.
    }
)
WHOLE = 2.0**61


def with_leaves(trees: Sequence[CodedTree], piece: Piece) -> Store:
    """Add each row's leaf in each of a round's trees to the piece's store."""
    tested = {feature for tree in trees for feature in tree.features}
    codes, store = {feature: piece.column(code_name(feature)) for feature in tested}, piece.store
    for score, tree in enumerate(trees):
        store = store.with_columns({f"leaf{score}": tree.leaves(codes, len(piece.y))})
    return store


def leaf_sums(n_nodes: Sequence[int], totals: Sequence[ScoreTotals], piece: Piece) -> list[Columns]:
    """The LEAF_SUMS of each tree, in a piece that has its leaves."""
    return [_sums_of_tree(piece, score, n_nodes[score], own) for score, own in enumerate(totals)]


def add_up(sums: list[list[Columns]]) -> list[Columns]:
    return [add_columns(list(of_tree)) for of_tree in zip(*sums, strict=True)]


def moved(changes: Sequence[pl.Series], piece: Piece) -> Iterator[pl.Series]:
    """The predictions after each row has taken the step of its leaf in each tree."""
    return piece.setting.loss.moved(piece.prediction, lambda k: changes[k][piece.store[f"leaf{k}"]])


def _sums_of_tree(piece: Piece, score: int, n_nodes: int, totals: ScoreTotals) -> Columns:
    gradient, hessian = piece.derivatives(score)
    order = stable_order(leaf := piece.store[f"leaf{score}"])
    if piece.is_held_out is not None:
        order = order.filter(~piece.is_held_out[order])
    leaves = Runs.of_ids(cast_unchecked(leaf[order], pl.UInt32), n_nodes)
    gradient, hessian = gradient[order] * (WHOLE / totals.gradient), hessian[order] * (WHOLE / totals.hessian)
    amounts = {"gradient": gradient, "hessian": hessian, "squares": gradient * gradient / (hessian + 1.0)}
    sums = {name: leaves.sum(truncated(own, LEAF_SUMS[name])) for name, own in amounts.items()}
    return sums | {"n": leaves.sizes.cast(pl.Int64)}
