"""pltree fit"""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import nullcontext
from typing import Any, get_args

from pltree.cli.algorithms import (
    AUTO,
    CART_FOR,
    add_learner,
    algorithms,
    check_adds_rounds,
    implied_by_flags,
    is_boosting,
    learner_options,
    takes_seed,
)
from pltree.cli.inputs import (
    add_data,
    add_names,
    add_roles,
    column_names,
    flag_of,
    open_data,
    role_options,
    storage_options,
)
from pltree.cli.outputs import add_output, open_output
from pltree.dataset.roles import RoleNames
from pltree.dataset.task import Task, task_of
from pltree.errors import OptionError, import_extra
from pltree.models import load
from pltree.tuning.fit import fit
from pltree.tuning.fit_pruned import PruningRule, Selection, fit_pruned
from pltree.tuning.metrics import MetricName

SUMMARY = "Grow a tree and print it."
EXAMPLES = """
  pltree fit data/penguins.parquet --target species
  pltree fit data/penguins.parquet --target species --max-depth 3 --output tree.parquet
  pltree fit data/loan.csv --target approved --algorithm id3
  pltree fit data/penguins.parquet --target body_mass_g --algorithm cart-regressor --cv 5
  pltree fit data/penguins.parquet --target species --algorithm c50 --rules
  pltree fit data/penguins.parquet --target species --algorithm gradient-boosting --n-estimators 5"""

_CONNECT_SECONDS = 10
# These map a flag's name to the keyword that it gives to `fit_pruned` (with --cv) or to `fit` (auto).
_FOLD_FLAGS = {"groups": "groups", "time": "time", "seed": "seed"}
_CV_FLAGS = {"cv": "folds", "cv_rule": "rule", "cv_metric": "metric", "stratify": "stratify", **_FOLD_FLAGS}
_AUTO_FLAGS = {"task": "task", "validation": "validation", **_FOLD_FLAGS}
_BOOSTING_FLAGS = {"validation": "validation", **_FOLD_FLAGS}


def add_arguments(parser: ArgumentParser) -> None:
    add_roles(parser)
    add_names(parser, "--by", "give each group of rows that agree in these columns a tree of its own")
    parser.add_argument("--start", metavar="MODEL", help="a saved tree or boosted model to go on from")
    add_output(parser, "save the tree, as a Parquet file")
    parser.add_argument("--quiet", "-q", action="store_true", help="print no tree and no progress")
    add_learner(parser)

    group = parser.add_argument_group("validation, with --cv, auto or boosting")
    add = group.add_argument
    add("--cv", metavar="FOLDS", type=int, help="prune by cost-complexity, as far as this many folds say")
    add(
        "--cv-rule",
        choices=get_args(PruningRule),
        help="with --cv: how near the least loss (default: one_se, unless that clearly loses much)",
    )
    add("--cv-metric", choices=get_args(MetricName), help="with --cv: the loss (default for classes: brier)")
    add(
        "--stratify",
        action=BooleanOptionalAction,
        help="with --cv: share each class among the folds (default)",
    )
    add("--task", choices=get_args(Task), help="with auto or no --algorithm: by default, the target decides")
    add(
        "--validation",
        metavar="DATA",
        help="with auto or boosting: validate on these rows, and hold none out",
    )
    add_names(group, "--groups", "rows that agree in these columns are held out together")
    add("--time", metavar="NAME", help="validate on rows that are later in this column")
    add(
        "--seed",
        metavar="N",
        type=int,
        help="assigns rows to folds, or draws them for an ensemble (default: 0)",
    )

    add = parser.add_argument_group("large data").add_argument
    add("--memory-limit", metavar="SIZE", help="such as 1GB (default: half the available memory)")
    add("--temp-dir", metavar="FOLDER", help="for data beyond the limit (default: the system's)")
    add("--scheduler", metavar="ADDRESS", help="fit on the Dask cluster with this scheduler")
    add_data(parser)


