"""A sample of the ordered features that is spread over all the data, without reading all of it.

The sample only places the edges of codes. Poor edges cost time, and never change an exact tree.
"""

from collections.abc import Sequence
from functools import partial

import polars as pl

from pltree.dataset.reading import Reader
from pltree.io.parts import Part
from pltree.runtime.distributed import Distributed
from pltree.runtime.kernels import Columns

_ENOUGH_HEADS = 8  # With fewer parts than this, their heads cannot show whether a column drifts.
_MOST_DRIFT = 0.1  # How far a head's share of values below the overall median may stray, beyond chance.


def draw_sample(
    parts: Distributed[Part], heights: Sequence[int], names: Sequence[str], reader: Reader, rows: int
) -> Columns:
    """Draw about `rows` values of each named column.

    The first rows of each part, its *head*, are cheap to read. They are used unless the column *drifts*, that
    is, its values change along the data. Such a column is sampled from all through each part.
    """
    sample: Columns = {}
    if len(heights) >= _ENOUGH_HEADS:
        heads = list(parts.collect(partial(_read_head, reader, names, rows / sum(heights))))
        columns = {name: [head[name] for head in heads] for name in names}
        sample = {name: pl.concat(pieces) for name, pieces in columns.items() if not _drifts(pieces)}
    if drifting := [name for name in names if name not in sample]:
        spread = list(parts.collect(partial(_read_spread, reader, drifting, rows / sum(heights))))
        sample |= {name: pl.concat([piece[name] for piece in spread]) for name in drifting}
    return sample


def _read_head(reader: Reader, names: Sequence[str], share: float, part: Part) -> Columns:
    return reader.read(part, names, lambda rows: rows.head(1 + int(part.rows * share)))[0]


def _read_spread(reader: Reader, names: Sequence[str], share: float, part: Part) -> Columns:
    # Rows are picked by hash, since every nth row could coincide with a cycle in the data.
    chosen = pl.int_range(part.rows, eager=True).hash() <= int(min(share, 0.999999) * 2**64)
    return reader.read(part, names, lambda rows: rows.filter(chosen))[0]


def _drifts(heads: list[pl.Series]) -> bool:
    """Whether the heads differ by more than chance, or run in order, as they do in a sorted column."""
    known = [head for head in (head.drop_nulls() for head in heads) if len(head)]
    if len(known) < len(heads):
        return True
    values = pl.concat(known).sort()
    middle = values[len(values) // 2]
    overall = (values <= middle).sum() / len(values)
    return any(
        abs((head <= middle).sum() / len(head) - overall) > _MOST_DRIFT + 2 / len(head) ** 0.5
        or (len(head) > 1 and head.is_sorted())
        for head in known
    )
