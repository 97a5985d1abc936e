"""A learner's options as a model keeps them, in JSON's own types, and back again."""

from collections.abc import Mapping
from typing import Any

from pltree.errors import is_number, is_whole
from pltree.model.class_weights import class_weight_of
from pltree.model.info import ModelInfo


def to_json_types(option: Any) -> Any:
    """Convert an option to the types that it will have when it is read from a saved file."""
    if isinstance(option, Mapping):
        return {str(key): to_json_types(value) for key, value in option.items()}
    return int(option) if is_whole(option) else float(option) if is_number(option) else option


def restore_options(info: ModelInfo) -> dict[str, Any]:
    """Return a model's options, with classes in place of the text that `to_json_types` made of them."""
    options = dict(info.options)
    if info.classes is None:
        return options
    classes = info.classes.cast(info.target_dtype).to_list()
    if "class_weight" in options:
        options["class_weight"] = class_weight_of(info)
    if isinstance(named := options.get("costs"), Mapping):
        every = (
            ((one, other), float(i != j) if info.costs is None else info.costs[i][j])
            for i, one in enumerate(classes)
            for j, other in enumerate(classes)
        )
        options["costs"] = {
            pair: cost for pair, cost in every if cost != (pair[0] != pair[1]) or str(pair) in named
        }
    return options
