"""Cross-validation folds. A fold's tree grows from some rows of one `Dataset`, and is scored on the others.

Held-out rows are read from the source's parts again, since prediction takes the user's own columns. Parts
give the same rows in the same order each time, even those of a plan that does not, so a row can be dealt to
a fold by its number. Dealing by its contents alone would put all copies of a row in one fold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
import polars.selectors as cs

from pltree.dataset.dataset import Choice
from pltree.dataset.roles import Roles
from pltree.nodes.columns import column, is_missing, is_text
from pltree.sources.base import Source
from pltree.sources.parts import NewPath, Part

# Up to this many rows, places go by the rows' contents, so that their order changes no fold.
_RANKED_ROWS = 2**21


class Remembered(Source):
    """Keeps the parts that a dataset is read from."""

    def __init__(self, source: Source) -> None:
        self.schema, self._source = source.schema, source
        self.kept: list[Part] = []

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._source.batches(columns)

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        self.kept = self._source.parts(columns, part_rows=part_rows, memory=memory, scratch=scratch)
        return list(self.kept)


@dataclass
class _Chosen(Source):
    """The rows of some parts that a dataset holds, or a choice of them."""

    schema: pl.Schema
    kept: list[Part]
    usable: pl.Expr
    choice: Choice | None

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        first = 0
        for part in self.kept:
            rows = part.read(lambda rows: rows.filter(self.usable).select(cs.by_name(columns)))
            numbers = pl.int_range(first, first := first + rows.height, dtype=pl.UInt64, eager=True)
            yield rows if self.choice is None else rows.filter(self.choice(numbers))


class Folds:
    """Deals the `n_rows` of a dataset into `count` folds. There are no more folds than rows."""

    def __init__(self, source: Remembered, roles: Roles, n_rows: int, count: int, seed: int) -> None:
        self._source = source
        self._usable = ~is_missing(column(roles.target), roles.target_dtype)
        if roles.weight is not None:
            self._usable &= column(roles.weight) > 0
        self.count = min(count, n_rows) if n_rows > 1 else 0
        ranks = _ranks(source.kept, self._usable, roles, seed) if n_rows <= _RANKED_ROWS else None
        self._is_in_fold = partial(_is_in_fold, ranks, self.count, seed)

    def training(self, fold: int) -> Choice:
        return partial(self._is_in_fold, fold, False)

    def held_out(self, fold: int) -> Source:
        return self.rows(partial(self._is_in_fold, fold, True))

    def rows(self, choice: Choice | None = None) -> Source:
        return _Chosen(self._source.schema, self._source.kept, self._usable, choice)


def _is_in_fold(
    ranks: pl.Series | None, count: int, seed: int, fold: int, wanted: bool, rows: pl.Series
) -> pl.Series:
    places = pl.DataFrame({"place": rows if ranks is None else ranks[rows]})
    return places.select((_fold_of(pl.col("place"), count, seed) == fold) == wanted).to_series()


def _fold_of(place: pl.Expr, folds: int, seed: int) -> pl.Expr:
    """Each run of `folds` places goes once round the folds, from a random one: even sizes, and no period."""
    return (place + (place // folds).hash(seed) % folds) % folds


def _ranks(parts: list[Part], usable: pl.Expr, roles: Roles, seed: int) -> pl.Series:
    """Each usable row's place in a shuffle that does not depend on the order in which the rows came."""
    # A Categorical's codes differ from process to process, so its labels are hashed.
    dtypes = {feature.name: feature.dtype for feature in roles.features} | {roles.target: roles.target_dtype}
    contents = pl.struct(
        column(name).cast(pl.String) if is_text(dtypes[name]) else column(name) for name in sorted(dtypes)
    ).hash(seed)
    keys = {"contents": contents} | ({} if roles.weight is None else {"weight": column(roles.weight)})
    table = pl.concat(part.read(lambda rows: rows.filter(usable).select(**keys)) for part in parts)
    return table.select(pl.arg_sort_by(table.columns).arg_sort().cast(pl.UInt64)).to_series()
