"""A file's format, from its name or else its first bytes, and which files in a folder are data."""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import PurePath
from typing import Literal

from pltree.errors import DataError
from pltree.io.files import File, for_each_file, reading

Format = Literal["parquet", "ipc", "csv"]

FORMATS: dict[str, Format] = {
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".ipc", ".feather"], "ipc"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
}
_TABLES = FORMATS.keys() - {".txt"}  # In a folder, a .txt file is more often a note.
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_FIRST_BYTES: dict[bytes, Format] = {b"PAR1": "parquet", b"ARRO": "ipc", b"\xff\xff\xff\xff": "ipc"}
_VAGUE_ENDINGS = {"", ".data", ".dat", ".train", ".test"}
_ARCHIVES = {".zip", ".xz", ".gzip", ".snappy", ".deflate", *_COMPRESSIONS}
_OTHER_DATA = {".txt", ".orc", ".avro", ".json", ".jsonl", *_VAGUE_ENDINGS, *_ARCHIVES}
_NAME_OF_A_PART = re.compile(r"part[-._]|\d{6}_\d")  # As Spark, Dask and Hive name their files.


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(PurePath(name).suffix.lower())


def format_of(files: Sequence[File]) -> Format:
    examples = dict(zip(for_each_file(_format, files), files, strict=True))
    first, *others = examples
    if others:
        raise DataError(
            f"{examples[first].path} and {examples[others[0]].path} have different formats. "
            f"Choose one with a glob, such as '*{PurePath(examples[first].name).suffix}'."
        )
    return first


def data_among(files: Sequence[File]) -> list[File]:
    """The files of a folder that hold its rows. One that seems to, and cannot be read, is an error."""
    data = list(compress(files, for_each_file(_is_data, files)))
    paths = {file.path for file in data}
    for file in data:
        if compression_of(file.name) and (plain := file.path.rpartition(".")[0]) in paths:
            raise DataError(f"{plain} and {file.path} may hold the same rows. Choose with a glob.")
    return data


def _is_data(file: File) -> bool:
    ending, inner = PurePath(file.name).suffix.lower(), _inner_ending(file.name)
    if inner in _TABLES and (ending == inner or (FORMATS[inner] == "csv" and ending in _COMPRESSIONS)):
        return True
    if (inner in _TABLES or ending in _VAGUE_ENDINGS) and _format_by_content(file):
        return True
    if file.size and (inner in _TABLES or (_NAME_OF_A_PART.match(file.name) and ending in _OTHER_DATA)):
        raise DataError(
            f"Cannot tell how to read {file.path}, which may hold some of the rows. "
            "Choose the files with a glob, and unpack or convert any that need it."
        )
    return False


def _format(file: File) -> Format:
    ending, inner = PurePath(file.name).suffix.lower(), _inner_ending(file.name)
    if format := FORMATS.get(ending) or _format_by_content(file):
        return format
    if (ending == inner or compression_of(file.name)) and (
        inner in _VAGUE_ENDINGS or FORMATS.get(inner) == "csv"
    ):
        return "csv"
    if inner == ".arff":
        raise DataError(
            f"{file.path} is ARFF. Convert it to CSV first: in Weka with "
            "java weka.core.converters.CSVSaver -i IN.arff -o OUT.csv, and then pass --null '?'."
        )
    raise DataError(
        f"Cannot tell the format of {file.path}. Parquet, Arrow IPC and CSV are read, the last if its name "
        f"ends in .csv, .tsv, .txt, .data or .dat, and then perhaps {', '.join(_COMPRESSIONS)}."
    )


def _inner_ending(name: str) -> str:
    """The ending before that of any archive: `.csv` for both `a.csv` and `a.csv.gz`."""
    path = PurePath(name.lower())
    return PurePath(path.stem).suffix if path.suffix in _ARCHIVES else path.suffix


def _format_by_content(file: File) -> Format | None:
    with reading(file.path), file.open() as stream:
        return _FIRST_BYTES.get(stream.read(4))
