"""Reading a batch into codes, and making room among the known codes for its new categories and classes."""

import math
from dataclasses import replace

import polars as pl

from pltree.dataset import categories
from pltree.dataset.columns import as_trained, check_columns
from pltree.dataset.conversions import as_fitted, with_known_forms
from pltree.dataset.encode import Draft, Encoder, unusable_weights, warn_about_unlabelled
from pltree.dataset.encoding import code_name
from pltree.dataset.feature import Feature
from pltree.dataset.ids import warn_about_id
from pltree.dataset.near_duplicates import warn_about_near_duplicates
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.errors import SchemaError, unknown_column
from pltree.expressions import column, is_missing, is_text
from pltree.io.opening import Source, reading
from pltree.io.parts import FramePart
from pltree.learners.incremental.state import State, Vocabulary, merge_repeats


def as_known(source: Source, known: Vocabulary) -> Source:
    """Read the source's columns and labels as those of the earlier batches were read."""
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


def read_batch(source: Source, roles: Roles, state: State | None) -> tuple[State, pl.DataFrame] | None:
    """Return the state in codes that cover the batch too, and the batch's distinct rows, all at the root.

    The result is None if no row of the batch has a target and a weight above zero.
    """
    encoder, drafts = Encoder(Reader(roles, regression=False), edges={}), []
    known = {} if state is None else state.vocabulary.labels_by_column
    collector = categories.CategoryCollector(roles)
    collector.add(known)
    with reading():
        for frame in source.batches(roles.columns):
            drafts.append(encoder.draft(FramePart(_in_known_types(frame, roles))))
            collector.add(drafts[-1].contents.categories)
    if unlabelled := sum(draft.contents.unlabelled for draft in drafts):
        warn_about_unlabelled(roles.target, unlabelled)
    drafts = [draft for draft in drafts if draft.contents.rows]
    if not drafts:
        return None

    old_rows, old_weight = (0, 0.0) if state is None else state.totals()
    labels, respellings = collector.merge(known)
    gained = {name: own for name, own in labels.items() if len(own) > len(known.get(name, ()))}
    _warn_about_labels(roles, gained, old_rows + sum(draft.contents.rows for draft in drafts))
    by_feature = tuple(labels[code_name(index)] for index in range(len(roles.features)))
    vocabulary = Vocabulary(roles, by_feature, labels["y"])
    rows = merge_repeats(pl.concat(_rows_at_root(draft, vocabulary, respellings) for draft in drafts))
    if not math.isfinite(total := old_weight + float(rows["w"].sum())):
        raise unusable_weights(f"the weight {roles.weight!r}", total)
    return State.empty(vocabulary, rows) if state is None else _recode(state, vocabulary), rows


def _in_known_types(frame: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """Cast columns to their first batch's types. Labels are text, so 1.0 must become 1 to match a 1."""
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


def _warn_about_labels(roles: Roles, gained: dict[str, pl.Series], n_rows: int) -> None:
    """Only columns that have `gained` a label are checked, so that a warning is not repeated every batch."""
    if "y" in gained:
        categories.warn_about_classes(roles.target, gained["y"])
    for index, feature in enumerate(roles.features):
        if (labels := gained.get(code_name(index))) is not None:
            warn_about_id(feature.name, len(labels), n_rows)
            warn_about_near_duplicates(feature.name, labels)


def _rows_at_root(draft: Draft, vocabulary: Vocabulary, respellings: categories.Respellings) -> pl.DataFrame:
    store = draft.renumber(vocabulary.encoding, respellings)
    n = pl.ones(draft.contents.rows, pl.Int64, eager=True)
    weight = store["w"] if "w" in store else n.cast(pl.Float64)
    codes = store.read([*vocabulary.code_names, "y"])
    return pl.DataFrame(codes | {"node": (n * 0).cast(pl.UInt32), "n": n, "w": weight})


def _recode(state: State, new: Vocabulary) -> State:
    """Change the state's codes to the new vocabulary. Labels are only ever added, so lengths show changes."""
    old, nodes, counts, rows = state.vocabulary, state.nodes, state.counts, state.rows
    if len(new.classes) > len(old.classes):

        def relabelled(label: pl.Series) -> pl.Series:
            return categories.renumber(label.cast(pl.UInt32) + 1, old.classes, new.classes, first=0)

        counts = counts.with_columns(label=relabelled(counts["label"]).cast(pl.UInt32))
        rows = rows.with_columns(y=relabelled(rows["y"]))

    tested_above = nodes["feature"][nodes["parent"]]
    for index, (name, before, after) in enumerate(
        zip(old.code_names, old.categories, new.categories, strict=True)
    ):
        if len(after) > len(before):
            nodes = _renumber_where(nodes, tested_above == index, before, after)
            counts = _renumber_where(counts, counts["feature"] == index, before, after)
            rows = rows.with_columns(categories.renumber(rows[name], before, after, first=1).alias(name))
    return replace(state, vocabulary=new, nodes=nodes, counts=counts, rows=rows)


def _renumber_where(
    table: pl.DataFrame, where: pl.Series, before: pl.Series, after: pl.Series
) -> pl.DataFrame:
    code, chosen = table["code"].clone(), where.arg_true()
    return table.with_columns(code.scatter(chosen, categories.renumber(code[chosen], before, after, first=1)))
