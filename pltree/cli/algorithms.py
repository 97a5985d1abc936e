"""The learners as `--algorithm` names, and their options as flags. Both follow from the public classes."""

import ast
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import Field, fields
from typing import Any

from pltree.cli.inputs import flag_of
from pltree.errors import OptionError
from pltree.learners.base import Learner
from pltree.learners.boosting.learner import GradientBoosting, GradientBoostingRegressor
from pltree.learners.c45.learner import C45
from pltree.learners.c50.learner import C50
from pltree.learners.cart.learner import CART, CARTRegressor
from pltree.learners.chaid.learner import CHAID
from pltree.learners.forest.learner import RandomForest, RandomForestRegressor
from pltree.learners.id3 import CLS, ID3
from pltree.learners.incremental.learner import ID4, ID5R
from pltree.model.info import OF_NUMBERS

AUTO = "auto"
CART_FOR = {"classification": "cart", "regression": "cart-regressor"}

_SIZES = ("max_depth", "max_leaf_nodes")  # Any other option, with no algorithm named, asks for plain CART.
_OPTIONS_OF_AUTO = (*_SIZES, "min_samples_leaf", "monotonic", "class_weight")
_MEANINGS = {
    "max_depth": "the most splits on a path",
    "criterion": "gini or entropy for cart; squared_error or poisson for cart-regressor; "
    "gain or gain_ratio for the ID3 family",
    "min_samples_split": "the fewest rows in a node that is split",
    "min_samples_leaf": "the fewest rows in a leaf",
    "min_impurity_decrease": "the least decrease in impurity that earns a split",
    "max_leaf_nodes": "grow best first, to this many leaves",
    "ccp_alpha": "prune by cost-complexity at this price for a leaf",
    "class_weight": """balanced, or a weight for each class, as '{"yes": 5, "no": 1}'""",
    "max_bins": "cut between this many bins only, which is faster but not exact",
    "category_penalty": "charge a split for its number of categories; 1 is about what chance earns",
    "monotonic": "features with which the answer never falls or never rises, as income=-1,age=1",
    "min_gain": "the least score that earns a split",
    "confidence": "the lower, the more is pruned",
    "prune": "prune by estimated error",
    "subtree_raising": "let pruning replace a node by its largest branch",
    "trials": "boost this many models, of which 10 is usual",
    "rules": "give a set of rules in place of a tree",
    "winnow": "first drop the features that do not help",
    "costs": """of mistakes by (predicted, actual), as '{("no", "yes"): 5}'""",
    "n_estimators": "the trees of a forest, or the rounds of boosting",
    "max_features": "drawn at each node: sqrt, log2, none for all, a number or a fraction",
    "max_samples": "the rows that a tree chooses its splits from: a number or a fraction. None is all",
    "bootstrap": "draw each tree's rows with replacement",
    "learning_rate": "the share of its best step that each boosted tree takes",
    "l2": "draws a boosted tree's steps towards 0",
    "early_stopping": "stop after this many rounds with no gain on a held-out tenth",
    "loss": "squared_error, poisson or quantile",
    "quantile": "with --loss quantile: the share of the rows that are to lie below the prediction",
    "alpha_merge": "merge categories that differ at a p-value above this",
    "alpha_split": "split only at an adjusted p-value of at most this",
}


def algorithms() -> dict[str, type[Learner[Any]]]:
    """The learners by their names on the command line, where CARTRegressor is cart-regressor."""
    kinds: list[type[Learner[Any]]] = [C45, C50, CART, CHAID, CLS, ID3, ID4, ID5R, CARTRegressor]
    kinds += [GradientBoosting, GradientBoostingRegressor, RandomForest, RandomForestRegressor]
    return {re.sub("(?<=.)(?=[A-Z][a-z])", "-", each.__name__).lower(): each for each in kinds}


