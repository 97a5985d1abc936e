"""Opening the rows of `validation=`, so that they are read as the training rows are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from pltree.dataset.columns import check_columns
from pltree.dataset.conversions import as_fitted
from pltree.dataset.derived import with_expressions
from pltree.dataset.feature import Feature
from pltree.dataset.fold_assignment import FoldAssignment
from pltree.dataset.load import lasting_parts
from pltree.dataset.roles import Roles, dtype_of
from pltree.errors import OptionError, SchemaError
from pltree.io.in_parts import InParts
from pltree.io.opening import Data, Source, open_source, paths_in, reading
from pltree.measures import IntoExpr
from pltree.runtime.budget import Budget
from pltree.runtime.store import Scratch


def open_both(
    data: Data, validation: Data | None, assignment: FoldAssignment, options: Mapping[str, Any]
) -> tuple[Source, Source | None]:
    """Open the training rows and any validation rows. `storage_options` go to whichever are paths."""
    if validation is not None and assignment.has_key:
        raise OptionError("With validation=, no rows are held out, so leave out groups= and time=.")

    def opened(rows: Data, other: Data | None) -> Source:
        storage = options["storage_options"] if paths_in(rows) or not paths_in(other) else None
        return open_source(rows, storage_options=storage, temp_dir=options["temp_dir"])

    return opened(data, validation), None if validation is None else opened(validation, data)


def as_validation(
    source: Source, target: IntoExpr, weight: IntoExpr | None, budget: Budget, scratch: Scratch, roles: Roles
) -> Source:
    """The source with the columns of `roles` under their names and in their types.

    Its own batches may be whole row groups, so under a limit that the user gave it is read in parts.
    """
    own_target = Feature(roles.target, roles.target_dtype, nominal=False)
    try:
        source = with_expressions(source, target, weight, weight_as=roles.weight).source
        source = as_fitted(source, roles.features, own_target)
        check_columns(roles.features, source.schema)
        check_columns([own_target], source.schema, "target")
        if roles.weight is not None:
            dtype_of(source.schema, roles.weight, "weight")
    except SchemaError as error:
        raise SchemaError(f"The rows of validation= cannot be used. {error}") from None
    if not budget.is_given:
        return source
    columns = replace(roles, key=None, carried=()).columns
    with reading():
        parts = lasting_parts(source, columns, budget, scratch)
    return InParts(pl.Schema({name: source.schema[name] for name in columns}), parts)
