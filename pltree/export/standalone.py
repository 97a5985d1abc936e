"""Scoring one row at a time with a model that pltree fitted. It needs only the standard library.

The model is data that this code interprets, so that Python's limit on nesting does not limit a tree's depth,
and users' text never becomes code.

A row is a mapping from a feature's name to its value. None and NaN are missing. The model is plain data,
in which a class is its position among the classes:

    feature   its `name` and `kind`. If it is ordered: its `cuts` as exact text, its `float_cuts`, and the
              `keys` that stand for them in tests. If it is nominal but not text: each value's `labels`
    test      None at a leaf, or [feature, keys, children, if_missing, if_unseen], with one child more than
              keys. A nominal feature has no keys, and its `children` go by label. Where the child is
              None, no branch takes the row
    tree      the `tests` of its nodes from the root on, and their `answers` and class `shares`
    rule set  each rule as a chain of `tests` that ends at a leaf, and the rules of each class
"""

import datetime
import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from operator import contains
from typing import Any

Shares = dict[int, float]  # The probability of each class. A class that is not listed has 0.
# For each feature: its label, or a number to compare with its keys. None or NaN is missing.
Codes = list[Any]

_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)


class RowError(ValueError):
    """A row cannot be scored: it lacks a feature, say, or has a value of the wrong type."""


def _duration_in_ns(value: datetime.timedelta) -> int:
    """Every time here is in nanoseconds, since the types of pandas are finer than Python's own."""
    micros = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
    return micros * 1000 + int(getattr(value, "nanoseconds", 0))


def _time_of_day(value: datetime.time) -> int:
    return (((value.hour * 60 + value.minute) * 60 + value.second) * 10**6 + value.microsecond) * 1000


def _instant(value: datetime.date) -> int:
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return _duration_in_ns(value - (_EPOCH if value.tzinfo is None else _UTC_EPOCH))


# For each kind of feature: how a message names its values, their types, and a value as a number or as text.
_KINDS: dict[str, tuple[str, tuple[type, ...], Callable[[Any], Any]]] = {
    "number": ("a number", (int, float, Decimal), lambda value: value),
    "text": ("a str", (str,), lambda value: value),
    "boolean": ("a bool", (bool,), lambda value: "true" if value else "false"),
    "date": ("a date or a midnight", (datetime.date,), lambda value: value.toordinal() - _EPOCH.toordinal()),
    "time": ("a time", (datetime.time,), _time_of_day),
    "duration": ("a timedelta", (datetime.timedelta,), _duration_in_ns),
    "naive": ("a datetime with no time zone, or in UTC", (datetime.date,), _instant),
    "utc": ("a datetime", (datetime.date,), _instant),
    "zoned": ("a datetime with a time zone", (datetime.datetime,), _instant),
}


def _is_missing(value: object) -> bool:
    """Whether a value is None, NaN, or the NaT or NA of pandas."""
    is_nan = isinstance(value, (float, Decimal, datetime.date)) and value != value
    return value is None or is_nan or type(value).__name__ == "NAType"


def _is_wrong_kind(value: object, kind: str) -> bool:
    """To Python a bool is a number and any datetime is a date. To a model, only a midnight is a date."""
    if isinstance(value, datetime.datetime) and kind == "date":
        return value.time() != datetime.time() or bool(getattr(value, "nanosecond", 0))
    if isinstance(value, datetime.datetime):
        is_zoned = value.tzinfo is not None
        return {"naive": bool(value.utcoffset()), "zoned": not is_zoned}.get(kind, False)
    return isinstance(value, bool) and kind == "number"


def _reader(feature: dict[str, Any]) -> Callable[[Any], Any]:
    """The function from a feature's value to its code."""
    kind, labels = feature["kind"], {Decimal(value): label for value, label in feature.get("labels", ())}
    wanted, types, convert = _KINDS[kind]
    keys = feature.get("keys", ())
    exact = cache(lambda: list(map(Decimal, feature["cuts"])))  # A feature of floats may never need these.

    def read(value: Any) -> Any:
        if type(value).__module__ == "numpy" and value.ndim == 0:
            # NumPy gives a time that is too fine for Python as a bare integer, which must not pass for one.
            is_too_fine = value.dtype.kind in "Mm" and isinstance(value.item(), int)
            value = value if is_too_fine else value.item()
        if isinstance(value, bytes) and kind == "text":
            with suppress(UnicodeDecodeError):
                value = value.decode()
        if isinstance(value, bool) and feature.get("takes_booleans"):
            value = float(value)
        if _is_missing(value):
            return None
        if not isinstance(value, types) or _is_wrong_kind(value, kind):
            raise RowError(
                f"The feature {feature['name']!r} is {value!r:.60} here, but the model needs {wanted}. "
                "Convert it first, or give None if it is missing."
            )
        value = convert(value)
        if "cuts" in feature:  # The key of the first cut that the value does not pass.
            first = bisect_left(feature["float_cuts"] if isinstance(value, float) else exact(), value)
            return keys[first] if first < len(keys) else math.inf
        if isinstance(value, float):  # The float 19.98 stands for the decimal 19.98.
            value = int(value) if value.is_integer() else Decimal(repr(value))
        elif kind == "time":  # The label of a time stands for its whole second.
            value -= value % 10**9
        return value if isinstance(value, str) else labels.get(value, "")  # "" matches no label of a number.

    return read


