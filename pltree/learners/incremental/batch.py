"""Reading a batch into codes, and making room among the known codes for its new categories and classes."""

import math
from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset import categories
from pltree.dataset.columns import as_trained, check_columns
from pltree.dataset.conversions import as_fitted, with_known_forms
from pltree.dataset.encode import Draft, Encoder, unusable_weights, warn_about_unlabelled
from pltree.dataset.encoding import code_name
from pltree.dataset.feature import Feature
from pltree.dataset.ids import warn_about_id
from pltree.dataset.near_duplicates import in_one_form, warn_about_twins
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.errors import SchemaError, unknown_column
from pltree.expressions import column, is_missing, is_text
from pltree.io.opening import Source, reading
from pltree.io.parts import FramePart
from pltree.learners.incremental.state import State, Vocabulary, merge_repeats


@dataclass(frozen=True)
class CodedBatch:
    state: State  # The same tree and counts as before, in codes that cover the batch.
    rows: pl.DataFrame  # Distinct, and all at the root.


def as_known(source: Source, known: Vocabulary) -> Source:
    """The source with its columns and labels read as those of the earlier batches were."""
    roles = known.roles
    typed = [feature for feature in roles.features if feature.dtype != pl.Null]
    source = as_fitted(source, typed, Feature(roles.target, roles.target_dtype, nominal=True))
    labels = {each.name: own for each, own in zip(roles.features, known.categories, strict=True)}
    return with_known_forms(source, labels | {roles.target: known.classes})


def check_batch(roles: Roles, schema: pl.Schema) -> None:
    """A later batch must have the columns of the first, in types that mean the same."""
    if absent := [feature.name for feature in roles.features if feature.name not in schema]:
        raise unknown_column(absent, schema, "feature")
    check_columns([feature for feature in roles.features if feature.dtype != pl.Null], schema)
    check_columns([Feature(roles.target, roles.target_dtype, nominal=True)], schema, "target")
    if roles.weight is not None:
        check_columns([Feature(roles.weight, pl.Float64(), nominal=False)], schema, "weight")


def read_batch(source: Source, roles: Roles, state: State | None) -> CodedBatch | None:
    """None if no row of the batch counts."""
    encoder, seen, drafts = Encoder(Reader(roles, regression=False), {}), categories.Seen(roles), []
    known = None if state is None else state.vocabulary
    old = (
        {}
        if known is None
        else dict(zip(["y", *known.code_names], [known.classes, *known.categories], strict=True))
    )
    seen.add(old)
    with reading():
        for frame in source.batches(roles.columns):
            drafts.append(encoder.draft(FramePart(_in_known_types(frame, roles))))
            seen.add(drafts[-1].contents.categories)
    if unlabelled := sum(draft.contents.unlabelled for draft in drafts):
        warn_about_unlabelled(roles.target, unlabelled)
    drafts = [draft for draft in drafts if draft.contents.rows]
    if not drafts:
        return None

    old_rows, old_weight = (0, 0.0) if state is None else state.totals()
    labels = seen.in_order()
    for name, every in labels.items():
        fewer, merged = in_one_form(every)
        # A known label cannot give way to another, since the counts go by it.
        if merged and merged.keys().isdisjoint(old.get(name, ())):
            labels[name] = fewer
            for own in (draft.contents.categories for draft in drafts):
                own[name] = own[name].replace(merged)
    vocabulary = _extended(known, roles, labels, old_rows + sum(draft.contents.rows for draft in drafts))
    rows = merge_repeats(pl.concat(_encoded(draft, vocabulary) for draft in drafts))
    if not math.isfinite(total := old_weight + float(rows["w"].sum())):
        raise unusable_weights(f"the weight {roles.weight!r}", total)
    return CodedBatch(State.empty(vocabulary, rows) if state is None else _recoded(state, vocabulary), rows)


def _in_known_types(frame: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """Labels are values cast to text, so 1.0 must become 1 before it can meet the 1 of an earlier batch."""
    wanted = {feature.name: feature.dtype for feature in roles.features if not is_text(feature.dtype)}
    for name, dtype in (wanted | {roles.target: roles.target_dtype}).items():
        if (found := frame.get_column(name).dtype) == dtype:
            continue
        converted = as_trained(column(name), found, dtype).cast(dtype, strict=False)
        lost = frame.select(column(name).filter(converted.is_null() & ~is_missing(column(name), found)))
        if lost.height:
            raise SchemaError(
                f"The column {name!r} holds {lost.item(0, 0)}, which does not fit the type {dtype} that it "
                "had in the first batch. Give every batch a type that holds all the values."
            )
        frame = frame.with_columns(converted.alias(name))
    return frame


def _extended(known: Vocabulary | None, roles: Roles, seen: dict[str, pl.Series], n_rows: int) -> Vocabulary:
    """A list that has gained nothing stays the same object, so that `_recoded` leaves its codes alone."""
    classes = seen["y"]
    if known is not None and len(classes) == len(known.classes):
        classes = known.classes
    else:
        categories.warn_about_classes(roles.target, classes)
    by_feature = []
    for index, feature in enumerate(roles.features):
        labels = seen[code_name(index)]
        if known is not None and len(labels) == len(known.categories[index]):
            labels = known.categories[index]
        else:
            warn_about_id(feature.name, len(labels), n_rows)
            warn_about_twins(feature.name, labels)
        by_feature.append(labels)
    return Vocabulary(roles, tuple(by_feature), classes)


def _encoded(draft: Draft, vocabulary: Vocabulary) -> pl.DataFrame:
    columns, own = draft.store.read(), draft.contents.categories
    codes = {
        name: categories.renumber(columns[name], own[name], labels, first=1)
        for name, labels in zip(vocabulary.code_names, vocabulary.categories, strict=True)
    }
    label = categories.renumber(columns["y"], own["y"], vocabulary.classes, first=0)
    n = pl.ones(draft.contents.rows, pl.Int64, eager=True)
    weight = columns["w"] if "w" in columns else n.cast(pl.Float64)
    return pl.DataFrame(codes | {"y": label, "node": (n * 0).cast(pl.UInt32), "n": n, "w": weight})


def _recoded(state: State, new: Vocabulary) -> State:
    old, nodes, counts, rows = state.vocabulary, state.nodes, state.counts, state.rows
    if new.classes is not old.classes:

        def relabelled(label: pl.Series) -> pl.Series:
            return categories.renumber(label.cast(pl.UInt32) + 1, old.classes, new.classes, first=0)

        counts = counts.with_columns(label=relabelled(counts["label"]).cast(pl.UInt32))
        rows = rows.with_columns(y=relabelled(rows["y"]))

    tested_above = nodes["feature"][nodes["parent"]]
    for index, (name, before, after) in enumerate(
        zip(old.code_names, old.categories, new.categories, strict=True)
    ):
        if after is not before:
            nodes = _with_codes(nodes, tested_above == index, before, after)
            counts = _with_codes(counts, counts["feature"] == index, before, after)
            rows = rows.with_columns(categories.renumber(rows[name], before, after, first=1).alias(name))
    return replace(state, vocabulary=new, nodes=nodes, counts=counts, rows=rows)


def _with_codes(table: pl.DataFrame, where: pl.Series, before: pl.Series, after: pl.Series) -> pl.DataFrame:
    code, chosen = table["code"].clone(), where.arg_true()
    return table.with_columns(code.scatter(chosen, categories.renumber(code[chosen], before, after, first=1)))
