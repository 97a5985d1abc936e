"""The rows from which a round's trees choose their splits: all of them, unless `max_samples` asks for fewer.

A sample favours the rows that matter: those with a large gradient, or a large hessian. A row that is drawn
with chance p then counts 1 / p times, so that every sum is right on average. It is no default, because a
sample of any size hides the segments and the faint effects that only all the rows can show.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from pltree.dataset.dataset import Shard
from pltree.engine.accelerations.sorted_lists import in_memory
from pltree.engine.objectives.newton import ROOT_SUM
from pltree.engine.rows import CodeMatrix, NodeRows, Rows, StoredRows
from pltree.learners.boosting.predictions import Piece, Predictions, ScoreTotals, ShardPredictions
from pltree.runtime.fixed_point import truncated
from pltree.runtime.kernels import (
    Columns,
    cast_unchecked,
    join_rows,
    positions,
    repeated,
    true_positions,
)
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.random import RANGE, random_bits
from pltree.runtime.runs import Runs

_BY_GRADIENT = 2 / 3  # The rest of the sample is drawn by the hessian.
_SMALL_LEAF, _SMALL_LEAVES = 20, 200  # A leaf is small up to so many rows, or if so many fit in the sample.
_ROWS_TOGETHER = 500_000  # Trees of so few rows in all are grown together, from one copy of their codes.
_BYTES_PER_ROW, _BYTES_PER_CODE = 200, 6


_OfShard = tuple[StoredRows, list[list[ScoreTotals]]]  # Its rows, and the totals of each piece for each root.


class Drawn(NamedTuple):
    rows: Rows  # As `Newton` takes them: `y` is the gradient, and `w` the hessian.
    totals: dict[int, ScoreTotals]  # Of all the rows, by score.
    hessian_factor: pl.Series  # By root: what the hessians were multiplied by to make them integers.


@dataclass(frozen=True)
class Sample:
    n_rows: int  # About how many are drawn for each tree.
    n_in_all: int
    is_even: bool  # Whether every row has the same chance.
    least_rows: int  # How many of them a leaf must have.
    seed: int

    @classmethod
    def of(cls, n_rows: int, wanted: int | None, leaf_rows: int, seed: int) -> "Sample":
        """Choose the size of the sample, and how many of its rows a leaf needs.

        A leaf with `leaf_rows` in the sample has at least so many in the table. For a large `leaf_rows` that
        is too strict, so all rows then get the same chance, and the limit is scaled down to the sample.
        """
        size = n_rows if wanted is None else min(n_rows, wanted)
        small = max(_SMALL_LEAF, size // _SMALL_LEAVES)
        is_even = size < n_rows and leaf_rows > small
        least_rows = max(small, -(-leaf_rows * size // n_rows)) if is_even else leaf_rows
        return cls(size, n_rows, is_even, least_rows, seed)

    def trees_together(self, predictions: Predictions) -> int:
        return max(1, _rows_together(predictions) // self.n_rows)

    def draw(self, predictions: Predictions, number: int, guesses: Mapping[int, ScoreTotals]) -> Drawn:
        """For round `number`, a root for each score that `guesses` has.

        The chances and the scale of the integers need each score's totals, which would take a pass of their
        own. The last round's are nearly always close enough, and otherwise the rows are drawn again.
        """
        by_shard = predictions.by_shard.map(partial(self._of_shard, number, guesses))
        by_piece = [piece for pieces in by_shard.collect(itemgetter(1)) for piece in pieces]
        totals = dict(zip(guesses, map(ScoreTotals.of_pieces, zip(*by_piece, strict=True)), strict=True))
        if far := {score: own for score, own in totals.items() if not own.is_near(guesses[score])}:
            return self.draw(predictions, number, {**guesses, **far})

        rows = Rows.made(predictions.dataset, by_shard, _rows_of, len(guesses), weighted=True)
        if rows.accelerates("bins") and self.n_rows * len(guesses) <= _rows_together(predictions):
            rows = Rows.here(
                predictions.dataset, in_memory.in_one_matrix(list(rows.collect(_with_codes)), CodeMatrix)
            )
        return Drawn(rows, totals, pl.Series([ROOT_SUM / guess.hessian for guess in guesses.values()]))

    def _of_shard(
        self, number: int, guesses: Mapping[int, ScoreTotals], predictions: ShardPredictions
    ) -> _OfShard:
        by_piece = predictions.each_piece(partial(self._of_piece, number, guesses))
        roots = [join_rows([own[root][0] for own in by_piece]) for root in range(len(guesses))]
        runs = Runs.of_sizes(pl.Series([len(root["row"]) for root in roots]))
        totals = [[each for _, each in own] for own in by_piece]
        return StoredRows.of(NodeRows(predictions.shard, join_rows(roots), runs)), totals

    def _of_piece(
        self, number: int, guesses: Mapping[int, ScoreTotals], piece: Piece
    ) -> list[tuple[Columns, ScoreTotals]]:
        roots = []
        for score, guess in guesses.items():
            gradient, hessian = piece.derivatives(score)
            size = gradient.abs()
            totals = ScoreTotals(float(size.sum()), float(hessian.sum()))
            if self.n_rows == self.n_in_all:
                row, gradient, hessian = map(piece.learnt, (positions(len(gradient)), gradient, hessian))
            else:
                chance = self._chances(size, hessian, guess, piece)
                bits = random_bits(piece.numbers, self.seed, "sample", number)
                row = true_positions(bits.cast(pl.Float64) < chance * RANGE)
                chance = (own := chance[row]).set(own > 1, 1.0)
                gradient, hessian = gradient[row] / chance, hessian[row] / chance
            y, w = gradient * (ROOT_SUM / guess.gradient), hessian * (ROOT_SUM / guess.hessian)
            # Hessians are rounded up, so that no rows can weigh 0.
            roots.append(({"row": row + piece.start, "y": truncated(y), "w": truncated(w) + 1}, totals))
        return roots

    def _chances(self, size: pl.Series, hessian: pl.Series, guess: ScoreTotals, piece: Piece) -> pl.Series:
        """Each row's chance of being drawn, which may exceed 1. It is 0 for a row that is held out."""
        if self.is_even:
            chance = repeated(self.n_rows / self.n_in_all, len(size), pl.Float64)
            return chance if piece.is_held_out is None else chance.set(piece.is_held_out, 0.0)
        by_gradient = size * (_BY_GRADIENT * self.n_rows / guess.gradient)
        return by_gradient + hessian * ((1 - _BY_GRADIENT) * self.n_rows / guess.hessian)


def _rows_of(drawn: _OfShard) -> NodeRows:
    return drawn[0].load()


def _rows_together(predictions: Predictions) -> int:
    per_row = _BYTES_PER_ROW + _BYTES_PER_CODE * len(predictions.dataset.encoding.features)
    return min(_ROWS_TOGETHER, predictions.dataset.budget.list_bytes // per_row)


def _with_codes(rows: NodeRows) -> in_memory.ShardRows:
    shard, row = rows.table, rows.columns["row"]
    assert isinstance(shard, Shard)
    dtype = unsigned_dtype(max(codes.count for codes in shard.encoding.features) - 1)
    codes = [
        cast_unchecked(shard.codes(feature, row), dtype) for feature in range(len(shard.encoding.features))
    ]
    return in_memory.ShardRows(rows.columns, rows.runs.sizes, codes)
