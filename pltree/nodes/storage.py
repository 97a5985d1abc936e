"""A model as one Arrow table or Parquet file: the nodes, with the rest as JSON in the metadata."""

import json
import os

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pltree.buckets import StorageOptions, is_url
from pltree.errors import ModelFileError
from pltree.files import atomic_path, open_file, write_parquet
from pltree.forks import refuse_if_forked
from pltree.nodes.metadata import FORMAT_VERSION, read_info, write_info
from pltree.nodes.model import Model
from pltree.nodes.shares import with_plain_answers
from pltree.nodes.validation import check_format_1, check_model

METADATA_KEY = b"pltree"

# Parquet can claim billions of values in a few bytes. Real trees stay far below these ratios.
NODES_PER_BYTE, VALUES_PER_BYTE = 8, 10_000


def to_arrow(model: Model) -> pa.Table:
    table = model.nodes.to_arrow(compat_level=pl.CompatLevel.oldest())
    return table.replace_schema_metadata({METADATA_KEY: write_info(model.info)})


def save(model: Model, path: str | os.PathLike[str], storage_options: StorageOptions | None) -> None:
    with atomic_path(path, storage_options) as draft:
        write_parquet(to_arrow(model), draft, path)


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
            size = stream.seek(0, os.SEEK_END)
            return _read(pq.ParquetFile(stream, page_checksum_verification=True), size, name)
    except ModelFileError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # Three parsers meet arbitrary bytes here.
        cause = f"its metadata lacks or misspells {error}" if type(error) is KeyError else str(error)
        cause = cause.partition("\n")[0].rstrip(".")[:300]
        raise ModelFileError(f"Cannot open {name} as a tree: {cause}. Save the tree again.") from error


def _read(parquet: pq.ParquetFile, size: int, name: str) -> Model:
    footer = parquet.metadata
    text = (footer.metadata or {}).get(METADATA_KEY)
    if text is None:
        raise ModelFileError(f"{name} is a Parquet file, but not a tree. Give a file written by save().")
    fields = json.loads(text)
    if (version := fields["format_version"]) not in (1, FORMAT_VERSION):
        raise ModelFileError(
            f"{name} has format version {version!r:.20}, and this pltree reads up to version "
            f"{FORMAT_VERSION}. Upgrade pltree to open it."
        )
    if (kind := fields.get("kind", "tree")) != "tree":
        raise ModelFileError(f"{name} holds a model of the kind {kind!r:.20}. Upgrade pltree to open it.")
    info = read_info(fields)
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    rows = sum(abs(group.num_rows) for group in groups)
    values = sum(abs(group.column(i).num_values) for group in groups for i in range(group.num_columns))
    if rows > NODES_PER_BYTE * size or values > VALUES_PER_BYTE * size:
        raise ValueError("it claims far more values than a tree of its size can hold")
    table = parquet.read(use_threads=False)
    table.validate(full=True)
    model = Model(pl.DataFrame(table.replace_schema_metadata()).rechunk(), info)
    if version == 1:
        check_format_1(model)
        return with_plain_answers(model)
    check_model(model)
    return model
