"""Reading a feature from new data, whose column may not have the type it had in training."""

from collections.abc import Mapping, Sequence

import polars as pl

from pltree.dataset.feature import Feature
from pltree.errors import SchemaError, unknown_column
from pltree.expressions import is_text

Dtypes = Mapping[str, pl.DataType]

# These count days from 1970. The first day is 0001-01-02, which is in the year 1 in every time zone.
_FIRST_DAY, _LAST_DAY, _MOST_DAYS = -719_161, 2_932_896, 95_000_000
_REMEDIES: dict[tuple[object, object], str] = {  # Keyed by the type found and the type fitted on.
    (pl.Datetime, pl.Datetime): "Use dt.replace_time_zone to say which clock is meant",
    (pl.Datetime, pl.Date): "Only midnights are dates, so drop the time of day with dt.date()",
}


def is_compatible(found: pl.DataType, trained: pl.DataType) -> bool:
    """Whether values of one type can be compared with those of another with no guess."""
    if isinstance(found, pl.Datetime) and isinstance(trained, pl.Datetime):
        zones = {found.time_zone, trained.time_zone}
        return None not in zones or zones <= {None, "UTC"}
    return (
        found == pl.Null
        or found.base_type() == trained.base_type()
        or (found.is_numeric() and trained.is_numeric())
        or ((is_text(found) or found == pl.Binary) and is_text(trained))
    )


def check_columns(features: Sequence[Feature], dtypes: Dtypes, role: str = "feature") -> None:
    if absent := [feature.name for feature in features if feature.name not in dtypes]:
        raise unknown_column(absent, dtypes, role)
    faults = []
    for feature in features:
        found, trained = dtypes[feature.name], feature.dtype
        if not is_compatible(found, trained):
            remedy = _REMEDIES.get((found.base_type(), trained.base_type()), "Convert it first")
            faults.append(
                f"The {role} {feature.name!r} is {_type_name(found)} here, "
                f"but the tree was fitted on {_type_name(trained)}. {remedy}."
            )
    if faults:
        raise SchemaError(" ".join(faults))


def of_other_types(features: Sequence[Feature], dtypes: Dtypes) -> list[Feature]:
    """The features whose columns cannot be used as they are, but may be once they are `conformed`."""
    found = ((feature, dtypes.get(feature.name, pl.Object())) for feature in features)
    return [
        feature
        for feature, dtype in found
        if not isinstance(dtype, pl.Object | pl.Unknown) and not is_compatible(dtype, feature.dtype)
    ]


def conformed(rows: pl.DataFrame, features: Sequence[Feature], role: str = "feature") -> pl.DataFrame:
    """Convert these features to types that stand in for the fitted ones, or else raise a SchemaError.

    Midnights are dates, and a column with only missing values is missing, whatever its type. Which type a
    column is given does not depend on its values, so a frame with no rows tells it.
    """
    if others := of_other_types(features, rows.schema):
        columns = {each.name: _conformed(rows.get_column(each.name), each) for each in others}
        rows = pl.DataFrame(rows.to_dict() | columns)
    check_columns(features, rows.schema, role)
    return rows


def _conformed(values: pl.Series, feature: Feature) -> pl.Series:
    """Convert one column, or return it as it is if it cannot be converted."""
    found, trained, naive = values.dtype, feature.dtype, pl.Datetime("ms")
    if found == pl.Date and is_compatible(naive, trained):
        return pl.select(finite_times(pl.lit(values), found).cast(naive)).to_series()
    if found == pl.Datetime and trained == pl.Date:
        times = pl.select(finite_times(pl.lit(values), found)).to_series().dt.replace_time_zone(None)
        days = times.cast(pl.Date)
        return days if (days.cast(times.dtype) == times).all() else values
    if found == pl.Boolean and feature.takes_booleans:
        return values.cast(trained)
    present = (values.drop_nans() if found.is_float() else values).count()
    return values if present else pl.Series(dtype=pl.Null).clear(len(values))


def _type_name(dtype: pl.DataType) -> str:
    return "Enum" if isinstance(dtype, pl.Enum) else str(dtype)


def finite_times(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Turn a database's `infinity` into the end of the year 9999, and `-infinity` into the year 1.

    They are stored as the extreme integers, which polars panics at when it writes them as text.
    """
    units_in_a_day = {"ms": 86_400_000, "us": 86_400_000_000}.get(getattr(dtype, "time_unit", ""))
    if not (dtype == pl.Date or (dtype == pl.Datetime and units_in_a_day)):
        return values
    number, day = values.to_physical(), units_in_a_day or 1
    finite = pl.when(number > _MOST_DAYS * day).then(_LAST_DAY * day)
    return finite.when(number < -_MOST_DAYS * day).then(_FIRST_DAY * day).otherwise(number).cast(dtype)


def as_trained(values: pl.Expr, found: pl.DataType, trained: pl.DataType) -> pl.Expr:
    """Cast values to their training type, or to String for text. One that the type cannot hold is null."""
    if is_text(trained):
        return values.cast(pl.String)
    values = finite_times(values, found)
    converted = values.cast(trained, strict=False)
    if found in (trained, pl.Null):
        return converted
    return pl.when(converted.cast(found, strict=False) == values).then(converted)


def labels(values: pl.Expr, found: pl.DataType, trained: pl.DataType) -> pl.Expr:
    """A nominal feature's values as the labels that `categories` holds."""
    converted = as_trained(values, found, trained)
    return converted.dt.to_string("iso") if isinstance(trained, pl.Duration) else converted.cast(pl.String)
