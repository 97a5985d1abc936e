"""New data as checked batches, read in one pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import polars.selectors as cs

from pltree.dataset.columns import as_trained, check_columns
from pltree.dataset.conversions import as_fitted, with_known_forms, with_labels
from pltree.dataset.derived import with_expressions
from pltree.dataset.encode import warn_about_unlabelled
from pltree.dataset.feature import Feature
from pltree.dataset.near_duplicates import KnownLabels
from pltree.dataset.unicode_forms import other_forms
from pltree.errors import DataError, OptionError, SchemaError, unknown_column
from pltree.expressions import column, is_missing, is_text
from pltree.io.opening import Source, reading
from pltree.measures import IntoExpr
from pltree.model.base import Model


@dataclass(frozen=True)
class Batch:
    """Some rows of new data: what the model reads of them, and what is to be counted of them."""

    rows: pl.DataFrame  # The user's columns, beginning with the model's `tested_features` in order.
    outcomes: pl.DataFrame  # For the same rows: `weight`, and `actual` if the target is read.

    def only(self, is_kept: pl.Series) -> "Batch":
        return self if is_kept.all() else Batch(self.rows.filter(is_kept), self.outcomes.filter(is_kept))

    def slices(self, n_rows: int) -> Iterator["Batch"]:
        return map(Batch, self.rows.iter_slices(n_rows), self.outcomes.iter_slices(n_rows))


def for_model(model: Model, source: Source, feature: str | None = None) -> Source:
    """The source with the target and the tested features, and `feature`, read as the model knows them."""
    info, names = model.info, {feature, *(each.name for each in model.tested_features)}
    features = [each for each in info.features if each.name in names]
    return as_fitted(source, features, Feature(info.target, info.target_dtype, nominal=False))


def with_target_and_weight(
    model: Model, source: Source, target: IntoExpr | None, weight: IntoExpr | None
) -> tuple[Source, str | None]:
    """The source with the model's target under its own name, and the name of any weight."""
    name = model.info.target
    if target is None and model.info.target_hides_column and name in source.schema:
        raise OptionError(
            f"The model's target is an expression that took the name of the column {name!r}. Give that "
            f"expression as target=, or target={name!r} if the column now holds its values."
        )
    found = with_expressions(source, name if target is None else target, weight, target_as=name)
    return found.source, found.weight


def in_known_forms(model: Model, source: Source) -> Source:
    """The source with its labels in the model's Unicode forms, for a change that adds labels to the model."""
    ordinal = {feature.name for feature in model.info.features if not feature.nominal}
    return with_known_forms(
        source, {n: labels for n, labels in _labels_by_column(model).items() if n not in ordinal}
    )


def batches_of(
    model: Model, source: Source, weight: str | None, *, labelled: bool, also: Sequence[str] = ()
) -> Iterator[Batch]:
    """The rows that count: as in a fit, those with a weight above zero and, if `labelled`, a target.

    The columns in `also` are read besides those that the model needs.
    """
    features, target, schema = model.tested_features, model.info.target, source.schema
    check_columns(features, schema)
    names = [*(feature.name for feature in features), *also]
    outcomes = {"weight": pl.repeat(1.0, pl.len())}
    if weight is not None:
        if weight not in schema:
            raise unknown_column(weight, schema, "weight")
        if not schema[weight].is_numeric():
            raise SchemaError(f"The weight {weight!r} has type {schema[weight]}. It must hold numbers.")
        names.append(weight)
        outcomes["weight"] = column(weight).cast(pl.Float64)
    if labelled:
        if target not in schema:
            absent = unknown_column(target, schema, "target")
            raise SchemaError(f"{absent} In Python, target= takes another column or an expression.")
        check_columns([Feature(target, model.info.target_dtype, nominal=False)], schema, "target")
        names.append(target)
        outcomes["actual"] = _actual(model, schema[target])

    unlabelled, listed, names = 0, _labels_by_column(model), list(dict.fromkeys(names))
    known = [KnownLabels(name, listed[name]) for name in names if name in listed]
    with reading():
        for rows in with_labels(source, names).batches(names or schema.names()[:1]):
            rows = rows.select(cs.by_name(names)) if names else rows
            for labels in known:
                labels.check(rows.get_column(labels.name))
            found = rows.select(**outcomes)
            is_kept = _is_weighted(found["weight"], weight)
            if labelled:
                missing = rows.select(is_missing(column(target), schema[target])).to_series()
                unlabelled += int(missing.sum())
                is_kept &= ~missing
            if is_kept.any():
                yield Batch(rows, found).only(is_kept)
    if unlabelled:
        warn_about_unlabelled(target, unlabelled)


def labelled_batches(
    model: Model, source: Source, weight: str | None, also: Sequence[str] = ()
) -> Iterator[Batch]:
    """`batches_of` the rows that have a target. It is an error if there are none."""
    batch = None
    for batch in batches_of(model, source, weight, labelled=True, also=also):
        yield batch
    if batch is None:
        raise DataError(
            f"There is nothing to evaluate: no row has a {model.info.target!r} and a weight above 0."
        )


def validation_batches(model: Model, source: Source, weight: str | None) -> Iterator[Batch]:
    """`labelled_batches` with all the model's features, from a user's `validation=`."""
    info = model.info
    for batch in labelled_batches(model, source, weight, [feature.name for feature in info.features]):
        if (
            info.classes is not None
            and (is_unknown := info.class_ids(batch.outcomes["actual"]).is_null()).any()
        ):
            raise DataError(
                f"In validation=, the target {info.target!r} has the class "
                f"{batch.rows[info.target].filter(is_unknown)[0]!r}, which no training row has. Filter such "
                "rows out, or train on some."
            )
        yield batch


def _actual(model: Model, found: pl.DataType) -> pl.Expr:
    """The target, from a column of type `found`, as floats or as the model spells its classes."""
    values, classes = column(model.info.target), model.info.classes
    if classes is None:
        return values.cast(pl.Float64)
    actual = as_trained(values, found, model.info.target_dtype).cast(classes.dtype, strict=False)
    return actual.replace(forms) if (forms := other_forms(classes)) else actual


def _is_weighted(weights: pl.Series, name: str | None) -> pl.Series:
    """Whether each weight is above 0. One that is missing, negative or infinite is an error."""
    usable = (weights.is_finite() & (weights >= 0)).fill_null(False)
    if not usable.all():
        bad = weights.filter(~usable)[0]
        raise DataError(
            f"The weight {name!r} holds {'null' if bad is None else bad}. Weights must be finite and >= 0."
        )
    return weights > 0


def _labels_by_column(model: Model) -> dict[str, pl.Series]:
    """For each text column, the target too, the labels that the model lists."""
    info = model.info
    has_labels = info.classes is not None and is_text(info.target_dtype)
    return model.listed_labels | ({info.target: info.class_list} if has_labels else {})