def _types_that_are_codes(feature: dict[str, Any]) -> set[type]:
    """The types whose values are their own codes, and so need no reading."""
    own = (str,) if feature["kind"] == "text" else (float, int) if feature.get("keys_are_cuts") else ()
    return {type(None), *own}


def _descend(tests: Sequence[Any], codes: Codes, node: int) -> int:
    """The leaf that a row reaches from `node`, or the node at which no branch takes it."""
    while test := tests[node]:
        feature, keys, children, if_missing, if_unseen = test
        code = codes[feature]
        if code is None or code != code:
            child = if_missing
        elif keys is None:
            child = children.get(code, if_unseen)
        elif len(keys) == 1:
            child = children[1] if code > keys[0] else children[0]
        else:
            child = children[bisect_left(keys, code)]
        if child is None:
            break
        node = child
    return node


def _choose_class(shares: Shares, tie: float, favoured: int, costs: Any) -> int:
    """The class of the largest share, or with `costs`, of the least expected cost.

    A tie goes to the `favoured` class if that is among the tied ones, and otherwise to the first.
    """
    if costs is None:
        most = max(shares.values())
        tied = [k for k, share in shares.items() if share >= most - tie]
    else:
        expected = {k: sum(costs[k][actual] * share for actual, share in shares.items()) for k in shares}
        least = min(expected.values())
        tied = [k for k, cost in expected.items() if cost <= least * (1 + tie)]
    return favoured if favoured in tied else min(tied)


class _Tree:
    def __init__(self, tree: dict[str, Any]) -> None:
        self._tests, self._answers, self._shares = tree["tests"], tree["answers"], tree["shares"]
        self._blend = tree["blend"]

    def predict(self, codes: Codes) -> Any:
        node = _descend(self._tests, codes, 0)
        return self._blended(codes, node)[0] if self._blend and self._tests[node] else self._answers[node]

    def answer(self, codes: Codes) -> tuple[Any, Shares]:
        node = _descend(self._tests, codes, 0)
        if self._blend and self._tests[node]:
            return self._blended(codes, node)
        return self._answers[node], dict(self._shares[node])

    def vote(self, codes: Codes) -> tuple[int, float]:
        label, shares = self.answer(codes)
        return label, shares.get(label, 0.0)

    def _blended(self, codes: Codes, node: int) -> tuple[int, Shares]:
        """A part of the row goes down every branch, as in C4.5. C5.0 then smooths the shares."""
        blend, parts, size = self._blend, [(node, 1.0)], 0.0
        shares: Shares = defaultdict(float)
        for node, part in parts:
            node = _descend(self._tests, codes, node)
            if fractions := blend["fractions"][node]:
                parts.extend((child, part * fraction) for child, fraction in fractions)
                continue
            size += part * blend["sizes"][node]
            for k, share in blend["shares"][node]:
                shares[k] += part * share
        label = _choose_class(shares, **blend["decision"])
        if blend["prior"] is not None:
            shares = {k: (size * shares[k] + prior) / (size + 1) for k, prior in blend["prior"]}
        return label, shares


