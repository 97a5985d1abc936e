"""CHAID's ordinal codes: exact deciles for an ordered feature, and the declared order for an Enum.

The weight of each code shows which codes hold a decile, and only the raw values inside those are counted.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encoding import Codes, code_name, raw_name
from pltree.dataset.ordered.edges import Edges
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.store import Store

BINS = 10

_weight = pl.col("weight")
Weights = dict[int, pl.DataFrame]  # For each feature, a table of `code`, perhaps `value`, and `weight`.


def decile(weight: pl.Expr) -> pl.Expr:
    """Number the bins of sorted distinct values by how many whole tenths of the weight lie below each.

    If that would leave one bin, because the last value has nearly all the weight, it gets a bin of its own.
    """
    below = weight.cum_sum().shift(fill_value=0.0) / weight.sum()
    tenths = (below * (BINS + 1e-11)).floor().clip(None, BINS - 1)  # Sums of weights are rounded.
    place = pl.int_range(weight.len())
    bins = tenths + ((tenths.max() == 0) & (place == weight.len() - 1))
    return pl.when(weight.len() > BINS).then(bins).otherwise(place).cast(pl.UInt32)


def with_ordinal_codes(dataset: Dataset) -> Dataset:
    """Recode the ordered features as deciles and Enums in declared order, so that all are categories."""
    features = list(dataset.encoding.features)
    lookups, raw_edges = {}, {}
    for index, ends in _decile_edges(dataset).items():
        codes, edges = features[index], Edges(ends, may_be_complete=False)
        if codes.kind == "quantile":
            raw_edges[index] = edges
        else:
            lookups[index], _ = edges.encode(pl.concat([codes.values.clear(1), codes.values]))
        features[index] = replace(codes, values=ends, kind="category")
    for index, codes in enumerate(features):
        if isinstance(dtype := codes.feature.dtype, pl.Enum):
            place = pl.concat([codes.values.clear(1), codes.values]).cast(dtype).to_physical()
            lookups[index] = (place.cast(unsigned_dtype(len(dtype.categories))) + 1).fill_null(0)
            features[index] = replace(codes, values=dtype.categories)
    encoding = replace(dataset.encoding, features=tuple(features))
    return dataset.recode(encoding, partial(_recode, lookups, raw_edges))


def _decile_edges(dataset: Dataset) -> dict[int, pl.Series]:
    """The upper edges of each ordered feature's bins."""
    features, shards = dataset.encoding.features, dataset.shards
    ordered = [index for index, codes in enumerate(features) if not codes.feature.nominal]
    by_code = _add_up_shards(shards.collect(partial(_weigh_codes, ordered)))
    wanted = {i: _ends_of_bins(by_code[i])["code"] for i in ordered if features[i].kind == "quantile"}
    by_value = _add_up_shards(shards.collect(partial(_weigh_values, wanted))) if wanted else {}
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


def _add_up_shards(shards: Iterable[Weights]) -> Weights:
    totals: Weights = {}
    for shard in shards:
        for index, weights in shard.items():
            totals[index] = _sum_weights(pl.concat([totals[index], weights])) if index in totals else weights
    return {index: total.sort(pl.exclude("weight")) for index, total in totals.items()}


def _sum_weights(weights: pl.DataFrame) -> pl.DataFrame:
    return weights.group_by(pl.exclude("weight")).agg(_weight.sum())


def _weigh_codes(features: list[int], shard: Shard) -> Weights:
    return {index: _sum_weights(_present_rows(shard, code=code_name(index))) for index in features}


def _weigh_values(wanted: Mapping[int, pl.Series], shard: Shard) -> Weights:
    weights = {}
    for index, codes in wanted.items():
        known = _present_rows(shard, code=code_name(index), value=raw_name(index))
        weights[index] = _sum_weights(known.filter(pl.col("code").is_in(codes.implode())))
    return weights


def _present_rows(shard: Shard, **names: str) -> pl.DataFrame:
    """Read the weight and the named columns, in the rows where the feature is not missing."""
    columns = shard.store.read([*names.values(), "w"])
    rows = pl.DataFrame({alias: columns[name] for alias, name in names.items()})
    return rows.with_columns(weight=columns.get("w", 1.0)).filter(pl.col("code") > 0)


def _recode(lookups: Mapping[int, pl.Series], raw_edges: Mapping[int, Edges], shard: Shard) -> Store:
    """A feature's new codes come from its raw values if it has them, and otherwise from its old codes."""
    codes = {index: lookup[shard.codes(index)] for index, lookup in lookups.items()}
    codes |= {index: edges.encode(shard.physical(index))[0] for index, edges in raw_edges.items()}
    return shard.store_with_codes(codes)
