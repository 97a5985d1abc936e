"""pltree import"""

from argparse import ArgumentParser, Namespace

from pltree.cli.inputs import storage_options
from pltree.cli.outputs import open_output
from pltree.models import import_model

SUMMARY = "Convert a saved model of LightGBM or XGBoost to one of pltree."
EXAMPLES = """
  pltree import lightgbm.txt --target late --output model.parquet"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("tree", metavar="FILE", help="a file from the save_model of LightGBM or XGBoost")
    add("--output", "-o", metavar="FILE", required=True, help="where to save the model")
    add("--features", metavar="NAME", nargs="+", action="extend", help="the columns' names, in order")
    add("--target", metavar="NAME", default="target", help="the column that evaluate is to compare with")


def run(arguments: Namespace) -> None:
    with open_output(arguments) as output:
        model = import_model(
            arguments.tree,
            features=arguments.features,
            target=arguments.target,
            storage_options=storage_options(arguments),
        )
        output.write_model(model)
    print(str(model).partition("\n")[0])
