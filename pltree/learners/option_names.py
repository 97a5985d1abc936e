"""Errors that say what to do about an option that a learner or a call does not have."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from pltree.errors import OptionError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# What scikit-learn, LightGBM and XGBoost call the same thing.
_OUR_NAMES = {
    "random_state": "seed",
    "sample_weight": "weight",
    "categorical_feature": "categorical",
    "categorical_features": "categorical",
    "num_leaves": "max_leaf_nodes",
    "min_data_in_leaf": "min_samples_leaf",
    "min_child_samples": "min_samples_leaf",
    "max_iter": "n_estimators",
    "subsample": "max_samples",
    "reg_lambda": "l2",
    "l2_regularization": "l2",
    "cv": "folds",
}


class UnknownOptionError(OptionError, TypeError):
    """An option's name is unknown. This is a TypeError too, as Python's own error for that is."""


def check_names(given: Iterable[str], known: Collection[str], owner: str, advice: Mapping[str, str]) -> None:
    """Refuse a name that is not `known`. `advice` says where to give the options that belong elsewhere."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(_OUR_NAMES.get(name, name), known, n=1, cutoff=0.75)
            remedy = advice.get(name) or (f"Did you mean {close[0]}=?" if close else "Leave it out.")
            raise UnknownOptionError(
                f"{name}= is not an option of {owner}. {remedy} The options are {', '.join(known)}."
            )


def checking_names(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function or a learner's method refuse an unknown keyword by `check_names`."""
    names = inspect.signature(call).parameters

    @wraps(call)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        advice = advice_about(arguments[0]) if "self" in names else {}
        check_names(
            [name for name in options if name not in names], keywords_of(call), f"{call.__name__}()", advice
        )
        return call(*arguments, **options)

    return checked


def advice_about(learner: Any) -> dict[str, str]:
    """Make the advice for a user who gives one of the learner's own options to a call such as `fit`."""
    name = type(learner).__name__
    return {each.name: f"Give it to the learner: pltree.{name}({each.name}=...)." for each in fields(learner)}


@cache
def keywords_of(call: Callable[..., Any]) -> dict[str, Any]:
    """Return a function's keyword-only parameters, with their defaults."""
    every = inspect.signature(call).parameters.values()
    return {each.name: each.default for each in every if each.kind == each.KEYWORD_ONLY}
