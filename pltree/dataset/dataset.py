"""A `Dataset`: rows that have been read and encoded once, from which any number of trees can be grown."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import attrgetter

import polars as pl

from pltree.dataset.encoding import Encoding, code_name, raw_name
from pltree.dataset.ordinals import to_ordinals
from pltree.runtime.budget import Budget
from pltree.runtime.distributed import Distributed
from pltree.runtime.kernels import (
    Columns,
    add_columns,
    cast_unchecked,
    joined,
    keep_rows,
    positions,
    repeated,
    scattered,
)
from pltree.runtime.keys import unsigned_dtype
from pltree.runtime.store import Scratch, Store

# A choice takes the keys of some rows, and gives for each whether it is chosen, or a factor for its weight.
Choice = Callable[[pl.Series], pl.Series]

_GATHER_FROM_CHUNKS = 16  # Gathering one value from a chunked column costs as much as copying 16.


@dataclass(frozen=True)
class Shard:
    """Consecutive rows of a dataset.

    The store has the target `y`, perhaps the weight `w` and the `key`, each feature's code, and the raw
    values of the features whose codes are quantiles. No feature has nulls: code 0 marks a missing value.
    """

    store: Store
    encoding: Encoding
    first_row: int
    height: int
    spare_bytes: int = 0  # The memory that a tree may use for its state, if these rows are on disk.

    def row_keys(self) -> pl.Series:
        """Return what a `Choice` goes by: the `key` that the rows were given, or else their numbers."""
        if "key" in self.store:
            return self._column("key", None)
        return self.row_numbers()

    def row_numbers(self) -> pl.Series:
        return pl.int_range(self.first_row, self.first_row + self.height, dtype=pl.UInt64, eager=True)

    def codes(self, feature: int, row: pl.Series | None = None) -> pl.Series:
        """A feature's codes, in the given rows or in all."""
        return self._column(code_name(feature), row)

    def values(self, feature: int, row: pl.Series | None = None) -> pl.Series:
        """A feature's `value`: its ordinal, or the code of its category. Null if missing."""
        codes, dtype = self.encoding.features[feature], self.encoding.value_dtype
        if codes.kind == "quantile":
            values = to_ordinals(self._column(raw_name(feature), row), dtype)
            return values.set(self.codes(feature, row) == 0, None) if codes.has_missing else values
        code = self.codes(feature, row)
        if codes.kind == "category" or codes.values.is_empty():
            values = cast_unchecked(code, dtype)
        else:
            ordinals = self.encoding.ordinals(feature)
            values = joined([ordinals.slice(0, 1), ordinals])[code]
        return values.set(code == 0, None) if codes.has_missing else values

    def physical(self, feature: int, row: pl.Series | None = None) -> pl.Series:
        """An ordered feature's own numbers, or the upper edges of their bins. Null if missing."""
        codes = self.encoding.features[feature]
        if codes.kind != "quantile":
            code = self.codes(feature, row)
            return codes.values[(code - 1).set(code == 0, None)]
        values = self._column(raw_name(feature), row)
        return values.set(self.codes(feature, row) == 0, None) if codes.has_missing else values

    def weights(self) -> pl.Series:
        return self._column("w", None) if "w" in self.store else repeated(1.0, self.height, pl.Float64)

    def targets(self) -> pl.Series:
        return self._column("y", None)

    def labels(self) -> pl.Series:
        """Each row's class. The rows of a numeric target are all in class 0."""
        return repeated(0, self.height, pl.UInt8) if self.encoding.classes is None else self.targets()

    def store_with_codes(self, codes: Mapping[int, pl.Series]) -> Store:
        """Give some features new codes, which replace both their old codes and their raw values."""
        store = self.store.without(map(raw_name, codes))
        return store.with_columns({code_name(feature): own for feature, own in codes.items()})

    def _column(self, name: str, row: pl.Series | None) -> pl.Series:
        column = self.store[name]
        if row is None:
            return column.rechunk()
        return (column.rechunk() if len(row) * _GATHER_FROM_CHUNKS > self.height else column)[row]

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return self.store.__sizeof__()


