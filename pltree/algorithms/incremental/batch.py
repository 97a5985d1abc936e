"""Reading a batch into codes, and making room among the known codes for its new levels and classes."""

import math
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.algorithms.incremental.state import State, Vocabulary, merge_repeats
from pltree.dataset import categories as levels
from pltree.dataset.encode import Found, draft_part
from pltree.dataset.limits import within_limits
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.errors import DataError, SchemaError, unknown_column, warn
from pltree.nodes.columns import as_trained, check_columns, column, is_missing, is_text
from pltree.nodes.model import Feature
from pltree.runtime.shards import Shard, code_name
from pltree.sources.opening import Source, reading
from pltree.sources.parts import FramePart


@dataclass(frozen=True)
class Batch:
    state: State  # The same tree and counts as before, in codes that cover the batch.
    rows: pl.DataFrame  # Distinct, and all at the root.


def check_batch(roles: Roles, schema: pl.Schema) -> None:
    """A later batch must have the columns of the first, in types that mean the same."""
    for feature in roles.features:
        if feature.name not in schema:
            raise unknown_column(feature.name, schema, "feature")
    check_columns([feature for feature in roles.features if feature.dtype != pl.Null], schema)
    check_columns([Feature(roles.target, roles.target_dtype, nominal=True)], schema, "target")
    if roles.weight is not None:
        check_columns([Feature(roles.weight, pl.Float64(), nominal=False)], schema, "weight")


def read_batch(source: Source, roles: Roles, state: State | None) -> Batch | None:
    """None if no row of the batch counts."""
    draft = within_limits(partial(draft_part, Reader(roles, regression=False), {}, False, None), roles)
    with reading():
        drafts = [draft(FramePart(_in_known_types(frame, roles))) for frame in source.batches(roles.columns)]
    if unlabelled := sum(found.unlabelled for _, found in drafts):
        rows_were = "1 row was" if unlabelled == 1 else f"{unlabelled:,} rows were"
        warn(f"{rows_were} left out, because the target {roles.target!r} is missing there.")
    drafts = [(shard, found) for shard, found in drafts if found.rows]
    if not drafts:
        return None

    seen_rows, seen_weight = (0, 0.0) if state is None else state.totals()
    known = None if state is None else state.vocabulary
    vocabulary = _extended(known, roles, [found for _, found in drafts], seen_rows)
    rows = merge_repeats(pl.concat(_encoded(shard, found, vocabulary) for shard, found in drafts))
    if not math.isfinite(seen_weight + float(rows["w"].sum())):
        raise DataError(f"With the weight {roles.weight!r}, the rows' weights add up to inf. Rescale them.")
    return Batch(State.empty(vocabulary, rows) if state is None else _recoded(state, vocabulary), rows)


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


def _extended(known: Vocabulary | None, roles: Roles, found: list[Found], seen_rows: int) -> Vocabulary:
    def merged(name: str, before: pl.Series | None) -> pl.Series:
        pieces = [each.levels[name] for each in found]
        after = pl.concat(pieces if before is None else [before, *pieces]).drop_nulls().unique()
        return before if before is not None and len(after) == len(before) else after.sort()

    before = None if known is None else known.classes
    if (classes := merged("y", before)) is not before:
        levels.check_classes(roles.target, classes)
        levels.warn_about_classes(roles.target, classes)
    by_feature = []
    for index, feature in enumerate(roles.features):
        before = None if known is None else known.levels[index]
        if (labels := merged(code_name(index), before)) is not before:
            levels.check_levels(feature.name, labels)
            levels.warn_about_levels(feature.name, labels, seen_rows + sum(each.rows for each in found))
        by_feature.append(labels)
    return Vocabulary(roles, tuple(by_feature), classes)


def _encoded(shard: Shard, found: Found, vocabulary: Vocabulary) -> pl.DataFrame:
    columns = shard.read()
    codes = {
        name: levels.renumber(columns[name], found.levels[name], labels, first=1)
        for name, labels in zip(vocabulary.code_names, vocabulary.levels, strict=True)
    }
    label = levels.renumber(columns["y"], found.levels["y"], vocabulary.classes, first=0)
    n = pl.ones(shard.height, pl.Int64, eager=True)
    weight = columns["w"] if "w" in columns else n.cast(pl.Float64)
    return pl.DataFrame(codes | {"y": label, "node": columns["node"], "n": n, "w": weight})


def _recoded(state: State, new: Vocabulary) -> State:
    old, nodes, cells, rows = state.vocabulary, state.nodes, state.cells, state.rows
    if new.classes is not old.classes:

        def relabelled(label: pl.Series) -> pl.Series:
            return levels.renumber(label.cast(pl.UInt32) + 1, old.classes, new.classes, first=0)

        cells = cells.with_columns(label=relabelled(cells["label"]).cast(pl.UInt32))
        rows = rows.with_columns(y=relabelled(rows["y"]))

    tested_above = nodes["feature"][nodes["parent"]]
    for index, (name, before, after) in enumerate(zip(old.code_names, old.levels, new.levels, strict=True)):
        if after is not before:
            nodes = _with_codes(nodes, tested_above == index, before, after)
            cells = _with_codes(cells, cells["feature"] == index, before, after)
            rows = rows.with_columns(levels.renumber(rows[name], before, after, first=1).alias(name))
    return replace(state, vocabulary=new, nodes=nodes, cells=cells, rows=rows)


def _with_codes(table: pl.DataFrame, where: pl.Series, before: pl.Series, after: pl.Series) -> pl.DataFrame:
    code, chosen = table["code"].clone(), where.arg_true()
    return table.with_columns(code.scatter(chosen, levels.renumber(code[chosen], before, after, first=1)))
