"""C5.0's tree from its definition, one node and one row at a time. A case is a pair of a row and a weight."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, pairwise

E = 1e-6


def classes_of(cases):
    counts = Counter()
    for row, weight in cases:
        counts[row["y"]] += weight
    return counts


def weight_of(cases):
    return sum(weight for _, weight in cases)


def errors_of(cases):
    return weight_of(cases) - max(classes_of(cases).values(), default=0)


def label_of(cases):
    counts = classes_of(cases)
    return min(label for label in counts if counts[label] > max(counts.values()) - E)


def info(weights):
    weights = [weight for weight in weights if weight > 1e-12]
    return sum(weight * math.log2(sum(weights) / weight) for weight in weights)


@cache
def stirling(n, g):
    return int(n == g) if g in (0, n) else g * stirling(n - 1, g) + stirling(n - 1, g - 1)


def best_partition(counts, node_weight, least):
    """From each category's classes, in order: the groups, the gain and the split information."""
    known, n = sum(sum(each.values()) for each in counts.values()), len(counts)
    groups = [([category], Counter(classes)) for category, classes in counts.items()]

    def size(group):
        return sum(group[1].values())

    def heavy():
        return [i for i, group in enumerate(groups) if size(group) > least - E]

    def offer(bits, holder):
        penalty, spread = math.log2(stirling(n, len(groups))), info([*map(size, groups), node_weight - known])
        merit = (bits - penalty) / spread
        own = (
            merit,
            [sorted(g[0]) for g in groups],
            bits / node_weight - penalty / known,
            spread / node_weight,
        )
        return own if holder is None or merit >= holder[0] - 1e-9 else holder

    def merge(i, j):
        groups[i] = groups[i][0] + groups[j][0], groups[i][1] + groups[j][1]
        del groups[j]

    bits = info(sum(counts.values(), Counter()).values()) - sum(info(c.values()) for c in counts.values())
    holder, i = offer(bits, None), 0
    while i < len(groups):
        j = i + 1
        while j < len(groups):
            a, b = groups[i], groups[j]
            if all(abs(a[1][k] / size(a) - b[1][k] / size(b)) <= 1e-3 for k in a[1] | b[1]):
                merge(i, j)
            else:
                j += 1
        i += 1
    if len(groups) < n and len(heavy()) >= 2:
        holder = offer(bits, holder)
    while len(groups) > 2:
        barred = heavy()
        losses = {
            (i, j): info((a[1] + b[1]).values()) - info(a[1].values()) - info(b[1].values())
            for (i, a), (j, b) in combinations(enumerate(groups), 2)
            if [i, j] != barred
        }
        limit = min(losses.values()) + 1e-4 * node_weight
        pair = next(pair for pair, loss in losses.items() if loss <= limit)
        merge(*pair)
        holder = offer(bits := bits - losses[pair], holder)
    return holder[1:]


@dataclass
class Node:
    cases: list
    label: object
    feature: str | None = None
    threshold: float | None = None
    groups: list | None = None
    children: list = field(default_factory=list)

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self):
        return [node for node in self.walk() if not node.children and weight_of(node.cases) >= 0.05]

    def as_leaf(self):
        return Node(self.cases, self.label)


