"""Where a user asks for a split, as the node table has it: a threshold's exact text, or labels."""

import datetime as dt
import math
import sys
from collections.abc import Iterable
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

import polars as pl

from pltree.dataset.columns import is_compatible, labels
from pltree.dataset.feature import Feature
from pltree.errors import OptionError, is_number, is_whole, refusal
from pltree.model.bounds import TICKS_PER_SECOND

_EXACT = Context(prec=400, rounding=ROUND_FLOOR)  # This precision holds any float exactly.
_MOST_DECIMALS = 38


def is_list(at: object) -> bool:
    return isinstance(at, Iterable) and not isinstance(at, str | bytes)


def bound_of(at: Any, feature: Feature) -> str:
    """The `upper` of the left branch. A number is in the feature's physical unit, as in the node table.

    >>> bound_of(dt.date(1970, 1, 11), Feature("day", pl.Date(), nominal=False))
    '10'
    >>> bound_of(0.1, Feature("x", pl.Float32(), nominal=False))
    '0.10000000149011612'
    """
    dtype = feature.dtype
    is_finite = is_whole(at) or is_number(at) or (isinstance(at, Decimal) and at.is_finite())
    if not (is_finite and abs(at) <= sys.float_info.max):
        ticks = _ticks(at, dtype) if dtype.is_temporal() else None
        if ticks is None:
            kind = f"one value of type {dtype}" if dtype.is_temporal() else "one number"
            raise refusal("at", at, f"{kind}, since {feature.name!r} is cut at a threshold")
        return str(ticks)
    if dtype.is_float():
        nearest = pl.Series([float(at)]).cast(dtype)[0]  # A value that prints as `at` must go left.
        return repr(nearest if math.isfinite(nearest) else float(at))
    number = at if isinstance(at, Decimal) else Decimal(int(at) if is_whole(at) else repr(float(at)))
    decimals = dtype.scale if isinstance(dtype, pl.Decimal) else 0
    if Decimal(repr(float(number))) != number or number.adjusted() < -_MOST_DECIMALS // 2:
        # Read as a float, this text might be rounded up to the feature's next value.
        number = number.quantize(Decimal(1).scaleb(-decimals), context=_EXACT)
    return format(_EXACT.add(number.normalize(_EXACT), 0) or Decimal(0), "f")


def _ticks(at: object, dtype: pl.DataType) -> int | None:
    """The last value of the type that is no later than `at`. None if they cannot be compared."""
    if isinstance(at, str):
        try:
            at = dt.time.fromisoformat(at) if dtype == pl.Time else dt.datetime.fromisoformat(at)
        except ValueError:
            return None
    if isinstance(dtype, pl.Duration) and isinstance(at, dt.timedelta):
        return at // dt.timedelta(microseconds=1) * TICKS_PER_SECOND[dtype.time_unit] // 10**6
    if dtype == pl.Time and isinstance(at, dt.time):
        return int(pl.Series([at]).to_physical()[0])
    if dtype == pl.Date and isinstance(at, dt.date):
        return at.toordinal() - dt.date(1970, 1, 1).toordinal()
    if not (isinstance(dtype, pl.Datetime) and isinstance(at, dt.date)):
        return None
    moment = at if isinstance(at, dt.datetime) else dt.datetime.combine(at, dt.time())
    if moment.tzinfo is not None and dtype.time_zone is None:
        return None
    moments = pl.Series([moment], dtype=pl.Datetime("us", None if moment.tzinfo is None else "UTC"))
    if moment.tzinfo is None:  # A time with no zone is read on the column's own clock.
        moments = moments.dt.replace_time_zone(dtype.time_zone, ambiguous="earliest", non_existent="null")
    micros = moments.to_physical()[0]
    return None if micros is None else micros * TICKS_PER_SECOND[dtype.time_unit] // 10**6


def labels_of(at: Any, feature: Feature) -> tuple[list[str], bool]:
    """The sorted labels of a category or a list of them, and whether None is among them.

    Text is taken for the label itself, as the node table's `categories` has it.
    """
    given = list(at) if is_list(at) else [at]
    wanted = f"a list of values of the feature {feature.name!r}, which has type {feature.dtype}"
    try:
        values = pl.Series([each for each in given if each is not None])
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise refusal("at", at, wanted) from error
    if values.dtype != pl.String and is_compatible(values.dtype, feature.dtype):
        values = pl.select(labels(pl.lit(values), values.dtype, feature.dtype)).to_series()
    if not given or values.dtype != pl.String or values.has_nulls():
        raise refusal("at", at, wanted)
    return values.unique().sort().to_list(), len(values) < len(given)


def sides_of_enum(at: object, feature: Feature) -> tuple[list[str], list[str]]:
    """An ordinal feature's labels up to `at`, and those after it."""
    assert isinstance(feature.dtype, pl.Enum)
    declared = feature.dtype.categories.to_list()
    if not isinstance(at, str) or at not in declared[:-1]:
        raise OptionError(
            f"The feature {feature.name!r} is ordinal, so at must be the last label that goes left: "
            f"one of {declared[:-1][:20]}, not {at!r}."
        )
    return declared[: declared.index(at) + 1], declared[declared.index(at) + 1 :]
