"""Trees for the export tests: built by hand, drawn at random, or fitted by each learner."""

import datetime as dt
import math
import random
import warnings
from collections import Counter
from decimal import Decimal
from functools import cache
from itertools import pairwise

import polars as pl

import pltree
from pltree.dataset.feature import Feature
from pltree.model.answers import with_plain_answers
from pltree.model.assemble import assemble
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable, node_schema
from tests.oracles.rule_reader import labels_of

# To cover another learner, add its line: its name, and the options that let it grow on a few rows.
LEARNERS = {
    "CART": {},
    "CARTRegressor": {},
    "ID3": {},
    "CLS": {},
    "C45": {"min_samples_leaf": 1, "prune": False},
    "CHAID": {"min_samples_split": 2, "min_samples_leaf": 1, "alpha_merge": 0.6, "alpha_split": 1.0},
    "ID4": {},
    "ID5R": {},
}
NOMINAL_ONLY = ("ID3", "CLS", "ID4", "ID5R")
NOON = dt.datetime(2024, 2, 28, 12)
TEXTS = ["a,b", "it's", "?", "", "null", "missing", "(missing)", "x and y", "a\\", "%s\n--", "年龄", "A", "a"]
INSTANTS = [NOON + dt.timedelta(microseconds=n) for n in (-(10**15), 0, 1000, 500_000, 10**6, 10**11)]

