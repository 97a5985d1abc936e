"""Saving a model as one Arrow table or Parquet file, and loading it."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pltree.dataset.unicode_forms import merged_forms
from pltree.errors import ModelFileError
from pltree.forks import refuse_if_forked
from pltree.io.buckets import StorageOptions, is_url
from pltree.io.files import open_file
from pltree.io.writing import atomic_path, write_parquet
from pltree.model.base import Model
from pltree.model.ensembles import COMBINATIONS, MEMBER_IDS, Combination
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.model.routing.routes import NODES_TOGETHER
from pltree.model.rules import RuleTable
from pltree.model.storage.agreement import check_derived
from pltree.model.storage.checks import check_ensemble, check_rules
from pltree.model.storage.metadata import FORMAT_VERSION, write_info
from pltree.model.storage.migration import migrated_fields, migrated_info, migrated_table
from pltree.model.storage.tree_checks import check_info, check_trees, require
from pltree.runtime.runs import in_groups

METADATA_KEY, STATE_KEY = b"pltree", b"pltree_state"

# Parquet can claim billions of values in a few bytes. Real trees stay far below these ratios.
NODES_PER_BYTE, VALUES_PER_BYTE = 8, 10_000

_SIGNATURE_BYTES = 64  # How much of a file is read in order to tell its format.
_ADVICE_FOR_DATA = (
    "If it holds data, fit a model to it, and give the file that save() or pltree fit --output writes."
)
_ADVICE_FOR_LIBRARY = "is a model of {0}. Convert it with pltree.import_model, or the command pltree import."
# A pattern for the first bytes of each format that is mistaken for a model, and what to say of such a file.
_OTHER_FORMATS = {
    rb"\Z": "is empty. Save the model again.",
    rb'tree\r?\nversion=|\{\s*"name":\s*"tree"': _ADVICE_FOR_LIBRARY.format("LightGBM"),
    rb"\{.{0,16}(learner|Config)|binf": _ADVICE_FOR_LIBRARY.format("XGBoost"),
    rb"CBM1": "is a model of CatBoost, which pltree cannot read. Open it in CatBoost.",
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]": (
        "is an ONNX model, which pltree cannot read. Run it in onnxruntime, or give a file from save()."
    ),
    rb"\x80[\x02-\x05]": (
        "is a pickle, which could run any code. If you trust it, open it with pickle.load or joblib.load. "
        "If it holds a model of pltree, that model's save() writes a file for pltree.load."
    ),
}


def to_arrow(model: Model) -> pa.Table:
    return pa.concat_tables(arrow_pieces(model))


def arrow_pieces(model: Model) -> Iterator[pa.Table]:
    """The model's table, a few members at a time. Each piece has the model's metadata."""
    frames, of_kind = model.stored()
    metadata = {METADATA_KEY: write_info(model.info, **of_kind)}
    return (
        each.to_arrow(compat_level=pl.CompatLevel.oldest()).replace_schema_metadata(metadata)
        for each in frames
    )


def save(model: Model, path: str | os.PathLike[str], storage_options: StorageOptions | None) -> None:
    with atomic_path(path, storage_options) as draft:
        write_parquet(arrow_pieces(model), draft, path)


def load(path: str | os.PathLike[str], storage_options: StorageOptions | None) -> Model:
    refuse_if_forked()
    name = repr(os.fspath(path))
    # Path.is_file raises for an overlong name.
    if not is_url(path) and not os.path.isfile(os.path.expanduser(path)):  # noqa: PTH111, PTH113
        raise ModelFileError(f"There is no file {name}. Give the path of a tree written by save().")
    try:
        stream = open_file(path, storage_options)
    except OSError as error:
        raise ModelFileError(f"Cannot open {name}: {error.strerror or error}") from error
    try:
        with stream:
            _refuse_other_formats(stream.read(_SIGNATURE_BYTES), name)
            size = stream.seek(0, os.SEEK_END)
            return _read(pq.ParquetFile(stream, page_checksum_verification=True), size, name)
    except ModelFileError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # Three parsers meet arbitrary bytes here.
        cause = f"its metadata lacks or misspells {error}" if type(error) is KeyError else str(error)
        cause = cause.partition("\n")[0].rstrip(".")[:300]
        raise ModelFileError(
            f"Cannot open {name} as a tree: {cause}. The file is damaged or was edited, so save the model "
            "again. To change a tree, use its with_nodes, split, prune or refit."
        ) from error


def _refuse_other_formats(head: bytes, name: str) -> None:
    """A file that is not Parquet is known by its first bytes alone. Nothing in it is parsed or run."""
    if head.startswith(b"PAR1"):
        return
    found = (advice for mark, advice in _OTHER_FORMATS.items() if re.match(mark, head, re.DOTALL))
    advice = next(found, f"is not a model of pltree, which would be a Parquet file. {_ADVICE_FOR_DATA}")
    raise ModelFileError(f"{name} {advice}")


def _without_metadata(parquet: pq.ParquetFile) -> str:
    """What to say of a Parquet file that lacks a model's metadata."""
    if STATE_KEY in (parquet.metadata.metadata or {}):
        return "holds the state of a growing ID4 or ID5R. Open it with pltree.resume, and take its tree."
    if {"node_id", "rule_id"} & set(parquet.schema_arrow.names):
        return (
            "has a model's table, but not the metadata that save() writes with it. Give the file that "
            "save() or pltree fit --output wrote."
        )
    return f"is a Parquet file, but not a tree. {_ADVICE_FOR_DATA}"


