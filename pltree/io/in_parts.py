"""A source that has been divided into parts once, and is read from them again while a fit goes on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.io.parts import NewPath, Part
from pltree.io.source import Source, project

# Several batches wait for threads at once, and the budget has no room for as many whole parts.
_BATCHES_IN_A_PART = 4


@dataclass
class InParts(Source):
    schema: pl.Schema
    kept: list[Part]

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        return list(self.kept)

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for rows, n_in_part in self._rows_of_parts(columns):
            yield from rows.iter_slices(-(-n_in_part // _BATCHES_IN_A_PART) or 1)

    def _rows_of_parts(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, int]]:
        """The rows that `batches` takes from each part, and how many the part has in all."""
        return ((part.read(partial(project, columns=columns)), part.rows) for part in self.kept)
