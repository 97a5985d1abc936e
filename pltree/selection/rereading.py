"""Reading a dataset's rows again in the user's own columns, which is what prediction takes.

Parts give the same rows in the same order each time, even those of a plan that does not. So a `Choice` picks
the same rows here as it does in the dataset.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl
import polars.selectors as cs

from pltree.dataset.dataset import Choice
from pltree.dataset.roles import Roles
from pltree.nodes.columns import column, is_missing
from pltree.sources.base import Source
from pltree.sources.parts import NewPath, Part


@dataclass
class KeptRows(Source):
    """The parts that a dataset is read from. Its `batches` have only the rows that count in a fit."""

    schema: pl.Schema
    roles: Roles
    kept: list[Part]
    choice: Choice | None = None

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        return list(self.kept)

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        key, first = self.roles.key, 0
        for rows in self.read(rows=pl.struct(cs.by_name(columns)), **({"key": key.value} if key else {})):
            if self.choice is not None:
                numbers = pl.int_range(first, first := first + rows.height, dtype=pl.UInt64, eager=True)
                rows = rows.filter(self.choice(rows["key"] if key else numbers))
            yield rows["rows"].struct.unnest()

    def read(self, **columns: pl.Expr) -> Iterator[pl.DataFrame]:
        """These columns of all the rows that count, a part at a time."""
        counts = ~is_missing(column(self.roles.target), self.roles.target_dtype)
        if self.roles.weight is not None:
            weight = column(self.roles.weight).cast(pl.Float64)
            counts &= (weight > 0) & weight.is_not_nan()
        return (part.read(lambda rows: rows.filter(counts).select(**columns)) for part in self.kept)

    def only(self, choice: Choice) -> "KeptRows":
        return replace(self, choice=choice)