def _read(parquet: pq.ParquetFile, size: int, name: str) -> Model:
    footer = parquet.metadata
    text = (footer.metadata or {}).get(METADATA_KEY)
    if text is None:
        raise ModelFileError(f"{name} {_without_metadata(parquet)}")
    fields = json.loads(text)
    if (version := fields["format_version"]) not in (1, FORMAT_VERSION):
        raise ModelFileError(
            f"{name} has format version {version!r:.20}, and this pltree reads up to version "
            f"{FORMAT_VERSION}. Upgrade pltree to open it."
        )
    fields = migrated_fields(fields)
    if (kind := fields["kind"]) not in ["ensemble", *_READERS]:
        raise ModelFileError(f"{name} holds a model of the kind {kind!r:.20}. Upgrade pltree to open it.")
    if kind == "ensemble" and (how := fields["combination"]) not in list(COMBINATIONS):
        raise ModelFileError(f"{name} combines its members by {how!r:.20}. Upgrade pltree to open it.")
    info = migrated_info(fields)
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    rows = sum(abs(group.num_rows) for group in groups)
    values = sum(abs(group.column(i).num_values) for group in groups for i in range(group.num_columns))
    if rows > NODES_PER_BYTE * size or values > VALUES_PER_BYTE * size:
        raise ValueError("it claims far more values than a tree of its size can hold")
    if kind == "ensemble":
        return _with_forms_apart(_read_ensemble(parquet, fields, info))
    frame = migrated_table(_checked_frame(parquet.read(use_threads=False)), version, info)
    return _with_forms_apart(_READERS[kind](frame, fields, info))


def _checked_frame(table: pa.Table) -> pl.DataFrame:
    table.validate(full=True)
    return pl.DataFrame(table.replace_schema_metadata()).rechunk()


def _checked_trees(tables: Sequence[pl.DataFrame], info: ModelInfo) -> tuple[NodeTable, ...]:
    trees = tuple(NodeTable(table, info) for table in tables)
    check_trees(*trees)
    check_derived(trees)
    return trees


def _read_tree(table: pl.DataFrame, _: dict[str, Any], info: ModelInfo) -> NodeTable:
    return _checked_trees([table], info)[0]