def run(arguments: Namespace) -> None:
    allowed = [arguments.algorithm]
    if arguments.algorithm is None and (allowed := implied_by_flags(arguments)) != [AUTO]:
        task, arguments.task = arguments.task, None
        allowed = allowed if task is None else [CART_FOR[task]]
    # Both kinds of CART take the same flags, so the target can choose later.
    arguments.algorithm = allowed[0]
    settings, validation = learner_options(arguments), _validation_options(arguments)
    if takes_seed(arguments.algorithm) and arguments.cv is None:
        settings |= {"seed": validation.pop("seed")} if "seed" in validation else {}
    learner = None if arguments.algorithm == AUTO else algorithms()[arguments.algorithm](**settings)
    if arguments.output == "-":
        raise OptionError("A tree is saved as Parquet, so --output needs a file's name.")
    with open_output(arguments) as output, _connect(arguments.scheduler) as client:
        source = open_data(arguments)
        if "groups" in validation:
            validation["groups"] = column_names(validation["groups"], source.schema)
        if "validation" in validation:
            validation["validation"] = open_data(
                Namespace(**vars(arguments) | {"data": [validation["validation"]]})
            )
        options: dict[str, Any] = role_options(arguments, source.schema) | {
            "memory_limit": arguments.memory_limit,
            "temp_dir": arguments.temp_dir,
            "client": client,
            "progress": False if arguments.quiet else None,
        }
        if arguments.by:
            options["by"] = column_names(arguments.by, source.schema)
        if arguments.start:
            options["start"] = load(arguments.start, storage_options=storage_options(arguments))
            check_adds_rounds(arguments.algorithm, options["start"]._model.info.learner)
        if len(allowed) > 1:
            names = RoleNames(arguments.target, categorical=options.get("categorical", ()))
            learner = algorithms()[CART_FOR[task_of(source, names)]](**settings)
        if learner is None:
            tree = fit(source, arguments.target, **settings, **validation, **options)
        elif arguments.cv is not None:
            selection = fit_pruned(learner, source, arguments.target, **validation, **options)
            tree = selection.tree
            if not arguments.quiet:
                print(_summary(selection, arguments.cv_rule), file=sys.stderr)
        else:
            tree = learner.fit(source, arguments.target, **validation, **options)
        output.write_model(tree)
    if not arguments.quiet:
        print(tree)


def _validation_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords of `fit` or of `fit_pruned` that flags give."""
    is_auto = arguments.algorithm == AUTO
    taken = _AUTO_FLAGS if is_auto else _CV_FLAGS if arguments.cv is not None else {}
    if takes_seed(arguments.algorithm):
        taken = taken | (_BOOSTING_FLAGS if is_boosting(arguments.algorithm) else {"seed": "seed"})
    given = {
        name: value for name in _CV_FLAGS | _AUTO_FLAGS if (value := getattr(arguments, name)) is not None
    }
    for name in given:
        if name in taken:
            continue
        flag = flag_of(f"no_{name}" if given[name] is False else name)
        if is_auto:
            raise OptionError(f"auto validates in its own way, so leave out {flag}, or use CART with --cv 5.")
        if name == "validation":
            raise OptionError(f"{flag} goes with --algorithm auto or with gradient boosting.")
        if name not in _CV_FLAGS:
            raise OptionError(f"{flag} goes with --algorithm auto.")
        raise OptionError(f"{flag} is for cross-validation: add --cv 5.")
    return {taken[name]: value for name, value in given.items()}


def _summary(selection: Selection, rule: str | None) -> str:
    sizes, kept = selection.table["n_leaves"], selection.tree.n_leaves
    row = selection.table.filter(sizes >= kept).fill_null(float("nan")).row(-1, named=True)
    kind = "standard error of its difference from the least" if rule == "paired_se" else "standard error"
    return (
        f"pltree: cross-validation kept {kept:,} of {sizes[0]:,} leaves: "
        f"error {row['error']:.4g}, {kind} {row['standard_error']:.2g}"
    )


def _connect(address: str | None) -> Any:
    """A context manager that gives the Dask client, or None if there is no `address`."""
    if address is None:
        return nullcontext()
    distributed = import_extra("distributed", "dask")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
