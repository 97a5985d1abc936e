"""Sending rows down the tree that is already there, and counting them at every node on their way."""

import polars as pl

from pltree.learners.incremental.state import Vocabulary
from pltree.model.counting import with_ancestors
from pltree.model.routing.flat import FlatTrees, leading_to
from pltree.model.routing.walk import Walk, code_matrix
from pltree.runtime.kernels import frame_of, positions, repeated
from pltree.runtime.keys import sum_by_keys
from pltree.runtime.matrix import Matrix

_BLOCK_VALUES = 2_000_000  # Features are counted together up to this many values.


def matrix_of(rows: pl.DataFrame, vocabulary: Vocabulary) -> Matrix:
    return code_matrix([rows[name] for name in vocabulary.code_names], rows.height)


def descend(rows: pl.DataFrame, nodes: pl.DataFrame, vocabulary: Vocabulary) -> pl.DataFrame:
    """Move each row on from its `node`, to a leaf or to a test that has no branch for its value."""
    node = positions(nodes.height)
    links = frame_of({"node": nodes["parent"], "code": nodes["code"], "child": node}).slice(1)
    missing = links.filter(links["code"] == 0)
    tests = {
        "column": nodes["feature"],
        "cut": node.clear(nodes.height),
        "if_missing": leading_to(nodes.height, missing["node"], missing["child"]),
        "left": node,
        "right": node,
    }
    walk = Walk(
        FlatTrees(frame_of(tests), links.filter(links["code"] > 0), vocabulary.encoding.n_codes.to_list())
    )
    return rows.with_columns(
        node=walk.descend(matrix_of(rows, vocabulary), positions(rows.height), rows["node"])
    )


def count(rows: pl.DataFrame, nodes: pl.DataFrame, vocabulary: Vocabulary, first: int = 0) -> pl.DataFrame:
    """The COUNTS that rows add to their nodes, and to those nodes' ancestors from `first` on."""
    names, together = vocabulary.code_names, max(1, _BLOCK_VALUES // rows.height)

    def of_feature(feature: int) -> pl.DataFrame:
        keys = {"node": rows["node"], "feature": repeated(feature, rows.height, pl.UInt32)}
        keys |= {"code": rows[names[feature]].cast(pl.UInt32), "label": rows["y"].cast(pl.UInt32)}
        return frame_of(keys | {"n": rows["n"], "w": rows["w"]})

    features = range(len(names))
    blocks = (
        pl.concat(map(of_feature, features[at : at + together]), rechunk=True) for at in features[::together]
    )
    parent = nodes["parent"].set((nodes["parent"] < first).fill_null(True), None)
    return with_ancestors(pl.concat(map(add_up, blocks)), parent, nodes["depth"], add_up)


def add_up(counts: pl.DataFrame) -> pl.DataFrame:
    return sum_by_keys(counts.rechunk(), "n", "w")
