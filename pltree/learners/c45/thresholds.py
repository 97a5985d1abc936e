"""What C4.5's cuts need to know of the whole training set: how close is too close, and which values occur."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encoding import raw_name
from pltree.dataset.ordered.binning import sorted_samples
from pltree.dataset.ordinals import midpoint, to_floats, to_ordinals
from pltree.runtime.kernels import joined, repeated
from pltree.runtime.threads import in_threads

_WIDEST_GAP = 1e-5
_GAP_OF_RANGE = 1e-3
_GAP_IN_ROWS = 2  # The gap is at most this many times the mean distance from a row to the next.
_SAMPLE_ROWS = 2_000


def gap_for(values: pl.Expr, usual: pl.Expr, n_rows: pl.Expr | int) -> pl.Expr:
    """Find the gap by which two floats must differ to be cut apart, so that rounding errors are not cut.

    The gap is smaller for a tiny range, and where many rows lie so close that hardly any cut would be left.
    Closeness is judged by the `usual` values without their outer tenths, which may hold a far-off code.
    """
    finite, usual = (each.filter(each.is_finite()).cast(pl.Float64) for each in (values, usual))
    middle = usual.unique().quantile(0.9, "higher") - usual.unique().quantile(0.1, "lower")
    of_range = ((finite.max() - finite.min()) * _GAP_OF_RANGE).fill_null(0.0)
    return pl.min_horizontal(of_range, middle * _GAP_IN_ROWS / n_rows, _WIDEST_GAP)


def find_gaps(dataset: Dataset) -> pl.LazyFrame | None:
    """The `gap` of each float `feature` that may have two values within it, or None if there is none."""
    floats = {i: codes for i, codes in enumerate(dataset.encoding.features) if codes.feature.dtype.is_float()}
    with_raw = [feature for feature, codes in floats.items() if codes.kind == "quantile"]
    extremes = list(dataset.shards.collect(partial(_finite_extremes, with_raw))) if with_raw else []
    gaps, samples = {}, sorted_samples(dataset, list(floats), _SAMPLE_ROWS)
    for (feature, codes), sample in zip(floats.items(), samples, strict=True):
        values = joined(shard[feature] for shard in extremes) if feature in with_raw else codes.values
        gap = pl.select(gap_for(pl.lit(values), pl.lit(sample), dataset.n_rows)).item()
        values = values.cast(pl.Float64)
        if feature in with_raw or not (values.shift() + gap < values).all():
            gaps[feature] = gap
    return (
        pl.LazyFrame({"feature": pl.Series(gaps.keys(), dtype=pl.UInt32), "gap": list(gaps.values())})
        if gaps
        else None
    )


def _finite_extremes(features: list[int], shard: Shard) -> dict[int, pl.Series]:
    extremes = {}
    for feature in features:
        values = shard.store[raw_name(feature)]
        finite = values.filter(values.is_finite() & (shard.codes(feature) > 0))
        extremes[feature] = pl.Series([finite.min(), finite.max()], dtype=pl.Float64)
    return extremes


def snap_cuts(tests: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """Move each cut up to the largest training value not beyond its midpoint, which is its threshold."""
    cuts = tests.with_row_index("test").drop_nulls("value").partition_by("feature")
    if not cuts:
        return tests
    features = dataset.encoding.features
    middles = {own["feature"][0]: _midpoints(own, features[own["feature"][0]].feature.dtype) for own in cuts}
    largest = dataset.shards.reduce(partial(_largest_up_to, middles, dataset.budget.threads), _largest)
    snapped = tests["value"].clone().scatter(joined(own["test"] for own in cuts), largest)
    return tests.with_columns(value=snapped, next_value=snapped)


def _midpoints(cuts: pl.DataFrame, dtype: pl.DataType) -> pl.Series:
    below, above = pl.col("value"), pl.col("next_value")
    if not dtype.is_float():
        return cuts.select(below // 2 + above // 2 + (below % 2) * (above % 2)).to_series()
    return to_ordinals(
        cuts.select(midpoint(to_floats(below), to_floats(above))).to_series(), cuts["value"].dtype
    )


def _largest_up_to(limits: Mapping[int, pl.Series], threads: int, shard: Shard) -> pl.Series:
    """Find the shard's largest value up to each limit, or null where it has none."""

    def find(feature: int) -> pl.Series:
        if shard.encoding.features[feature].kind == "quantile":
            values = shard.values(feature)
        else:
            codes = shard.codes(feature).unique().cast(pl.UInt32)
            values = shard.encoding.value_of(repeated(feature, len(codes), pl.UInt32), codes)
        present = values.drop_nulls().sort(multithreaded=False)
        return joined([present.clear(1), present])[present.search_sorted(limits[feature], side="right")]

    return joined(in_threads(find, limits, threads))


def _largest(found: list[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(index): values for index, values in enumerate(found)}).max_horizontal()
