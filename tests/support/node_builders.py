"""Hand-built trees, and a row-by-row reading of the node table to check the expressions against."""

import itertools
import math
from collections import Counter
from decimal import Decimal

import polars as pl
from hypothesis import strategies as st

from pltree.dataset.feature import Feature
from pltree.model.assemble import assemble
from pltree.model.info import ModelInfo
from pltree.model.nodes import node_schema


def node(counts, feature=None, *children, lower=None, upper=None, categories=None, missing=False):
    """`counts` maps classes to weights. The keywords describe the branch into the node."""
    branch = {"lower": lower, "upper": upper, "categories": categories, "takes_missing": missing}
    return {"counts": counts, "feature": feature, "children": children, "branch": branch}


def split(feature, *children, **branch):
    return node(
        sum((Counter(child["counts"]) for child in children), Counter()), feature, *children, **branch
    )


def cut(feature, bound, left="a", right="b"):
    """One cut, with missing values on the right."""
    return split(feature, node({left: 1}, upper=bound), node({right: 1}, lower=bound, missing=True))


def build(root, dtypes, *, nominal=(), unmatched="follow_missing", target_dtype=None):
    classes = pl.Series(sorted(root["counts"]))
    features = tuple(
        Feature(name, dtype, name in nominal or not (dtype.is_numeric() or dtype.is_temporal()))
        for name, dtype in pl.Schema(dtypes).items()
    )
    info = ModelInfo("y", target_dtype or classes.dtype, classes, features, "CART", {}, "gini", unmatched)
    rows, queue = [], [(root, None, 0)]
    for node_id, (this, parent_id, depth) in enumerate(queue):
        counts = {label: float(weight) for label, weight in sorted(this["counts"].items())}
        weight = sum(counts.values())
        bound = this["children"][0]["branch"]["upper"] if this["children"] else None
        rows.append(
            {"node_id": node_id, "parent_id": parent_id, "depth": depth, "feature": this["feature"]}
            | (this["branch"] if depth else {})
            | {
                "n_rows": math.ceil(weight),
                "weight": weight,
                "gain": 0.0,
                "threshold": bound and float(bound),
            }
            | {"impurity": 1 - sum((w / weight) ** 2 for w in counts.values()) if counts else 0.0}
            | {"prediction": max(counts, key=counts.get) if counts else rows[parent_id]["prediction"]}
            | {"class_counts": [{"label": label, "weight": w} for label, w in counts.items()]}
        )
        queue += [(child, node_id, depth + 1) for child in this["children"]]
    return assemble(pl.DataFrame(rows, schema=node_schema(info)).drop("mean", "proba"), info)


SCHEMA = pl.Schema({"f": pl.Float32, "i": pl.Int16, "c": pl.String, "e": pl.Enum(list("srqp"))})
_NUMBERS, _LETTERS = st.none() | st.integers(-4, 4), st.none() | st.sampled_from("pqrs")
ROWS = st.lists(
    st.tuples(st.floats(-4, 4, width=32) | st.just(math.nan) | _NUMBERS, _NUMBERS, _LETTERS, _LETTERS),
    max_size=12,
).map(lambda rows: pl.DataFrame(rows, schema=SCHEMA, orient="row"))


@st.composite
def models(draw):
    """Trees over `SCHEMA` with two-way and multiway splits, under each rule for unmatched values."""
    unmatched = draw(st.sampled_from(["follow_missing", "stop", "blend"]))
    random = draw(st.randoms(use_true_random=True))

    def grow(depth, **branch):
        if depth == 0 or (branch and random.random() < 0.2):
            return node({label: random.randint(1, 4) for label in random.sample("abc", 2)}, **branch)
        feature, ways = random.choice(SCHEMA.names()), random.choice([2, 2, 2, 3])
        if SCHEMA[feature].is_numeric():
            bounds = [None, *(str(k / 2) for k in sorted(random.sample(range(-6, 7), ways - 1))), None]
            branches = [{"lower": lower, "upper": upper} for lower, upper in itertools.pairwise(bounds)]
        else:
            letters = random.sample("pqr", 3)
            branches = [{"categories": letters[k::ways]} for k in range(ways)]
        if unmatched == "follow_missing" or (unmatched == "stop" and random.random() < 0.5):
            random.choice(branches)["missing"] = True
        children = [grow(depth - 1, **below) for below in branches]
        if unmatched == "blend" and random.random() < 0.3:
            children[-1] = node({}, **branches[-1])
        return split(feature, *children, **branch)

    return build(grow(random.randint(1, 4)), SCHEMA, unmatched=unmatched)


class Reader:
    """Follows the node table one row at a time, as its documentation says to."""

    def __init__(self, model):
        self.nodes, self.info = model.nodes.to_dicts(), model.info
        self.children = [[] for _ in self.nodes]
        for child in self.nodes[1:]:
            self.children[child["parent_id"]].append(child)

    def branch(self, at, row):
        value, children = row[self.nodes[at]["feature"]], self.children[at]
        for_missing = next((child["node_id"] for child in children if child["takes_missing"]), None)
        if value is None or value != value:
            return for_missing
        for child in children:
            if child["categories"] is None:
                lower, upper = (child[side] and Decimal(child[side]) for side in ("lower", "upper"))
                exact = Decimal(repr(value))
                if (lower is None or lower < exact) and (upper is None or exact <= upper):
                    return child["node_id"]
            elif str(value) in child["categories"]:
                return child["node_id"]
        return for_missing if self.info.unmatched == "follow_missing" else None

    def leaf_id(self, row, at=0):
        while self.children[at] and (below := self.branch(at, row)) is not None:
            at = below
        return at

    def proba(self, row, at=0):
        this = self.nodes[self.leaf_id(row, at)]
        if self.info.unmatched == "blend" and not this["is_leaf"]:
            children = self.children[this["node_id"]]
            parts = [
                (child["weight"] / this["weight"], self.proba(row, child["node_id"])) for child in children
            ]
            return [sum(part * shares[k] for part, shares in parts) for k in range(len(self.info.classes))]
        this = this if this["class_counts"] else self.nodes[this["parent_id"]]
        weights = {count["label"]: count["weight"] for count in this["class_counts"]}
        return [weights.get(label, 0.0) / this["weight"] for label in self.info.classes]
