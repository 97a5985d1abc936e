"""Answers that only rise, or only fall, with some features, whatever the others hold.

The search admits a cut of such a feature only if its sides' means are in the right order. That is not enough,
as a split further down could still take a leaf past one on the other side. So the midpoint of the two answers
becomes a bound for everything below each side, and every answer is clipped to its bounds, as in scikit-learn.
Inner nodes are clipped too, so the tree stays monotonic however it is pruned.
"""

import math
from collections.abc import Callable, Mapping

import polars as pl

from pltree.errors import OptionError
from pltree.model.likeliest import Decision
from pltree.model.nodes import NodeTable
from pltree.model.shares import as_proba
from pltree.runtime.kernels import joined, larger, positions, repeated, true_positions
from pltree.runtime.runs import Runs


def bounding(model: NodeTable) -> Callable[[pl.Series], pl.Series] | None:
    """If the tree is monotonic in any feature, a function that clips a number for each of its nodes."""
    info, nodes = model.info, model.nodes
    wanted = info.traits.monotonic or {}
    directions = {
        each.name: wanted[each.name] for each in info.features if each.name in wanted and not each.nominal
    }
    if not directions or nodes.height == 1 or (info.classes is not None and len(info.classes) != 2):
        return None
    # Below the top of `by=`, each group's tree is bounded on its own.
    first, n_roots = int((nodes["depth"] < len(info.by)).sum()), int((nodes["depth"] == len(info.by)).sum())
    own = nodes["feature", "categories", "is_leaf"].slice(first)
    direction = own["feature"].drop_nulls().replace_strict(directions, default=0, return_dtype=pl.Int8)
    # A test whose right branch takes only the missing values puts no order on its sides.
    parts_missing = own["categories"].slice(n_roots + 1).gather_every(2).list.len() == 0
    direction, inner = direction.set(parts_missing.fill_null(False), 0), true_positions(~own["is_leaf"])

    def within_bounds(answers: pl.Series) -> pl.Series:
        return joined([answers.head(first), bounded(answers.slice(first), inner, direction, n_roots)])

    return within_bounds


def with_bounded_answers(model: NodeTable) -> NodeTable:
    """The tree with its answers clipped, if it is monotonic in any feature."""
    info, nodes = model.info, model.nodes
    if (within_bounds := bounding(model)) is None:
        return model
    if info.classes is None:
        return model.with_columns(prediction=within_bounds(nodes["prediction"]))

    plain = model.class_share(1)
    share, node = within_bounds(plain), positions(nodes.height)
    both = pl.concat(
        pl.DataFrame({"node": node, "label": info.classes.new_from_index(k, len(node)), "share": own})
        for k, own in enumerate([1.0 - share, share])
    )
    answers = {
        "prediction": info.classes[Decision().of_columns([1.0 - share, share])],
        "proba": as_proba(both.filter(pl.col("share") > 0).sort("node", maintain_order=True), nodes.height),
    }
    changed = {name: pl.when(share != plain).then(own).otherwise(name) for name, own in answers.items()}
    return model.with_columns(**changed)


def bounded(answers: pl.Series, inner: pl.Series, direction: pl.Series, n_roots: int = 1) -> pl.Series:
    """Clip the `answers` of two-way trees in breadth-first order, a depth at a time.

    `direction` has 1 for each `inner` node whose answers must rise, -1 if they must fall, and otherwise 0.

    >>> answers, inner = pl.Series([5.0, 4, 6, 1, 7]), pl.Series([0, 1], dtype=pl.UInt32)
    >>> bounded(answers, inner, pl.Series([1, 0])).to_list()
    [5.0, 4.0, 6.0, 1.0, 5.0]
    """
    lower, upper = (repeated(bound, n_roots, pl.Float64) for bound in (-math.inf, math.inf))
    found, first_node, first_test = [answers.slice(0, n_roots)], 0, 0
    while count := int((inner.slice(first_test, len(lower)) < first_node + len(lower)).sum()):
        pairs = Runs.of_one_size(count, 2)
        parent = pairs.spread(inner.slice(first_test, count) - first_node)
        first_node, lower, upper = first_node + len(lower), lower[parent], upper[parent]
        own = _clipped(answers.slice(first_node, 2 * count), lower, upper)
        middle = _clipped(pairs.spread(own[::2] / 2 + own[1::2] / 2), lower, upper)
        # `side` is above 0 for the child whose answer must be the larger, and below 0 for its sibling.
        side = pairs.spread(direction.slice(first_test, count)) * (pairs.ranks.cast(pl.Int8) * 2 - 1)
        lower, upper = middle.zip_with(side > 0, lower), middle.zip_with(side < 0, upper)
        found.append(_clipped(own, lower, upper))
        first_test += count
    return joined(found)


def _clipped(values: pl.Series, lower: pl.Series, upper: pl.Series) -> pl.Series:
    return larger(upper.zip_with(values > upper, values), lower)


def check_monotonic_classes(monotonic: Mapping[str, int] | None, classes: pl.Series | None) -> None:
    if any((monotonic or {}).values()) and classes is not None and len(classes) > 2:
        raise OptionError(
            f"monotonic is for a number or for two classes, and the target has {len(classes):,}. "
            "Make it one class against the rest."
        )
