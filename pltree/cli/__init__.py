"""The `pltree` command. Results go to standard output, and everything else to standard error."""

import argparse
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from pltree.cli import evaluate, export, fit, gains, import_model, predict, score_features, show
from pltree.cli.inputs import add_storage, refuse_flags_of_data, with_one_name_each
from pltree.cli.outputs import add_raw_text
from pltree.errors import OptionError, PltreeError, PltreeWarning
from pltree.io.csv.options import PYTHON_NOTE

_COMMANDS = {
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
    "gains": gains,
    "show": show,
    "export": export,
    "import": import_model,
    "score-features": score_features,
}
_EXAMPLES = """examples:
  pltree fit data/penguins.parquet --target species --max-depth 3 --output tree.parquet
  pltree predict tree.parquet data/penguins.parquet --output scored.parquet
  pltree export tree.parquet --output tree.html

`pltree COMMAND --help` lists a command's options."""

_KILLED_BY = 128  # A shell reports a death by signal as this plus the signal's number.
_SIGPIPE = 13


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does so that scratch files and drafts are removed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    previous_handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        _run(argv)
    except PltreeError as error:
        _report("error", error)
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt as stop:
        is_terminated = isinstance(stop, _Terminated)
        print(f"pltree: {'terminated' if is_terminated else 'interrupted'}", file=sys.stderr)
        return _KILLED_BY + (signal.SIGTERM if is_terminated else signal.SIGINT)
    except BrokenPipeError:
        _drop_unwritten_output()
        return _KILLED_BY + _SIGPIPE
    except OSError as error:
        _report("error", error)
        _drop_unwritten_output()
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _run(argv: Sequence[str] | None) -> None:
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    with warnings.catch_warnings(action="default", category=PltreeWarning):
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        _COMMANDS[arguments.command].run(arguments)
    sys.stdout.flush()


def _parse(words: Sequence[str]) -> argparse.Namespace:
    """A flag such as --features takes all the words after it, or just one if that would leave no DATA."""
    try:
        return _parse_once(words)
    except OptionError as error:
        if "are required" not in str(error):
            raise
        return _parse_once(with_one_name_each(words))


def _parse_once(words: Sequence[str]) -> argparse.Namespace:
    arguments = _parser().parse_args(words)
    if getattr(arguments, "data", None) == []:
        refuse_flags_of_data(arguments)
    return arguments


def _parser() -> argparse.ArgumentParser:
    # Abbreviated flags would stop working as soon as a new one shared their prefix.
    parser = _Parser(
        prog="pltree",
        description="Exact decision trees from Parquet, Arrow IPC and CSV files.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"pltree {version('pltree')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog="examples:" + module.EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        add_raw_text(command)
        add_storage(command)
    return parser


def _report(severity: str, message: object) -> None:
    """Print an error or a warning on one line, with the library's keyword arguments spelled as flags."""
    text = str(message).replace(PYTHON_NOTE, "")
    text = re.sub(r"(?<= )(features|categorical)=(?=[ .,]|$)", r"--\1", text)
    text = re.sub(r"^positive ", "--positive ", text)
    print(f"pltree: {severity}: {' '.join(text.splitlines())}", file=sys.stderr)


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _drop_unwritten_output() -> None:
    """Python flushes standard output again as it exits, and would print that failure."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
