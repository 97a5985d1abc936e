"""pltree show"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from pltree.cli.inputs import add_tree, load_tree
from pltree.cli.outputs import aligned
from pltree.export.text import to_text

SUMMARY = "Print a saved tree."
EXAMPLES = """
  pltree show tree.parquet --max-depth 2
  pltree show tree.parquet --importance"""


def add_arguments(parser: ArgumentParser) -> None:
    add_tree(parser)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--max-depth", metavar="N", type=depth, help="leave out the nodes below this depth")
    choice.add_argument("--importance", action="store_true", help="print each feature's importance instead")


def run(arguments: Namespace) -> None:
    tree = load_tree(arguments)
    if arguments.importance:
        print(aligned(tree.feature_importance()))
    else:
        print(to_text(tree._model, max_depth=arguments.max_depth))


def depth(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be a whole number from 0 up, not {text!r}")
    return int(text)
