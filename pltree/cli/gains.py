"""pltree gains"""

from argparse import ArgumentParser, Namespace

import polars as pl

from pltree.cli.inputs import add_data, add_positive, add_tree, add_weight, load_model, open_data
from pltree.cli.outputs import add_output, aligned, open_output
from pltree.errors import OptionError
from pltree.models import Tree

SUMMARY = "List a tree's leaves by their rate of one class, with lift and cumulative gains."
EXAMPLES = """
  pltree gains tree.parquet --positive Chinstrap
  pltree gains tree.parquet data/penguins.parquet --positive Chinstrap --output gains.csv"""


def add_arguments(parser: ArgumentParser) -> None:
    add_tree(parser)
    add_positive(parser, "the class whose rate ranks the leaves", required=True)
    parser.add_argument("--bands", metavar="N", type=int, help="for an ensemble or a rule set (default: 10)")
    add_weight(parser)
    add_output(parser, "a .parquet, .arrow or .csv file (default: a table on standard output)")
    add_data(parser, default="the tree's training counts")


def run(arguments: Namespace) -> None:
    model, options = load_model(arguments), {"positive": arguments.positive, "weight": arguments.weight}
    with open_output(arguments) as output:
        source = open_data(arguments) if arguments.data else None
        if isinstance(model, Tree):
            if arguments.bands is not None:
                raise OptionError("A tree's gains go by its leaves, so leave out --bands.")
            table = model.gains(source, **options)
        elif source is None:
            raise OptionError("Only a tree keeps its training counts by leaf, so give DATA for this model.")
        else:
            table = model.gains(source, bands=10 if arguments.bands is None else arguments.bands, **options)
        if arguments.output is None:  # A long rule would push the numbers out of sight.
            output.write_text(aligned(table.select(pl.exclude("rule"), pl.col("^rule$"))))
        else:
            output.write_table(table.lazy())
