"""How the rows of a dataset repeat, as a sample of its distinct rows shows.

Rows *repeat* if they agree in every feature. Repeats are *natural* if new rows will repeat the old ones too,
as they do in a table of a few categories. Otherwise they are *copies*, as after a join or oversampling.
"""

import math
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.measures import entropy, gini_of_weights
from pltree.runtime.kernels import cast_unchecked, or_else, positions, repeated
from pltree.runtime.random import hash64

# The most distinct rows in the sample. A wide table gets fewer, so that it has about a million values.
MOST_SAMPLED = 20_000
# In a table of counts, at least this share of the rows repeat another row, and never with the same class.
LEAST_REPEATS_OF_COUNTS = 0.1

_LEAST_SAMPLED, _VALUES_SAMPLED = 500, 1_000_000
_SPARSE = 20  # Rows seldom repeat by chance if the features allow so many times as many rows as there are.
_LEAST_FLOATS = 20  # A float feature with fewer distinct values than this is not taken for continuous.
# Repeats are by chance if their targets differ at least this share as often as those of two random rows.
_LEAST_DISAGREEMENT = 0.1
_MOST_COPIES = 10  # If the median row recurs more often than this, the repeats are natural.
_FEW_SINGLES = 0.1  # Nearly every row recurs if less than this share of the distinct rows occur once.
_MISSING = -(2**63) + 1

_n = pl.col("n")


@dataclass(frozen=True)
class Repeats:
    dataset: Dataset  # Each row's `key` is a hash of its features.
    # The distinct rows of the lowest keys, in order: `key`, their number `n` of rows, their `least` and
    # `most` target, and the value of each feature under its position.
    sample: pl.DataFrame
    n_distinct: float  # About how many distinct rows the dataset has.

    @classmethod
    def of(cls, dataset: Dataset) -> "Repeats":
        """Sample the distinct rows, by keys that depend neither on the shards nor on the columns' order."""
        dataset = dataset.with_keys(_hash_of_features)
        size = min(MOST_SAMPLED, max(_LEAST_SAMPLED, _VALUES_SAMPLED // len(dataset.encoding.features)))
        sample = dataset.shards.reduce(partial(_distinct_rows, size), partial(_merge_samples, size))
        # Keys are spread evenly, so the sample's last key tells what share of them it has.
        return cls(
            dataset, sample, sample.height * (2**64 / sample["key"][-1] if sample.height == size else 1)
        )

    @property
    def are_found(self) -> bool:
        return self.sample["n"].sum() > self.sample.height

    def are_by_chance(self, n_rows: float) -> bool:
        """Whether repeats often differ in their target, or the features allow few more rows than `n_rows`."""
        return self._often_disagree() or self._bits() <= math.log2(_SPARSE * n_rows)

    def are_the_rule(self) -> bool:
        """Whether nearly every row recurs, very often or unevenly, as the rows of a lookup table do."""
        has_few_singles, is_uneven, is_often = self.sample.select(
            few=(_n == 1).mean() < _FEW_SINGLES,
            uneven=_n.var() > _n.mean() / 3,
            often=_n.median() > _MOST_COPIES,
        ).row(0)
        return bool(is_often or (has_few_singles and is_uneven))

    def are_classes_of_a_cell(self) -> bool:
        """Whether rows repeat only with another class."""
        n_repeats, n_rows, has_twice = self.sample.select(
            repeats=(_n - 1).sum(), rows=_n.sum(), twice=(_n - 1 > pl.col("most") - pl.col("least")).any()
        ).row(0)
        return bool(n_repeats >= LEAST_REPEATS_OF_COUNTS * n_rows and not has_twice)

    def _often_disagree(self) -> bool:
        repeats, chance = self.sample.filter(_n > 1), 1.0
        if not (n_disagreeing := (repeats["least"] != repeats["most"]).sum()):
            return False
        if self.dataset.encoding.classes is not None:
            chance = pl.select(gini_of_weights(pl.lit(self.dataset.class_sizes()))).item()
        return n_disagreeing >= _LEAST_DISAGREEMENT * chance * repeats.height

    def _bits(self) -> float:
        """The sum of the features' entropies, which is the logarithm of how many rows they could make.

        A float that is new in most rows could have taken many more values than it did, and so counts twice.
        """
        many, bits = max(_LEAST_FLOATS, self.sample.height // 2), {}
        for index, codes in enumerate(self.dataset.encoding.features):
            name, is_float = str(index), codes.feature.dtype.is_float() and codes.kind != "bin"
            bits[name] = entropy(name) * (1 + (is_float & (pl.col(name).n_unique() >= many)))
        return float(self.sample.select(**bits).sum_horizontal().item())


def is_table_of_counts(dataset: Dataset) -> bool:
    """Whether the dataset has one row for each class and combination of features, weighted by its count.

    Such a row stands for many cases, so the number of rows says nothing of what chance could do.
    """
    has_classes = dataset.encoding.classes is not None
    return dataset.is_weighted and has_classes and Repeats.of(dataset).are_classes_of_a_cell()


def _hash_of_features(shard: Shard) -> pl.Series:
    """Hash each row's features. Any change here changes the folds and bootstraps that a seed gives."""
    hashes = repeated(0, shard.height, pl.UInt64)
    for feature, _ in sorted(enumerate(shard.encoding.features), key=lambda each: each[1].feature.name):
        hashes = hash64(hashes + cast_unchecked(or_else(shard.values(feature), _MISSING), pl.UInt64))
    return hashes


def _distinct_rows(count: int, shard: Shard) -> pl.DataFrame:
    """The `count` distinct rows of features with the lowest keys, each with its rows and their targets."""
    keys = shard.row_keys()
    row = positions(shard.height).filter(keys <= keys.unique().bottom_k(count).max())
    rows = pl.DataFrame({"key": keys[row], "row": row, "y": shard.targets()[row]})
    distinct = rows.group_by("key").agg(
        pl.first("row"), n=pl.len().cast(pl.Int64), least=pl.min("y"), most=pl.max("y")
    )
    features = range(len(shard.encoding.features))
    values = [shard.values(feature, distinct["row"]).alias(str(feature)) for feature in features]
    return distinct.drop("row").hstack(values).sort("key")


def _merge_samples(count: int, pieces: list[pl.DataFrame]) -> pl.DataFrame:
    values = pl.exclude("n", "least", "most").first()
    distinct = pl.concat(pieces).group_by("key").agg(_n.sum(), pl.min("least"), pl.max("most"), values)
    return distinct.sort("key").head(count)