def _read_rules(table: pl.DataFrame, fields: dict[str, Any], info: ModelInfo) -> RuleTable:
    check_rules(rules := RuleTable(table, fields["default"], info))
    return rules


def _read_ensemble(parquet: pq.ParquetFile, fields: dict[str, Any], info: ModelInfo) -> Combination:
    """The members are read, checked and packed a few at a time, since their tables may not fit together."""
    kinds, count = {member["kind"] for member in fields["members"]}, len(fields["members"])
    require(len(kinds) == 1 and kinds <= MEMBER_IDS.keys(), "its members are not all trees or all rule sets")
    check_info(info)
    combination, kind = COMBINATIONS[fields["combination"]], kinds.pop()
    tables = _tables_of_members(parquet, MEMBER_IDS[kind], count)
    members: Any = ()
    if kind == "rules":
        members = tuple(map(_read_rules, tables, fields["members"], [info] * count))
    else:
        own_info = combination.member_info(info)
        for group in in_groups(tables, NODES_TOGETHER):
            members += tuple(tree.packed() for tree in _checked_members(group, own_info, len(members)))
            group.clear()  # A large table must be freed before the next is read.
    own: dict[str, Any] = {name: fields[name] for name in combination.stored_fields}
    own |= {name: tuple(value) for name, value in own.items() if isinstance(value, list)}
    check_ensemble(ensemble := combination(members, info, **own))
    return ensemble


def _tables_of_members(parquet: pq.ParquetFile, number: str, count: int) -> Iterator[pl.DataFrame]:
    """The table of each of `count` members in turn, by the column that has their `number`."""
    empty = _checked_frame(parquet.schema_arrow.empty_table())
    require(empty.schema.get(number) == pl.Int64, f"it has no column {number!r} of integers")
    pieces, member = [empty], 0

    def joined() -> pl.DataFrame:
        """Take the pieces a column at a time, so that the table is never held twice."""
        columns = pl.concat(pieces, rechunk=False).drop(number).get_columns()
        pieces[1:] = []
        return pl.DataFrame([columns.pop(0).rechunk() for _ in range(len(columns))])

    for batch in parquet.iter_batches(NODES_TOGETHER, use_threads=False):
        frame = _checked_frame(pa.Table.from_batches([batch]))
        ids = frame[number]
        require(ids.is_sorted() and not ids.has_nulls(), f"its {number} is out of order")
        require(ids[0] >= 0 and ids[-1] < count, f"its {number} names a member that it does not have")
        require(ids[0] >= member, f"its {number} is out of order")
        start = 0
        for end in ids.search_sorted(pl.int_range(member, ids[-1], eager=True), "right"):
            pieces.append(frame[start:end])
            start = end
            yield joined()
        pieces.append(frame[start:])
        member = ids[-1]
    for _ in range(member, count):
        yield joined()


def _checked_members(tables: Sequence[pl.DataFrame], info: ModelInfo, first: int) -> tuple[NodeTable, ...]:
    """Check trees together, since there may be thousands, and one by one only in order to name the faulty."""
    try:
        return _checked_trees(tables, info)
    except ValueError:
        for member, table in enumerate(tables, first):
            try:
                _checked_trees([table], info)
            except ValueError as fault:
                raise ValueError(f"in member {member}, {fault}") from None
        raise


_READERS: dict[str, Callable[[pl.DataFrame, dict[str, Any], ModelInfo], Model]] = {
    "tree": _read_tree,
    "rules": _read_rules,
}


def _with_forms_apart(model: Model) -> Model:
    """Set `has_both_forms` on each feature for which the model lists one label in two Unicode forms.

    All members then keep those labels apart, even a member that lists only one of them.
    """
    if not (names := {name for name, labels in model.listed_labels.items() if merged_forms(labels)}):
        return model
    return model.with_info(
        features=tuple(replace(each, has_both_forms=each.name in names) for each in model.info.features)
    )
