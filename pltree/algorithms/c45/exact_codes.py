"""A code for each value of an ordered feature, where there is room for that.

C4.5 visits every value at every level. Codes are counted in one pass for all features, by sorting integers,
where raw values take passes of their own and two hash tables.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from pltree.dataset.binning import Bins
from pltree.dataset.load import Training
from pltree.runtime.shards import Shard, code_name, raw_name
from pltree.runtime.threads import in_threads

_MOST_ON_CLUSTER = 2**18  # There the values travel with the tasks.
_VALUES_PER_CELL = 16  # Subtracting a cell from its parent's costs as much as counting this many values.


def with_exact_codes(training: Training) -> Training:
    """Features are recoded for as long as the root's cells fit the budget."""
    encoding, budget = training.encoding, training.budget

    def cells(count: int) -> int:
        return min(encoding.n_rows, count * encoding.n_classes)

    columns = list(encoding.columns)
    room = budget.cells - sum(cells(codes.count) for codes in columns)
    room = room if training.rows.is_local else min(room, _MOST_ON_CLUSTER)
    found = {}
    for feature, codes in enumerate(columns):
        if codes.grain == "raw" and room > 0:
            allowed = room + cells(codes.count)
            most = encoding.n_rows if encoding.n_rows <= allowed else allowed // encoding.n_classes
            if (values := _distinct_values(training, feature, most)) is not None:
                found[feature], room = values, allowed - cells(len(values))
                columns[feature] = replace(codes, values=values, grain="exact")
    if not found:
        return training
    rows = training.rows.map(partial(_recode, found, budget.threads))
    few_values = max(budget.few_values, _VALUES_PER_CELL * sum(codes.count for codes in columns))
    encoding, budget = replace(encoding, columns=tuple(columns)), replace(budget, few_values=few_values)
    return replace(training, rows=rows, encoding=encoding, budget=budget)


def _distinct_values(training: Training, feature: int, most: int) -> pl.Series | None:
    """In order, or None if there are too many."""
    pieces: list[pl.Series] = []
    for piece in training.rows.collect(partial(_distinct_in, raw_name(feature))):
        pieces.append(piece)
        if sum(map(len, pieces)) > 2 * most:
            pieces = [pl.concat(pieces).unique()]
            if len(pieces[0]) > most:
                return None
    values = pl.concat(pieces).unique().sort()
    return values if len(values) <= most else None


def _distinct_in(name: str, shard: Shard) -> pl.Series:
    return shard.read([name])[name].drop_nulls().unique()


def _recode(values: Mapping[int, pl.Series], threads: int, shard: Shard) -> Shard:
    def encode(feature: int) -> tuple[str, pl.Series]:
        raw = shard.read([raw_name(feature)])[raw_name(feature)]
        return code_name(feature), Bins(values[feature], may_be_complete=False).encode(raw)[0]

    spent = set(map(raw_name, values))
    kept = {name: place for name, place in shard.stored.items() if name not in spent}
    return replace(shard, stored=kept).with_columns(dict(in_threads(encode, list(values), threads)))
