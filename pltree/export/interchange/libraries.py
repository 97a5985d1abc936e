"""Each library's model as Treelite parses it, with the names, labels and quirks that Treelite leaves out."""

import copy
import json
import math
import os
import re
import tempfile
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import treelite

from pltree.errors import ModelFileError, OptionError
from pltree.io.buckets import StorageOptions
from pltree.io.files import open_file

# How a library reads a number before it compares it: as it is, rounded to 32 bits, or with tiny values as 0.
Reading = Literal["double", "float32", "tiny_as_zero"]

_ZERO_IS_MISSING = 1  # LightGBM's kind of missing value, in bits 2 and 3 of a split's `decision_type`.


@dataclass(frozen=True)
class Parsed:
    """A model of another library. Features are known by their positions."""

    model: treelite.Model
    library: str
    reading: Reading
    names: list[str] | None = None
    categories: dict[int, list[Any]] = field(default_factory=dict)  # The value that each code stands for.
    codes: dict[int, list[int]] = field(default_factory=dict)  # Codes that occur, but have no known value.
    n_categories: list[int] = field(default_factory=list)  # Of each column that the library coded itself.
    unclear_categories: str | None = None  # Why the model does not tell its `categories`, if it has any.
    classes: list[Any] | None = None  # By default, a classifier's classes are 0, 1 and so on.
    scale: float = 1.0  # What the scores are multiplied by, beyond what Treelite says.
    is_one_tree: bool = False
    is_regressor: bool = False  # Whether it is an estimator whose `predict` gives numbers.

    def header(self, name: str) -> Any:
        """One of Treelite's facts about the whole model: a text, or an array even for a single number."""
        return self.model.get_header_accessor().get_field(name)


def cannot_match(what: str) -> OptionError:
    return OptionError(f"pltree cannot import {what}, since it could not answer as the original does.")


def parse(model: Any, storage_options: StorageOptions | None) -> Parsed:
    if isinstance(model, str | os.PathLike):
        return _of_file(model, storage_options)
    if isinstance(model, treelite.Model):
        return Parsed(model, "Treelite", "float32" if model.input_type == "float32" else "double")
    readers = {"lightgbm": _of_lightgbm, "xgboost": _of_xgboost, "sklearn": _of_sklearn}
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__)
    if (package := next((name for name in packages if name in readers), None)) is None:
        raise OptionError(
            "import_model takes a model of LightGBM, XGBoost, scikit-learn or Treelite, or the path of a "
            f"file of the first two, not a {type(model).__name__}."
        )
    if hasattr(model, "fit") and not hasattr(model, "n_features_in_"):
        raise OptionError(f"This {type(model).__name__} has not been fitted.")
    try:
        parsed = readers[package](model)
    except (treelite.TreeliteError, NotImplementedError) as error:
        raise cannot_match(f"this {type(model).__name__} ({_cause(error)})") from error
    if not hasattr(model, "classes_"):
        return replace(parsed, is_regressor=hasattr(model, "fit"))
    if len(model.classes_) < 2:
        raise cannot_match("a classifier of one class")
    return replace(parsed, classes=model.classes_.tolist())


def _cause(error: Exception) -> str:
    """The first line of a library's message, without its time and place in that library's source."""
    return re.sub(r"^\[[\d:]+\] \S+ ", "", str(error).partition("\n")[0]).rstrip(".")[:200]


def _of_file(path: str | os.PathLike[str], storage_options: StorageOptions | None) -> Parsed:
    name = repr(os.fspath(path))
    try:
        with open_file(path, storage_options) as file:
            content = file.read()
    except OSError as error:
        raise ModelFileError(f"Cannot open {name}: {error.strerror or error}.") from error
    try:
        if content.startswith(b"{L"):  # Binary JSON, which is XGBoost's default.
            content = _as_json(content, name)
        text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        if text.startswith("tree\n"):
            return _of_lightgbm_text(text)
        if re.match(r'\s*\{\s*"learner"', text):
            fields = json.loads(text)
            return _of_xgboost_json(fields, "scikit_learn" in fields["learner"]["attributes"])
    except OptionError:
        raise
    except (treelite.TreeliteError, ValueError, LookupError) as error:
        raise ModelFileError(f"Cannot import {name}, which is damaged: {_cause(error)}.") from error
    raise ModelFileError(
        f"{name} is not a file from the save_model of LightGBM or XGBoost. For a pickle that you trust, "
        "open it in Python and give the model to pltree.import_model. For pltree's own file, use pltree.load."
    )


