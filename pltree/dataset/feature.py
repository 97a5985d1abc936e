"""A feature as a fit saw it, and the type in which classes are kept."""

from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True)
class Feature:
    """A training column. A nominal one is split by its labels, which are its values cast to String."""

    name: str
    dtype: pl.DataType
    nominal: bool
    takes_booleans: bool = False  # Whether they stand in for 0 and 1, as they do in other libraries.
    # Whether a saved model has two Unicode forms of one label as two labels, which must then stay apart.
    has_both_forms: bool = field(default=False, compare=False, repr=False)


def is_ordered(feature: Feature) -> bool:
    """Whether the feature's branches are intervals. Those of an ordinal Enum list labels."""
    return not feature.nominal and (feature.dtype.is_numeric() or feature.dtype.is_temporal())


def is_ordered_enum(feature: Feature) -> bool:
    """Whether the feature is an Enum that is cut in its declared order."""
    return not feature.nominal and isinstance(feature.dtype, pl.Enum)


def declared_labels(dtype: pl.DataType) -> list[str]:
    """All the labels that an Enum or a Boolean can have. No other type declares any."""
    if isinstance(dtype, pl.Enum):
        return dtype.categories.to_list()
    return ["false", "true"] if dtype == pl.Boolean else []


def label_dtype(target_dtype: pl.DataType) -> pl.DataType:
    """The type in which classes are stored: the target's own, unless Arrow would not carry it faithfully."""
    if isinstance(target_dtype, pl.Categorical | pl.Enum):
        return pl.String()
    return pl.Decimal(38, 0) if target_dtype in (pl.Int128, pl.UInt128) else target_dtype
