"""Sending all the rows to the leaves of a round's trees: the leaves' sums, and the new predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import polars as pl

from pltree.learners.boosting.coded_tree import CodedTree
from pltree.learners.boosting.predictions import (
    Piece,
    Predictions,
    ScoreTotals,
    ShardPredictions,
    residual_quantiles,
    with_predictions,
)
from pltree.runtime.fixed_point import truncated
from pltree.runtime.kernels import (
    Columns,
    add_columns,
    cast_unchecked,
    repeated,
    stable_order,
)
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


class RowsAtLeaves:
    """All the rows at the leaves of a round's trees."""

    def __init__(
        self, predictions: Predictions, trees: Sequence[CodedTree], totals: Sequence[ScoreTotals]
    ) -> None:
        self._predictions, self._by_shard = (
            predictions,
            predictions.by_shard.map(partial(_arrive, trees, totals)),
        )

    def leaf_sums(self) -> list[Columns]:
        """LEAF_SUMS of each tree."""
        return self._by_shard.reduce(_sums_of, _add_up)

    def residual_quantiles(self, n_nodes: int, quantile: float) -> pl.Series:
        """Of the rows at each leaf of the round's only tree."""
        return residual_quantiles(self._by_shard.map(itemgetter(0)), n_nodes, quantile)

    def moved(self, steps: Sequence[pl.Series]) -> Predictions:
        """The predictions after each row has taken the step of its leaf in each tree."""
        changes = list(map(self._predictions.setting.loss.changes, steps))
        return replace(self._predictions, by_shard=self._by_shard.map(partial(_move, changes)))


def _arrive(
    trees: Sequence[CodedTree], totals: Sequence[ScoreTotals], predictions: ShardPredictions
) -> tuple[ShardPredictions, list[Columns]]:
    tested = {feature for tree in trees for feature in tree.features}
    codes = {feature: predictions.shard.codes(feature) for feature in tested}

    def work(piece: Piece) -> tuple[Store, list[Columns]]:
        store, sums = piece.store, []
        for score, tree in enumerate(trees):
            leaf = tree.leaves(codes, piece.start, len(piece.y))
            sums.append(_leaf_sums(piece, score, leaf, tree.n_nodes, totals[score]))
            store = store.with_columns({f"leaf{score}": leaf})
        return store, sums

    found = list(predictions.each_piece(work))
    nothing = [{name: repeated(0, tree.n_nodes, kind) for name, kind in LEAF_SUMS.items()} for tree in trees]
    return replace(predictions, stores=[store for store, _ in found]), _add_up(
        [nothing, *(s for _, s in found)]
    )


def _leaf_sums(piece: Piece, score: int, leaf: pl.Series, n_nodes: int, totals: ScoreTotals) -> Columns:
    gradient, hessian = piece.derivatives(score)
    order = stable_order(leaf)
    if piece.is_held_out is not None:
        order = order.filter(~piece.is_held_out[order])
    leaves = Runs.of_ids(cast_unchecked(leaf[order], pl.UInt32), n_nodes)
    gradient, hessian = gradient[order] * (WHOLE / totals.gradient), hessian[order] * (WHOLE / totals.hessian)
    amounts = {"gradient": gradient, "hessian": hessian, "squares": gradient * gradient / (hessian + 1.0)}
    sums = {name: leaves.sum(truncated(own, LEAF_SUMS[name])) for name, own in amounts.items()}
    return sums | {"n": leaves.sizes.cast(pl.Int64)}


def _sums_of(arrived: tuple[ShardPredictions, list[Columns]]) -> list[Columns]:
    return arrived[1]


def _add_up(sums: list[list[Columns]]) -> list[Columns]:
    return [add_columns(list(of_tree)) for of_tree in zip(*sums, strict=True)]


def _move(changes: Sequence[pl.Series], arrived: tuple[ShardPredictions, list[Columns]]) -> ShardPredictions:
    def predict(piece: Piece) -> Iterator[pl.Series]:
        return piece.setting.loss.moved(piece.prediction, lambda k: changes[k][piece.store[f"leaf{k}"]])

    return with_predictions(predict, arrived[0])
