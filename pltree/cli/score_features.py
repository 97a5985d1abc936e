"""pltree score-features"""

from argparse import ArgumentParser, Namespace
from typing import get_args

from pltree.cli.inputs import add_data, add_roles, open_data, role_options
from pltree.cli.outputs import add_output, aligned, open_output
from pltree.dataset.task import Task
from pltree.errors import DataError
from pltree.io.opening import reading
from pltree.learners.scoring import score_features

SUMMARY = "Rank the features by what a split on each gains beyond chance."
EXAMPLES = """
  pltree score-features data/loan.csv --target approved
  pltree score-features data/penguins.parquet --target species --output scores.csv"""


def add_arguments(parser: ArgumentParser) -> None:
    add_roles(parser)
    parser.add_argument("--task", choices=get_args(Task), help="by default, the target decides")
    add_output(parser, "a .parquet, .arrow or .csv file (default: a table on standard output)")
    add_data(parser)


def run(arguments: Namespace) -> None:
    with open_output(arguments) as output:
        source = open_data(arguments)
        plan = score_features(
            source, arguments.target, task=arguments.task, **role_options(arguments, source.schema)
        )
        with reading():
            scores = plan.collect()
        if scores.is_empty():
            raise DataError(f"There is nothing to score: no row has a {arguments.target!r}.")
        if arguments.output is None:
            output.write_text(aligned(scores))
        else:
            output.write_table(scores.lazy())
