"""`ModelInfo` as the JSON that is kept with the node table."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from types import UnionType
from typing import Any, get_args, get_type_hints

import polars as pl

from pltree.dataset.feature import Feature, label_dtype
from pltree.errors import is_number
from pltree.model.info import Impurity, ModelInfo, Traits, Unmatched, Validation

FORMAT_VERSION = 2

_FLAGS = [name for name, kind in get_type_hints(ModelInfo).items() if kind is bool]

_VALIDATION = get_type_hints(Validation)
_PLAIN_TYPES = {
    dtype.__name__: dtype()
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128),
        *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128),
        *(pl.Float16, pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Date, pl.Time, pl.Null),
    )
}


def write_info(info: ModelInfo, **of_kind: object) -> str:
    """The info as JSON. `of_kind` has the fields from `Model.stored`, whose `kind` is by default a tree."""
    features = [
        {"name": each.name, "dtype": _write_dtype(each.dtype), "nominal": each.nominal}
        | ({"takes_booleans": True} if each.takes_booleans else {})
        for each in info.features
    ]
    return json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "kind": "tree",
            "learner": info.learner,
            "options": {name: _write_option(value) for name, value in info.options.items()},
            "target": info.target,
            "target_dtype": _write_dtype(info.target_dtype),
            "classes": None if info.classes is None else _write_classes(info.classes),
            "features": features,
            "impurity": info.impurity,
            "unmatched": info.unmatched,
            "traits": asdict(info.traits),
            "class_factors": info.class_factors,
            "strength": info.strength,
            "validation": None if info.validation is None else asdict(info.validation),
            "costs": info.costs,
            "weight": info.weight,
            "by": info.by,
            **{name: getattr(info, name) for name in _FLAGS},
            **of_kind,
        },
        default=str,
    )


def read_info(fields: dict[str, Any]) -> ModelInfo:
    """The inverse of `write_info`, after `json.loads`. Raises ValueError, among others, for bad fields."""
    factors, validation = fields["class_factors"], fields["validation"]
    target_dtype = _read_dtype(fields["target_dtype"])
    if fields["impurity"] not in get_args(Impurity) or fields["unmatched"] not in get_args(Unmatched):
        raise ValueError("its impurity or its rule for unmatched values is unknown")
    return ModelInfo(
        target=_field(fields, "target", str),
        target_dtype=target_dtype,
        classes=None if fields["classes"] is None else _read_classes(fields, label_dtype(target_dtype)),
        features=tuple(
            Feature(
                _field(feature, "name", str),
                _read_dtype(feature["dtype"]),
                _field(feature, "nominal", bool),
                feature.get("takes_booleans") is True,
            )
            for feature in _field(fields, "features", list)
        ),
        learner=_field(fields, "learner", str),
        options={name: _read_option(value) for name, value in _field(fields, "options", dict).items()},
        impurity=fields["impurity"],
        unmatched=fields["unmatched"],
        traits=_read_traits(_field(fields, "traits", dict)),
        class_factors=None if factors is None else tuple(map(float, _field(fields, "class_factors", list))),
        strength=_field(fields, "strength", float),
        validation=None
        if validation is None
        else Validation(**{name: _field(validation, name, kind) for name, kind in _VALIDATION.items()}),
        costs=None if fields["costs"] is None else tuple(tuple(map(float, own)) for own in fields["costs"]),
        weight=_field(fields, "weight", str | None),
        by=tuple(_field(fields, "by", list)),
        **{name: _field(fields, name, bool) for name in _FLAGS},
    )


def _read_traits(fields: dict[str, Any]) -> Traits:
    weights, directions = fields["class_weight"], _field(fields, "monotonic", dict | None)
    if weights not in (None, "balanced") and not all(
        map(is_number, _field(fields, "class_weight", dict).values())
    ):
        raise ValueError("a class's weight is no number")
    if not all(way in (-1, 0, 1) for way in (directions or {}).values()):
        raise ValueError("a monotonic feature has no direction")
    flags = {
        name: _field(fields, name, bool) for name, kind in get_type_hints(Traits).items() if kind is bool
    }
    penalty = _field(fields, "category_penalty", int | float | None)
    return Traits(**flags, class_weight=weights, category_penalty=penalty, monotonic=directions)


def _field(fields: dict[str, Any], name: str, kind: type | UnionType) -> Any:
    value = fields[name]
    if not isinstance(value, kind):
        raise ValueError(f"its {name!r} is not of type {getattr(kind, '__name__', kind)}")
    if isinstance(value, str):
        value.encode()  # JSON can spell half of a surrogate pair, which is not text.
    return value


def _write_option(value: object) -> object:
    """A mapping becomes pairs, since the keys of a JSON object could only be text."""
    if isinstance(value, Mapping):
        return {"pairs": [[_write_option(key), _write_option(item)] for key, item in value.items()]}
    return value.item() if hasattr(value, "item") else value  # A NumPy scalar, as from a grid search.


def _read_option(value: object) -> object:
    return dict(value["pairs"]) if isinstance(value, dict) else value


def _write_classes(classes: pl.Series) -> list[object]:
    return (classes.cast(pl.String) if classes.dtype.is_decimal() else classes.to_physical()).to_list()


def _read_classes(fields: dict[str, Any], dtype: pl.DataType) -> pl.Series:
    written = pl.String() if dtype.is_decimal() else pl.Series(dtype=dtype).to_physical().dtype
    values = _field(fields, "classes", list)
    if not all(isinstance(value, str | int | float) for value in values):
        raise ValueError("a class is neither text nor a number")
    return pl.Series(values, dtype=written).cast(dtype)


def _write_dtype(dtype: pl.DataType) -> dict[str, object]:
    details: dict[str, object] = {}
    if isinstance(dtype, pl.Datetime):
        details = {"time_unit": dtype.time_unit, "time_zone": dtype.time_zone}
    elif isinstance(dtype, pl.Duration):
        details = {"time_unit": dtype.time_unit}
    elif isinstance(dtype, pl.Decimal):
        details = {"precision": dtype.precision, "scale": dtype.scale}
    elif isinstance(dtype, pl.Enum):
        details = {"categories": dtype.categories.to_list()}
    elif isinstance(dtype, pl.Categorical):
        pool = dtype.categories
        details = {"name": pool.name(), "namespace": pool.namespace(), "physical": str(pool.physical())}
    return {"type": dtype.base_type().__name__, **details}


def _read_dtype(fields: dict[str, Any]) -> pl.DataType:
    dtype: pl.DataType
    match fields["type"]:
        case "Datetime":
            dtype = pl.Datetime(fields["time_unit"], fields["time_zone"])
        case "Duration":
            dtype = pl.Duration(fields["time_unit"])
        case "Decimal":
            dtype = pl.Decimal(_field(fields, "precision", int), _field(fields, "scale", int))
        case "Enum":
            dtype = pl.Enum(pl.Series(_field(fields, "categories", list), dtype=pl.String))
        case "Categorical" if fields["name"]:
            physical = _PLAIN_TYPES[fields["physical"]]
            dtype = pl.Categorical(pl.Categories(fields["name"], fields["namespace"], physical))
        case "Categorical":
            dtype = pl.Categorical()
        case plain:
            dtype = _PLAIN_TYPES[plain]
    return pl.Series([None]).cast(dtype).dtype  # polars checks a type's details only when it is used.
