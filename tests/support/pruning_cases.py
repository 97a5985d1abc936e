"""Trees to prune, and a plain reading of the node table to judge the results by."""

from itertools import product

import polars as pl
from hypothesis import strategies as st

from pltree.dataset.feature import Feature
from pltree.model.assemble import assemble
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable, node_schema


def build(nodes, *, classes, n_features=1, impurity="gini"):
    """A model from dicts that hold only the columns that matter to a test."""
    features = tuple(Feature(f"x{i}", pl.Float64(), False) for i in range(n_features))
    labels = pl.Series(range(classes), dtype=pl.Int64) if classes else None
    dtype = pl.Int64() if classes else pl.Float64()
    info = ModelInfo("y", dtype, labels, features, "CART", {}, impurity, "follow_missing")
    return assemble(pl.DataFrame(nodes, schema=node_schema(info)).drop("mean", "proba"), info)


def from_scikit_learn(estimator) -> NodeTable:
    tree, classes = estimator.tree_, len(getattr(estimator, "classes_", ()))
    weights, impurities = tree.weighted_n_node_samples, tree.impurity
    nodes = [{"node_id": i, "depth": 0} for i in range(tree.node_count)]
    for i, node in enumerate(nodes):
        value = tree.value[i, 0]
        node.update(
            n_rows=tree.n_node_samples[i], weight=weights[i], impurity=impurities[i], prediction=value[0]
        )
        if classes:
            counts = [{"label": k, "weight": share * weights[i]} for k, share in enumerate(value) if share]
            node.update(prediction=int(value.argmax()), class_counts=counts)
        left, right = int(tree.children_left[i]), int(tree.children_right[i])
        if left > 0:
            decrease = weights[i] * impurities[i] - sum(weights[c] * impurities[c] for c in (left, right))
            cut = float(tree.threshold[i])
            node.update(feature=f"x{tree.feature[i]}", threshold=cut, gain=decrease / weights[0])
            nodes[left].update(parent_id=i, depth=node["depth"] + 1, upper=repr(cut), takes_missing=False)
            nodes[right].update(parent_id=i, depth=node["depth"] + 1, lower=repr(cut), takes_missing=True)
    return build(nodes, classes=classes, n_features=tree.n_features, impurity=estimator.criterion)


def from_counts(shape) -> NodeTable:
    """A Gini tree from nested lists, in which a leaf is a tuple of class counts."""
    nodes = []

    def add(shape, **branch):
        node = {"node_id": len(nodes), **branch}
        nodes.append(node)
        counts = shape
        if isinstance(shape, list):
            edges = [None, *map(str, range(1, len(shape))), None]
            link = {"parent_id": node["node_id"], "depth": node["depth"] + 1}
            below = [
                add(child, **link, lower=edges[i], upper=edges[i + 1], takes_missing=i == 0)
                for i, child in enumerate(shape)
            ]
            counts, node["feature"] = tuple(map(sum, zip(*below, strict=True))), "x0"
        total = sum(counts)
        node.update(
            n_rows=total,
            weight=total,
            impurity=1 - sum((count / total) ** 2 for count in counts) if total else 0.0,
            prediction=counts.index(max(counts)),
            class_counts=[{"label": k, "weight": float(count)} for k, count in enumerate(counts) if count],
        )
        return counts

    return build(nodes, classes=len(add(shape, depth=0)))


_leaves = st.tuples(st.integers(1, 4), st.integers(0, 4), st.integers(0, 2))
small_trees = st.recursive(_leaves, lambda below: st.lists(below, min_size=2, max_size=3), max_leaves=14).map(
    from_counts
)


def children_of(model):
    children = [[] for _ in range(model.nodes.height)]
    for node, parent in model.nodes.select("node_id", "parent_id").rows()[1:]:
        children[parent].append(node)
    return children


def subtrees(model):
    """The leaves of every subtree that keeps the root."""
    children = children_of(model)

    def below(node):
        yield [node]
        if children[node]:
            for parts in product(*(list(below(child)) for child in children[node])):
                yield [leaf for part in parts for leaf in part]

    return list(below(0))


def paths(model, nodes=None):
    """The conditions from the root to each leaf, which name a node whatever its number."""
    found = [()]
    for parent, condition in model.nodes.select("parent_id", "condition").rows()[1:]:
        found.append((*found[parent], condition))
    return sorted(found[node] for node in nodes or model.nodes.filter("is_leaf")["node_id"])
