"""pltree evaluate"""

import json
import math
from argparse import ArgumentParser, Namespace

import polars as pl

from pltree.cli.inputs import add_data, add_positive, add_tree, add_weight, load_model, open_data
from pltree.cli.outputs import aligned

SUMMARY = "Score a tree on labelled data."
EXAMPLES = """
  pltree evaluate tree.parquet data/penguins.parquet
  pltree evaluate tree.parquet data/penguins.parquet --positive Chinstrap --json"""


def add_arguments(parser: ArgumentParser) -> None:
    add_tree(parser)
    add_positive(parser, "give brier, auc, ks and average_precision for this class against the rest")
    add_weight(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every digit")
    add_data(parser)


def run(arguments: Namespace) -> None:
    model = load_model(arguments)
    source = open_data(arguments)
    scores = vars(model.evaluate(source, weight=arguments.weight, positive=arguments.positive))
    tables = {name: value for name, value in scores.items() if isinstance(value, pl.DataFrame)}
    numbers = {
        name: None if math.isnan(value) else value for name, value in scores.items() if name not in tables
    }
    if arguments.json:
        listed = {name: table.to_dicts() for name, table in tables.items()}
        print(json.dumps(numbers | listed, ensure_ascii=False, default=str))
        return
    for name, value in numbers.items():
        print(
            f"{name:<{max(9, *map(len, numbers))}}",
            "-" if value is None else format(value, "d" if isinstance(value, int) else ".6g"),
        )
    for table in tables.values():
        print("\n" + aligned(table if arguments.weight else table.drop("weight"), "g"))
