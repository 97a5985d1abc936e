"""A model as lists and dicts that JSON can hold. `standalone.py` says what they mean."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import asdict
from decimal import Context, Decimal
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from pltree.dataset.feature import is_ordered
from pltree.expressions import is_text
from pltree.model.ballot import VOTE_OF_THE_DEFAULT, WHOLE_VOTE
from pltree.model.base import Model
from pltree.model.bounds import WHOLE_DOUBLES, label_ticks, nanoseconds_in
from pltree.model.ensembles import Combination
from pltree.model.nodes import NodeTable
from pltree.model.routing.blend import Blend
from pltree.model.routing.coding import Coding
from pltree.model.routing.routes import Routes
from pltree.model.rules import RuleTable
from pltree.runtime.kernels import stable_order
from pltree.runtime.runs import Runs

Plain = dict[str, Any]
# Makes a list by node, or its stand-in, from a function that gives each entry and the number of nodes.
ByNode = Callable[[Callable[[int], Any], int], Any]

_NO_ROUNDING = Context(prec=1000)
_NO_CUT = 2**32 - 1


class OnDemand(dict[int, Any]):
    """Stands in for a list by node, and makes each entry when it is first asked for.

    A row passes few of a large tree's nodes, and Python's objects for them all would take seconds to make.
    """

    def __init__(self, entry: Callable[[int], Any], _n_nodes: int) -> None:
        self._entry = entry

    def __missing__(self, node: int) -> Any:
        self[node] = entry = self._entry(node)
        return entry


def _as_list(entry: Callable[[int], Any], n_nodes: int) -> list[Any]:
    return list(map(entry, range(n_nodes)))


def to_plain(model: Model, by_node: ByNode = _as_list) -> Plain:
    routes, info = model.routes, model.info
    features = list(map(_feature, routes.codings))
    test = _tests(routes, features)
    members = [
        {"tests": by_node(partial(test, start), end - start), **_MEMBERS[member.kind](member, by_node)}
        for member, (start, end) in zip(model.members, pairwise(routes.starts), strict=True)
    ]
    plain = {
        "features": features,
        "members": members,
        "is_float32": info.answer_dtype == pl.Float32 and info.classes is None,
    }
    if not isinstance(model, Combination):
        return plain | {"combination": None}
    return plain | {"combination": model.name, "start": model.start, "decision": asdict(model.decision)}


def _feature(coding: Coding) -> Plain:
    """A feature as `standalone.py` reads it, with each bound of an ordered feature in three forms.

    The bound "2.5" is the exact cut "2.5", the float cut 2.5 and the key 2.5. The bound "9007199254740992.5"
    is no double. Its float cut is the double below it, and its key is its rank among the feature's cuts.
    """
    dtype, known = coding.feature.dtype, coding.known
    plain: Plain = {"name": coding.feature.name, "kind": _kind(dtype)}
    scale = tick_scale(dtype)
    if is_ordered(coding.feature):
        floats = coding.cuts(pl.Float64()).to_list()
        exact = [
            bound
            if scale == 1 and abs(near) < WHOLE_DOUBLES
            else str(_NO_ROUNDING.multiply(_exact(bound, dtype), scale))
            for bound, near in zip(known.to_list(), floats, strict=True)
        ]
        # Where doubles are too coarse to stand for the cuts, their ranks do, and values are ranked too.
        are_cuts = dtype.is_numeric() and _doubles_suffice(exact, floats)
        plain |= {"cuts": exact, "float_cuts": floats}
        plain |= {"keys": floats if are_cuts else list(range(len(known))), "keys_are_cuts": are_cuts}
    elif plain["kind"] not in ("text", "boolean"):
        values = [tick * scale for tick in label_ticks(known, dtype)] if dtype.is_temporal() else known
        plain["labels"] = list(zip(map(str, values), known, strict=True))
    return plain | {"takes_booleans": True} if coding.feature.takes_booleans else plain


def _tests(routes: Routes, features: list[Plain]) -> Callable[[int, int], list[Any] | None]:
    """A function that gives a member's test, from where the member starts in the flat form and its own node.

    A test has keys and labels in place of codes, and its children are numbered within the member.
    """
    tests, listed = routes.flat.tests, _pairs_by_node(routes.flat.listed)
    columns, cuts = (
        _values(tests["column"].fill_null(len(features))),
        _values(tests["cut"].fill_null(_NO_CUT)),
    )
    ways = [_values(tests[name]) for name in ("if_missing", "left", "right")]
    labels = [
        [] if "keys" in each else coding.known.to_list()
        for each, coding in zip(features, routes.codings, strict=True)
    ]

    def test(start: int, own_node: int) -> list[Any] | None:
        if (j := columns[node := start + own_node]) == len(features):
            return None
        if_missing, left, right = [None if way[node] == node else way[node] - start for way in ways]
        if (keys := features[j].get("keys")) is None:
            children = {labels[j][code - 1]: child - start for code, child in listed(node)}
            return [j, None, children, if_missing, left]
        if (cut := cuts[node]) == 0:  # No code lies at or below the cut, but for that of a missing value.
            return [j, [], [right], if_missing, None]
        if cut != _NO_CUT:
            return [j, [keys[cut - 1]], [left, right], if_missing, None]
        # A test of several intervals lists every code, and the last code of each child is its upper bound.
        last_codes = {child - start: code for code, child in listed(node)}
        bounds = [keys[code - 1] for code in last_codes.values() if code <= len(keys)]
        return [j, bounds, list(last_codes), if_missing, None]

    return test


def tick_scale(dtype: pl.DataType) -> int:
    """What a feature's physical values are multiplied by: times are in nanoseconds, but dates in days."""
    return nanoseconds_in(dtype) if dtype.is_temporal() and dtype != pl.Date else 1