def _as_json(binary: bytes, name: str) -> bytes:
    try:
        import xgboost
    except ImportError as error:
        raise ModelFileError(
            f"{name} is in XGBoost's binary format, whose names and categories only XGBoost reads. Install "
            "xgboost, or save the model under a name that ends in .json."
        ) from error
    return bytes(xgboost.Booster(model_file=bytearray(binary)).save_raw("json"))


def _of_lightgbm(model: Any) -> Parsed:
    return _of_lightgbm_text(getattr(model, "booster_", model).model_to_string())


def _of_lightgbm_text(text: str) -> Parsed:
    def every(pattern: str) -> list[str]:
        return re.findall(f"^{pattern}$", text, re.MULTILINE)

    if not every("end of trees"):
        raise ValueError("it ends before its last tree")
    if "1" in every("is_linear=(.*)"):
        raise cannot_match("a model with linear_tree")
    kinds = {int(kind) for line in every("decision_type=(.*)") for kind in line.split()}
    if any(kind >> 2 & 3 == _ZERO_IS_MISSING and not kind & 1 for kind in kinds):
        raise cannot_match("a model with zero_as_missing")
    with tempfile.TemporaryDirectory() as folder:  # Treelite takes LightGBM's text only from a file.
        (path := Path(folder, "model.txt")).write_bytes(text.encode())
        model = treelite.frontend.load_lightgbm_model(path)
    # A number's entry is its range in brackets, and a categorical feature's is its codes.
    entries = every("feature_infos=(.*)")[0].split(" ")
    codes = {j: list(map(int, each.split(":"))) for j, each in enumerate(entries) if each[0] not in "[n"}
    parsed = Parsed(model, "LightGBM", "tiny_as_zero", every("feature_names=(.*)")[0].split(" "), codes=codes)
    if not (lists := json.loads([*every("pandas_categorical:(.*)"), "null"][0])):
        return parsed
    # The file has the categories of each such column of pandas, in order, but does not name those columns.
    declared = [int(j) for line in every(r"\[categorical_feature: ([\d,]+)\]") for j in line.split(",")]
    categories = dict(zip(sorted(declared), lists, strict=False))
    parsed = replace(parsed, n_categories=list(map(len, lists)))
    tops = [int(found[1]) for each in entries if (found := re.fullmatch(r"\[\d+:(\d+)\]", each))]
    if len(declared) == len(lists) and all(_owns(codes.get(j, [0]), categories[j], tops) for j in declared):
        return replace(parsed, categories=categories)
    return replace(parsed, unclear_categories="LightGBM has not saved which columns its categories belong to")


def _owns(codes: list[int], categories: list[Any], tops: list[int]) -> bool:
    """Whether it is safe to take these categories for those of a categorical column with these codes.

    They might belong to a column that LightGBM took for whole numbers, of which `tops` has each one's
    largest. That mistake would show as a wrong type if they are text, and is harmless if they equal their
    codes.
    """
    is_harmless = categories == list(range(len(categories))) or all(isinstance(c, str) for c in categories)
    has_rival = any(max(codes) <= top < len(categories) for top in tops)
    return max(codes) < len(categories) and (is_harmless or not has_rival)


def _of_xgboost(model: Any) -> Parsed:
    if not (is_estimator := hasattr(model, "get_booster")):
        return _of_xgboost_json(json.loads(model.save_raw("json")), is_estimator)
    if model.missing is not None and not math.isnan(model.missing):
        raise cannot_match(f"a model with missing={model.missing}")
    return _of_xgboost_json(json.loads(model.get_booster().save_raw("json")), is_estimator)


