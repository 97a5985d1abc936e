"""pltree import"""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial

from pltree.cli.inputs import add_names, storage_options
from pltree.cli.outputs import open_output
from pltree.errors import OptionError
from pltree.models import AnyFitted, import_model

SUMMARY = "Convert a saved model of LightGBM or XGBoost to one of pltree."
EXAMPLES = """
  pltree import lightgbm.txt --target late --output model.parquet"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("tree", metavar="FILE", help="a file from the save_model of LightGBM or XGBoost")
    add("--output", "-o", metavar="FILE", required=True, help="where to save the model")
    add_names(parser, "--features", "the columns' names, in order")
    add("--target", metavar="NAME", default="target", help="the column that evaluate is to compare with")


def run(arguments: Namespace) -> None:
    with open_output(arguments) as output:
        output.write_model(model := _imported(arguments))
    print(str(model).partition("\n")[0])


def _imported(arguments: Namespace) -> AnyFitted:
    """Commas join the names of `--features`, unless there is already a word for each of the columns."""
    words, options = arguments.features, storage_options(arguments)
    imported = partial(import_model, arguments.tree, target=arguments.target, storage_options=options)
    if (names := words and ",".join(words).split(",")) != words:
        with suppress(OptionError):
            return imported(features=words)
    return imported(features=names)
