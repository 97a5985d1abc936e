"""CHAID's ordinal codes: exact deciles for an ordered feature, and the declared order for an Enum.

The weight of each code shows which codes hold a decile, and only the raw values inside those are counted.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.ordered.edges import Edges
from pltree.learners.value_counts import count_codes, count_values
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.store import Store

BINS = 10

_weight = pl.col("weight")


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
    for index, codes in enumerate(features):
        with_missing = pl.concat([codes.values.clear(1), codes.values])
        if isinstance(dtype := codes.feature.dtype, pl.Enum):
            place = with_missing.cast(dtype).to_physical()
            lookups[index] = (place.cast(unsigned_dtype(len(dtype.categories))) + 1).fill_null(0)
            features[index] = replace(codes, values=dtype.categories)
        elif not codes.feature.nominal:
            edges = Edges(ends := _decile_edges(dataset, index), may_be_complete=False)
            if codes.kind == "quantile":
                raw_edges[index] = edges
            else:
                lookups[index], _ = edges.encode(with_missing)
            features[index] = replace(codes, values=ends, kind="category")
    encoding = replace(dataset.encoding, features=tuple(features))
    return dataset.recode(encoding, partial(_recode, lookups, raw_edges))


def _decile_edges(dataset: Dataset, feature: int) -> pl.Series:
    """The upper edges of an ordered feature's bins."""
    codes, counts = dataset.encoding.features[feature], count_codes(dataset, feature)
    ends_bin = decile(_weight).is_last_distinct()
    if codes.kind != "quantile":
        return codes.values[counts.filter(ends_bin)["code"] - 1]
    by_value = count_values(dataset, feature, counts.filter(ends_bin)["code"])
    counts = pl.concat([by_value, counts.join(by_value, on="code", how="anti")], how="diagonal")
    return counts.sort("code", "value").filter(ends_bin)["value"].drop_nulls()


def _recode(lookups: Mapping[int, pl.Series], raw_edges: Mapping[int, Edges], shard: Shard) -> Store:
    """A feature's new codes come from its raw values if it has them, and otherwise from its old codes."""
    codes = {index: lookup[shard.codes(index)] for index, lookup in lookups.items()}
    codes |= {index: edges.encode(shard.physical(index))[0] for index, edges in raw_edges.items()}
    return shard.store_with_codes(codes)