class Oracle:
    def __init__(self, frame, features, weight=None, least=2):
        rows = [row for row in frame.to_dicts() if weight is None or row[weight] > 0]
        mean = 1 if weight is None else sum(row[weight] for row in rows) / len(rows)
        cases = [(row, 1.0 if weight is None else row[weight] / mean) for row in rows]
        self.values = {name: sorted({row[name] for row in rows} - {None}) for name in features}
        self.nominal = {name for name in features if not frame[name].dtype.is_numeric()}
        self.least, self.n, self.n_classes, self.regrowths = least, len(rows), len(classes_of(cases)), 0
        self.root = self.prune(self.grow(cases, None), cases, may_regrow=True)
        self.prune_globally()
        self.tidy(self.root, {})

    def nodes(self):
        found = [self.root]
        for node in found:
            found += node.children
        return found

    def cut(self, name, known, total):
        known, weight = sorted(known, key=lambda case: case[0][name]), weight_of(known)
        least, cuts = max(self.least, min(25, 0.1 * weight / self.n_classes)), []
        for i, ((a, _), (b, _)) in enumerate(pairwise(known), start=1):
            sides = known[:i], known[i:]
            if a[name] < b[name] and min(map(weight_of, sides)) > least - E:
                bits = info(classes_of(known).values()) - sum(info(classes_of(s).values()) for s in sides)
                cuts.append((bits / total, a[name], b[name], info([*map(weight_of, sides), total - weight])))
        if not cuts:
            return None
        gain, a, b, spread = next(cut for cut in cuts if cut[0] >= max(cuts)[0] - 1e-9)
        gain -= math.log2(min(len(cuts), (known[-1][0][name] - known[0][0][name]) / (b - a))) / total
        threshold = max(value for value in self.values[name] if value <= (a + b) / 2)
        return gain, gain / (spread / total), 3, {"feature": name, "threshold": threshold}

    def grouping(self, name, known, total):
        counts = {v: classes_of(case for case in known if case[0][name] == v) for v in self.values[name]}
        counts, is_grouped = {v: c for v, c in counts.items() if sum(c.values()) > 1e-4}, len(counts) > 2
        if len(counts) < 2 or sum(sum(c.values()) > self.least - E for c in counts.values()) < 2 - is_grouped:
            return None
        groups, gain, spread = best_partition(counts, total, self.least)
        groups += [absent] if (absent := [v for v in self.values[name] if v not in counts]) else []
        return gain, gain / spread, len(groups) if is_grouped else 3, {"feature": name, "groups": groups}

    def choose(self, cases):
        total = weight_of(cases)
        found = [
            (self.grouping if name in self.nominal else self.cut)(name, known, total)
            for name in self.values
            if (known := [case for case in cases if case[0][name] is not None])
        ]
        if not (found := [each for each in found if each and each[0] >= 1e-4]):
            return None
        h = min(1, max(0, (self.n // self.n_classes - 500) / 500))
        bar = (1 - h) * sum(each[0] for each in found) / len(found) + h * 0.9 * math.log2(len(found)) / total
        holder = None
        for gain, ratio, branches, test in (each for each in found if each[0] >= 0.999 * bar):
            is_simpler = holder and (branches, -gain + 1e-9) < (holder[2], -holder[0])
            if holder is None or ratio > holder[1] + 1e-9 or (ratio > 0.999 * holder[1] and is_simpler):
                holder = gain, ratio, branches, test
        return holder and holder[3]

    def distribute(self, node, cases):
        tests = node.groups or [None, None]
        branches = [[] for _ in tests]
        for row, weight in cases:
            if (value := row[node.feature]) is not None:
                at = (
                    value > node.threshold if node.groups is None else [value in g for g in tests].index(True)
                )
                branches[at].append((row, weight))
        known = sum(map(weight_of, branches))
        shares = [weight_of(branch) / known if known > E else 1 / len(tests) for branch in branches]
        missing = [case for case in cases if case[0][node.feature] is None]
        return [b + [(r, w * s) for r, w in missing if s > E] for b, s in zip(branches, shares, strict=True)]

    def grow(self, cases, label_above):
        total = weight_of(cases)
        node = Node(cases, label_of(cases) if total >= 0.05 else label_above)
        if (
            total < 2 * self.least - E
            or errors_of(cases) <= 0.001 * total
            or not (test := self.choose(cases))
        ):
            return node
        split = self.with_children(replace(node, **test))
        return split if sum(errors_of(x.cases) for x in split.leaves()) < 0.999 * errors_of(cases) else node

    def with_children(self, node):
        return replace(
            node, children=[self.grow(own, node.label) for own in self.distribute(node, node.cases)]
        )

    def estimate(self, cases):
        def extra(n, e):
            if e < E:
                return n * (1 - 0.25 ** (1 / n))
            if e < 1 < n:
                return extra(n, 0) + e * (extra(n, 1) - extra(n, 0))
            if e + 0.5 >= n:
                return 0.67 * (n - e)
            z, q = 0.6925, (e + 0.5) / n
            return (
                n * (q + z * z / 2 / n + z * math.sqrt((q - q * q + z * z / 4 / n) / n)) / (1 + z * z / n) - e
            )

        return errors_of(cases) + extra(weight_of(cases), errors_of(cases)) if cases else 0

    def through(self, node, cases):
        if not node.children:
            return self.estimate(cases)
        pairs = [
            p
            for p in zip(node.children, self.distribute(node, cases), strict=True)
            if weight_of(p[1]) >= 0.05
        ]
        pool = [case for _, own in pairs if weight_of(own) < self.least - E for case in own]
        return self.estimate(pool) + sum(self.through(*p) for p in pairs if weight_of(p[1]) >= self.least - E)

    def prune(self, node, cases, may_regrow):
        node = replace(node, cases=cases, label=label_of(cases) if weight_of(cases) >= 0.05 else node.label)
        if not node.children:
            return node
        branches = zip(node.children, self.distribute(node, cases), strict=True)
        node.children = [self.prune(child, own, may_regrow) for child, own in branches]
        heavy, most = None, 0.1 * weight_of(cases) - 2 * E
        for child in node.children:
            cuts_again = child.feature == node.feature and node.groups is None
            if child.children and not cuts_again and weight_of(child.cases) > most + E:
                heavy, most = child, weight_of(child.cases)
        as_is, as_leaf = self.through(node, cases), self.estimate(cases)
        as_raised = math.inf if heavy is None else self.through(heavy, cases)
        if as_leaf < min(as_is, as_raised) + 0.1 + E:
            return node.as_leaf()
        if as_raised >= as_is + 0.1 + E:
            return node
        raised = replace(heavy, cases=cases, label=node.label)
        if may_regrow and most < 0.95 * weight_of(cases) - E:
            raised, self.regrowths = self.with_children(raised), self.regrowths + 1
        return self.prune(raised, cases, may_regrow=False)

    def prune_globally(self):
        def added(node):
            return errors_of(node.cases) - sum(errors_of(leaf.cases) for leaf in node.leaves())

        errors = errors_of(self.root.cases) - added(self.root)
        budget = math.sqrt(max(0, errors * (1 - errors / self.n)))
        while budget > 0:
            inner = [node for node in self.root.walk() if node.children and added(node) <= budget]
            strengths = [added(node) / (len(node.leaves()) - 1) for node in inner]
            tied = [node for node, g in zip(inner, strengths, strict=True) if g <= min(strengths) + 1e-9]
            inside = {id(below) for node in tied for child in node.children for below in child.walk()}
            tied = [node for node in tied if id(node) not in inside]
            if not tied or (budget := budget - sum(map(added, tied))) < 0:
                return
            for node in tied:
                node.feature, node.threshold, node.groups, node.children = None, None, None, []

    def tidy(self, node, possible):
        if node.groups is None or len(self.values[node.feature]) <= 2:
            for child in node.children:
                self.tidy(child, possible)
            return
        node.groups[-1] = [v for v in node.groups[-1] if v in possible.get(node.feature, [v])]
        merged = {}
        for group, child in zip(node.groups, node.children, strict=True):
            self.tidy(child, possible | {node.feature: group})
            child.cases = child.cases if weight_of(child.cases) >= 0.05 else []
            if group:
                first = merged.setdefault(id(child) if child.children else str(child.label), ([], child))
                first[0].extend(group)
                first[1].cases = first[1].cases + (child.cases if first[1] is not child else [])
        node.groups, node.children = map(list, zip(*merged.values(), strict=True))
