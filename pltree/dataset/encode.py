"""From parts to shards of codes, in two steps.

First each part is encoded on its own, as a `Draft` that numbers its categories in its own way. When all have
been read, their categories are merged and sorted, and each draft is renumbered to agree.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import polars as pl

from pltree.dataset import categories
from pltree.dataset.dataset import Shard
from pltree.dataset.encoding import Codes, Encoding, Kind, code_name, raw_name
from pltree.dataset.feature import label_dtype
from pltree.dataset.ids import looks_like_an_id
from pltree.dataset.near_duplicates import in_one_form, warn_about_twins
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
    """What a part, or all of them, turned out to hold."""

    rows: int = 0
    unlabelled: int = 0  # Rows that were left out because their target is missing.
    weight: float = 0.0
    largest_target: float = 0.0
    # By column name. Those of `y` are classes.
    categories: dict[str, pl.Series] = field(default_factory=dict)
    merged: dict[str, dict[str, str]] = field(default_factory=dict)  # Labels that others stand for.
    missing: set[int] = field(default_factory=set)  # The features that have missing values.
    inexact: set[int] = field(default_factory=set)  # Those with values that their codes alone do not tell.


@dataclass(frozen=True)
class Draft:
    store: Store
    contents: Contents
    number: int  # The `number` of the part that it was made from.

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        return self.store.__sizeof__()


@dataclass(frozen=True)
class Encoder:
    reader: Reader
    edges: Mapping[int, Edges]  # Of each ordered feature.
    scratch: Scratch | None = None
    threads: int = 1

    def draft(self, part: Part) -> Draft:
        return self.draft_columns(*self.reader.read_and_count(part), part.number)

    def draft_columns(self, raw: Columns, unlabelled: int, number: int = 0) -> Draft:
        """`raw` is emptied on the way, so that each column is freed once it has been encoded."""
        columns: Columns = {name: raw.pop(name) for name in ("y", "w", "key") if name in raw}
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
            contents.inexact.add(feature)
        raw = {} if is_exact else {raw_name(feature): or_else(values, 0)}
        return {code_name(feature): codes, **raw}

    def finish(self, drafts: Distributed[Draft]) -> tuple[Distributed[Shard], Encoding, int]:
        """The shards, what their codes stand for, and the number of their rows."""
        roles, each = self.reader.roles, list(drafts.collect(_contents))
        whole = merge_contents(each, roles)
        if not whole.rows:
            raise no_rows(roles, whole.unlabelled)
        if whole.weight == math.inf:
            raise unusable_weights(f"the weight {roles.weight!r}", whole.weight)
        features = []
        for index, feature in enumerate(roles.features):
            kind: Kind = "quantile" if index in whole.inexact else "value"
            if feature.nominal:
                kind, values = "category", whole.categories[code_name(index)]
                if not looks_like_an_id(len(values), whole.rows):
                    warn_about_twins(feature.name, values)
            else:
                values = self.edges[index].values
            features.append(Codes(feature, values, kind, index in whole.missing))
        if (classes := whole.categories.get("y")) is not None:
            categories.warn_about_classes(roles.target, classes)
        scale = 2.0 ** (math.frexp(whole.largest_target or 1.0)[1] - 1)
        encoding = Encoding(tuple(features), classes, scale)
        first_rows = list(accumulate((contents.rows for contents in each), initial=0))
        return drafts.map(partial(_to_shard, encoding, whole.merged, first_rows)), encoding, whole.rows


def merge_contents(parts: Iterable[Contents], roles: Roles) -> Contents:
    """With the categories sorted. Too many of them are an error, and rows with no target a warning."""
    whole, seen = Contents(), categories.Seen(roles)
    for part in parts:
        whole.rows += part.rows
        whole.unlabelled += part.unlabelled
        whole.weight += part.weight
        whole.largest_target = max(whole.largest_target, part.largest_target)
        whole.missing |= part.missing
        whole.inexact |= part.inexact
        seen.add(part.categories)
    for name, labels in seen.in_order().items():
        whole.categories[name], whole.merged[name] = in_one_form(labels)
    if whole.unlabelled and whole.rows:
        warn_about_unlabelled(roles.target, whole.unlabelled)
    return whole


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


def _contents(draft: Draft) -> Contents:
    return draft.contents


def _to_shard(
    encoding: Encoding, merged: Mapping[str, dict[str, str]], first_rows: Sequence[int], draft: Draft
) -> Shard:
    store, own = draft.store, draft.contents.categories
    own = own | {name: own[name].replace(forms) for name, forms in merged.items() if forms}
    if encoding.classes is None:
        columns = {"y": store["y"] / encoding.target_scale}
    else:
        columns = {"y": categories.renumber(store["y"], own["y"], encoding.classes, first=0)}
    for feature, codes in enumerate(encoding.features):
        name = code_name(feature)
        if codes.kind == "category":
            columns[name] = categories.renumber(store[name], own[name], codes.values, first=1)
        elif codes.kind == "quantile" and raw_name(feature) not in store:
            # Every value in this part was an edge, so its raw values were dropped. Another part needs them.
            zero = pl.Series([0], dtype=codes.values.dtype)
            columns[raw_name(feature)] = joined([zero, codes.values])[store[name]]
    return Shard(store.with_columns(columns), encoding, first_rows[draft.number], draft.contents.rows)


def negative_count(target: str, value: float) -> DataError:
    return DataError(
        f"The target {target!r} holds {value:g}, but criterion='poisson' needs counts or rates, 0 or more. "
        "Filter such rows out, or use criterion='squared_error'."
    )
