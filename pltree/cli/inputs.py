"""The arguments that say what to read, and reading it."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace, _ActionsContainer
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

import polars as pl

from pltree.errors import OptionError, unknown_column
from pltree.io.csv.options import CsvOptions
from pltree.io.csv.source import CsvSource
from pltree.io.opening import Source, open_source
from pltree.io.source import is_unnamed_index
from pltree.models import AnyFitted, Tree, load

_FLAGS_OF_NAMES = (
    "--features",
    "--exclude",
    "--categorical",
    "--ordinal",
    "--groups",
    "--by",
    "--keep",
    "--text",
)


def add_tree(parser: ArgumentParser) -> None:
    parser.add_argument("tree", metavar="TREE", help="a file written by pltree fit --output")


def load_model(arguments: Namespace) -> AnyFitted:
    return load(arguments.tree, storage_options=storage_options(arguments))


def as_tree(model: AnyFitted, wanted: str) -> Tree:
    if not isinstance(model, Tree):
        raise OptionError(f"{wanted} is for a single tree, and this file holds {model!r}.")
    return model


def add_storage(parser: ArgumentParser) -> None:
    parser.add_argument_group("object storage").add_argument(
        "--storage-option",
        metavar="KEY=VALUE",
        type=_key_and_value,
        action="append",
        help="for s3://, gs:// and az:// paths, such as region=eu-west-1; may be repeated",
    )


def storage_options(arguments: Namespace) -> dict[str, str] | None:
    return dict(arguments.storage_option) if arguments.storage_option else None


def add_data(parser: ArgumentParser, *, default: str | None = None) -> None:
    """Add DATA and the flags for CSV. DATA may be left out if the command has a `default` to name."""
    help = "Parquet, IPC or CSV: files, folders or globs, here or in a bucket"
    data = parser.add_argument("data", metavar="DATA", nargs="+", help=help)
    if default is not None:  # With nargs="*", argparse would not find DATA after a flag.
        data.required, data.default, data.help = False, [], f"{help} (default: {default})"
    add = parser.add_argument_group("CSV").add_argument
    add("--separator", metavar="CHAR", type=_character, help="by default , ; | or tab is recognised")
    add("--skip-rows", metavar="N", type=int, help="the number of lines above the header")
    add("--header", action=BooleanOptionalAction, help="whether the first line names the columns")
    add("--decimal-comma", action="store_true", default=None, help="numbers are written 1,5")
    add("--thousands", metavar="CHAR", help="the character that groups digits, as in 1,500")
    add("--null", metavar="TEXT", action="append", help="a cell that means missing; may be repeated")
    add("--date-format", metavar="FORM", help="the form of ambiguous dates, such as %%d/%%m/%%Y")
    add("--text", metavar="NAME", nargs="+", action="extend", help="columns to keep as text")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")


def add_weight(parser: ArgumentParser) -> None:
    parser.add_argument("--weight", metavar="NAME", help="a column of row weights")


def add_positive(parser: ArgumentParser, help: str, *, required: bool = False) -> None:
    parser.add_argument("--positive", metavar="CLASS", required=required, help=help)


def add_roles(parser: ArgumentParser) -> None:
    parser.add_argument("--target", "-t", metavar="NAME", required=True, help="the column to predict")
    add_names(parser, "--features", "the columns to split on (default: all others)")
    add_names(parser, "--exclude", "columns not to split on")
    add_names(parser, "--categorical", "columns of whole numbers whose values are labels, not amounts")
    add_names(parser, "--ordinal", "Enum columns to cut in their declared order")
    add_weight(parser)


def add_names(parser: _ActionsContainer, flag: str, help: str) -> None:
    parser.add_argument(flag, metavar="NAME", nargs="+", action="extend", help=help)


def open_data(arguments: Namespace) -> Source:
    values = {field.name: getattr(arguments, field.name) for field in fields(CsvOptions)}
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if value is not None
    }
    source = open_source(
        arguments.data,
        replace(CsvOptions(**given), text=()),
        storage_options=storage_options(arguments),
        temp_dir=getattr(arguments, "temp_dir", None),
    )
    if isinstance(source, CsvSource):
        source.read_as(dict.fromkeys(column_names(arguments.text or (), source.stored), pl.String()))
    elif given:
        option, value = next(iter(given.items()))
        flag = flag_of(f"no_{option}" if value is False else option)
        raise OptionError(f"{flag} is for CSV files, and {arguments.data[0]} is not one.")
    return source


def refuse_flags_of_data(arguments: Namespace) -> None:
    """Refuse flags about DATA in a command that has none.

    The message is worded as argparse's own, so that the command is parsed again with `with_one_name_each`.
    """
    for option in ["weight", *(field.name for field in fields(CsvOptions))]:
        if getattr(arguments, option) is not None:
            raise OptionError(f"With {flag_of(option)}, the following arguments are required: DATA.")


def role_options(arguments: Namespace, schema: pl.Schema) -> dict[str, Any]:
    """The keywords of a fit that give columns their roles, other than the target."""
    lists = {role: getattr(arguments, role) for role in ("features", "exclude", "categorical", "ordinal")}
    given = {role: column_names(words, schema) for role, words in lists.items() if words is not None}
    return given | {"weight": arguments.weight}


def own_columns(schema: pl.Schema) -> list[str]:
    """The names of the columns, without the row labels that pandas or Dask stored."""
    return [name for name in schema if not is_unnamed_index(name)]


def column_names(words: Iterable[str], schema: Collection[str]) -> list[str]:
    """The column names in some words, each of which is one name or several joined by commas."""
    names = [name for word in words for name in ([word] if word in schema else word.split(","))]
    if absent := [name for name in names if name not in schema]:
        raise unknown_column(absent, schema)
    return list(dict.fromkeys(names))


def with_one_name_each(words: Sequence[str]) -> list[str]:
    """A command in which each flag for columns takes only its next word, and so leaves DATA alone.

    >>> with_one_name_each(["fit", "--text", "zip", "towns.csv"])
    ['fit', '--text=zip', 'towns.csv']
    """
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _FLAGS_OF_NAMES:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError("must be written KEY=VALUE")  # The text may be a secret, so is not shown.
    return key, value


def _character(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text