@dataclass(frozen=True)
class Dataset:
    """A dataset never changes. What belongs to one tree, such as each row's node, is kept apart from it."""

    shards: Distributed[Shard]
    encoding: Encoding
    budget: Budget
    n_rows: int
    is_weighted: bool
    scratch: Scratch | None = None  # Where a learner may keep what does not fit. None on a cluster.
    case_weight: float = 1.0  # What a `w` of 1 is in the user's unit of weight.

    def subset(self, choice: Choice | None) -> "Dataset":
        """Copy the chosen rows, encoded as if there had been no others. Quantiles keep their edges."""
        if choice is None:
            return self
        shards = self.shards.map(partial(_chosen_rows, choice))
        used = shards.reduce(_codes_used, _union_by_column)
        features, classes = list(self.encoding.features), self.encoding.classes
        for feature, codes in enumerate(features):
            if (own := used.get(code_name(feature))) is not None:
                features[feature] = replace(codes, values=codes.values[own.filter(own > 0) - 1], common=())
        classes = None if classes is None else classes[used["y"]]
        encoding = replace(self.encoding, features=tuple(features), classes=classes)
        places = list(shards.collect(attrgetter("first_row", "height")))
        *firsts, n_rows = accumulate((height for _, height in places), initial=0)
        # A shard with no rows may share its first row with the next, whose entry then stands for both.
        first_rows = {old: new for (old, _), new in zip(places, firsts, strict=True)}
        chosen = replace(self, shards=shards.map(partial(_with_first_row, first_rows)), n_rows=n_rows)
        return chosen.recode(encoding, partial(_renumber, used))

    def with_features(self, kept: Sequence[int]) -> "Dataset":
        """Keep only these features, and number them afresh from 0."""
        encoding = replace(self.encoding, features=tuple(self.encoding.features[each] for each in kept))
        return self.recode(encoding, partial(_select_features, kept))

    def recode(self, encoding: Encoding, new_store: Callable[[Shard], Store]) -> "Dataset":
        """Change the encoding. `new_store` takes a shard in the old one, and gives its new columns."""
        shards = self.shards.map(partial(_recode, encoding, new_store))
        return replace(self, shards=shards, encoding=encoding)

    def with_columns(self, step: Callable[[Shard], Columns]) -> "Dataset":
        """Add the columns that `step` makes: a new weight `w`, and whatever else a learner keeps by row."""
        return replace(self, shards=self.shards.map(partial(_with_columns, step)), is_weighted=True)

    def with_keys(self, keys_of: Callable[[Shard], pl.Series]) -> "Dataset":
        """Give each row a new `key`, which a `Choice` then goes by."""
        return replace(self, shards=self.shards.map(partial(_with_keys, keys_of)))

    def heaviest_weight(self) -> float:
        return max(self.shards.collect(_heaviest)) if self.is_weighted else 1.0

    def weight_unit(self) -> float:
        """Return the power of two that brings the heaviest row's weight to between 1 and 2."""
        return 2.0 ** (math.frexp(self.heaviest_weight())[1] - 1)

    def class_sizes(self) -> pl.Series:
        """The number of rows of each of the shards' `labels`."""
        return self.shards.reduce(_class_sizes, add_columns)["n"]


def _recode(encoding: Encoding, new_store: Callable[[Shard], Store], shard: Shard) -> Shard:
    return replace(shard, store=new_store(shard), encoding=encoding)


def _with_keys(keys_of: Callable[[Shard], pl.Series], shard: Shard) -> Shard:
    return replace(shard, store=shard.store.with_columns({"key": keys_of(shard)}))


def _class_sizes(shard: Shard) -> Columns:
    classes, (labels, sizes) = shard.encoding.classes, shard.labels().alias("label").value_counts()
    return {"n": scattered(1 if classes is None else len(classes), labels, sizes.cast(pl.Int64), 0)}


def _select_features(kept: Sequence[int], shard: Shard) -> Store:
    old, names = shard.store, (code_name, raw_name)
    n_in_place = next((new for new, each in enumerate(kept) if new != each), len(kept))
    store = old.without(
        name(each) for name in names for each in range(n_in_place, len(shard.encoding.features))
    )
    for new, each in list(enumerate(kept))[n_in_place:]:
        store = store.with_columns({name(new): old[name(each)] for name in names if name(each) in old})
    return store


def _with_columns(step: Callable[[Shard], Columns], shard: Shard) -> Shard:
    return replace(shard, store=shard.store.with_columns(step(shard)))


def _chosen_rows(choice: Choice, shard: Shard) -> Shard:
    is_chosen, store = choice(shard.row_keys()), shard.store.without(["key"])
    for name in store.places:
        store = store.with_columns(keep_rows({name: store[name]}, is_chosen))
    return replace(shard, store=store, height=int(is_chosen.sum()))


def _with_first_row(first_rows: Mapping[int, int], shard: Shard) -> Shard:
    return replace(shard, first_row=first_rows[shard.first_row])


def _codes_used(shard: Shard) -> dict[str, pl.Series]:
    features = enumerate(shard.encoding.features)
    names = [code_name(feature) for feature, codes in features if codes.kind in ("category", "value")]
    names += [] if shard.encoding.classes is None else ["y"]
    return {name: shard.store[name].unique().sort() for name in names}


def _union_by_column(used: list[dict[str, pl.Series]]) -> dict[str, pl.Series]:
    return {name: joined(each[name] for each in used).unique().sort() for name in used[0]}


def _renumber(used: Mapping[str, pl.Series], shard: Shard) -> Store:
    """Number the codes that are still `used` consecutively, in their old order."""
    store = shard.store
    for name, old in used.items():
        first = int(name != "y" and old[0] != 0)  # A feature's code 0 is kept for missing values.
        new = cast_unchecked(positions(len(old)) + first, unsigned_dtype(len(old) + first))
        store = store.with_columns({name: scattered(old[-1] + 1, old, new, 0)[store[name]]})
    return store


def _heaviest(shard: Shard) -> float:
    return float(max(shard.weights().top_k(1), default=0.0))