def add_learner(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("learner")
    group.add_argument(
        "--algorithm",
        "-a",
        type=str.lower,
        choices=[AUTO, *algorithms()],
        help="default: auto, which chooses the task, size and shrinkage; or CART, given a flag of its own",
    )
    for option, owners in _options().items():
        names_by_default: dict[object, list[str]] = {}
        for name, field in owners.items():
            names_by_default.setdefault(field.default, []).append(name)
        defaults = "; ".join(f"{', '.join(names)}: {value}" for value, names in names_by_default.items())
        is_switch = all(isinstance(field.default, bool) for field in owners.values())
        kind: dict[str, Any] = (
            {"action": BooleanOptionalAction} if is_switch else {"type": _value, "metavar": "X"}
        )
        if option == "monotonic":
            kind = {"type": _directions, "metavar": "NAME=1", "action": "append"}
        help = f"{_MEANINGS.get(option, '')} ({defaults})".lstrip()
        group.add_argument(flag_of(option), default=SUPPRESS, help=help, **kind)


def implied_by_flags(arguments: Namespace) -> list[str]:
    """The algorithms that the flags allow where none is named: auto, or else one or both kinds of CART."""
    given = [option for option in _options() if option in arguments and option not in _SIZES]
    if arguments.validation is not None:  # Plain CART has no use for such rows.
        return [AUTO]
    if not given and arguments.cv is None and arguments.start is None:
        return [AUTO]
    losses = [each for each in (getattr(arguments, "criterion", None), arguments.cv_metric) if each]
    if any(loss in OF_NUMBERS for loss in losses):
        return [CART_FOR["regression"]]
    return [CART_FOR["classification"]] if losses or "class_weight" in given else list(CART_FOR.values())


def learner_options(arguments: Namespace) -> dict[str, Any]:
    """The learner's options that were given as flags. One that the algorithm lacks is an error."""
    given = {}
    for option, owners in _options().items():
        if option in arguments:
            is_for_auto = arguments.algorithm == AUTO and option in _OPTIONS_OF_AUTO
            if arguments.algorithm not in owners and not is_for_auto:
                raise OptionError(
                    f"{flag_of(option)} is not an option of {arguments.algorithm}. "
                    f"It goes with --algorithm {' or '.join(owners)}."
                )
            given[option] = getattr(arguments, option)
    if "monotonic" in given:
        given["monotonic"] = {name: way for each in given["monotonic"] for name, way in each.items()}
    return given


def is_boosting(algorithm: str) -> bool:
    return algorithm != AUTO and issubclass(
        algorithms()[algorithm], GradientBoosting | GradientBoostingRegressor
    )


def check_adds_rounds(algorithm: str, learner_of_start: str) -> None:
    """Only boosting goes on from a boosted model, so name the algorithm that does."""
    for name, kind in algorithms().items():
        if kind.__name__ == learner_of_start and is_boosting(name) and not is_boosting(algorithm):
            raise OptionError(f"--start names a boosted model. To add rounds to it, pass --algorithm {name}.")


def takes_seed(algorithm: str) -> bool:
    return algorithm != AUTO and any(field.name == "seed" for field in fields(algorithms()[algorithm]))


def _options() -> dict[str, dict[str, Field[Any]]]:
    """Each option's field in each algorithm that has it."""
    options: dict[str, dict[str, Field[Any]]] = {}
    for name, learner in algorithms().items():
        for field in fields(learner):
            if field.init and field.name != "seed":  # `fit.py` adds --seed, which validation uses too.
                options.setdefault(field.name, {})[name] = field
    return options


def _directions(text: str) -> dict[Any, object]:
    """Pairs of NAME=1 or NAME=-1, or for names that hold commas, a dict as Python writes it."""
    if isinstance(written := _value(text), dict):
        return written
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    if not all(name for name, _, _ in pairs):
        raise ArgumentTypeError(f"must be like income=-1 or income=-1,age=1, not {text!r}")
    return {name: _value(way) for name, _, way in pairs}


def _value(text: str) -> object:
    """A number, None or dict as Python writes it, or else the text. The learner checks it."""
    try:
        return None if text == "none" else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
