"""pltree show"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from pltree.cli.inputs import add_positive, add_tree, as_tree, load_model
from pltree.cli.outputs import aligned
from pltree.models import AnyFitted

SUMMARY = "Print a saved tree, rule set or ensemble."
EXAMPLES = """
  pltree show tree.parquet --max-depth 2
  pltree show tree.parquet --importance"""


def add_arguments(parser: ArgumentParser) -> None:
    add_tree(parser)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--max-depth", metavar="N", type=depth, help="leave out the nodes below this depth")
    choice.add_argument("--importance", action="store_true", help="print each feature's importance instead")
    add_positive(parser, "show each node's rate of this class (default: the rare one of two, if any is)")


def run(arguments: Namespace) -> None:
    model = load_model(arguments)
    if arguments.importance:
        print(aligned(model.feature_importance()))
    else:
        print(as_text(model, arguments.max_depth, arguments.positive))


def as_text(model: AnyFitted, max_depth: int | None, positive: str | None = None) -> str:
    if max_depth is None and positive is None:
        return str(model)
    tree = as_tree(model, "--positive" if max_depth is None else "--max-depth")
    return tree.to_text(max_depth=max_depth, positive=positive)


def depth(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be a whole number from 0 up, not {text!r}")
    return int(text)
