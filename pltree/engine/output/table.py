"""From a grown tree to the node table, in the user's own names, labels and units."""

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.dataset.feature import Feature, is_ordered_enum
from pltree.dataset.ordinals import floats_of_ordinals
from pltree.engine.output.grown import Grown
from pltree.engine.output.thresholds import thresholds
from pltree.engine.splitter import SPLITS
from pltree.model.assemble import assemble, completed
from pltree.model.info import ModelInfo
from pltree.model.likeliest import ROUNDING, Decision
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import (
    Columns,
    chained,
    joined,
    positions,
    repeated,
    scattered,
    stable_order,
    true_positions,
)
from pltree.runtime.keys import pack
from pltree.runtime.runs import Runs

_NO_LABELS = pl.Series([[]], dtype=pl.List(pl.String))


def to_model(grown: Grown, encoding: Encoding, info: ModelInfo) -> NodeTable:
    """`grown` is one tree, whose siblings are adjacent and in order of branch.

    It may also be several trees end to end, each in breadth-first order. `trees_of` then divides the table.
    """
    nodes, parent = _loose_nodes(grown, encoding, info), grown.nodes["parent"]
    return assemble(nodes, info) if parent.null_count() == 1 else completed(nodes, parent, info)


def _loose_nodes(grown: Grown, encoding: Encoding, info: ModelInfo) -> pl.DataFrame:
    """The columns of the node table that come from growing. `assemble` derives the others."""
    nodes, tests, scale = grown.nodes, grown.tests, encoding.target_scale
    test = scattered(nodes.height, tests["node"], positions(tests.height), None)  # Null at a leaf.
    names = pl.Series([codes.feature.name for codes in encoding.features], dtype=pl.String)
    threshold = _thresholds(tests, encoding)
    columns = {
        "node_id": positions(nodes.height),
        "parent_id": nodes["parent"],
        **{name: nodes[name] for name in ("depth", "n_rows", "weight")},
        "impurity": nodes["impurity"] * scale * scale,
        "feature": names[tests["feature"]][test],
        "threshold": threshold.cast(pl.Float64)[test],
        "gain": tests["gain"][test] * scale * scale,
        **{column.name: column[test] for column in tests if column.name not in SPLITS},
        **_branches(grown, encoding, test, threshold),
    }
    for feature in filter(is_ordered_enum, info.features):
        columns |= _with_ordinal_labels(columns, feature)
    if info.unmatched == "follow_missing":
        parents = nodes["parent"].filter(columns["takes_missing"])
        columns["saw_missing"] = repeated(False, nodes.height, pl.Boolean).scatter(parents, True)
        columns["margin"] = _margins(tests, columns["threshold"][tests["node"]], encoding)[test]
        columns["takes_missing"] = _or_the_heavier(nodes, columns["takes_missing"])
    columns["takes_missing"] = columns["takes_missing"].set(nodes["parent"].is_null(), None)
    if encoding.classes is None:
        columns |= {
            "prediction": nodes["mean"] * scale,
            "class_counts": repeated(None, nodes.height, pl.Null),
        }
    else:
        columns |= _class_answers(grown, encoding.classes, Decision(info.tie))
    return pl.DataFrame(columns)


def trees_of(model: NodeTable) -> list[NodeTable]:
    """The separate trees of a joint table. One table is much quicker to write than many small ones."""
    trees = Runs(
        joined([true_positions(model.nodes["parent_id"].is_null()), positions(len(model.nodes) + 1)[-1:]])
    )
    nodes = model.nodes.with_columns(pl.col("node_id", "parent_id") - trees.spread(trees.starts))
    return [NodeTable(nodes.slice(*rows), model.info) for rows in zip(trees.starts, trees.sizes, strict=True)]


def _thresholds(tests: pl.DataFrame, encoding: Encoding) -> pl.Series:
    """A cut between the present and the missing values is at infinity, and one between bins at their edge."""
    feature, value, next_value = tests["feature"], tests["value"], tests["next_value"]
    if value.null_count() == len(value):
        return repeated(None, len(value), pl.String)
    is_binned = pl.Series([codes.kind == "bin" for codes in encoding.features])[feature]
    parts_missing = value.is_not_null() & next_value.is_null()
    above = value.zip_with(is_binned | parts_missing, next_value)
    return pl.Series(["inf"]).zip_with(parts_missing, thresholds(feature, value, above, encoding))


def _margins(tests: pl.DataFrame, threshold: pl.Series, encoding: Encoding) -> pl.Series:
    """How far each cut of a float feature is from the nearest value at its node. Null if that is unknown."""
    exact_floats = [codes.feature.dtype.is_float() and codes.kind != "bin" for codes in encoding.features]
    is_known = pl.Series(exact_floats, dtype=pl.Boolean)[tests["feature"]]
    down = threshold - floats_of_ordinals(tests["value"])
    up = floats_of_ordinals(tests["next_value"]) - threshold
    margin = down.zip_with(down < up, up)
    return margin.set(~(is_known & up.is_not_null() & threshold.is_finite()), None)


