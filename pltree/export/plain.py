"""A model as lists and dicts that JSON can hold. `standalone.py` says what they mean."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from decimal import Context, Decimal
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
from pltree.runtime.kernels import positions
from pltree.runtime.runs import Runs

Plain = dict[str, Any]

_NO_ROUNDING = Context(prec=1000)


def to_plain(model: Model) -> Plain:
    routes, info = model.routes, model.info
    features = list(map(_feature, routes.codings))
    tests = _tests(routes, features)
    members = [
        {"tests": tests[start:end], **_MEMBERS[member.kind](member)}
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
        exact = [_NO_ROUNDING.multiply(_exact(bound, dtype), scale) for bound in known]
        floats = coding.cuts(pl.Float64()).to_list()
        # Where doubles are too coarse to stand for the cuts, their ranks do, and values are ranked too.
        are_cuts = dtype.is_numeric() and _doubles_suffice(exact, floats)
        plain |= {"cuts": list(map(str, exact)), "float_cuts": floats}
        plain |= {"keys": floats if are_cuts else list(range(len(known))), "keys_are_cuts": are_cuts}
    elif plain["kind"] not in ("text", "boolean"):
        values = [tick * scale for tick in label_ticks(known, dtype)] if dtype.is_temporal() else known
        plain["labels"] = list(zip(map(str, values), known, strict=True))
    return plain


def _tests(routes: Routes, features: list[Plain]) -> list[Any]:
    """The flat form, with keys and labels in place of codes, and with each member's nodes numbered from 0."""
    flat, members = routes.flat, Runs(pl.Series(routes.starts, dtype=pl.UInt32))
    node, first = positions(flat.tests.height), members.spread(members.starts)
    targets = [
        (flat.tests[target] - first).set(flat.tests[target] == node, None)
        for target in ("if_missing", "left", "right")
    ]
    listed = _by_node(flat.listed.with_columns(pl.col("child") - first[flat.listed["node"]]), len(node))
    labels = [
        [] if "keys" in each else coding.known.to_list()
        for each, coding in zip(features, routes.codings, strict=True)
    ]

    def test(node: int, j: int, cut: int | None, if_missing: int, left: int, right: int) -> list[Any]:
        if (keys := features[j].get("keys")) is None:
            return [j, None, {labels[j][code - 1]: child for code, child in listed[node]}, if_missing, left]
        if cut == 0:  # No code lies at or below the cut, but for that of a missing value.
            return [j, [], [right], if_missing, None]
        if cut is not None:
            return [j, [keys[cut - 1]], [left, right], if_missing, None]
        # A test of several intervals lists every code, and the last code of each child is its upper bound.
        last_codes = {child: code for code, child in listed[node]}
        bounds = [keys[code - 1] for code in last_codes.values() if code <= len(keys)]
        return [j, bounds, list(last_codes), if_missing, None]

    rows = zip(
        *(each.to_list() for each in (node, flat.tests["column"], flat.tests["cut"], *targets)), strict=True
    )
    return [None if row[1] is None else test(*row) for row in rows]


def tick_scale(dtype: pl.DataType) -> int:
    """What a feature's physical values are multiplied by: times are in nanoseconds, but dates in days."""
    return nanoseconds_in(dtype) if dtype.is_temporal() and dtype != pl.Date else 1


def _exact(bound: str, dtype: pl.DataType) -> Decimal:
    """The bound to compare integers and decimals with. As in `cut_point`, a huge float is not its text."""
    number = Decimal(bound)
    return Decimal(float(bound)) if dtype.is_float() and number.copy_abs() >= WHOLE_DOUBLES else number


def _doubles_suffice(exact: list[Decimal], floats: list[float]) -> bool:
    """Whether the float cuts are distinct, and put every integer on the same side as the exact cuts do."""
    pairs = zip(exact, floats, strict=True)
    same_side = all(math.isinf(near) or math.floor(cut) == math.floor(near) for cut, near in pairs)
    return same_side and len(set(floats)) == len(floats)


def _kind(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Datetime):
        return {None: "naive", "UTC": "utc"}.get(dtype.time_zone, "zoned")
    if is_text(dtype):
        return "text"
    return "number" if dtype.is_numeric() else dtype.base_type().__name__.lower()


def _tree(tree: NodeTable) -> Plain:
    if tree.info.classes is None:
        return {"answers": tree.nodes["prediction"].to_list(), "shares": None, "blend": None}
    shares = _by_node(tree.class_shares(), tree.nodes.height)
    blend = _blend(tree.blend, tree.nodes.height) if tree.blends and tree.depth else None
    return {"answers": tree.class_ids().to_list(), "shares": shares, "blend": blend}


def _blend(blend: Blend, n_nodes: int) -> Plain:
    shares = blend.shares.with_columns(weight=0.0) if blend.prior is None else blend.shares
    return {
        "fractions": _by_node(blend.fractions, n_nodes),
        "shares": _by_node(shares.drop("weight"), n_nodes),
        "sizes": Runs.of_ids(shares["node"], n_nodes).sum(shares["weight"]).to_list(),
        "prior": None if blend.prior is None else blend.prior.rows(),
        "decision": asdict(blend.decision),
    }


def _by_node(table: pl.DataFrame, n_nodes: int) -> list[Sequence[tuple[int, Any]]]:
    """From a table of node, key and value, the (key, value) pairs of each node."""
    listed = defaultdict(list)
    for node, key, value in table.iter_rows():
        listed[node].append((key, value))
    return [listed.get(node, ()) for node in range(n_nodes)]


def _rules(rules: RuleTable) -> Plain:
    roots = rules.test_tables[0]["parent_id"].is_null().arg_true().to_list()
    return {
        "by_class": [
            (k, [(roots[rule], vote) for rule, vote in own]) for k, own in rules.ballot.by_class.items()
        ],
        "whole_vote": WHOLE_VOTE,
        "default_vote": VOTE_OF_THE_DEFAULT,
    }


_MEMBERS: dict[str, Callable[[Any], Plain]] = {NodeTable.kind: _tree, RuleTable.kind: _rules}
