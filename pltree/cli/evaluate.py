"""pltree evaluate"""

import json
from argparse import ArgumentParser, Namespace

import polars as pl

from pltree.cli.inputs import add_data, add_tree, add_weight, load_model, open_data_for
from pltree.cli.outputs import aligned

SUMMARY = "Score a tree on labelled data."
EXAMPLES = """
  pltree evaluate tree.parquet data/penguins.parquet
  pltree evaluate tree.parquet data/penguins.parquet --json"""


def add_arguments(parser: ArgumentParser) -> None:
    add_tree(parser)
    add_weight(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every digit")
    add_data(parser)


def run(arguments: Namespace) -> None:
    model = load_model(arguments)
    scores = dict(vars(model.evaluate(open_data_for(model, arguments), weight=arguments.weight)))
    confusion: pl.DataFrame | None = scores.pop("confusion", None)
    if arguments.json:
        extra = {} if confusion is None else {"confusion": confusion.to_dicts()}
        print(json.dumps(scores | extra, ensure_ascii=False, default=str))
        return
    for name, value in scores.items():
        print(f"{name:<9} {value:{'d' if isinstance(value, int) else '.6g'}}")
    if confusion is not None:
        print("\n" + aligned(confusion if arguments.weight else confusion.drop("weight"), "g"))
