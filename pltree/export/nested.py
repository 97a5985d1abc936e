"""The tree in the textbook's nested form, `{feature: {value: subtree or label}}`."""

from typing import Any

from pltree.errors import LimitError
from pltree.export.regions import SplitRegions, split_regions
from pltree.model.nodes import NodeTable

MAX_DEPTH = 200  # json, pickle, deepcopy and == all recurse, several frames for each depth.


def to_dict(model: NodeTable) -> Any:
    """Nested dicts that `json.dumps` accepts. A tree of one leaf is its label alone."""
    if model.depth > MAX_DEPTH:
        raise LimitError(
            f"to_dict() nests at most {MAX_DEPTH} deep, so that Python can still write it as JSON, and "
            f"this tree has {model.depth:,}. Use rules() or nodes, which are flat, or fit with max_depth."
        )
    subtrees = [
        label if isinstance(label, str | int | float) else str(label) for label in model.nodes["prediction"]
    ]
    built: dict[int, Any] = dict(enumerate(subtrees))
    for node, split in reversed(split_regions(model).items()):
        children = (built.pop(child) for child in split.branches)
        built[node] = {split.rest.feature.name: dict(zip(_keys(split), children, strict=True))}
    return built[0]


def _keys(split: SplitRegions) -> list[str]:
    """The keys of a split's dict: the labels if each branch takes just one, or else the exact tests."""
    regions = split.branches.values()
    if all(region.only is not None and len(region.only) + region.missing == 1 for region in regions):
        values = [next(iter(region.only or ["(missing)"])) for region in regions]
        if len(set(values)) == len(values):
            return values
    return [region.text for region in regions]
