"""CART's best cut by sorting Python lists: plain, but quick enough for thousands of rows."""

import math
from collections import defaultdict
from itertools import groupby

from tests.oracles.cart import takes


def _sums(rows, criterion, start=None):
    sums = defaultdict(float, start or {})
    for row in rows:
        if criterion == "squared_error":
            for power in range(3):
                sums[power] += row["w"] * row["y"] ** power
        else:
            sums[row["y"]] += row["w"]
    return sums


def _cost(sums, criterion):
    if criterion == "squared_error":
        return sums[2] - sums[1] ** 2 / sums[0]
    weights = [weight for weight in sums.values() if weight > 1e-9]
    total = sum(weights)
    if criterion == "gini":
        return sum(weight * (1 - weight / total) for weight in weights)
    return -sum(weight * math.log2(weight / total) for weight in weights)


def _cuts(rows, name, criterion):
    """(cost after, threshold, whether missing values go left), in the order in which they win ties."""
    whole, missing = _sums(rows, criterion), _sums((row for row in rows if row[name] is None), criterion)
    known = sorted((row for row in rows if row[name] is not None), key=lambda row: row[name])
    groups, left = [(value, list(own)) for value, own in groupby(known, lambda row: row[name])], {}
    for (value, own), following in zip(groups, [*groups[1:], None], strict=True):
        left = _sums(own, criterion, left)
        if following is None and not missing:
            return
        for missing_left in [False, True][: 1 + bool(missing and following)]:
            side = {key: left[key] + missing.get(key, 0) * missing_left for key in whole}
            other = {key: whole[key] - side[key] for key in whole}
            threshold = math.inf if following is None else (value + following[0]) / 2
            yield (
                _cost(side, criterion) + _cost(other, criterion),
                threshold,
                missing_left if missing else None,
            )


def check_tree(tree, rows, criterion, max_depth):
    """Every split of a tree of ordered features is the first of least cost. A row has `y` and `w`."""
    nodes, reached = tree.nodes.to_pylist(), {0: rows}
    for node in nodes:
        rows = reached[node["node_id"]]
        assert node["n_rows"] == len(rows)
        assert node["is_leaf"] == (node["depth"] == max_depth or len({row["y"] for row in rows}) == 1)
        if node["is_leaf"]:
            continue
        cuts = [(name, *cut) for name in tree.features for cut in _cuts(rows, name, criterion)]
        good_enough = min(cut[1] for cut in cuts) + 1e-10 * _cost(_sums(rows, criterion), criterion)
        name, _, threshold, missing_left = next(cut for cut in cuts if cut[1] <= good_enough)
        left, right = (child for child in nodes if child["parent_id"] == node["node_id"])
        assert (node["feature"], node["threshold"]) == (name, threshold)
        assert missing_left in (None, left["takes_missing"])
        for child in left, right:
            reached[child["node_id"]] = [row for row in rows if takes(child, row[name])]
