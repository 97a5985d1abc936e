"""What pltree raises and warns with, and the wording and checks that its messages share."""

import difflib
import importlib
import math
import shlex
import sys
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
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


def listed(names: Sequence[str]) -> str:
    """Names as a sentence has them.

    >>> print(listed(["a", "b", "c"]))
    'a', 'b' and 'c'
    """
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last


def first_few(items: Sequence[object]) -> str:
    """The start of a list that may be too long for a message."""
    return ", ".join(map(repr, items[:12])) + (", ..." if len(items) > 12 else "")


def leave_out(names: Sequence[str]) -> str:
    """The one option that takes all these columns out of a fit."""
    them = "it" if len(names) == 1 else "them"
    return f"Leave {them} out with exclude={list(names)!r} (--exclude {shlex.join(names)})"


def unknown_column(name: str | list[str], available: Iterable[str], role: str = "column") -> SchemaError:
    """The error for one or more columns that are not there, with the nearest names as a suggestion."""
    absent, names = name if isinstance(name, list) else [name], list(available)
    folded = {other.strip().casefold(): other for other in names}
    matches = (difflib.get_close_matches(str(each).strip().casefold(), folded, n=1) for each in absent)
    close = [folded[match[0]] for match in matches if match]
    hint = f" Did you mean {listed(close)}?" if close else ""
    subject = f"{role} {listed(absent)} is" if len(absent) == 1 else f"{role}s {listed(absent)} are"
    return SchemaError(f"The {subject} not in the data.{hint} The columns are {first_few(names)}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which comes with pltree's extra {extra!r}: "
            f'run pip install ".[{extra}]" in a clone of pltree.'
        ) from error


def refusal(name: str, value: object, wanted: str) -> OptionError:
    return OptionError(f"{name} must be {wanted}, not {value!r}.")


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
