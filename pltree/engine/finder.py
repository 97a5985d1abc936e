"""Finding the rows that the fine pass has to count again."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.binning import bin_of
from pltree.engine.tally import Lookup, key_dtype, narrow_key_dtype, per_node
from pltree.runtime.kernels import gather
from pltree.runtime.shards import Columns, keep_rows

_CACHED_KEYS = 2**18


@dataclass(frozen=True)
class Finder:
    """Picks out the rows that lie in some (node, bin) pairs of one feature."""

    feature: int
    width: int
    bins: int
    key_dtype: pl.DataType
    tags: Lookup  # 0 for the rows that are not wanted.
    sieve: tuple[bool, pl.Series] | None  # A quick first test: by code (True) or by node.

    @classmethod
    def of(cls, own: pl.DataFrame, feature: int, width: int, bins: int, n_nodes: int, uses: int) -> "Finder":
        size = (n_nodes + 1) * bins
        keys = own["node"].cast(key_dtype(size)) * bins + own["code"] // width
        sieve = None
        if size > _CACHED_KEYS:
            by_code = width == 1 and own.height * 8 < bins
            index, count = (own["code"], bins) if by_code else (own["node"], n_nodes)
            sieve, uses = (by_code, per_node(count, index, pl.Series([1], dtype=pl.UInt8), 0)), uses // 8
        tags = Lookup(keys, own["tag"], size=size, default=0, uses=uses)
        return cls(feature, width, bins, narrow_key_dtype(size), tags, sieve)

    def find(self, node: pl.Series, rows: Columns) -> Columns:
        """The wanted ones among rows with a `code`, each with the `tag` of its pair."""
        if self.sieve is not None:
            by_code, passes = self.sieve
            is_likely = gather(passes, rows["code"] if by_code else node) > 0
            node, rows = node.filter(is_likely), keep_rows(rows, is_likely)
        first_key = node.cast(self.key_dtype, wrap_numerical=True) * self.bins
        tag = self.tags[first_key + bin_of(rows["code"], self.width)]
        return keep_rows(rows | {"tag": tag}, tag > 0)