def _of_xgboost_json(fields: dict[str, Any], stops_at_best: bool) -> Parsed:
    """After early stopping, XGBoost's estimators predict by the best round, and its Booster by all rounds."""
    learner = fields["learner"]
    if (booster := learner["gradient_booster"])["name"] == "gblinear":
        raise cannot_match("a model of gblinear, which has no trees")
    trees = booster.get("gbtree", booster)["model"]
    if stops_at_best and (best := learner["attributes"].get("best_iteration")) is not None:
        del trees["iteration_indptr"][int(best) + 2 :]
        n_trees = trees["iteration_indptr"][-1]
        for by_tree in trees["trees"], trees["tree_info"], booster.get("weight_drop", []):
            del by_tree[n_trees:]
        trees["gbtree_model_param"]["num_trees"] = str(n_trees)
    encoders = trees.pop("cats", {"enc": []})["enc"]  # Treelite refuses a model that has them.
    model = treelite.frontend.from_xgboost_json(json.dumps(fields))
    parsed = Parsed(model, "XGBoost", "float32", learner.get("feature_names") or None)
    categories = {}
    for j, encoder in enumerate(encoders):
        values, offsets = encoder["values"], encoder.get("offsets")
        if offsets and not all(0 <= byte < 128 for byte in values):
            sizes = [len(each["offsets"][1:] if "offsets" in each else each["values"]) for each in encoders]
            why = "XGBoost cuts short its categories unless all are ASCII"
            return replace(parsed, n_categories=list(filter(None, sizes)), unclear_categories=why)
        if offsets:
            categories[j] = [bytes(values[a:b]).decode() for a, b in pairwise(offsets)]
        elif values:
            categories[j] = values
    return replace(parsed, categories=categories)


def _of_sklearn(model: Any) -> Parsed:
    from sklearn import ensemble, tree

    if isinstance(model, ensemble.IsolationForest) or getattr(model, "n_outputs_", 1) > 1:
        raise cannot_match(f"this {type(model).__name__}, which does not predict one target")
    names = list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    library = type(model).__name__
    if isinstance(model, ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor):
        coded, categories = _with_codes_as_categories(model)
        return Parsed(treelite.sklearn.import_model(coded), library, "double", names, categories)
    if is_one_tree := isinstance(model, tree.BaseDecisionTree):  # Treelite takes it as a forest of one.
        is_classifier = hasattr(model, "classes_")
        forest = (ensemble.RandomForestClassifier if is_classifier else ensemble.RandomForestRegressor)(1)
        library = "CART" if is_classifier else "CARTRegressor"  # So that `tree.split` has a learner to ask.
        for name in "n_features_in_", "n_outputs_", *["n_classes_"] * is_classifier:
            setattr(forest, name, getattr(model, name))
        forest.estimators_, model = [model], forest
    elif isinstance(model, ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor):
        model = copy.copy(model)
        model.n_estimators = model.n_estimators_  # There are fewer after early stopping.
    scale = 2.0 if getattr(model, "loss", None) == "exponential" else 1.0  # That score is half the log odds.
    parsed = treelite.sklearn.import_model(model)
    return Parsed(parsed, library, "float32", names, scale=scale, is_one_tree=is_one_tree)


def _with_codes_as_categories(model: Any) -> tuple[Any, dict[int, list[Any]]]:
    """A copy of a histogram model whose categories are their codes, since Treelite takes no others."""
    if model.is_categorical_ is None:
        return model, {}
    model = copy.deepcopy(model)
    encoder = model._preprocessor.named_transformers_["encoder"]
    known = [
        [each for each in own.tolist() if each is not None and each == each] for own in encoder.categories_
    ]
    encoder.categories_ = [np.arange(len(own)) for own in known]
    return model, dict(zip(np.flatnonzero(model.is_categorical_).tolist(), known, strict=True))
