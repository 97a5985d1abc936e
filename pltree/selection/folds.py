"""Cross-validation folds as views of a source that has been cut into parts once.

Parts give the same rows in the same order each time, even those of a plan that does not, so a row can be
dealt to a fold by its place. Dealing by its contents alone would put all copies of a row in one fold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import polars as pl
import polars.selectors as cs

from pltree.dataset.roles import Roles
from pltree.nodes.columns import column, is_missing, is_text
from pltree.sources.base import Source
from pltree.sources.parts import Part, Scratch, Select

# Up to this many rows, places go by the rows' contents, so that their order changes no fold.
_RANKED_ROWS = 2**21


class Remembered(Source):
    """Keeps the parts that a fit asks for, in a scratch folder that outlasts the fit."""

    def __init__(self, source: Source, scratch: Scratch) -> None:
        self.schema, self._source, self._scratch = source.schema, source, scratch
        self.kept: list[Part] = []

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._source.batches(columns)

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: Scratch) -> list[Part]:
        self.kept = self._source.parts(columns, part_rows=part_rows, memory=memory, scratch=self._scratch)
        return list(self.kept)


@dataclass
class _View(Source):
    schema: pl.Schema
    pieces: list[Part]

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return (part.read(lambda rows: rows.select(cs.by_name(columns))) for part in self.pieces)

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: Scratch) -> list[Part]:
        return list(self.pieces)


@dataclass
class _Dealt(Part):
    """The usable rows of a part whose place passes a test."""

    part: Part
    usable: pl.Expr
    places: pl.Expr
    wanted: pl.Expr

    def __post_init__(self) -> None:
        self.rows, self.bytes_held = int(self._mask().sum()), self.part.bytes_held

    def read(self, select: Select) -> pl.DataFrame:
        return self.part.read(lambda rows: select(rows.filter(self.usable).filter(self._mask())))

    def _mask(self) -> pl.Series:
        return pl.select(place=self.places).select(self.wanted).to_series()


class Folds:
    """The rows that a fit uses, each with a place by which it is dealt to a fold."""

    def __init__(self, source: Remembered, roles: Roles, seed: int) -> None:
        self._source, self._seed = source, seed
        self._usable = ~is_missing(column(roles.target), roles.target_dtype)
        if roles.weight is not None:
            self._usable &= column(roles.weight) > 0
        sizes = [part.read(lambda rows: rows.select(self._usable.sum())).item() for part in source.kept]
        self._rows, spans = sum(sizes), pairwise(accumulate(sizes, initial=0))
        if self._rows <= _RANKED_ROWS:
            ranks = _ranks(source.kept, self._usable, roles, seed)
            self._places = [pl.lit(ranks[start:stop]) for start, stop in spans]
        else:
            self._places = [pl.int_range(start, stop, dtype=pl.UInt64) for start, stop in spans]

    def whole(self) -> Source:
        return self._view(pl.col("place").is_not_null())

    def split(self, folds: int) -> Iterator[tuple[Source, Source]]:
        """The training and the held-out rows of each fold. There are no more folds than rows."""
        folds = min(folds, self._rows)
        fold = _fold_of(pl.col("place"), folds, self._seed)
        for number in range(folds if folds > 1 else 0):
            yield self._view(fold != number), self._view(fold == number)

    def _view(self, wanted: pl.Expr) -> Source:
        placed = zip(self._source.kept, self._places, strict=True)
        dealt = (_Dealt(part, self._usable, places, wanted) for part, places in placed)
        return _View(self._source.schema, [part for part in dealt if part.rows])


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