def _exact(bound: str, dtype: pl.DataType) -> Decimal:
    """The bound to compare integers and decimals with. As in `cut_point`, a huge float is not its text."""
    number = Decimal(bound)
    return Decimal(float(bound)) if dtype.is_float() and number.copy_abs() >= WHOLE_DOUBLES else number


def _doubles_suffice(exact: list[str], floats: list[float]) -> bool:
    """Whether the float cuts are distinct, and put every integer on the same side as the exact cuts do."""
    pairs = zip(exact, floats, strict=True)
    # Rounding can carry a cut past an integer only by landing on one.
    same_side = all(math.floor(Decimal(cut)) == near for cut, near in pairs if near.is_integer())
    return same_side and len(set(floats)) == len(floats)


def _kind(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Datetime):
        return {None: "naive", "UTC": "utc"}.get(dtype.time_zone, "zoned")
    if is_text(dtype):
        return "text"
    return "number" if dtype.is_numeric() else dtype.base_type().__name__.lower()


def _tree(tree: NodeTable, by_node: ByNode) -> Plain:
    is_number = tree.info.classes is None
    answers = _values(tree.columns("prediction")["prediction"] if is_number else tree.class_ids())
    n_nodes = len(answers)
    return {
        "answers": by_node(answers.__getitem__, n_nodes),
        "shares": None if is_number else by_node(_pairs_by_node(tree.class_shares()), n_nodes),
        "blend": _blend(tree.blend, n_nodes, by_node) if tree.blends and tree.depth else None,
    }


def _blend(blend: Blend, n_nodes: int, by_node: ByNode) -> Plain:
    shares = blend.shares.with_columns(weight=0.0) if blend.prior is None else blend.shares
    return {
        "fractions": by_node(_pairs_by_node(blend.fractions), n_nodes),
        "shares": by_node(_pairs_by_node(shares.drop("weight")), n_nodes),
        "sizes": Runs.of_ids(shares["node"], n_nodes).sum(shares["weight"]).to_list(),
        "prior": None if blend.prior is None else blend.prior.rows(),
        "decision": asdict(blend.decision),
    }


def _pairs_by_node(table: pl.DataFrame) -> Callable[[int], list[tuple[int, Any]]]:
    """From a table of `node`, key and value, a function that gives the (key, value) pairs of a node."""
    nodes, keys, values = map(
        _values, table if table["node"].is_sorted() else table[stable_order(table["node"])]
    )

    def pairs(node: int) -> list[tuple[int, Any]]:
        return [(keys[at], values[at]) for at in range(bisect_left(nodes, node), bisect_right(nodes, node))]

    return pairs


def _values(column: pl.Series) -> Sequence[Any]:
    """Floats or positions with no nulls, as a view that Python indexes far more quickly than a Series."""
    array = (column if column.dtype == pl.Float64 else column.cast(pl.UInt32)).rechunk().to_arrow()
    view = memoryview(array.buffers()[1] or b"")
    return (view.cast("d") if column.dtype == pl.Float64 else view.cast("I"))[array.offset :][: len(array)]


def _rules(rules: RuleTable, _: ByNode) -> Plain:
    roots = rules.chains["parent_id"].is_null().arg_true().to_list()
    return {
        "by_class": [
            (k, [(roots[rule], vote) for rule, vote in own]) for k, own in rules.ballot.by_class.items()
        ],
        "whole_vote": WHOLE_VOTE,
        "default_vote": VOTE_OF_THE_DEFAULT,
    }


_MEMBERS: dict[str, Callable[[Any, ByNode], Plain]] = {NodeTable.kind: _tree, RuleTable.kind: _rules}