def _branches(grown: Grown, encoding: Encoding, test: pl.Series, threshold: pl.Series) -> Columns:
    """`lower`, `upper`, `categories` and `takes_missing` of the branch that leads to each node."""
    tests, branch = grown.tests, grown.nodes["branch"].fill_null(0)
    above = test[grown.nodes["parent"]]
    parts_missing = (tests["value"].is_not_null() & tests["next_value"].is_null())[above].fill_null(False)
    bound = threshold[above].set(parts_missing, None)
    columns = {
        "lower": bound.set(branch == 0, None),
        "upper": bound.set(branch > 0, None),
        "categories": _NO_LABELS[branch.set(~parts_missing | (branch == 0), None) * 0],
        "takes_missing": (tests["missing_branch"][above] == branch).fill_null(False),
    }
    if grown.categories.is_empty():
        return columns
    listed = _listed_branches(grown, encoding, tests["feature"][test])
    # Each node takes its row from the two tables end to end, so that long lists are copied only once.
    node, n_nodes = listed.pop("node"), len(branch)
    row = positions(n_nodes).clone().scatter(node, positions(len(node)) + n_nodes)
    return columns | {name: chained([columns[name], column])[row] for name, column in listed.items()}


def _listed_branches(grown: Grown, encoding: Encoding, tested: pl.Series) -> Columns:
    """The same columns for each `node` that some categories lead to."""
    nodes, listed = grown.nodes, grown.categories
    child = grown.first_children()[listed["node"]] + listed["branch"]
    order = stable_order(pack([child, listed["code"]], [nodes.height, max(encoding.n_codes)]))
    child, code, feature = child[order], listed["code"][order], tested[listed["node"][order]]
    branches = Runs.of_equal(child)
    takes_missing, last = code[branches.starts] == 0, branches.ends - 1
    labels = encoding.label_of(feature, code)
    labelled = Runs.of_sizes(branches.count_true(labels.is_not_null()))
    found = {
        "node": child[last],
        "categories": labelled.lists(labels.drop_nulls()),
        "takes_missing": takes_missing,
    }
    edge = encoding.edge_of(feature[last], code[last])
    if edge.null_count() == len(edge):
        return found
    # CHAID's categories of an ordered feature are intervals. A branch runs up to the edge of its last one.
    intervals = pl.DataFrame(
        {
            "parent": nodes["parent"][found["node"]],
            "edge": edge,
            "upper": thresholds(feature[last], edge, edge, encoding),
        }
    ).with_columns(pl.when(pl.col("edge") < pl.col("edge").max().over("parent")).then("upper"))
    lower = pl.when(pl.col("edge").is_not_null()).then(
        pl.col("upper").shift().over("parent", order_by="edge")
    )
    categories = found["categories"][positions(len(edge)).set(edge.is_not_null(), None)]
    return found | intervals.select("upper", lower=lower).to_dict() | {"categories": categories}


def _with_ordinal_labels(columns: Columns, feature: Feature) -> Columns:
    """An Enum is cut by the positions of its labels. Its branches list them all, seen in training or not."""
    assert isinstance(feature.dtype, pl.Enum)
    labels, is_tested = feature.dtype.categories, pl.col("feature") == feature.name
    is_cut = is_tested.gather("parent_id") & pl.col("categories").is_null()
    first, end = (
        (pl.when(is_cut).then(bound).cast(pl.Float64).floor() + 1).cast(pl.Int64).fill_null(if_unbounded)
        for bound, if_unbounded in [("lower", 0), ("upper", len(labels))]
    )
    listed = pl.int_ranges(pl.when(is_cut).then(first), end).list.eval(pl.lit(labels).gather(pl.element()))
    return (
        pl.DataFrame(columns)
        .select(
            pl.when(~is_cut).then(pl.col("lower", "upper")).name.keep(),
            categories=pl.coalesce(listed, "categories"),
            threshold=pl.when(~is_tested).then("threshold"),
        )
        .to_dict()
    )


def _or_the_heavier(nodes: pl.DataFrame, takes_missing: pl.Series) -> pl.Series:
    """Where training saw no missing value, one goes to the heavier of two children: the right on a tie."""
    is_left, node = (nodes["branch"] == 0).fill_null(False), positions(nodes.height)
    sibling = (node + 1).zip_with(is_left, (node - 1).set(node == 0, 0))
    weight, other = nodes["weight"], nodes["weight"][sibling]
    is_heavier = (weight > other * (1 + ROUNDING)).zip_with(is_left, ~(other > weight * (1 + ROUNDING)))
    return takes_missing | (is_heavier & ~takes_missing[sibling])


def _class_answers(grown: Grown, classes: pl.Series, decision: Decision) -> Columns:
    """Each node's `class_counts`, and its likeliest class as its `prediction`."""
    node, label, weight = (grown.classes[name] for name in ("node", "label", "weight"))
    filled = Runs.of_equal(node)
    tops = decision.of_runs(filled, weight)
    top = scattered(grown.nodes.height, node[tops], label[tops], None)
    # An empty leaf predicts as its parent does.
    top = top.zip_with(top.is_not_null(), top[grown.nodes["parent"]])
    every = Runs.of_sizes(scattered(grown.nodes.height, node[filled.starts], filled.sizes, 0))
    counts = pl.DataFrame({"label": classes[label], "weight": weight}).to_struct()
    return {"prediction": classes[top], "class_counts": every.lists(counts)}
