"""Partial dependence (Friedman, 2001): the mean answer when one feature has the same value in every row."""

import math
from collections.abc import Iterable
from typing import Any

import polars as pl

from pltree.dataset.columns import conformed
from pltree.dataset.conversions import as_fitted
from pltree.dataset.derived import with_expressions
from pltree.dataset.feature import Feature, is_ordered, is_ordered_enum
from pltree.dataset.ordinals import from_ordinals, ordinal_dtype, to_ordinals
from pltree.errors import DataError, OptionError, first_few, refusal
from pltree.expressions import column
from pltree.io.source import Source
from pltree.measures import IntoExpr
from pltree.model.base import Model
from pltree.model.batches import batches_of
from pltree.model.bounds import values_of_labels

MOST_CUTS = 50  # Each value costs one prediction of all the rows.


def partial_dependence(
    model: Model,
    source: Source,
    name: str,
    label: object,
    given: Iterable[Any] | None,
    weight: IntoExpr | None,
) -> pl.DataFrame:
    features = {feature.name: feature for feature in model.info.features}
    if not isinstance(name, str) or name not in features:
        raise OptionError(f"The model has no feature {name!r}. Its features are {first_few(list(features))}.")
    class_id = model.info.class_to_explain(label)
    answer = model.predict().cast(pl.Float64) if class_id is None else model.predict_share(class_id)
    values = _default_values(model, features[name]) if given is None else _checked(given, features[name])
    found = with_expressions(source, model.info.target, weight)

    sums, total = [0.0] * len(values), 0.0
    for batch in batches_of(
        model, as_fitted(found.source, model.tested_features), found.weight, labelled=False
    ):
        weights = batch.outcomes["weight"]
        total += float(weights.sum())
        for place in range(len(values)):
            rows = batch.rows.with_columns(values.new_from_index(place, len(weights)).alias(name))
            sums[place] += float((rows.lazy().select(answer).collect().to_series() * weights).sum())
    if not total:
        raise DataError("There is nothing to average: the data has no row with a weight above 0.")
    return pl.DataFrame({"value": values, "answer": [each / total for each in sums]})


def _checked(given: Iterable[Any], feature: Feature) -> pl.Series:
    wanted = f"a list of values of the feature {feature.name!r}, which has type {feature.dtype}"
    try:
        listed = list(given)
        has_floats = any(isinstance(each, float) for each in listed)
        values = pl.Series(feature.name, listed, pl.Float64 if has_floats else None)
        values = conformed(values.to_frame(), [feature]).to_series()
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise refusal("values", given, wanted) from error
    if values.is_empty() or isinstance(given, str):
        raise refusal("values", given, wanted)
    return values


def _default_values(model: Model, feature: Feature) -> pl.Series:
    """The feature's labels, or the last value before each of its cuts and the first value after them all.

    The answer changes only at the cuts, so they show its shape with no pass over the data to find a grid.
    A feature that has neither gets one missing value.
    """
    dtype = feature.dtype
    if is_ordered_enum(feature):
        assert isinstance(dtype, pl.Enum)
        return dtype.categories
    if not is_ordered(feature):
        values = values_of_labels(model.categories()[feature.name], dtype)
        return values if len(values) else values.clear(1)
    dtype = pl.Float32() if dtype == pl.Float16 else dtype
    own = (coding.cuts(dtype).drop_nulls() for coding in model.routes.codings if coding.feature == feature)
    cuts = next(own, pl.Series(dtype=pl.Int64)).unique().sort()
    if not len(cuts := cuts.filter(cuts.cast(pl.Float64).is_finite())):
        return pl.Series(dtype=dtype).clear(1)
    step = math.ceil(len(cuts) / MOST_CUTS)
    places = to_ordinals(cuts.reverse().gather_every(step).reverse(), ordinal_dtype([dtype]))
    # Ordinals count doubles, of which 2**29 lie between neighbouring 32-bit floats.
    places.append(pl.Series([places[-1] + (2**29 if dtype == pl.Float32 else 1)], dtype=places.dtype))
    return places.to_frame("place").select(from_ordinals(column("place"), dtype)).to_series()