# The values of each column, in order. Their names are as hard as the values.
POOLS = {
    'pipe 3"': pl.Series([-math.inf, -1e300, 0.0, 3e-305, 7e-301, 0.1, 1.6e308, 1.7e308, math.inf]),
    "end\\": pl.Series([2e-9, 5e-9, 0.12345671, 0.12345679, 1.0, math.nextafter(1, 2), 43.3, 43.4]),
    "order": pl.Series([-7.3, 0.1, 0.15, 0.2, 16_777_216, 16_777_218], dtype=pl.Float32),
    "*": pl.Series([-(2**63), -3, 0, 1, 2**53, 2**53 + 1, 2**53 + 2, 2**63 - 2, 2**63 - 1]),
    "^a.*$": pl.Series([0, 1, 7, 254, 255], dtype=pl.UInt8),
    "node": pl.Series([Decimal(n) for n in ("-0.01", "0", "19.98", "19.99", "20")], dtype=pl.Decimal(12, 2)),
    "weight": pl.Series(
        [dt.date(987, 6, 5), dt.date(1969, 12, 31), dt.date(2024, 2, 28), dt.date(2024, 2, 29)]
    ),
    "back`tick": pl.Series(INSTANTS, dtype=pl.Datetime("ms")),
    "nanos": pl.Series(INSTANTS, dtype=pl.Datetime("ns")),
    "zoned": pl.Series(INSTANTS, dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone("Asia/Kolkata"),
    "clock": pl.Series([dt.time(0), dt.time(9, 30), dt.time(9, 30, 0, 1), dt.time(23, 59, 59, 999_999)]),
    "span": pl.Series([dt.timedelta(microseconds=n) for n in (-(10**11), -1, 0, 1, 61 * 10**6, 10**13)]),
    "true": pl.Series([False, True]),
    "a or b": pl.Series(TEXTS),
    "kind": pl.Series(["ant", "bee", "cow", "doe"], dtype=pl.Categorical),
    "size": pl.Series(["small", "medium", "large"], dtype=pl.Enum(["small", "medium", "large"])),
}


def draw_rows(rng, names, n, *, missing=0.1):
    def draw(pool):
        holes = [None, math.nan] if pool.dtype.is_float() else [None]
        values = pl.concat([pool, pl.Series(holes, dtype=pool.dtype)])
        spans = [(len(pool), len(values)) if rng.random() < missing else (0, len(pool)) for _ in range(n)]
        return values.gather([rng.randrange(*span) for span in spans])

    return pl.DataFrame({name: draw(POOLS[name]) for name in names})


def fit(name, frame, target="y", **options):
    learner = getattr(pltree, name)(**LEARNERS[name] | options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pltree.errors.PltreeWarning)
        return learner.fit(frame, target)._model


def drawn(model, kind, **options):
    """The model as "svg", "dot" or "html"."""
    return getattr(pltree.Tree(model), f"to_{kind}")(**options)


def fitted_case(name, seed):
    """A tree fitted on a few hard columns, and rows that include values it has not seen."""
    rng = random.Random(seed)
    usable = [
        column for column, pool in POOLS.items() if not (name in NOMINAL_ONLY and pool.dtype.is_float())
    ]
    names = [usable[(4 * seed + seed // 4 + i) % len(usable)] for i in range(4)]
    rows = draw_rows(rng, names, 30, missing=rng.choice([0, 0.15]))
    outcomes = [0.1, 2.5, -7e9] if name == "CARTRegressor" else ["R&D", "<=50K", "it's"]
    model = fit(name, rows.with_columns(y=pl.Series(rng.choices(outcomes, k=rows.height))))
    return model, pl.concat([rows, draw_rows(rng, names, 60)])


def build(root, features, unmatched="follow_missing", label_dtype=None):
    """A model from nested `(feature, [(branch, subtree), ...])`. A leaf is the list of its rows' classes."""
    nodes, queue = [], [(root, None, 0, {})]
    for number, (subtree, parent, depth, branch) in enumerate(queue):
        is_leaf = isinstance(subtree, list)
        node = {"node_id": number, "parent_id": parent, "depth": depth, "impurity": 0.0}
        node |= {
            "takes_missing": None if parent is None else False,
            "feature": None if is_leaf else subtree[0],
        }
        nodes.append(node | branch | {"counts": Counter(subtree if is_leaf else ())})
        queue += [] if is_leaf else [(child, number, depth + 1, test) for test, child in subtree[1]]
    for node in reversed(nodes[1:]):
        nodes[node["parent_id"]]["counts"].update(node["counts"])
    for node in nodes:
        counts = sorted(node["counts"].items())
        total = sum(n for _, n in counts)
        node |= {"n_rows": total, "weight": float(total)}
        node["class_counts"] = [{"label": label, "weight": float(n)} for label, n in counts]
        inherited = None if counts else nodes[node["parent_id"]]["prediction"]
        node["prediction"] = max(counts, key=lambda pair: pair[1])[0] if counts else inherited
    classes = pl.Series(sorted(nodes[0]["counts"]), dtype=label_dtype)
    info = ModelInfo("y", classes.dtype, classes, tuple(features), "CART", {}, "gini", unmatched)
    return assemble(pl.DataFrame(nodes, schema=node_schema(info)).drop("mean", "proba"), info)


def as_regression(model, dtype=pl.Float64):
    """A model whose classes are numbers, turned into one that predicts them as means."""
    info = ModelInfo(
        **vars(model.info) | {"classes": None, "target_dtype": dtype(), "impurity": "squared_error"}
    )
    counts = pl.lit(None, node_schema(info)["class_counts"])
    return with_plain_answers(
        NodeTable(model.nodes.with_columns(class_counts=counts).drop("mean", "proba"), info)
    )


def cut(name, bound, left, right, missing="right"):
    below = {"upper": bound, "takes_missing": missing == "left"}
    return name, [(below, left), ({"lower": bound, "takes_missing": missing == "right"}, right)]


def categories(name, **subtrees):
    return name, [({"categories": [label]}, subtree) for label, subtree in subtrees.items()]


@cache
def chain(depth):
    """x = 0..depth with alternating classes, one value peeled off at each level."""
    subtree = ["ab"[depth % 2]]
    for x in reversed(range(depth)):
        subtree = cut("x", f"{x}.5", ["ab"[x % 2]], subtree)
    return build(subtree, [Feature("x", pl.Int64(), False)])


@cache
def balanced(depth, names=("x",)):
    """A perfect tree, in which x = 0..2**depth - 1 has a leaf for each value."""

    def grow(low, size, level):
        if size == 1:
            return ["abc"[low % 3]]
        half, name = size // 2, names[level % len(names)]
        return cut(name, f"{low + half - 1}.5", grow(low, half, level + 1), grow(low + half, half, level + 1))

    return build(grow(0, 2**depth, 0), [Feature(name, pl.Float64(), False) for name in names])


@cache
def fan(width):
    root = categories("c", **{f"v{i}": ["abc"[i % 3]] for i in range(width)})
    return build(root, [Feature("c", pl.String(), True)], "stop")


AWKWARD_CLASSES = ["R&D", "<=50K", "</script>", "年龄", "&lt;", "<!--<script>", "$data", "\\N", "<img src=x>"]
AWKWARD_NAMES = ['pipe 3"', "end\\", "order", "*", "^a.*$", "node", "<b>bold</b>"]


@cache
def awkward():
    subtree = categories("c", **{label: [label] for label in AWKWARD_CLASSES})
    for name in AWKWARD_NAMES:
        subtree = cut(name, "0.5", ["R&D"], subtree)
    ordered = (Feature(name, pl.Float64(), False) for name in AWKWARD_NAMES)
    return build(subtree, [Feature("c", pl.String(), True), *ordered])


def random_case(kind, seed):
    """A tree of any shape that the node table allows, and rows to send through it.

    `kind` is what becomes of unmatched values, or "labels" to stop them and read columns as ID3 does.
    """
    unmatched = "stop" if kind == "labels" else kind
    rng = random.Random(seed)
    names = [list(POOLS)[(4 * seed + seed // 4 + i) % len(POOLS)] for i in range(4)]
    binary = unmatched == "follow_missing"

    def is_nominal(dtype):
        is_ordered = dtype.is_numeric() or dtype.is_temporal()
        return not is_ordered or (kind == "labels" and not dtype.is_float())

    features = [Feature(name, POOLS[name].dtype, is_nominal(POOLS[name].dtype)) for name in names]

    def grow(left, depth):
        options = [i for i in range(4) if len(left[i]) > 1]
        if not options or depth == 4 or (depth and rng.random() < 0.2):
            return rng.choices(["R&D", "<=50K", "it's"], k=rng.randint(1, 5))
        i = rng.choice(options)
        values = left[i]
        if features[i].nominal:
            values = rng.sample(values, max(2, len(values) - 1))
        ways = 2 if binary else rng.randint(2, min(3, len(values)))
        ends = [0, *sorted(rng.sample(range(1, len(values)), ways - 1)), len(values)]
        groups = [values[a:b] for a, b in pairwise(ends)]
        if features[i].nominal:
            tests = [{"categories": sorted(group)} for group in groups]
        else:
            cuts = [None, *(_between(a[-1], b[0], rng) for a, b in pairwise(groups)), None]
            tests = [{"lower": lower, "upper": upper} for lower, upper in pairwise(cuts)]
        if unmatched != "blend" and depth == 0 and rng.random() < 0.3:  # Missing values get their own branch.
            if binary:
                groups, tests = [values], [{"categories": sorted(values)} if features[i].nominal else {}]
            groups, tests = [*groups, []], [*tests, {"categories": [], "takes_missing": True}]
        elif binary or (unmatched == "stop" and rng.random() < 0.5):
            rng.choice(tests)["takes_missing"] = True
        below = [grow([*left[:i], group, *left[i + 1 :]], depth + 1) for group in groups]
        return features[i].name, list(zip(tests, below, strict=True))

    def domain(feature):
        pool = POOLS[feature.name]
        if feature.nominal:
            return labels_of(pool).unique(maintain_order=True).to_list()
        return (pool.to_physical() if pool.dtype.is_temporal() else pool).to_list()

    root = grow(list(map(domain, features)), 0)
    return build(root, features, unmatched), draw_rows(rng, names, 120)


def _between(a, b, rng):
    """A cut as the node table spells it: at the lower value, or midway."""
    if isinstance(a, float):
        middle = (a + b) / 2
        return repr(middle if a <= middle < b and rng.random() < 0.5 else a)
    return f"{rng.choice([Decimal(a), (Decimal(a) + Decimal(b)) / 2]):f}"
