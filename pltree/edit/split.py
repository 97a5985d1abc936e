"""`tree.split`, which counts the whole tree on the rows that it is given."""

from dataclasses import replace
from typing import Any, Protocol

import polars as pl

from pltree.dataset.columns import as_trained, check_columns
from pltree.dataset.feature import Feature
from pltree.dataset.roles import RoleNames, Roles, dtype_of
from pltree.edit.collapse import collapse
from pltree.edit.forced_split import ForcedTest, forced
from pltree.edit.refit import finished, recounted, to_be_counted, weighed, with_classes
from pltree.edit.split_points import is_list
from pltree.edit.start import Start
from pltree.edit.tally import check_classes, tally_of
from pltree.errors import OptionError
from pltree.io.source import Source
from pltree.model.nodes import NodeTable


class Grower(Protocol):
    """What is needed of the tree's learner."""

    def _roles(self, schema: pl.Schema, names: RoleNames) -> Roles: ...

    def _split_leaf(self, start: Start, source: Source, **fit_options: Any) -> NodeTable: ...


def split(
    tree: NodeTable,
    node: int,
    source: Source,
    feature: str,
    at: Any,
    weight: str | None,
    learner: Grower,
    **room: Any,
) -> NodeTable:
    """`room` has the options of `fit` that say where the rows are kept."""
    tree, node = to_be_counted(tree, source, weight), tree.checked_node(node)
    dtype, info = dtype_of(source.schema, feature, "feature"), tree.info
    if feature in (info.target, info.weight):
        raise OptionError(
            f"{feature!r} is the {'weight' if feature == info.weight else 'target'}, not a feature."
        )
    tree = collapse(
        tree, (tree.nodes["node_id"] == node).to_list()
    )  # The node keeps its id, as those below come later.
    known = {each.name: each for each in info.features}
    check_columns([known[feature]] if feature in known else [], source.schema)
    if at is None:
        return _split_at_best(tree, node, source, feature, learner, room)

    if feature not in known:
        names = RoleNames(
            info.target, [feature], categorical=[feature] if is_list(at) and dtype.is_numeric() else []
        )
        [known[feature]] = learner._roles(source.schema, names.with_categories_of(source)).features
        tree = tree.with_info(features=tuple(known.values()))
    test = ForcedTest.of(known[feature], at)
    tally, info = weighed(tally_of(tree, source, test.probe(node)), tree.info)
    return recounted(*forced(tree, node, test, tally, info), info)


def _split_at_best(
    tree: NodeTable, node: int, source: Source, feature: str, learner: Grower, room: dict[str, Any]
) -> NodeTable:
    """The learner grows on from that leaf alone, with that feature alone."""
    info = tree.info
    if tree.blends:
        raise OptionError(
            f"A tree of {info.learner} is split only where you say. Give at=, a threshold or a list of "
            "categories; learner.candidate_splits scores them."
        )
    check_columns([Feature(info.target, info.target_dtype, nominal=False)], source.schema, "target")
    grown = learner._split_leaf(
        Start(tree, only=node), source, features=[feature], weight=info.weight, **room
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
    return finished(grown.nodes, info)
