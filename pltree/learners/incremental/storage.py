"""A state as one Parquet file of one row, whose lists are the tables. The rest is JSON in the metadata."""

import json
import os

import polars as pl
import pyarrow.parquet as pq

from pltree.dataset.roles import Roles
from pltree.errors import ModelFileError
from pltree.io.buckets import StorageOptions
from pltree.io.files import open_file
from pltree.io.writing import atomic_path, write_parquet
from pltree.learners.incremental.state import COUNTS, NODES, State, Vocabulary
from pltree.model.info import ModelInfo
from pltree.model.storage.files import STATE_KEY
from pltree.model.storage.metadata import write_info
from pltree.model.storage.migration import migrated_fields, migrated_info
from pltree.runtime.keys import unsigned_dtype

FORMAT_VERSION = 1


def save(
    state: State, info: ModelInfo, path: str | os.PathLike[str], storage_options: StorageOptions | None
) -> None:
    # The names in the file are those of format 1: "cells" holds the counts, and "levels" the categories.
    tables = {"nodes": state.nodes, "cells": state.counts, "rows": state.rows}
    columns = {name: table.to_struct().implode() for name, table in tables.items()}
    columns["levels"] = pl.concat([labels.implode() for labels in state.vocabulary.categories]).implode()
    fields = {
        "format_version": FORMAT_VERSION,
        "weight": state.vocabulary.roles.weight,
        "tree": json.loads(write_info(info)),
    }
    table = pl.DataFrame(columns).to_arrow(compat_level=pl.CompatLevel.oldest())
    table = table.replace_schema_metadata({STATE_KEY: json.dumps(fields)})
    with atomic_path(path, storage_options) as draft:
        write_parquet([table], draft, path)


def load(path: str | os.PathLike[str], storage_options: StorageOptions | None) -> tuple[State, ModelInfo]:
    """Read a state. A damaged file raises what its parser does, and tables that disagree a ValueError."""
    name = repr(os.fspath(path))
    with open_file(path, storage_options) as stream:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True)
        text = (parquet.metadata.metadata or {}).get(STATE_KEY)
        if text is None:
            raise ModelFileError(
                f"{name} is a Parquet file, but not the state of an ID4 or ID5R. Give a file written by the "
                "save() of what start() returned. A finished tree opens with pltree.load."
            )
        fields = json.loads(text)
        if (version := fields["format_version"]) != FORMAT_VERSION:
            raise ModelFileError(
                f"{name} has format version {version!r:.20}, and this pltree reads version {FORMAT_VERSION}. "
                "Upgrade pltree to resume it."
            )
        table = parquet.read(use_threads=False)
    table.validate(full=True)
    columns = pl.DataFrame(table.replace_schema_metadata())
    info = migrated_info(migrated_fields(fields["tree"]))
    if info.classes is None or not isinstance(fields["weight"], str | None):
        raise ValueError("its classes or its weight are missing")
    roles = Roles(info.target, info.target_dtype, info.features, fields["weight"])
    nodes, counts, rows = (columns[table].item().struct.unnest() for table in ("nodes", "cells", "rows"))
    vocabulary = Vocabulary(roles, tuple(columns["levels"].item()), info.classes)
    state = State(vocabulary, nodes, counts, rows, rows.height)
    _check(state)
    return state, info


def _check(state: State) -> None:
    """Check all that an update relies on, so that it ends and looks up only what is there."""

    def require(holds: object, part: str) -> None:
        if not holds:
            raise ValueError(f"its {part} are damaged")

    def require_of_each(table: pl.DataFrame, part: str, *rules: pl.Expr) -> None:
        require(table.select(pl.all_horizontal(rules).fill_null(False).all()).item(), part)

    vocabulary, nodes, counts, rows = state.vocabulary, state.nodes, state.counts, state.rows
    require(len(vocabulary.categories) == len(vocabulary.roles.features), "categories")
    for labels in vocabulary.categories:
        require(
            labels.dtype == pl.String and labels.equals(labels.drop_nulls().unique().sort()), "categories"
        )
    sizes = dict(zip(vocabulary.code_names, map(len, vocabulary.categories), strict=True))
    last_code = pl.lit(pl.Series(list(sizes.values())))
    node, feature, code, label = pl.col("node"), pl.col("feature"), pl.col("code"), pl.col("label")
    parent, depth, is_root = pl.col("parent"), pl.col("depth"), pl.int_range(pl.len()) == 0
    is_counted = (node < nodes.height) & (pl.col("n") > 0) & (pl.col("w") > 0) & pl.col("w").is_finite()

    require(nodes.schema == NODES and nodes.height, "nodes")
    require_of_each(
        nodes,
        "nodes",
        pl.when(is_root).then(parent.is_null()).otherwise(parent < pl.int_range(pl.len())),
        depth == (depth.gather(parent) + 1).fill_null(0),
        is_root | (code <= last_code.gather(feature.gather(parent))),
    )

    require(counts.schema == COUNTS, "counts")
    require_of_each(
        counts, "counts", is_counted, code <= last_code.gather(feature), label < len(vocabulary.classes)
    )
    require(counts["node"].filter(counts["feature"] == 0).n_unique() == nodes.height, "counts")

    codes = {name: unsigned_dtype(size + 1) for name, size in sizes.items()}
    others = {name: COUNTS[name] for name in ("node", "n", "w")}
    require(rows.schema == pl.Schema(codes | {"y": unsigned_dtype(len(vocabulary.classes))} | others), "rows")
    in_range = [pl.col(name) <= size for name, size in sizes.items()]
    require_of_each(rows, "rows", is_counted, pl.col("y") < len(vocabulary.classes), *in_range)
