"""What C4.5's cuts need to know of the whole training set: how close is too close, and which values occur."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from pltree.dataset.encoding import Codes
from pltree.dataset.load import Training
from pltree.dataset.ordinals import to_floats, to_ordinals
from pltree.runtime.shards import Shard, code_name, raw_name

# By feature: there is no cut between floats unless they differ by more than this.
Gaps = Mapping[int, float]

_WIDEST_GAP = 1e-5
_GAP_OF_RANGE = 1e-3


def gap_for(values: pl.Expr) -> pl.Expr:
    """The gap shrinks with the range of a float feature, so that one of tiny values can still be cut."""
    finite = values.filter(values.is_finite()).cast(pl.Float64)
    return ((finite.max() - finite.min()) * _GAP_OF_RANGE).clip(None, _WIDEST_GAP).fill_null(0.0)


def find_gaps(training: Training) -> Gaps:
    """The gaps of the features that may have two values within theirs."""
    floats = {
        feature: codes
        for feature, codes in enumerate(training.encoding.columns)
        if codes.feature.dtype.is_float() and not codes.feature.nominal
    }
    raw = [feature for feature, codes in floats.items() if codes.grain == "raw"]
    extremes = list(training.rows.collect(partial(_finite_extremes, raw))) if raw else []
    gaps = {}
    for feature, codes in floats.items():
        values = pl.concat(shard[feature] for shard in extremes) if feature in raw else codes.values
        gap = pl.select(gap_for(pl.lit(values))).item()
        values = values.cast(pl.Float64)
        if feature in raw or not (values.shift() + gap < values).all():
            gaps[feature] = gap
    return gaps


def _finite_extremes(features: list[int], shard: Shard) -> dict[int, pl.Series]:
    extremes = {}
    for feature in features:
        values = shard.read([raw_name(feature)])[raw_name(feature)]
        finite = values.filter(values.is_finite())
        extremes[feature] = pl.Series([finite.min(), finite.max()], dtype=pl.Float64)
    return extremes


def snap_cuts(tests: pl.DataFrame, training: Training) -> pl.DataFrame:
    """Move each cut's `value` up to the largest training value that is not beyond its midpoint."""
    encoding = training.encoding
    feature = pl.col("feature")
    cuts = (
        tests.with_row_index("place")
        .drop_nulls("code")
        .select(
            "place",
            feature,
            below=pl.col("value").fill_null(encoding.ordinal_of(feature, pl.col("code"))),
            above=pl.col("next_value").fill_null(encoding.ordinal_of(feature, pl.col("next_code"))),
        )
    )
    snapped = tests["value"].clear(tests.height)
    if cuts.height:
        by_feature = {own["feature"][0]: own for own in cuts.partition_by("feature")}
        columns = {index: encoding.columns[index] for index in by_feature}
        middles = {index: _midpoints(own, columns[index]) for index, own in by_feature.items()}
        found = training.rows.collect(partial(_largest_up_to, middles, columns))
        largest = next(found)
        for more in found:
            largest = pl.select(pl.max_horizontal(pl.lit(largest), pl.lit(more))).to_series()
        snapped = snapped.scatter(pl.concat(own["place"] for own in by_feature.values()), largest)
    return tests.with_columns(value=snapped).drop("next_code", "next_value")


def _midpoints(cuts: pl.DataFrame, codes: Codes) -> pl.Series:
    below, above = pl.col("below"), pl.col("above")
    if not codes.feature.dtype.is_float():
        return cuts.select(below // 2 + above // 2 + (below % 2) * (above % 2)).to_series()
    low, high = to_floats(below), to_floats(above)
    middle = (low + high) / 2
    middles = cuts.select(pl.when(middle.is_finite() & (middle < high)).then(middle).otherwise(low))
    return to_ordinals(middles.to_series(), cuts["below"].dtype)


def _largest_up_to(limits: Mapping[int, pl.Series], columns: Mapping[int, Codes], shard: Shard) -> pl.Series:
    found = []
    for feature, limit in limits.items():
        if columns[feature].grain == "raw":
            values = shard.read([raw_name(feature)])[raw_name(feature)].drop_nulls()
        else:
            codes = shard.read([code_name(feature)])[code_name(feature)].unique()
            values = columns[feature].values[codes.filter(codes > 0).cast(pl.UInt32) - 1]
        present = to_ordinals(values, limit.dtype).sort()
        found.append(pl.concat([present.clear(1), present])[present.search_sorted(limit, side="right")])
    return pl.concat(found)
