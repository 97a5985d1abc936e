"""What a picture says about each node. DOT, SVG and HTML all draw these cards."""

import colorsys
import heapq
import re
from dataclasses import dataclass
from typing import Any

import polars as pl

from pltree.errors import OptionError
from pltree.export.answers import is_weighted
from pltree.nodes.model import Model

GREY = "#b8bfc9"
_FIRST_COLOURS = "#3b78c3 #ec8a2f #2f9e79 #d1495b #8763c4 #d9b526 #45b5d1 #e07ab4 #8c6242 #86a83c".split()  # noqa: SIM905
_RAMP = ("#3b78c3", "#8f9aa8", "#e2711d")
_MOST_SHARES = 12
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")


@dataclass(frozen=True)
class Card:
    node_id: int
    parent_id: int | None
    depth: int
    condition: str
    branch: str  # The condition, less its feature's name where that comes first.
    feature: str | None
    prediction: str
    colour: str
    rows: str
    spread: str  # The predicted class's share, or the standard deviation.
    shares: list[tuple[int, float]]  # The largest classes, as (index, share).
    position: float | None  # In regression, where the mean lies between the tree's lowest and highest.
    flow: float  # The share of the training weight that arrives.
    leaves: int

    @property
    def title(self) -> str:
        return self.prediction if self.feature is None else self.feature

    @property
    def summary(self) -> str:
        """An inner node's title is its feature, so its prediction goes here."""
        if self.feature is None:
            return f"{self.rows} · {self.spread}" if self.spread else self.rows
        return f"{self.rows} · {self.spread if self.position is None else 'mean'} {self.prediction}"


def cards(model: Model, max_depth: int | None = None) -> list[Card]:
    """The cards of the nodes down to `max_depth`. Card i is node i."""
    if max_depth is not None and (type(max_depth) is not int or max_depth < 0):
        raise OptionError(f"max_depth must be None or a whole number from 0 up, not {max_depth!r}.")
    nodes = model.nodes if max_depth is None else model.nodes.filter(pl.col("depth") <= max_depth)
    features, total, leaves = nodes["feature"].to_list(), nodes["weight"][0], _leaves_below(model)
    classes = model.info.classes
    index = {} if classes is None else {label: i for i, label in enumerate(classes)}
    low, high = value_range(model) if classes is None else (0.0, 0.0)
    digits = _telling_digits(low, high)

    def card(node: dict[str, Any]) -> Card:
        parent, value = node["parent_id"], node["prediction"]
        if classes is None:
            position = (value / 2 - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else 0.5
            prediction, colour, shares = _number(value, digits), ramp_colour(position), []
            spread = f"sd {_number(max(node['impurity'], 0) ** 0.5, 3)}"
        else:
            position, prediction, colour = None, label_text(value), class_colour(index[value])
            present = [(index[c["label"]], c["probability"]) for c in node["proba"] if node["weight"]]
            shares = sorted(heapq.nlargest(_MOST_SHARES, present, key=lambda pair: pair[1]))
            spread = _percent(dict(present).get(index[value], 0)) if present else ""
        condition = "" if parent is None else printable(node["condition"])
        return Card(
            node_id=node["node_id"],
            parent_id=parent,
            depth=node["depth"],
            condition=condition,
            branch=condition and condition.removeprefix(f"{printable(features[parent])} "),
            feature=None if node["is_leaf"] else printable(node["feature"]),
            prediction=prediction,
            colour=colour,
            rows=counted(node["n_rows"], "row", "rows"),
            spread=spread,
            shares=shares,
            position=position,
            flow=node["weight"] / total,
            leaves=leaves[node["node_id"]],
        )

    return [card(node) for node in nodes.iter_rows(named=True)]


def heading(model: Model) -> tuple[str, str]:
    """The target's name, and a line on the tree."""
    nodes = model.nodes
    leaves = counted(int(nodes["is_leaf"].sum()), "leaf", "leaves")
    facts = [model.info.learner, leaves, f"depth {nodes['depth'][-1]}"]
    facts += ["weighted"] * is_weighted(model) + ["shrunk"] * (model.info.strength > 0)
    return printable(model.info.target), " · ".join(facts)


def legend(model: Model) -> list[tuple[str, str]]:
    """The (text, colour) of each class, or of both ends of a regression's scale."""
    if model.info.classes is not None:
        return [(label_text(label), class_colour(i)) for i, label in enumerate(model.info.classes)]
    low, high = value_range(model)
    digits = _telling_digits(low, high)
    if low == high:
        return []
    return [(f"low {_number(low, digits)}", _RAMP[0]), (f"high {_number(high, digits)}", _RAMP[-1])]


def value_range(model: Model) -> tuple[float, float]:
    means = model.nodes["prediction"].sort()
    return means[0], means[-1]


def class_colour(index: int) -> str:
    if index < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[index]
    # Steps of the golden angle never come back to a hue.
    rgb = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.36, 0.62, 0.48)[index % 3], 0.55)
    return "#" + bytes(round(255 * part) for part in rgb).hex()


def ramp_colour(position: float) -> str:
    return blend(_RAMP[1], _RAMP[0] if position < 0.5 else _RAMP[2], abs(2 * position - 1))


def blend(colour: str, other: str, amount: float) -> str:
    pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * amount) for a, b in pairs).hex()


def printable(text: str) -> str:
    """Spell out control characters, which XML forbids and nobody can see."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text) or "''"


def label_text(label: object) -> str:
    return str(label).lower() if isinstance(label, bool) else printable(str(label))


def counted(n: int, one: str, many: str) -> str:
    return f"{n:,} {one if n == 1 else many}"


def _percent(share: float) -> str:
    """Only a pure node says 100%."""
    return ">99%" if 0.995 <= share < 1 - 1e-12 else f"{share:.0%}"


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def _telling_digits(low: float, high: float) -> int:
    """Enough significant digits to tell means apart when they share a large offset."""
    size = max(abs(low), abs(high))
    return next((4 + extra for extra in range(13) if (high - low) * 10 ** (extra + 1) >= size), 4)


def _leaves_below(model: Model) -> list[int]:
    leaves: list[int] = model.nodes["is_leaf"].cast(pl.Int64).to_list()
    parents = model.nodes["parent_id"].to_list()
    for node in range(len(parents) - 1, 0, -1):
        leaves[parents[node]] += leaves[node]
    return leaves
