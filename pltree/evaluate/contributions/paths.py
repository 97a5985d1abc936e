"""Some trees as the paths to their leaves, with the branches of each path gathered by feature.

A path that tests x, y and then x again has two *terms*. Each is known by the last branch that tests its
feature, and its `cover` is the product of the shares of the weight that took its branches.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from pltree.dataset.feature import Feature
from pltree.model.assemble import end_to_end
from pltree.model.nodes import NodeTable
from pltree.model.routing.flat import share_of_siblings
from pltree.model.routing.routes import Routes


class Branch(NamedTuple):
    """One branch on the way to a leaf. Branch 0 stands for no branch, and is taken by every row."""

    node: int  # The node that it leaves.
    child: int  # The node that it leads to, or `node` again if it stands for rows that stop there.
    if_unmatched: float  # The part that it gets of a row that no branch takes.
    earlier: int  # The nearest branch above that tests the same feature, or 0.
    cover: float  # The product of the shares of weight that took it and those earlier branches.
    feature: int  # A position among the model's features.


@dataclass(frozen=True)
class LeafPaths:
    """The paths of a group of trees, whose nodes are numbered on from one tree to the next."""

    routes: Routes
    branches: pl.DataFrame  # A row for each `Branch`.
    # The paths, grouped by their number of terms. A group has a column of its paths' answers, and for each
    # term a column of positions in `branches`.
    by_length: list[tuple[pl.Series, list[pl.Series]]]
    expected: float  # The sum of the trees' answers when no feature is known.


def paths_of(
    trees: Sequence[NodeTable], answers: Sequence[pl.Series], features: Sequence[Feature]
) -> LeafPaths:
    """List the paths of some trees, where `answers` has a value for each node of each tree.

    The rows to be explained will have a column for each of `features`.
    """
    joint = end_to_end(trees, ["feature", "weight"])
    info, place = joint.info, {feature.name: j for j, feature in enumerate(joint.info.features)}
    branches = [Branch(0, 0, 1.0, 0, 1.0, 0)]
    found: dict[int, list[tuple[float, ...]]] = defaultdict(list)
    inner: dict[int, tuple[int, dict[int, int], float]] = {}  # Each inner node's feature, terms and cover.
    expected = 0.0

    def follow(node: int, child: int, share: float) -> tuple[dict[int, int], float]:
        feature, terms, cover = inner[node]
        earlier = terms.get(feature, 0)
        if_unmatched = share if info.unmatched == "blend" else float(child == node)
        branches.append(Branch(node, child, if_unmatched, earlier, branches[earlier].cover * share, feature))
        return terms | {feature: len(branches) - 1}, cover * share

    rows = _with_shares(joint).with_columns(answer=pl.concat(answers))
    for node, parent, name, share, stopping, answer in rows.iter_rows():
        terms, cover = ({}, 1.0) if parent is None else follow(parent, node, share)
        if name is not None:
            inner[node] = place[name], terms, cover
            if info.unmatched != "stop":
                continue
            terms, cover = follow(node, node, stopping)
        expected += answer * cover
        if answer and terms:
            found[len(terms)].append((answer, *terms.values()))
    tables = (pl.DataFrame(paths, orient="row").get_columns() for paths in found.values())
    by_length = [(answer, terms) for answer, *terms in tables]
    routes = Routes.of([tree.nodes for tree in trees], features, info.unmatched)
    return LeafPaths(routes, pl.DataFrame(branches, orient="row"), by_length, expected)


def _with_shares(model: NodeTable) -> pl.DataFrame:
    """Each node's `share` of its parent's weight, and the share of its own that is `stopping` there."""
    weight, parent = pl.col("weight"), pl.col("parent_id")
    passed_on = model.nodes.group_by(node_id=parent).agg(below=weight.sum())
    nodes = model.nodes.join(passed_on, on="node_id", how="left", maintain_order="left")
    # Rows stop at an inner node only in a tree that was counted on other rows than it was grown on.
    stopping = (1 - pl.col("below") / weight).fill_nan(0.0).clip(0.0) * (model.info.unmatched == "stop")
    share = share_of_siblings("parent_id") * (1 - stopping.gather(parent))
    return nodes.select("node_id", "parent_id", "feature", share=share, stopping=stopping)
