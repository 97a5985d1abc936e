"""CHAID's ordinal codes: exact deciles for an ordered feature, and the declared order for an Enum.

The weight of each code shows which codes hold a decile, and only the raw values inside those are counted.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encoding import Codes, Encoding, code_name, raw_name
from pltree.runtime.keys import unsigned_dtype

BINS = 10

_weight = pl.col("weight")
Weights = dict[int, pl.DataFrame]  # By feature: code, perhaps value, and weight.


def decile(weight: pl.Expr) -> pl.Expr:
    """The bins of distinct values in order: how many whole tenths of the weight lie below each.

    If that would leave one bin, because the last value has nearly all the weight, it gets a bin of its own.
    """
    below = weight.cum_sum().shift(fill_value=0.0) / weight.sum()
    tenths = (below * (BINS + 1e-11)).floor().clip(None, BINS - 1)  # Sums of weights are rounded.
    place = pl.int_range(weight.len())
    bins = tenths + ((tenths.max() == 0) & (place == weight.len() - 1))
    return pl.when(weight.len() > BINS).then(bins).otherwise(place).cast(pl.UInt32)


def with_ordinal_codes(dataset: Dataset) -> Dataset:
    """Every feature is then split by category."""
    features = list(dataset.encoding.features)
    lookups, raw_edges = {}, {}
    for index, edges in _edges(dataset).items():
        codes = features[index]
        if codes.kind == "quantile":
            raw_edges[index] = edges
        else:
            lookups[index] = _bins_of(pl.concat([codes.values.clear(1), codes.values]), edges)
        features[index] = replace(codes, values=edges, kind="category")
    for index, codes in enumerate(features):
        if isinstance(dtype := codes.feature.dtype, pl.Enum):
            place = pl.concat([codes.values.clear(1), codes.values]).cast(dtype).to_physical()
            lookups[index] = (place.cast(unsigned_dtype(len(dtype.categories))) + 1).fill_null(0)
            features[index] = replace(codes, values=dtype.categories)
    encoding = replace(dataset.encoding, features=tuple(features))
    return replace(
        dataset, shards=dataset.shards.map(partial(_recode, lookups, raw_edges, encoding)), encoding=encoding
    )


def _edges(dataset: Dataset) -> dict[int, pl.Series]:
    """The upper edges of each ordered feature's bins."""
    features, shards = dataset.encoding.features, dataset.shards
    ordered = [index for index, codes in enumerate(features) if not codes.feature.nominal]
    by_code = _add_up(shards.collect(partial(_weigh_codes, ordered)))
    wanted = {i: _ends_of_bins(by_code[i])["code"] for i in ordered if features[i].kind == "quantile"}
    by_value = _add_up(shards.collect(partial(_weigh_values, wanted))) if wanted else {}
    return {index: _edges_of(features[index], by_code[index], by_value.get(index)) for index in ordered}


def _ends_of_bins(weights: pl.DataFrame) -> pl.DataFrame:
    return weights.filter(decile(_weight).is_last_distinct())


def _edges_of(codes: Codes, by_code: pl.DataFrame, by_value: pl.DataFrame | None) -> pl.Series:
    if by_value is None:
        weights = by_code.with_columns(value=codes.values[by_code["code"] - 1])
    else:
        others = by_code.join(by_value, on="code", how="anti")
        weights = pl.concat([by_value, others], how="diagonal").sort("code", "value")
    return _ends_of_bins(weights)["value"].drop_nulls()


def _add_up(shards: Iterable[Weights]) -> Weights:
    totals: Weights = {}
    for shard in shards:
        for index, weights in shard.items():
            totals[index] = _summed(pl.concat([totals[index], weights])) if index in totals else weights
    return {index: total.sort(pl.exclude("weight")) for index, total in totals.items()}


def _summed(weights: pl.DataFrame) -> pl.DataFrame:
    return weights.group_by(pl.exclude("weight")).agg(_weight.sum())


def _weigh_codes(features: list[int], shard: Shard) -> Weights:
    return {index: _summed(_known(shard, code=code_name(index))) for index in features}


def _weigh_values(wanted: Mapping[int, pl.Series], shard: Shard) -> Weights:
    weights = {}
    for index, codes in wanted.items():
        known = _known(shard, code=code_name(index), value=raw_name(index))
        weights[index] = _summed(known.filter(pl.col("code").is_in(codes.implode())))
    return weights


def _known(shard: Shard, **names: str) -> pl.DataFrame:
    """The weight and the columns named, of the rows whose `code` is not that of missing values."""
    columns = shard.store.read([*names.values(), "w"])
    rows = pl.DataFrame({alias: columns[name] for alias, name in names.items()})
    return rows.with_columns(weight=columns.get("w", 1.0)).filter(pl.col("code") > 0)


def _bins_of(values: pl.Series, edges: pl.Series) -> pl.Series:
    place = values.bin_intervals(edges.head(-1), labels=False, right_closed=True)
    return (place.cast(pl.UInt8) + 1).fill_null(0)


def _recode(
    lookups: Mapping[int, pl.Series], raw_edges: Mapping[int, pl.Series], encoding: Encoding, shard: Shard
) -> Shard:
    codes = {code_name(i): lookup[shard.codes(i)] for i, lookup in lookups.items()}
    for index, edges in raw_edges.items():
        codes[code_name(index)] = _bins_of(shard.store[raw_name(index)], edges).set(
            shard.codes(index) == 0, 0
        )
    store = shard.store.without(map(raw_name, raw_edges)).with_columns(codes)
    return replace(shard, store=store, encoding=encoding)
