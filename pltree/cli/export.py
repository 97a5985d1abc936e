"""pltree export"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import polars as pl

from pltree.cli.inputs import (
    add_data,
    add_positive,
    add_tree,
    add_weight,
    as_tree,
    flag_of,
    load_model,
    open_data,
)
from pltree.cli.outputs import add_output, open_output
from pltree.cli.show import as_text, depth
from pltree.errors import OptionError
from pltree.export.sql import DIALECTS
from pltree.model.storage.files import to_arrow
from pltree.models import AnyFitted, Ensemble

SUMMARY = "Write a tree as rules, SQL, Python, ONNX, JSON, a picture, a web page or its node table."
EXAMPLES = """
  pltree export tree.parquet --output tree.html
  pltree export tree.parquet data/penguins.parquet --output scored.html
  pltree export tree.parquet --positive Chinstrap --output tree.svg
  pltree export tree.parquet --format sql --dialect postgres
  pltree export tree.parquet --output scorer.py
  pltree export tree.parquet --output tree.onnx
  pltree export tree.parquet --format rules --output rules.csv"""

_SUFFIXES = {
    "text": [".txt"],
    "rules": [],
    "nodes": [".parquet", ".arrow", ".csv", ".tsv"],
    "sql": [".sql"],
    "python": [".py"],
    "onnx": [".onnx"],
    "json": [".json"],
    "dot": [".dot", ".gv"],
    "svg": [".svg"],
    "html": [".html", ".htm"],
}
_FORMATS_OF_OPTION = {
    "max_depth": ["text", "dot", "svg"],
    "positive": ["text", "dot", "svg", "html"],
    "dialect": ["sql"],
    "proba": ["sql"],
    "leaf_id": ["sql"],
    "missing": ["onnx"],
}


def add_arguments(parser: ArgumentParser) -> None:
    add_tree(parser)
    parser.add_argument("--format", "-f", choices=_SUFFIXES, help="default: by the ending of --output")
    add_output(parser, "default: standard output, where rules and nodes are CSV")
    parser.add_argument(
        "--max-depth", metavar="N", type=depth, help="for text, dot and svg: stop at this depth"
    )
    add_positive(parser, "for text, dot, svg and html: show this class's rate, and colour by it")
    parser.add_argument(
        "--missing", metavar="TEXT", help="for onnx: what stands for a missing label; default: the empty text"
    )
    sql = parser.add_argument_group("SQL")
    sql.add_argument("--dialect", metavar="NAME", help=f"one of {', '.join(DIALECTS)}; default: duckdb")
    answer = sql.add_mutually_exclusive_group()
    answer.add_argument("--proba", metavar="CLASS", help="give this class's probability, not the prediction")
    answer.add_argument("--leaf-id", action="store_true", default=None, help="give the leaf's id instead")
    add_weight(parser)
    add_data(parser, default="none; html shows the tree's scores and counts on it")


def run(arguments: Namespace) -> None:
    format = _chosen_format(arguments)
    model = load_model(arguments)
    with open_output(arguments) as output:
        if format in ("rules", "nodes"):
            table = _as_table(model, format)
            output.write_table((_lists_as_json(table) if output.holds_csv else table).lazy())
        elif format == "onnx":
            output.write_bytes(model.to_onnx(missing=arguments.missing or "").SerializeToString())
        else:
            output.write_text(_written_as(model, format, arguments))


def _chosen_format(arguments: Namespace) -> str:
    suffix = Path(arguments.output or "").suffix.lower()
    format = arguments.format or next((name for name, ends in _SUFFIXES.items() if suffix in ends), None)
    if format is None:
        raise OptionError(f"Say what to write with --format, one of {', '.join(_SUFFIXES)}.")
    for option, formats in _FORMATS_OF_OPTION.items():
        if getattr(arguments, option) is not None and format not in formats:
            raise OptionError(f"{flag_of(option)} goes with --format {' or '.join(formats)}, not {format}.")
    if arguments.data and format != "html":
        raise OptionError(f"DATA goes with --format html, not {format}.")
    if format == "onnx" and arguments.output in (None, "-"):
        raise OptionError("An ONNX model is not text. Name its file with --output.")
    return format


def _as_table(model: AnyFitted, format: str) -> pl.DataFrame:
    if format == "nodes":
        return pl.DataFrame(to_arrow(model._model))
    if not isinstance(model, Ensemble):
        return model.rules()
    each = (
        member.rules().select(pl.lit(i).alias("member"), pl.all()) for i, member in enumerate(model.members)
    )
    return pl.concat(each)


def _written_as(model: AnyFitted, format: str, arguments: Namespace) -> str:
    dialect = arguments.dialect or "duckdb"
    match format:
        case "sql" if arguments.proba is not None:
            return model.to_sql(dialect, output="proba", label=arguments.proba)
        case "sql" if not arguments.leaf_id:
            return model.to_sql(dialect)
        case "sql":
            return as_tree(model, "--leaf-id").to_sql(dialect, output="leaf_id")
        case "python":
            return model.to_python()
        case "text":
            return as_text(model, arguments.max_depth, arguments.positive)
    tree = as_tree(model, f"--format {format}")
    if format == "json":
        return json.dumps(tree.to_dict(), indent=2, ensure_ascii=False)
    if format == "html":
        source = open_data(arguments) if arguments.data else None
        return tree.to_html(source, positive=arguments.positive, weight=arguments.weight)
    draw = tree.to_dot if format == "dot" else tree.to_svg
    return draw(max_depth=arguments.max_depth, positive=arguments.positive)


def _lists_as_json(table: pl.DataFrame) -> pl.DataFrame:
    """CSV has no lists, so those in a node or rule table are written as JSON text."""

    def encode(value: object) -> str | None:
        return None if value is None else json.dumps(value, ensure_ascii=False, default=str)

    lists = (column for column in table if column.dtype.is_nested())
    return table.with_columns(pl.Series(each.name, map(encode, each.to_list()), pl.String) for each in lists)
