"""The bins of `max_bins`. They depend on the rows alone, and not on the memory limit, threads or workers.

A sample that goes by the rows' numbers shows where most values lie. All the rows are then searched for
values unlike any in the sample, since a rare flag or a far-off code can be what matters most.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encoding import Encoding
from pltree.dataset.ordered.bin_edges import bin_edges
from pltree.dataset.ordered.edges import Edges
from pltree.runtime.kernels import joined, true_positions
from pltree.runtime.random import RANGE, random_bits
from pltree.runtime.runs import batches
from pltree.runtime.threads import in_threads

SAMPLE_ROWS = 100_000

_BYTES_PER_SAMPLED_VALUE = 48
# If a sample has at most this many distinct values, all rows are searched for any value that it lacks.
# Otherwise they are searched only for values outside its range.
_FEW_VALUES = 256


def bin_features(dataset: Dataset, max_bins: int) -> Dataset:
    """Replace the raw values of every feature with bins, or with a code for each value if they are few."""
    shards, encoding, budget = dataset.shards, dataset.encoding, dataset.budget
    raw = [feature for feature, codes in enumerate(encoding.features) if codes.kind == "quantile"]
    edges: dict[int, Edges] = {}
    sizes = pl.Series(
        [min(dataset.n_rows, SAMPLE_ROWS) * _BYTES_PER_SAMPLED_VALUE] * len(raw), dtype=pl.Int64
    )
    for batch in batches(sizes, budget.list_bytes):
        edges |= zip(raw[batch], _choose_edges(dataset, raw[batch], max_bins), strict=True)

    encoded = shards.map(partial(_encode_shard, edges, budget.threads))
    inexact, features = set().union(*encoded.collect(itemgetter(1))), list(encoding.features)
    for feature, own in edges.items():
        features[feature] = replace(
            features[feature], values=own.values, kind="bin" if feature in inexact else "value"
        )
    encoding = replace(encoding, features=tuple(features))
    return replace(dataset, shards=encoded.map(partial(_with_encoding, encoding)), encoding=encoding)


def _choose_edges(dataset: Dataset, features: Sequence[int], max_bins: int) -> list[Edges]:
    share, threads = SAMPLE_ROWS / dataset.n_rows, dataset.budget.threads
    samples = sorted_samples(dataset, features, SAMPLE_ROWS)
    unseen = [sample.clear() for sample in samples]
    if share < 1:
        known = dict(zip(features, map(_known_values, samples), strict=True))
        unseen = dataset.shards.reduce(partial(_find_unseen, known, threads), _union_by_feature)
    both = zip(samples, unseen, strict=True)
    return list(in_threads(lambda each: bin_edges(*each, min(share, 1), max_bins), both, threads))


def sorted_samples(dataset: Dataset, features: Sequence[int], n_rows: int) -> list[pl.Series]:
    """Sort each feature's present values in about `n_rows` rows, which are chosen by their numbers."""
    by_shard = dataset.shards.collect(partial(_sample, features, n_rows / dataset.n_rows))
    return list(in_threads(_sorted_values, zip(*by_shard, strict=True), dataset.budget.threads))


def sampled_rows(share: float, shard: Shard) -> pl.Series:
    return true_positions(random_bits(shard.row_numbers(), "bins") <= int(min(share * RANGE, RANGE - 1)))


def _sample(features: Sequence[int], share: float, shard: Shard) -> list[pl.Series]:
    row = sampled_rows(share, shard)
    return [shard.physical(feature, row) for feature in features]


def _sorted_values(pieces: Sequence[pl.Series]) -> pl.Series:
    return joined(pieces).drop_nulls().sort(multithreaded=False)


def _known_values(sample: pl.Series) -> Edges:
    """All of the sample's values if they are few, and otherwise its least and its greatest."""
    distinct = sample.unique(maintain_order=True)
    return Edges(distinct, True) if len(distinct) <= _FEW_VALUES else Edges(distinct[[0, -1]], False)


def _find_unseen(known: Mapping[int, Edges], threads: int, shard: Shard) -> list[pl.Series]:
    def of_feature(feature: int) -> pl.Series:
        values, edges = shard.physical(feature).drop_nulls(), known[feature]
        if edges.values.is_empty():
            return values.unique()
        if not edges.may_be_complete:
            return values.filter((values < edges.values[:1]) | (values > edges.values[1:])).unique()
        codes, is_exact = edges.encode(values)
        return values.clear() if is_exact else values.filter(edges.values[codes - 1] != values).unique()

    return list(in_threads(of_feature, known, threads))


def _union_by_feature(found: list[list[pl.Series]]) -> list[pl.Series]:
    return [joined(pieces).unique() for pieces in zip(*found, strict=True)]


def _encode_shard(edges: Mapping[int, Edges], threads: int, shard: Shard) -> tuple[Shard, set[int]]:
    """Replace raw values with codes, and list the features whose codes do not tell their values exactly."""

    def encode(feature: int) -> tuple[pl.Series, bool]:
        return edges[feature].encode(shard.physical(feature))

    found = dict(zip(edges, in_threads(encode, edges, threads), strict=True))
    store = shard.store_with_codes({feature: codes for feature, (codes, _) in found.items()})
    return replace(shard, store=store), {feature for feature, (_, is_exact) in found.items() if not is_exact}


def _with_encoding(encoding: Encoding, encoded: tuple[Shard, set[int]]) -> Shard:
    return replace(encoded[0], encoding=encoding)
