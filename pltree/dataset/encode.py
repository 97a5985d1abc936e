"""From parts to shards of codes, in two steps.

First each part is encoded on its own, as a `Draft` that numbers its categories in its own way. When all have
been read, their categories are merged and sorted, and each draft is renumbered to agree.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from operator import attrgetter

import polars as pl

from pltree.dataset import categories
from pltree.dataset.dataset import Shard
from pltree.dataset.encoding import Codes, Encoding, Kind, code_name, raw_name
from pltree.dataset.feature import label_dtype
from pltree.dataset.ids import looks_like_an_id
from pltree.dataset.near_duplicates import warn_about_near_duplicates
from pltree.dataset.ordered.edges import Edges
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.errors import DataError, warn
from pltree.io.parts import Part
from pltree.runtime.distributed import Distributed
from pltree.runtime.kernels import Columns, joined, or_else
from pltree.runtime.store import Scratch, Store
from pltree.runtime.threads import in_threads


@dataclass
class Contents:
    """What a part turned out to hold."""

    rows: int = 0
    unlabelled: int = 0  # Rows that were left out because their target is missing.
    weight: float = 0.0
    largest_target: float = 0.0
    # The categories of each column of codes, by its name. Those of `y` are the classes.
    categories: dict[str, pl.Series] = field(default_factory=dict)
    missing: set[int] = field(default_factory=set)  # The features that have missing values.
    # For each feature whose codes do not tell every value, the common codes that do.
    inexact: dict[int, set[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Draft:
    """An encoded part, whose categories are still numbered in its own way."""

    store: Store
    contents: Contents
    number: int  # The `number` of the part that it was made from.

    def renumber(self, encoding: Encoding, respellings: categories.Respellings) -> Store:
        """Change the draft's columns from its own numbering to the encoding of all the parts."""
        store, own = self.store, self.contents.categories
        own = own | {name: own[name].replace(forms) for name, forms in respellings.items()}
        if encoding.classes is None:
            columns = {"y": store["y"] / encoding.target_scale}
        else:
            columns = {"y": categories.renumber(store["y"], own["y"], encoding.classes, first=0)}
        for feature, codes in enumerate(encoding.features):
            name = code_name(feature)
            if codes.kind == "category":
                columns[name] = categories.renumber(store[name], own[name], codes.values, first=1)
            elif codes.kind == "quantile" and raw_name(feature) not in store:
                # Every value here was an edge, so the raw values were dropped. Another part needs them kept.
                zero = pl.Series([0], dtype=codes.values.dtype)
                columns[raw_name(feature)] = joined([zero, codes.values])[store[name]]
        return store.with_columns(columns)

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return self.store.__sizeof__()


