"""Reading a dataset's rows again in the user's own columns, which is what prediction takes.

Parts give the same rows in the same order each time, even those of a plan that does not. So the dataset's
keys can say which of them are wanted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl
import polars.selectors as cs

from pltree.dataset.dataset import Choice, Dataset, Shard
from pltree.dataset.roles import Roles
from pltree.expressions import column, is_missing
from pltree.io.parts import NewPath, Part
from pltree.io.source import Source


@dataclass
class KeptRows(Source):
    """The parts that a dataset is read from. Its `batches` have only the rows that count in a fit."""

    schema: pl.Schema
    roles: Roles
    kept: list[Part]
    wanted: Callable[[], Iterator[pl.Series]] | None = None  # A mask over those rows, a shard at a time.

    def parts(self, columns: Sequence[str], *, part_rows: int, memory: int, scratch: NewPath) -> list[Part]:
        return list(self.kept)

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        masks, waiting = None if self.wanted is None else self.wanted(), pl.Series(dtype=pl.Boolean)
        counts = ~is_missing(column(self.roles.target), self.roles.target_dtype)
        if self.roles.weight is not None:
            weight = column(self.roles.weight).cast(pl.Float64)
            counts &= (weight > 0) & weight.is_not_nan()
        for part in self.kept:
            rows = part.read(lambda rows: rows.filter(counts).select(rows=pl.struct(cs.by_name(columns))))
            if masks is not None:
                while len(waiting) < rows.height:
                    waiting = pl.concat([waiting, next(masks)])
                rows, waiting = rows.filter(waiting[: rows.height]), waiting[rows.height :]
            yield rows["rows"].struct.unnest()

    def only(self, dataset: Dataset, choice: Choice) -> "KeptRows":
        """The same source, with only the rows whose keys in the `dataset` are among the `choice`."""
        return replace(self, wanted=lambda: map(choice, dataset.shards.collect(Shard.row_keys)))
