"""Sending rows down a tree that is already there, and counting them at every node on their way."""

from dataclasses import dataclass

import polars as pl

from pltree.algorithms.incremental.state import Vocabulary
from pltree.dataset.binning import code_dtype
from pltree.engine.tally import Lookup, key_dtype, places, unpack

_WORTH_STREAMING = 20_000
_BLOCK_VALUES = 2_000_000  # Features are counted together up to this many values.


class CodeTable:
    """The codes of some rows, from which each row can take that of a feature of its own."""

    def __init__(self, rows: pl.DataFrame, vocabulary: Vocabulary) -> None:
        dtype, self._height = code_dtype(vocabulary.n_codes), rows.height
        self._codes = pl.concat([rows[name].cast(dtype) for name in vocabulary.code_names], rechunk=True)

    def of(self, feature: pl.Series, row: pl.Series) -> pl.Series:
        return self._codes[feature.cast(pl.UInt64) * self._height + row].cast(pl.UInt32)


def descend(rows: pl.DataFrame, nodes: pl.DataFrame, vocabulary: Vocabulary) -> pl.DataFrame:
    """Move each row on from its `node`, to a leaf or to a test that has no branch for its value."""
    n_codes, codes = vocabulary.n_codes, CodeTable(rows, vocabulary)
    size = nodes.height * n_codes
    dtype = key_dtype(size)
    branches = (nodes["parent"].cast(dtype) * n_codes + nodes["code"]).slice(1)
    children = Lookup(branches, places(nodes.height).slice(1), size=size, default=0, uses=rows.height)

    end, row = rows["node"].clone(), places(rows.height)
    node, moves = rows["node"], nodes["feature"].is_not_null()
    while (going := moves[node]).any():
        row, node = row.filter(going), node.filter(going)
        node = children[node.cast(dtype) * n_codes + codes.of(nodes["feature"][node], row)].cast(pl.UInt32)
        row, node = row.filter(node > 0), node.filter(node > 0)
        end = end.scatter(row, node)
    return rows.with_columns(node=end)


@dataclass(frozen=True)
class Keys:
    """Packs a cell's node, feature, code and label into one integer, which is far quicker to group by."""

    sizes: tuple[int, int, int]
    per_node: int
    dtype: pl.DataType

    @classmethod
    def of(cls, n_nodes: int, vocabulary: Vocabulary) -> "Keys":
        sizes = len(vocabulary.levels), vocabulary.n_codes, len(vocabulary.classes)
        per_node = sizes[0] * sizes[1] * sizes[2]
        size = n_nodes * per_node
        return cls(sizes, per_node, key_dtype(size) if size < 2**64 else pl.UInt128())

    def pack(self, cells: pl.DataFrame) -> pl.DataFrame:
        key = cells["node"].cast(self.dtype)
        for name, size in zip(("feature", "code", "label"), self.sizes, strict=True):
            key = key * size + cells[name]
        return pl.DataFrame({"key": key, "n": cells["n"], "w": cells["w"]})

    def unpack(self, counts: pl.DataFrame) -> pl.DataFrame:
        digits = zip(("node", "feature", "code", "label"), unpack(counts["key"], *self.sizes), strict=True)
        return pl.DataFrame({**dict(digits), "n": counts["n"], "w": counts["w"]})


def add_up(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    cells = pl.concat(pieces)
    sums = cells.lazy().group_by("key").agg(pl.sum("n", "w"))
    return sums.collect(engine="streaming" if cells.height > _WORTH_STREAMING else "in-memory")


def count(
    rows: pl.DataFrame, nodes: pl.DataFrame, vocabulary: Vocabulary, keys: Keys, first: int = 0
) -> pl.DataFrame:
    """The packed cells that rows add to their nodes, and to those nodes' ancestors from `first` on."""
    own = _count_where_they_are(rows, vocabulary, keys)
    depth = nodes["depth"][own["key"] // keys.per_node]
    by_depth = own.with_columns(depth=depth).partition_by("depth", as_dict=True, include_key=False)
    counted, from_below = [], own.clear()
    for level in range(max(by_depth)[0], -1, -1):
        here = by_depth.get((level,), own.clear())
        here = add_up([here, from_below]) if from_below.height else here
        counted.append(here)
        node = here["key"] // keys.per_node
        parent = nodes["parent"][node].cast(keys.dtype)
        from_below = here.with_columns(key=here["key"] - (node - parent) * keys.per_node)
        from_below = from_below.filter(parent >= first)
    return pl.concat(counted)


def _count_where_they_are(rows: pl.DataFrame, vocabulary: Vocabulary, keys: Keys) -> pl.DataFrame:
    _, n_codes, n_classes = keys.sizes
    base = rows["node"].cast(keys.dtype) * keys.per_node + rows["y"]
    names, together = vocabulary.code_names, max(1, _BLOCK_VALUES // rows.height)

    def keyed(feature: int) -> pl.DataFrame:
        key = base + (rows[names[feature]].cast(keys.dtype) + feature * n_codes) * n_classes
        return pl.DataFrame({"key": key, "n": rows["n"], "w": rows["w"]})

    features = range(len(names))
    return pl.concat(add_up(list(map(keyed, features[at : at + together]))) for at in features[::together])
