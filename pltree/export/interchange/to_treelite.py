"""A tree or an ensemble of trees as a Treelite model, whose tests all have two branches."""

import math
from dataclasses import replace
from itertools import count
from typing import Any, cast

import polars as pl
import treelite
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from pltree.dataset.feature import is_ordered
from pltree.errors import OptionError
from pltree.export.regions import Region, split_regions
from pltree.model.base import Model
from pltree.model.bounds import cut_point
from pltree.model.ensembles import Combination
from pltree.model.nodes import NodeTable
from pltree.model.shares import spread_classes

Codes = dict[str, dict[str, int]]  # For each feature that has labels, the position of each.


def to_treelite(model: Model) -> treelite.Model:
    info, trees = model.info, model.members
    if trees[0].kind != NodeTable.kind or info.unmatched == "blend":
        raise OptionError(
            f"Treelite sends each row to one leaf of each tree, so it cannot answer as a {info.learner} "
            f"{model.kind} does. Use to_onnx(), to_sql() or to_python()."
        )
    if info.has_edited_answers and info.classes is not None:
        raise OptionError(
            "Treelite gives only probabilities, so it would lose the predictions that with_nodes has set. "
            "Use to_onnx(), to_sql() or to_python()."
        )
    start = list(model.start) if isinstance(model, Combination) else []
    if info.classes is None:
        is_exp = isinstance(model, Combination) and model.name == "exp"
        task, link, n_scores = "kRegressor", "exponential" if is_exp else "identity", 1
    elif len(start) == 1:
        task, link, n_scores = "kBinaryClf", "sigmoid", 1
    else:
        task, link, n_scores = "kMultiClf", "softmax" if start else "identity_multiclass", len(info.classes)
    has_vectors, categories = trees[0].info.classes is not None, model.categories()
    scores = [-1 if has_vectors else tree % n_scores for tree in range(len(trees))]
    names = [feature.name for feature in info.features]
    attributes = {"features": names, "categories": categories}
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(len(names), task, not start, 1, [n_scores], (1, n_scores if has_vectors else 1)),
        tree_annotation=TreeAnnotation(len(trees), [0] * len(trees), scores),
        postprocessor=PostProcessorFunc(link),
        base_scores=start or [0.0] * n_scores,
        attributes=attributes | ({} if info.classes is None else {"classes": info.class_names}),
    )
    codes = {name: {label: code for code, label in enumerate(own)} for name, own in categories.items()}
    for tree in trees:
        _add_tree(builder, replace(cast(NodeTable, tree)), codes)  # A copy, so that a packed tree stays so.
    return builder.commit()


def _add_tree(builder: Any, tree: NodeTable, codes: Codes) -> None:
    """A split becomes a chain of tests, each of which sends one branch's values left and the others on.

    If some values take no branch, the chain ends in a leaf with the answer of the split's own node.
    """
    nodes, splits, spare_keys = tree.nodes, split_regions(tree), count(len(tree.nodes))
    places = {feature.name: j for j, feature in enumerate(tree.info.features)}
    answers = nodes["prediction"].to_list()
    if tree.info.classes is not None:
        answers = (
            spread_classes(tree.class_shares(), "node", len(nodes), tree.info.class_names)
            .struct.unnest()
            .rows()
        )
    builder.start_tree()
    for node, n_rows, weight in nodes.select("node_id", "n_rows", "weight").iter_rows():
        key = node
        if node in splits:
            # No test can name the branch of the unlisted labels or that of "is missing", so it comes last.
            ways = sorted(splits[node].branches.items(), key=lambda way: _comes_last(way[1]))
            if stops := not splits[node].rest.is_empty:
                ways.append((next(spare_keys), splits[node].rest))
            for place, (child, region) in enumerate(ways[:-1], 1):
                onwards = ways[-1][0] if place == len(ways) - 1 else next(spare_keys)
                builder.start_node(key)
                _add_test(builder, places[region.feature.name], region, codes, child, onwards)
                _end_node(builder, n_rows, weight)
                key = onwards
            if not stops:
                continue
            n_rows, weight = 0, 0.0
        builder.start_node(key)
        builder.leaf(answers[node])
        _end_node(builder, n_rows, weight)
    builder.end_tree()


def _comes_last(region: Region) -> bool:
    return region.only is not None if is_ordered(region.feature) else region.only is None


def _add_test(builder: Any, column: int, region: Region, codes: Codes, left: int, right: int) -> None:
    feature = region.feature
    ways: dict[str, Any] = {"default_left": region.missing, "left_child_key": left, "right_child_key": right}
    if is_ordered(feature):
        cut = math.inf if region.upper is None else cut_point(region.upper, feature.dtype, pl.Float64())
        builder.numerical_test(column, cast(float, cut), opname="<=", **ways)
    else:
        listed = sorted(codes[feature.name][label] for label in region.only or ())
        builder.categorical_test(column, category_list=listed, category_list_right_child=False, **ways)


def _end_node(builder: Any, n_rows: int, weight: float) -> None:
    builder.data_count(n_rows)
    builder.sum_hess(weight)
    builder.end_node()
