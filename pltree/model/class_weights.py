"""`class_weight`: the factor by which it multiplies the weight of each class's rows."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import polars as pl

from pltree.errors import OptionError
from pltree.model.info import ModelInfo
from pltree.runtime.kernels import scattered

ClassWeight = Mapping[Any, float] | Literal["balanced"]


def factors_at_root(class_weight: ClassWeight, root: pl.DataFrame, labels: pl.Series) -> pl.Series:
    """Each class's factor, for a tree whose `root` has `n` rows of each `label`."""
    if isinstance(class_weight, Mapping):
        return named_factors(class_weight, labels.to_list())
    return scattered(len(labels), root["label"], root.select(balancing(pl.col("n"))).to_series(), 0.0)


def balancing(n_rows: pl.Expr) -> pl.Expr:
    """The factors of "balanced", which give all classes the same weight, from the rows of each class."""
    return n_rows.sum() / (n_rows * n_rows.len())


def named_factors(class_weight: Mapping[Any, float], labels: list[Any]) -> pl.Series:
    """The factor of each of `labels`, which is 1 where `class_weight` does not name it."""
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so a stray name is a mistake only if some class has no weight either.
    if unknown and any(label not in class_weight for label in labels):
        raise OptionError(f"class_weight names {unknown[0]!r}, but the classes are {labels[:20]}.")
    return pl.Series([float(class_weight.get(label, 1.0)) for label in labels])


def class_weight_of(info: ModelInfo) -> ClassWeight | None:
    """The `class_weight` that a model was fitted with, keyed by the classes and not by their text."""
    if not isinstance(weights := info.traits.class_weight, Mapping) or info.classes is None:
        return weights
    classes = info.classes.cast(info.target_dtype).to_list()
    by_text = {str(label): label for label in classes}
    return {
        by_text[text] if text in by_text else _parsed(text, classes[0]): weight
        for text, weight in weights.items()
    }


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
