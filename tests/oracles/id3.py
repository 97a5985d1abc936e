"""ID3, CLS and ID4 in plain Python, straight from their definitions. A row is a dict with `y` and `w`."""

import math
from collections import Counter, defaultdict

import polars as pl
from hypothesis import strategies as st


def entropy(rows, column):
    weights = Counter()
    for row in rows:
        weights[row[column]] += row["w"]
    total = sum(weights.values())
    return -sum(weight / total * math.log2(weight / total) for weight in weights.values())


def parted(rows, feature):
    parts = defaultdict(list)
    for row in rows:
        parts[row[feature]].append(row)
    return parts


def score(rows, feature, criterion):
    total = sum(row["w"] for row in rows)
    left = sum(
        sum(r["w"] for r in part) / total * entropy(part, "y") for part in parted(rows, feature).values()
    )
    gain = max(0, entropy(rows, "y") - left)
    return gain if criterion == "gain" else gain / entropy(rows, feature)


def verdict(rows, features, depth, criterion="gain", min_gain=0.0, max_depth=None):
    """The feature to test, or None for a leaf. With no criterion it is CLS's."""
    usable = [feature for feature in features if len(parted(rows, feature)) > 1]
    if not usable or len(parted(rows, "y")) == 1 or depth == max_depth:
        return None
    if criterion is None:
        return usable[0]
    scores = {feature: score(rows, feature, criterion) for feature in usable}
    best = max(scores.values())
    return next(f for f in usable if scores[f] >= best - 1e-12) if best >= min_gain - 1e-12 else None


class Node:
    """Given all the rows in one batch it is ID3's tree, and otherwise ID4's."""

    def __init__(self):
        self.seen, self.feature, self.children = [], None, {}

    def update(self, batch, features, depth=0, **options):
        self.seen += batch
        if (feature := verdict(self.seen, features, depth, **options)) != self.feature:
            self.feature, self.children = feature, {}
        for value, part in parted(batch, feature).items() if feature else ():
            self.children.setdefault(value, Node()).update(part, features, depth + 1, **options)
        return self

    def outline(self):
        weights = {label: sum(row["w"] for row in part) for label, part in parted(self.seen, "y").items()}
        return self.feature, len(self.seen), weights, {v: c.outline() for v, c in self.children.items()}


def outline(tree):
    """A fitted tree in the form of `Node.outline`."""
    outlines = []
    for node in tree.nodes.to_pylist():
        weights = {each["label"]: each["weight"] for each in node["class_counts"]}
        outlines.append((node["feature"], node["n_rows"], weights, {}))
        if node["parent_id"] is not None:
            [value] = node["categories"] or [None]
            outlines[node["parent_id"]][3][value] = outlines[-1]
    return outlines[0]


FEATURES = ["p", "q", "r", "s"]
OPTIONS = st.fixed_dictionaries(
    {
        "criterion": st.sampled_from(["gain", "gain_ratio"]),
        "min_gain": st.sampled_from([0.0, 0.0, 0.15]),
        "max_depth": st.sampled_from([None, None, 2, 3]),
    }
)


def random_table(rng, n_rows):
    """Few values, so that ties and repeated rows are common. The weights add up exactly in any order."""
    values = {name: rng.sample(["b", "a", "", "c", None], rng.randint(2, 4)) for name in FEATURES}
    values["y"] = rng.sample("xyz", rng.randint(2, 3))
    values["w"] = rng.choice([[1.0], [0.25, 1.0, 3.0]])
    schema = dict.fromkeys(values, pl.String) | {"w": pl.Float64}
    return pl.DataFrame({name: rng.choices(pool, k=n_rows) for name, pool in values.items()}, schema)
