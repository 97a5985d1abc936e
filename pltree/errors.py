"""What pltree raises and warns with."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable
from types import ModuleType


class PltreeError(Exception):
    """The base of every error that pltree raises."""


class OptionError(PltreeError, ValueError):
    """An option or argument has a value that cannot be used."""


class SchemaError(PltreeError, ValueError):
    """A column is absent, or has a type that cannot be used."""


class DataError(PltreeError, ValueError):
    """The data cannot be read, or holds values that cannot be used."""


class LimitError(PltreeError):
    """A stated limit, the memory limit or the disk is too small for the job."""


class ModelFileError(PltreeError):
    """A file is not a tree that this version can open."""


class MissingExtraError(PltreeError, ImportError):
    """An optional dependency is not installed."""


class PltreeWarning(UserWarning):
    """The result is right for the data as given, but the data may not be what was meant."""


def warn(message: str) -> None:
    """Give a PltreeWarning that points at the caller's line, however deep in pltree it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PltreeWarning, stacklevel=level)


def unknown_column(name: str, available: Iterable[str], role: str = "column") -> SchemaError:
    """The error for a column that is not there, with the nearest name as a suggestion."""
    names = list(available)
    folded = {other.strip().casefold(): other for other in names}
    close = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    shown = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    return SchemaError(f"The {role} {name!r} is not in the data.{hint} The columns are {shown}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which comes with pltree's extra {extra!r}: "
            f'run pip install ".[{extra}]" in a clone of pltree.'
        ) from error
