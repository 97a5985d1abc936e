"""Whether a target holds classes or amounts, where the user has not said."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

import polars as pl

from pltree.dataset.roles import RoleNames, dtype_of
from pltree.errors import OptionError, first_few, warn
from pltree.io.opening import Source, reading

Task = Literal["classification", "regression"]

_MOST_CLASSES = 20  # A target of whole numbers with more values than this is an amount.
_LEAST_ROWS_IN_A_CLASS = 2  # Values that recur less often than this on average are amounts.
_LEAST_COUNTS = 6  # With fewer values, a thin tail is more often that of rare classes than of counts.
_THIN_TAIL = 0.1  # In counts, the largest value has at most this share of the rows of the commonest.


def check_task(task: object) -> None:
    if task not in (None, "classification", "regression"):
        raise OptionError(f"task must be None, 'classification' or 'regression', not {task!r}.")


def task_of(source: Source, names: RoleNames) -> Task:
    """Choose the task from the target's type, or from its numbers, which are read only as far as needed."""
    name, dtype = names.target, dtype_of(source.schema, names.target, "target")
    if not dtype.is_numeric() or name in names.with_categories_of(source).categorical_in(source.schema):
        return "classification"
    with reading():
        return _task_of_numbers(name, dtype, source.batches([name]))


def _task_of_numbers(name: str, dtype: pl.DataType, pieces: Iterable[pl.DataFrame]) -> Task:
    counts: Counter[float] = Counter()
    for piece in pieces:
        values = piece.to_series().alias("value").drop_nulls()
        values = values.drop_nans() if dtype.is_float() else values
        if values.n_unique() > _MOST_CLASSES:
            return "regression"
        counts.update(dict(values.value_counts().rows()))
        if len(counts) > _MOST_CLASSES or any(float(value) % 1 for value in counts):
            return "regression"
    if len(counts) <= 2:
        return "classification"
    if counts.total() < _LEAST_ROWS_IN_A_CLASS * len(counts):
        return "regression"
    # Classes that are numbered from the commonest look just like counts, so either choice may be wrong.
    are_counts = _are_counts(counts)
    warn(
        f"The target {name!r} holds the whole numbers {first_few(sorted(map(int, counts)))}, which could be "
        f"classes or amounts. They are taken for {'amounts' if are_counts else 'classes'}. Say which with "
        "task='classification' or task='regression' (--task)."
    )
    return "regression" if are_counts else "classification"


def _are_counts(counts: Counter[float]) -> bool:
    """Whether the numbers' frequencies rise to one peak and fall to a thin tail."""
    least, most, peak = int(min(counts)), int(max(counts)), int(max(counts, key=counts.__getitem__))
    if len(counts) < _LEAST_COUNTS or least < 0 or most - least >= 2 * len(counts):
        return False
    sides = (
        [counts[each] for each in range(peak, most + 1)],
        [counts[each] for each in range(peak, least - 1, -1)],
    )
    # A count varies by about its square root, so a rise within three times that may be chance.
    falls = all(far - near <= 3 * math.sqrt(near + far) for side in sides for near, far in pairwise(side))
    return falls and counts[most] <= _THIN_TAIL * counts[peak]
