"""From what an earlier version of pltree wrote to what this one writes.

No other module knows the old forms.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from pltree.model.answers import with_plain_answers
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable, node_schema
from pltree.model.storage.metadata import read_info
from pltree.model.storage.tree_checks import check_trees

_ABSENT_FROM_FORMAT_1 = {
    **dict.fromkeys(["class_factors", "validation", "costs", "weight"]),
    **{"kind": "tree", "strength": 0.0, "is_smoothed": False},
}
_OPTIONAL_IN_FORMAT_2 = {
    "by": [],
    "target_hides_column": False,
    "is_imported": False,
    "has_edited_answers": False,
}


def migrated_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """The metadata with all the fields that `read_info` needs."""
    fields = _ABSENT_FROM_FORMAT_1 | _OPTIONAL_IN_FORMAT_2 | fields
    return fields if "traits" in fields else fields | {"traits": _traits_of_learner(fields)}


def migrated_info(fields: dict[str, Any]) -> ModelInfo:
    """The info in `migrated_fields`.

    Format 1 has no `class_factors`, so they are taken from `class_weight` where that names the classes.
    """
    info = read_info(fields)
    if (
        info.classes is None
        or info.class_factors is not None
        or not isinstance(named := info.traits.class_weight, Mapping)
    ):
        return info
    classes = list(map(str, info.classes))
    if named.keys() - classes and classes - named.keys():  # A class may be spelt otherwise, as 1.0 for 1.
        return info
    return replace(info, class_factors=tuple(float(named.get(label, 1.0)) for label in classes))


def migrated_table(table: pl.DataFrame, version: int, info: ModelInfo) -> pl.DataFrame:
    """A node table of format 1 lacks `mean` and `proba`, since its answers are always those of its counts."""
    if version > 1:
        return table
    schema = node_schema(info)
    mean = pl.col("prediction") if info.classes is None else pl.lit(None, pl.Float64)
    for name, answer in ("mean", mean), ("proba", pl.lit(None, schema["proba"])):
        table = table.insert_column(min(table.width, schema.names().index(name)), answer.alias(name))
    check_trees(tree := NodeTable(table, info), has_answers=False)
    return with_plain_answers(tree).nodes


def _traits_of_learner(fields: dict[str, Any]) -> dict[str, Any]:
    """A file that does not state its traits has them in its learner's name and options."""
    learner, options = fields["learner"], fields["options"]

    def option(name: str) -> Any:
        value = options.get(name)
        return {str(key): item for key, item in value["pairs"]} if isinstance(value, dict) else value

    return {
        "is_member": "n_estimators" in options,
        "is_boosted": "learning_rate" in options,
        "forgets_rows": learner == "ID4",
        "weights_have_mean_1": learner == "C50",
        **{name: option(name) for name in ("class_weight", "category_penalty", "monotonic")},
    }