class _RuleSet:
    """The class with the most votes among the rules that fire wins."""

    def __init__(self, rules: dict[str, Any], n_classes: int) -> None:
        self._rules, self._n_classes = rules, n_classes

    def predict(self, codes: Codes) -> int:
        return self._scores(codes)[0]

    def answer(self, codes: Codes) -> tuple[int, Shares]:
        winner, scores = self._scores(codes)
        scores = scores or dict.fromkeys(range(self._n_classes), 1.0)
        total = sum(scores.values())
        return winner, {k: score / total for k, score in scores.items()}

    def vote(self, codes: Codes) -> tuple[int, float]:
        winner, scores = self._scores(codes)
        return winner, scores[winner] / self._rules["whole_vote"] if scores else self._rules["default_vote"]

    def _scores(self, codes: Codes) -> tuple[int, Shares]:
        """The winning class, and the score of each class for which a rule fires.

        The classes are listed in the order that decides a tie, and their rules from the narrowest.
        """
        tests = self._rules["tests"]
        fired = {
            k: [vote for root, vote in own if tests[_descend(tests, codes, root)] is None]
            for k, own in self._rules["by_class"]
        }
        winner, n_fired = max(fired, key=lambda k: sum(fired[k])), sum(map(len, fired.values()))
        measures = {k: (sum(votes) / n_fired, votes[0]) for k, votes in fired.items() if votes}
        return winner, {k: max(both) if k == winner else min(both) for k, both in measures.items()}


class _Ensemble:
    def __init__(self, model: dict[str, Any], members: list[Any], n_classes: int) -> None:
        self._model, self._members, self._n_classes = model, members, n_classes

    def predict(self, codes: Codes) -> Any:
        return self.answer(codes)[0]

    def answer(self, codes: Codes) -> tuple[Any, Shares]:
        scores = self._scores(codes)
        if not self._n_classes:
            return scores[0], {}
        shares = dict(enumerate(scores))
        return _choose_class(shares, **self._model["decision"]), shares

    def _scores(self, codes: Codes) -> list[float]:
        """The number that is predicted, or each class's probability."""
        combination = self._model["combination"]
        sums = list(self._model["start"]) or [0.0] * (self._n_classes or 1)
        for index, member in enumerate(self._members):
            if combination == "vote":
                label, vote = member.vote(codes)
                sums[label] += vote
            elif combination == "mean" and self._n_classes:
                for k, share in member.answer(codes)[1].items():
                    sums[k] += share
            else:
                sums[index % len(sums)] += member.predict(codes)
        if combination in ("sum", "exp"):
            return sums if combination == "sum" else [_exp(sums[0])]
        if combination == "softmax":
            sums = [0.0, sums[0]] if self._n_classes == 2 else sums
            most = max(sums)
            sums = [math.exp(score - most) for score in sums]
        total = len(self._members) if combination == "mean" else sum(sums)
        return [each / total for each in sums]


def _exp(score: float) -> float:
    try:
        return math.exp(score)
    except OverflowError:
        return math.inf


class Scorer:
    def __init__(self, model: dict[str, Any], classes: Sequence[Any] | None) -> None:
        self._classes, self._is_float32 = classes, model["is_float32"]
        self._names = [feature["name"] for feature in model["features"]]
        self._code_types = list(map(_types_that_are_codes, model["features"]))
        self._readers = list(map(_reader, model["features"]))
        n_classes = len(classes or ())
        members = [
            _RuleSet(member, n_classes) if "by_class" in member else _Tree(member)
            for member in model["members"]
        ]
        self._model = members[0] if model["combination"] is None else _Ensemble(model, members, n_classes)

    def predict(self, row: Mapping[str, Any]) -> Any:
        """The row's class, or its number in regression."""
        answer = self._model.predict(self._codes(row))
        if self._classes is not None:
            return self._classes[answer]
        return array("f", [answer])[0] if self._is_float32 else answer

    def predict_proba(self, row: Mapping[str, Any]) -> dict[Any, float]:
        """The probability of each class."""
        if self._classes is None:
            raise TypeError("This model predicts a number, so it has no probabilities. Use predict.")
        shares = self._model.answer(self._codes(row))[1]
        by_class = {label: shares.get(k, 0.0) for k, label in enumerate(self._classes)}
        if len(by_class) < len(self._classes):
            raise RowError("Two classes are times that Python takes for equal. Fit on them as text.")
        return by_class

    def _codes(self, row: Mapping[str, Any]) -> Codes:
        try:
            values = [row[name] for name in self._names]
        except (LookupError, TypeError):
            raise RowError(self._what_is_wrong(row)) from None
        if all(map(contains, self._code_types, map(type, values))):
            return values
        each = zip(values, self._code_types, self._readers, strict=True)
        return [value if type(value) in own else read(value) for value, own, read in each]

    def _what_is_wrong(self, row: Any) -> str:
        if not hasattr(row, "keys"):
            return f"A row is a mapping from names to values, not a {type(row).__name__}."
        absent = ", ".join(repr(name) for name in self._names if name not in row)
        return f"The row lacks {absent}. Give None for a missing value."