@dataclass(frozen=True)
class Encoder:
    reader: Reader
    edges: Mapping[int, Edges]  # The edges of each ordered feature, by its position.
    scratch: Scratch | None = None
    threads: int = 1

    def draft(self, part: Part) -> Draft:
        return self.draft_columns(*self.reader.read(part), part.number)

    def draft_columns(self, raw: Columns, unlabelled: int, number: int = 0) -> Draft:
        """Encode a part's columns. `raw` is emptied on the way, so that each is freed once it is encoded."""
        columns: Columns = {name: raw.pop(name) for name in list(raw) if not name.startswith("raw")}
        target = columns["y"]
        contents = Contents(len(target), unlabelled, float(columns["w"].sum()) if "w" in columns else 0.0)
        if self.reader.regression:
            contents.largest_target = max(target.abs().top_k(1), default=0.0)
        else:
            columns["y"], classes = categories.number_categories(target)
            contents.categories["y"] = classes.cast(label_dtype(classes.dtype))

        def encode(feature: int) -> Columns:
            return self._encode(feature, raw.pop(raw_name(feature)), contents)

        for encoded in in_threads(encode, range(len(self.reader.roles.features)), self.threads):
            columns |= encoded
        # Codes get files of their own, which are deleted if shards are joined.
        codes = {name: columns.pop(name) for name in map(code_name, range(len(self.reader.roles.features)))}
        return Draft(Store.of(codes, self.scratch).with_columns(columns), contents, number)

    def _encode(self, feature: int, values: pl.Series, contents: Contents) -> Columns:
        if values.has_nulls():
            contents.missing.add(feature)
        if feature not in self.edges:
            codes, own = categories.number_categories(values)
            labels = own.dt.to_string("iso") if own.dtype == pl.Duration else own.cast(pl.String)
            contents.categories[code_name(feature)] = labels
            return {code_name(feature): codes}
        codes, is_exact = self.edges[feature].encode(values)
        if not is_exact:
            contents.inexact[feature] = self.edges[feature].single_codes(values, codes)
        raw = {} if is_exact else {raw_name(feature): or_else(values, 0)}
        return {code_name(feature): codes, **raw}

    def finish(self, drafts: Distributed[Draft]) -> tuple[Distributed[Shard], Encoding, int]:
        """Make the drafts agree, and return the shards, their encoding and the number of their rows."""
        roles, parts = self.reader.roles, list(drafts.collect(attrgetter("contents")))
        collector = categories.CategoryCollector(roles)
        for part in parts:
            collector.add(part.categories)
        labels, respellings = collector.merge(known={})
        *first_rows, n_rows = accumulate((part.rows for part in parts), initial=0)
        unlabelled = sum(part.unlabelled for part in parts)
        if not n_rows:
            raise no_rows(roles, unlabelled)
        if unlabelled:
            warn_about_unlabelled(roles.target, unlabelled)
        if (weight := sum(part.weight for part in parts)) == math.inf:
            raise unusable_weights(f"the weight {roles.weight!r}", weight)
        encoding = self._encoding(parts, labels, n_rows)
        return drafts.map(partial(_to_shard, encoding, respellings, first_rows)), encoding, n_rows

    def _encoding(self, parts: Sequence[Contents], labels: Mapping[str, pl.Series], n_rows: int) -> Encoding:
        roles, features = self.reader.roles, []
        for index, feature in enumerate(roles.features):
            has_missing = any(index in part.missing for part in parts)
            if feature.nominal:
                values = labels[code_name(index)]
                if not looks_like_an_id(len(values), n_rows):
                    warn_about_near_duplicates(feature.name, values)
                features.append(Codes(feature, values, "category", has_missing))
                continue
            edges, inexact = (
                self.edges[index],
                [part.inexact[index] for part in parts if index in part.inexact],
            )
            kind: Kind = "quantile" if inexact else "value"
            single = tuple(sorted(set.intersection(*inexact))) if inexact else ()
            features.append(Codes(feature, edges.values, kind, has_missing, edges.common, single))
        if (classes := labels.get("y")) is not None:
            categories.warn_about_classes(roles.target, classes)
        largest_target = max(part.largest_target for part in parts)
        return Encoding(tuple(features), classes, 2.0 ** (math.frexp(largest_target or 1.0)[1] - 1))


def _to_shard(
    encoding: Encoding, respellings: categories.Respellings, first_rows: Sequence[int], draft: Draft
) -> Shard:
    store = draft.renumber(encoding, respellings)
    return Shard(store, encoding, first_rows[draft.number], draft.contents.rows)


def warn_about_unlabelled(target: str, count: int) -> None:
    rows_were = "1 row was" if count == 1 else f"{count:,} rows were"
    warn(f"{rows_were} left out, because the target {target!r} is missing there.")


def no_rows(roles: Roles, unlabelled: int) -> DataError:
    if unlabelled:
        return DataError(f"There are no rows to fit on: the target {roles.target!r} is always missing.")
    cause = "" if roles.weight is None else f", or the weight {roles.weight!r} is zero on all of them"
    return DataError(f"There are no rows to fit on: the data has none{cause}.")


def unusable_weights(cause: str, total: float) -> DataError:
    return DataError(f"With {cause}, the rows' weights add up to {total}. Rescale them.")


def negative_count(target: str, value: float) -> DataError:
    return DataError(
        f"The target {target!r} holds {value:g}, but criterion='poisson' needs counts or rates, 0 or more. "
        "Filter such rows out, or use criterion='squared_error'."
    )
