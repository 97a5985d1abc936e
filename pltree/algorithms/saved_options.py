"""A learner's options as a model keeps them, in JSON's own types, and back again."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pltree.algorithms.options import is_number, is_whole
from pltree.nodes.model import TreeInfo


def plain(option: Any) -> Any:
    """An option as it will come back from a saved file."""
    if isinstance(option, Mapping):
        return {str(key): plain(value) for key, value in option.items()}
    return int(option) if is_whole(option) else float(option) if is_number(option) else option


def restored(info: TreeInfo) -> dict[str, Any]:
    """The options, with classes in place of the text that `plain` made of them."""
    options = dict(info.options)
    if info.classes is None:
        return options
    classes = info.classes.cast(info.target_dtype).to_list()
    if isinstance(weights := options.get("class_weight"), Mapping):
        by_text = {str(label): label for label in classes}
        options["class_weight"] = {
            by_text[text] if text in by_text else _parsed(text, classes[0]): weight
            for text, weight in weights.items()
        }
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


def _parsed(text: str, like: Any) -> Any:
    """A class that the rows lacked, or that was spelt in another type, in the type of the class `like`.

    >>> _parsed("1.0", 0), _parsed("1", False), _parsed("7", "yes")
    (1, True, '7')
    """
    with suppress(ValueError, ArithmeticError, TypeError):
        if hasattr(like, "fromisoformat"):
            return like.fromisoformat(text)
        if isinstance(like, int | float | Decimal):
            number = Decimal({"True": "1", "False": "0"}.get(text, text))
            if number.adjusted() < 40 and type(like)(number) == number:
                return type(like)(number)
    return text
