"""Where the nodes of a top-down picture go.

Subtrees are pushed together until their outlines touch, as in Reingold and Tilford's method, and a parent
stands midway between its outer children. Many leaves of one parent hang in columns, to save width.
"""

import math
from dataclasses import dataclass
from itertools import groupby

_MOST_IN_A_ROW = 9
_SIBLING_GAP, _COUSIN_GAP = 14, 22


@dataclass(frozen=True)
class Place:
    x: float  # How far the node's middle lies to the right of the root's.
    tier: int  # The row of the picture.
    spine: float | None = None  # In a column, the x of the line from which the node hangs.


@dataclass
class _Side:
    """One side of a subtree's outline: at each tier from the bottom up, it is at `xs[i] + shift`."""

    xs: list[float]
    shift: float = 0.0

    def at(self, tier: int) -> float:
        return self.xs[-1 - tier] + self.shift

    def extended_by(self, other: "_Side") -> "_Side":
        """This side, and below its end the other. The longer list is reused, to keep deep trees fast."""
        if len(self.xs) >= len(other.xs):
            return self
        other.xs[len(other.xs) - len(self.xs) :] = [x + self.shift - other.shift for x in self.xs]
        return other


def arrange(children: dict[int, list[int]], widths: dict[int, float], indent: float) -> dict[int, Place]:
    """The place of each node, with the root at x = 0.

    `children` lists every node, parents first. A column's spine is `indent` to the left of its nodes.
    """
    outlines: dict[int, tuple[_Side, _Side]] = {}
    relative: dict[int, Place] = {}  # Each node's place, measured from its parent's.
    for node in reversed(children):
        left, right = _Side([]), _Side([])
        columns, middles = _columns(children[node], children), []
        for column in columns:
            own_left, own_right = [outlines.pop(child) for child in column][-1]
            half = max(widths[child] for child in column) / 2
            if len(column) > 1:
                own_left, own_right = _Side([-half - indent] * len(column)), _Side([half] * len(column))
            shared = range(min(len(right.xs), len(own_left.xs)))
            needed = (right.at(t) - own_left.at(t) + (_COUSIN_GAP if t else _SIBLING_GAP) for t in shared)
            own_left.shift += (x := max(needed, default=0.0))
            own_right.shift += x
            left, right = left.extended_by(own_left), own_right.extended_by(right)
            middles.append((x, x - half - indent if len(column) > 1 else None))
        centre = (middles[0][0] + middles[-1][0]) / 2 if middles else 0.0
        for column, (x, spine) in zip(columns, middles, strict=True):
            for tier, child in enumerate(column, start=1):
                relative[child] = Place(x - centre, tier, None if spine is None else spine - centre)
        for side, edge in (left, -widths[node] / 2), (right, widths[node] / 2):
            side.shift -= centre
            side.xs.append(edge - side.shift)
        outlines[node] = left, right

    places = {0: Place(0.0, 0)}
    for node, below in children.items():
        for child in below:
            start, step = places[node], relative[child]
            spine = None if step.spine is None else start.x + step.spine
            places[child] = Place(start.x + step.x, start.tier + step.tier, spine)
    return places


def _columns(siblings: list[int], children: dict[int, list[int]]) -> list[list[int]]:
    """The siblings in order, grouped into columns. Only neighbours that have no children share one."""
    if len(siblings) <= _MOST_IN_A_ROW:
        return [[node] for node in siblings]
    height = max(2, round(math.sqrt(len(siblings) / 2)))
    columns = []
    for is_inner, group in groupby(siblings, key=lambda node: bool(children[node])):
        run, step = list(group), 1 if is_inner else height
        columns += [run[start : start + step] for start in range(0, len(run), step)]
    return columns
