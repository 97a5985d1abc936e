"""A colour for each class, and a scale of colours for a rate or a mean."""

import colorsys
import math
from dataclasses import dataclass
from functools import lru_cache

INK, MUTED, GREY, WHITE = "#1f2733", "#505a68", "#aab2bd", "#ffffff"
_FIRST_COLOURS = "#3b78c3 #ec8a2f #2f9e79 #d1495b #8763c4 #d9b526 #45b5d1 #e07ab4 #8c6242 #86a83c".split()  # noqa: SIM905
# Blue and orange stay apart for colour-blind readers, and INK is legible on all five.
_RAMP = ("#6ba3dc", "#b7d3ee", "#f3f1ec", "#fbc38c", "#f0784b")


@dataclass(frozen=True)
class Scale:
    """Blue below the value of the whole tree, and orange above it. Positions run from 0 to 1.

    Above the middle, a rate is placed by its logarithm. Otherwise one small pure leaf would leave all the
    other nodes of a rare class the same colour.

    >>> Scale(low=0.0, overall=0.01, high=1.0, is_rate=True).position(0.1)
    0.75
    """

    low: float
    overall: float
    high: float
    is_rate: bool

    def position(self, value: float) -> float:
        end = self.low if value < self.overall else self.high
        if self._is_logarithmic(end):
            return 0.5 + 0.5 * math.log(value / self.overall) / math.log(end / self.overall)
        reach = abs(end / 2 - self.overall / 2)  # Halves cannot overflow.
        return 0.5 + 0.5 * (value / 2 - self.overall / 2) / reach if reach else 0.5

    def value(self, position: float) -> float:
        end, part = self.low if position < 0.5 else self.high, abs(2 * position - 1)
        if self._is_logarithmic(end):
            return float(self.overall ** (1 - part) * end**part)
        return self.overall * (1 - part) + end * part

    def _is_logarithmic(self, end: float) -> bool:
        return self.is_rate and end > self.overall > 1e-300


@lru_cache(maxsize=4096)
def ramp_colour(position: float) -> str:
    place = position * (len(_RAMP) - 1)
    step = min(int(place), len(_RAMP) - 2)
    return mix(_RAMP[step], _RAMP[step + 1], place - step)


def class_colour(index: int) -> str:
    if index < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[index]
    # Steps of the golden angle never come back to a hue.
    rgb = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.36, 0.62, 0.48)[index % 3], 0.55)
    return "#" + bytes(round(255 * part) for part in rgb).hex()


def mix(colour: str, other: str, amount: float) -> str:
    pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * amount) for a, b in pairs).hex()
