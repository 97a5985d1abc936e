"""Labels and numbers as short text, and the room that text takes."""

import re
import unicodedata
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out control characters, which XML forbids and nobody can see."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text) or "''"


def label_text(label: object) -> str:
    return str(label).lower() if isinstance(label, bool) else printable(str(label))


@lru_cache(maxsize=4096)  # The small leaves of a large tree have few different shares.
def percent(share: float) -> str:
    """A share as a percentage, which is never rounded to 0% or to 100%.

    >>> [percent(share) for share in (0, 1e-9, 0.000345, 0.241, 0.6, 0.9999, 1)]
    ['0%', '<0.001%', '0.034%', '24.1%', '60%', '>99.9%', '100%']
    """
    if share < 0.01:
        return "<0.001%" if 0 < share < 1e-5 else f"{100 * share:.2g}%"
    return ">99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{100 * share:.1f}".removesuffix(".0") + "%"


def number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) + 0.5 < 1e15 else f"{value:,.{digits}g}"


def digits_to_tell_apart(low: float, high: float) -> int:
    """Enough significant digits to tell means apart when they share a large offset."""
    size = max(abs(low), abs(high))
    return next((4 + extra for extra in range(13) if (high - low) * 10 ** (extra + 1) >= size), 4)


def width(text: str, size: float) -> float:
    """A generous guess at the text's width in pixels, since the reader's font is unknown."""
    return size * sum(map(_ems, text))


def clip(text: str, size: float, room: float) -> str:
    """The text, cut short with an ellipsis if at font `size` it is wider than `room` pixels."""
    return text if width(text, size) <= room else text[: _n_fitting(text, size, room - size)].rstrip() + "…"


def wrap(text: str, size: float, room: float, most_lines: int) -> list[str]:
    """Lines that break after a comma if they can, or else between words. The last may be cut short.

    >>> wrap("New York, New Delhi, flipper_length_mm", 10, 90, 4)
    ['New York,', 'New Delhi,', 'flipper_length_', 'mm']
    """
    lines: list[str] = []
    while len(lines) < most_lines - 1 and width(text, size) > room:
        fits = _n_fitting(text, size, room)
        breaks = (
            text.rfind(", ", 0, fits + 1) + 1,
            text.rfind(" ", 0, fits + 1),
            max(text.rfind(mark, 0, fits) for mark in "_-/") + 1,
        )
        end = next((at for at in breaks if at > fits // 5), fits)
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines, clip(text, size, room)]


def _n_fitting(text: str, size: float, room: float) -> int:
    """How many of the text's first characters fit in `room` pixels."""
    return max(1, bisect_right(list(accumulate(map(_ems, text))), room / size))


@lru_cache(maxsize=4096)
def _ems(char: str) -> float:
    """A character's width as a multiple of the font size."""
    if unicodedata.combining(char):
        return 0.0
    if char in "mwMW%@…" or unicodedata.east_asian_width(char) in "WF":
        return 1.0 if char > "~" else 0.92
    return 0.3 if char in " .,:;'|!ijlt·" else 0.72 if char.isupper() else 0.58
