"""What a model says of itself: the facts that are needed in order to read its table."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from pltree.dataset.columns import labels
from pltree.dataset.feature import Feature
from pltree.dataset.unicode_forms import other_forms
from pltree.errors import OptionError, first_few
from pltree.model.likeliest import BLENDED_TIE, ROUNDING, Costs

Impurity = Literal["gini", "entropy", "squared_error", "poisson"]
OF_NUMBERS = ("squared_error", "poisson")  # The impurities of regression.

# What becomes of a value that no branch lists:
#   follow_missing  it takes the branch that takes missing values (CART)
#   stop            the row gets the prediction of the node it has reached (ID3, CLS, CHAID)
#   blend           it is sent down every non-empty branch, as missing values are (C4.5)
Unmatched = Literal["follow_missing", "stop", "blend"]


@dataclass(frozen=True)
class Validation:
    """How a tree that `pltree.fit` chose did on rows that were held out."""

    metric: str  # "brier" or "squared_error".
    loss: float
    standard_error: float
    loss_of_root: float  # The loss of a tree of one leaf, for comparison.
    n_rows: int  # How many rows were held out.


@dataclass(frozen=True)
class Traits:
    """How a learner made its trees, as far as reading or changing them later depends on that."""

    is_member: bool = False  # Whether they belong to a forest or to gradient boosting.
    is_boosted: bool = False  # Whether their answers are steps in a score, which their counts do not give.
    forgets_rows: bool = False  # Whether children lack the rows that came before their split, as in ID4.
    weights_have_mean_1: bool = False  # Whether row weights were rescaled to a mean of 1, as in C5.0.
    class_weight: Mapping[str, float] | Literal["balanced"] | None = None  # Its keys are classes as text.
    category_penalty: float | None = None  # None if the learner has no such penalty.
    monotonic: Mapping[str, int] | None = None  # Each feature's direction: 1, -1, or 0 if it is free.


@dataclass(frozen=True)
class ModelInfo:
    """What a model was fitted on, and how it answers."""

    target: str
    target_dtype: pl.DataType
    classes: pl.Series | None  # Sorted, in `label_dtype`. None for regression.
    features: tuple[Feature, ...]
    # The learner's name and options are kept for display, and to make the learner again. No answer uses them.
    learner: str
    options: Mapping[str, Any]
    impurity: Impurity
    unmatched: Unmatched
    traits: Traits = Traits()
    class_factors: tuple[float, ...] | None = None  # What `class_weight` multiplied each class's weight by.
    strength: float = 0.0  # The strength of the shrinkage that gave the answers.
    validation: Validation | None = None  # It is dropped when the tree is changed.
    is_smoothed: bool = False  # Whether the answers are C5.0's: see `Blend`.
    costs: Costs | None = None  # What each mistake costs, unless all cost 1. The labels then go by these.
    weight: str | None = None  # The column that weighted the rows that were counted, if that is known.
    by: tuple[str, ...] = ()  # The features that the first depths test, to lead to a tree for each group.
    # Whether the target was an expression that took the name of a column, which holds something else.
    target_hides_column: bool = False
    is_imported: bool = False  # Whether another library fitted it. Only its leaves' answers are then known.
    has_edited_answers: bool = False  # Whether a user set a leaf's `prediction`, which no count then gives.

    @property
    def answer_dtype(self) -> pl.DataType:
        """The type that `predict` gives."""
        return pl.Float64() if self.classes is None and self.target_dtype != pl.Float32 else self.target_dtype

    @property
    def tie(self) -> float:
        """How close the shares of two classes at a node must be to count as equal."""
        return BLENDED_TIE if self.unmatched == "blend" else ROUNDING

    @property
    def class_list(self) -> pl.Series:
        """The classes. A regression has none, and raises an error that the user can read."""
        if self.classes is None:
            raise OptionError("A regression tree has no classes or probabilities. Use predict().")
        return self.classes

    @property
    def class_names(self) -> list[str]:
        """The classes as text, which name the fields of `proba`."""
        classes = self.class_list
        names = pl.select(labels(pl.lit(classes), classes.dtype, classes.dtype)).to_series()
        # The label of a Time has no fraction of a second, which may be all that tells two classes apart.
        return (classes.dt.to_string("%T%.f") if names.n_unique() < len(names) else names).to_list()

    def class_ids(self, labels: pl.Series) -> pl.Series:
        """The position of each label among the classes, or null if it is none of them."""
        return labels.replace_strict(
            self.class_list, pl.int_range(len(self.class_list), eager=True), default=None
        )

    def class_to_explain(self, label: object) -> int | None:
        """The position of the class `label`, by default the second of two. It is None in regression."""
        if label is not None:
            return self.class_position(label, "label")
        if self.classes is not None and len(self.classes) > 2:
            raise OptionError(
                f"Say which class to explain with label=. They are {first_few(self.classes.to_list())}."
            )
        return None if self.classes is None else len(self.classes) - 1

    def class_position(self, label: object, argument: str) -> int:
        """The position of the class that a user's `label` names, as the class itself or as its text.

        `argument` is the name under which the user gave it, for the error message.
        """
        if self.classes is None:
            raise OptionError(f"{argument} names a class, and this model has none: it predicts a number.")
        classes = self.classes.to_list()
        spellings = map(str, classes), self.class_names, classes  # On a clash the last wins.
        positions: dict[object, int] = {each: k for listed in spellings for k, each in enumerate(listed)}
        positions |= {form: positions[own] for form, own in other_forms(classes).items()}
        with suppress(KeyError, TypeError):  # A list or an expression cannot even be looked up.
            return positions[label]
        raise OptionError(
            f"{argument} must be one of the classes, not {label!r}. They are {first_few(classes)}."
        )
