"""Reading a dataset's rows again in the user's own columns, which is what prediction takes.

Parts give the same rows in the same order each time, even those of a plan that does not. So the dataset's
keys can say which of them are wanted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
import polars.selectors as cs

from pltree.dataset.dataset import Choice, Dataset, Shard
from pltree.dataset.roles import Roles
from pltree.expressions import column, is_missing
from pltree.io.in_parts import InParts
from pltree.runtime.kernels import scattered, true_positions


@dataclass
class KeptRows(InParts):
    """The parts that a dataset is read from. Its `batches` have only the rows that count in a fit."""

    roles: Roles
    keys: Callable[[], Iterator[pl.Series]] | None = None  # Those of the rows that count, a shard at a time.
    choice: Choice | None = None  # Which of those keys `batches` takes.

    def _rows_of_parts(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, int]]:
        for rows, keys in self.with_keys(columns):
            rows = rows.filter(keys.is_not_null() if self.choice is None else self.choice(keys))
            yield rows, len(keys)

    def with_keys(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        """All the rows of each part, and their keys. The key is null where a row does not count."""
        by_shard, waiting = None if self.keys is None else self.keys(), pl.Series(dtype=pl.Int64)
        counts = ~is_missing(column(self.roles.target), self.roles.target_dtype)
        if self.roles.weight is not None:
            weight = column(self.roles.weight).cast(pl.Float64)
            counts &= (weight > 0) & weight.is_not_nan()
        wanted = pl.struct(cs.by_name(columns)).alias("rows"), counts.fill_null(False).alias("counts")
        for part in self.kept:
            rows, is_counted = part.read(lambda rows: rows.select(wanted))
            at = true_positions(is_counted)
            while len(waiting) < len(at):
                waiting = pl.concat([waiting, (at if by_shard is None else next(by_shard)).cast(pl.Int64)])
            keys, waiting = scattered(len(rows), at, waiting[: len(at)], None), waiting[len(at) :]
            yield rows.struct.unnest(), keys
            del rows  # Free this part before the next is read.

    def only(self, dataset: Dataset, choice: Choice) -> "KeptRows":
        """The same source, with only the rows whose keys in the `dataset` are among the `choice`."""
        return replace(self, keys=partial(dataset.shards.collect, Shard.row_keys), choice=choice)
