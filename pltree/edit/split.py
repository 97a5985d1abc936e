"""Splitting one node of a fitted tree, for `tree.split`. The whole tree is counted on the given rows."""

from dataclasses import replace
from typing import Any, Protocol

import polars as pl

from pltree.dataset.columns import as_trained, check_columns
from pltree.dataset.feature import Feature
from pltree.dataset.roles import RoleNames, Roles, dtype_of
from pltree.edit.collapse import collapse
from pltree.edit.forced_split import ForcedTest, force_split
from pltree.edit.refit import finish_tree, tree_from_tally, weigh_as_in_fit, with_classes, with_weight_column
from pltree.edit.split_points import is_list
from pltree.edit.start import Start, without_lost_groups
from pltree.edit.tally import check_classes, tally_of
from pltree.errors import OptionError
from pltree.io.source import Source
from pltree.model.nodes import NodeTable


class LeafSplitter(Protocol):
    """What `split` needs of the tree's learner, which this layer cannot import."""

    def _roles(self, schema: pl.Schema, names: RoleNames) -> Roles: ...

    def _split_leaf(self, start: Start, source: Source, **fit_options: Any) -> NodeTable: ...


def split(
    tree: NodeTable,
    node: int,
    source: Source,
    feature: str,
    at: Any,
    weight: str | None,
    learner: LeafSplitter,
    **fit_options: Any,
) -> NodeTable:
    """Split `node` on `feature`, at `at` or else where the learner finds best.

    The `fit_options` are those of `fit` that say where the rows are kept.
    """
    tree, node = with_weight_column(without_lost_groups(tree), source, weight), tree.checked_node(node)
    dtype, info = dtype_of(source.schema, feature, "feature"), tree.info
    if feature in (info.target, info.weight):
        raise OptionError(
            f"{feature!r} is the {'weight' if feature == info.weight else 'target'}, not a feature."
        )
    if tree.nodes["depth"][node] < len(info.by):
        raise OptionError(
            f"Node {node} is above the trees of the groups of by=. Split a node of one of those."
        )
    # The node keeps its id when it becomes a leaf, since all its descendants are numbered after it.
    tree = collapse(tree, (tree.nodes["node_id"] == node).to_list())
    known = {each.name: each for each in info.features}
    check_columns([known[feature]] if feature in known else [], source.schema)
    if at is None:
        return _split_at_best(tree, node, source, feature, learner, fit_options)

    if feature not in known:
        names = RoleNames(
            info.target, [feature], categorical=[feature] if is_list(at) and dtype.is_numeric() else []
        )
        [known[feature]] = learner._roles(source.schema, names.with_categories_of(source)).features
        tree = tree.with_info(features=tuple(known.values()))
    test = ForcedTest.of(known[feature], at)
    tally, info = weigh_as_in_fit(tally_of(tree, source, test.probe(node)), tree.info)
    return tree_from_tally(*force_split(tree, node, test, tally, info), info)


def _split_at_best(
    tree: NodeTable,
    node: int,
    source: Source,
    feature: str,
    learner: LeafSplitter,
    fit_options: dict[str, Any],
) -> NodeTable:
    """Have the learner grow on from that leaf alone, with that feature alone."""
    info = tree.info
    if tree.blends:
        raise OptionError(
            f"A tree of {info.learner} is split only where you say. Give at=, a threshold or a list of "
            "categories; learner.candidate_splits scores them."
        )
    check_columns([Feature(info.target, info.target_dtype, nominal=False)], source.schema, "target")
    grown = learner._split_leaf(
        Start(tree, only=node), source, features=[feature], weight=info.weight, **fit_options
    )

    # The feature keeps the type that the tree has for it only if an older split depends on that.
    features = {each.name: each for each in (*info.features, *grown.info.features, *tree.tested_features)}
    info = replace(info, features=tuple(features.values()))
    if grown.info.classes is not None and info.classes is not None:
        found = as_trained(pl.lit(grown.info.classes), grown.info.classes.dtype, info.target_dtype)
        classes = pl.select(found.cast(info.classes.dtype, strict=False)).to_series()
        check_classes(classes, info)
        info = with_classes(info, classes)
        if (factors := grown.info.class_factors) is not None:
            info = replace(
                info, class_factors=tuple(info.class_list.replace_strict(classes, factors, default=0.0))
            )
    return finish_tree(grown.nodes, info)
