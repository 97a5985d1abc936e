"""The option `monotonic` of CART and its ensembles: checking it, and putting it in the engine's terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from pltree.dataset.feature import Feature
from pltree.dataset.roles import Roles
from pltree.errors import SchemaError, is_whole, refusal, unknown_column

Monotonic = Mapping[str, int]


def check_option(learner: Any) -> None:
    """Check the option, and have the learner keep a copy that does not change with the user's dict."""
    if (given := learner.monotonic) is None:
        return
    is_valid = isinstance(given, Mapping) and all(
        isinstance(name, str) and is_whole(way) and way in (-1, 0, 1) for name, way in given.items()
    )
    if not is_valid:
        raise refusal(
            "monotonic", given, "None, or a dict from features to 1 (never falls) or -1 (never rises)"
        )
    object.__setattr__(learner, "monotonic", dict(given))


def check_roles(monotonic: Monotonic | None, roles: Roles, schema: pl.Schema) -> Roles:
    """Refuse a constraint on an unknown column or a nominal feature, and return the `roles`.

    A column that is left out of the features may be named, since it meets its constraint anyway.
    """
    for name in monotonic or ():
        if name not in schema:
            raise unknown_column(name, schema, "monotonic feature")
    for feature in roles.features:
        if feature.nominal and (monotonic or {}).get(feature.name):
            raise SchemaError(
                f"monotonic names {feature.name!r}, whose categories have no order. Make it a number, or an "
                "Enum that is named in ordinal=."
            )
    return roles


def directions(monotonic: Monotonic | None, features: Sequence[Feature]) -> pl.Series | None:
    """Give each feature's direction as 1, -1 or 0, or return None if no feature is constrained."""
    ways = [int((monotonic or {}).get(feature.name, 0)) for feature in features]
    return pl.Series(ways, dtype=pl.Int8) if any(ways) else None
