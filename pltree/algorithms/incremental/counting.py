"""Sending rows down a tree that is already there, and counting them at every node on their way."""

from dataclasses import dataclass

import polars as pl

from pltree.algorithms.incremental.state import Vocabulary
from pltree.engine.routing import ByRow, Links, Router
from pltree.engine.rows import Matrix
from pltree.runtime.kernels import positions, repeated
from pltree.runtime.keys import pack, unpack, unsigned_dtype

_WORTH_STREAMING = 20_000
_BLOCK_VALUES = 2_000_000  # Features are counted together up to this many values.
_DIGITS = ("node", "feature", "code", "label")


def code_matrix(rows: pl.DataFrame, vocabulary: Vocabulary) -> Matrix:
    dtype = unsigned_dtype(vocabulary.n_codes)
    return Matrix.of([rows[name].cast(dtype) for name in vocabulary.code_names])


def descend(rows: pl.DataFrame, nodes: pl.DataFrame, vocabulary: Vocabulary) -> pl.DataFrame:
    """Move each row on from its `node`, to a leaf or to a test that has no branch for its value."""
    codes, feature, below = code_matrix(rows, vocabulary), nodes["feature"], nodes.slice(1)
    n_codes = vocabulary.encoding.n_codes[feature].fill_null(0)
    links = Links(below["parent"], below["code"], positions(nodes.height).slice(1))
    # No branch leads to the root, so 0 can stand for none.
    router = Router(repeated(None, nodes.height, pl.Int64), n_codes, links, otherwise=0, uses=rows.height)

    end, row = rows["node"].clone(), positions(rows.height)
    node, is_test = rows["node"], feature.is_not_null()
    while (going := is_test[node]).any():
        row, node = row.filter(going), node.filter(going)
        node = router.follow(codes.at(feature[node], row), _at(node)).cast(pl.UInt32)
        row, node = row.filter(node > 0), node.filter(node > 0)
        end = end.scatter(row, node)
    return rows.with_columns(node=end)


def _at(node: pl.Series) -> ByRow:
    return lambda by_node: by_node[node]


@dataclass(frozen=True)
class Keys:
    """Packs a count's node, feature, code and label into one integer, which is far quicker to group by."""

    sizes: tuple[int, int, int, int]
    per_node: int
    dtype: pl.DataType

    @classmethod
    def of(cls, n_nodes: int, vocabulary: Vocabulary) -> "Keys":
        sizes = n_nodes, len(vocabulary.categories), vocabulary.n_codes, len(vocabulary.classes)
        per_node = sizes[1] * sizes[2] * sizes[3]
        return cls(sizes, per_node, unsigned_dtype(max(n_nodes * per_node, 2**16)))

    def pack(self, counts: pl.DataFrame) -> pl.DataFrame:
        key = pack([counts[name] for name in _DIGITS], self.sizes).cast(self.dtype)
        return pl.DataFrame({"key": key, "n": counts["n"], "w": counts["w"]})

    def unpack(self, counts: pl.DataFrame) -> pl.DataFrame:
        digits = zip(_DIGITS, unpack(counts["key"], self.sizes), strict=True)
        return pl.DataFrame({**dict(digits), "n": counts["n"], "w": counts["w"]})


def add_up(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    counts = pl.concat(pieces)
    sums = counts.lazy().group_by("key").agg(pl.sum("n", "w"))
    return sums.collect(engine="streaming" if counts.height > _WORTH_STREAMING else "in-memory")


def count(
    rows: pl.DataFrame, nodes: pl.DataFrame, vocabulary: Vocabulary, keys: Keys, first: int = 0
) -> pl.DataFrame:
    """The packed counts that rows add to their nodes, and to those nodes' ancestors from `first` on."""
    own = _count_where_they_are(rows, vocabulary, keys)
    depth = nodes["depth"][own["key"] // keys.per_node]
    by_depth = own.with_columns(depth=depth).partition_by("depth", as_dict=True, include_key=False)
    counted, from_below = [], own.clear()
    for step in range(max(by_depth)[0], -1, -1):
        here = by_depth.get((step,), own.clear())
        here = add_up([here, from_below]) if from_below.height else here
        counted.append(here)
        node = here["key"] // keys.per_node
        parent = nodes["parent"][node].cast(keys.dtype)
        from_below = here.with_columns(key=here["key"] - (node - parent) * keys.per_node)
        from_below = from_below.filter(parent >= first)
    return pl.concat(counted)


def _count_where_they_are(rows: pl.DataFrame, vocabulary: Vocabulary, keys: Keys) -> pl.DataFrame:
    _, _, n_codes, n_classes = keys.sizes
    base = rows["node"].cast(keys.dtype) * keys.per_node + rows["y"]
    names, together = vocabulary.code_names, max(1, _BLOCK_VALUES // rows.height)

    def keyed(feature: int) -> pl.DataFrame:
        key = base + (rows[names[feature]].cast(keys.dtype) + feature * n_codes) * n_classes
        return pl.DataFrame({"key": key, "n": rows["n"], "w": rows["w"]})

    features = range(len(names))
    return pl.concat(add_up(list(map(keyed, features[at : at + together]))) for at in features[::together])
