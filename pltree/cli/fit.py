"""pltree fit"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pltree.cli.algorithms import add_learner, make_learner
from pltree.cli.inputs import add_data, add_roles, open_data, role_options
from pltree.cli.outputs import add_output, open_output
from pltree.errors import OptionError, import_extra
from pltree.selection.cross_validation import Selection, fit_pruned

SUMMARY = "Grow a tree and print it."
EXAMPLES = """
  pltree fit data/penguins.parquet --target species --max-depth 3 --output tree.parquet
  pltree fit data/loan.csv --target approved --algorithm id3
  pltree fit data/penguins.parquet --target body_mass_g --algorithm cart-regressor --cv 5"""

_CONNECT_SECONDS = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_roles(parser)
    add_output(parser, "save the tree, as a Parquet file")
    parser.add_argument("--quiet", "-q", action="store_true", help="print no tree and no progress")
    add_learner(parser)

    add = parser.add_argument_group("pruning by cross-validation").add_argument
    add("--cv", metavar="FOLDS", type=int, help="prune by cost-complexity, as far as this many folds say")
    add(
        "--cv-rule",
        choices=["one_se", "min"],
        help="the smallest tree near the least error (default), or at it",
    )
    add("--seed", metavar="N", type=int, help="deals rows to folds (default: 0)")

    add = parser.add_argument_group("large data").add_argument
    add("--memory-limit", metavar="SIZE", help="such as 1GB (default: half the available memory)")
    add("--temp-dir", metavar="FOLDER", help="for data beyond the limit (default: the system's)")
    add("--scheduler", metavar="ADDRESS", help="fit on the Dask cluster with this scheduler")
    add_data(parser)


def run(arguments: Namespace) -> None:
    learner, pruning = make_learner(arguments), _pruning_options(arguments)
    if arguments.output == "-":
        raise OptionError("A tree is saved as Parquet, so --output needs a file's name.")
    with open_output(arguments) as output, _connect(arguments.scheduler) as client:
        source = open_data(arguments)
        options: dict[str, Any] = role_options(arguments, source.schema) | {
            "memory_limit": arguments.memory_limit,
            "temp_dir": arguments.temp_dir,
            "client": client,
            "progress": False if arguments.quiet else None,
        }
        if pruning:
            selection = fit_pruned(learner, source, arguments.target, **pruning, **options)
            tree = selection.tree
            if not arguments.quiet:
                print(_summary(selection), file=sys.stderr)
        else:
            tree = learner.fit(source, arguments.target, **options)
        output.write_tree(tree)
    if not arguments.quiet:
        print(tree)


def _pruning_options(arguments: Namespace) -> dict[str, Any]:
    options = {"folds": arguments.cv, "rule": arguments.cv_rule, "seed": arguments.seed}
    given = {name: value for name, value in options.items() if value is not None}
    if given and arguments.cv is None:
        raise OptionError("--cv-rule and --seed are for cross-validation: add --cv 5.")
    return given


def _summary(selection: Selection) -> str:
    sizes, kept = selection.table["n_leaves"], selection.tree.n_leaves
    row = selection.table.filter(sizes >= kept).fill_null(float("nan")).row(-1, named=True)
    return (
        f"pltree: cross-validation kept {kept:,} of {sizes[0]:,} leaves: "
        f"error {row['error']:.4g}, standard error {row['standard_error']:.2g}"
    )


@contextmanager
def _connect(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        yield client
