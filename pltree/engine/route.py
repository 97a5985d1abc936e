"""Sending each row to its child: it gathers its node's split from small lookup columns."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.binning import code_dtype
from pltree.dataset.encoding import Encoding
from pltree.dataset.ordinals import to_ordinals
from pltree.engine.splits import Splits
from pltree.engine.tally import Lookup, key_dtype, narrow_key_dtype, per_node, places
from pltree.runtime.kernels import gather, one_more_where
from pltree.runtime.shards import Columns, Shard, code_name, join_rows, keep_rows, raw_name


def children_of(tests: pl.DataFrame) -> pl.DataFrame:
    """parent and branch of the next level's nodes, which are numbered in this order."""
    test = places(tests.height).repeat_by(tests["branches"]).explode()
    return pl.DataFrame(
        {"parent": tests["node"][test], "branch": places(len(test)) - _first_children(tests)[test]}
    )


def _first_children(tests: pl.DataFrame) -> pl.Series:
    return tests["branches"].cum_sum() - tests["branches"]


@dataclass(frozen=True)
class Router:
    """Rows whose node does not split go to the number after the last child."""

    features: list[int]
    code_dtype: pl.DataType
    feature_place: pl.Series  # By node, as are the next four.
    cut: pl.Series
    value: pl.Series | None
    start: pl.Series  # A node's children are `child[start + code]`, with the code clipped at `span`...
    span: pl.Series
    child: Lookup  # ...and one more beyond its cut.
    raw_features: set[int]
    shares: pl.DataFrame | None

    @classmethod
    def of(cls, splits: Splits, n_nodes: int, encoding: Encoding, n_rows: int) -> "Router":
        tests, levels = splits.tests, splits.levels
        node, first, n_children = tests["node"], _first_children(tests), int(tests["branches"].sum())
        used = tests["feature"].unique().sort()
        counts = [encoding.columns[feature].count for feature in used]
        dtype, place = code_dtype(max(counts)), used.search_sorted(tests["feature"])
        cut = tests.get_column("code", default=node.clear(len(node)))
        has_cut = cut.is_not_null()

        span = (pl.Series(counts)[place] - 1).set(has_cut, 1)
        size = int(span.sum()) + len(span) + 1
        start = per_node(
            n_nodes, node, (span.cum_sum() + places(len(span)) - span).cast(key_dtype(size)), size - 1
        )
        first_child = per_node(n_nodes, node, first, 0)
        keys = pl.concat([start[node.filter(has_cut)] + 1, start[levels["node"]] + levels["code"]])
        children = pl.concat([first.filter(has_cut), first_child[levels["node"]] + levels["branch"]])

        raw = {feature for feature in used if encoding.columns[feature].grain == "raw"}
        shares = splits.shares
        if shares is not None:
            shares = shares.select("node", "share", child=first_child[shares["node"]] + shares["branch"])
        return cls(
            features=used.to_list(),
            code_dtype=dtype,
            feature_place=per_node(n_nodes, node, place, 0),
            cut=per_node(n_nodes, node, cut.fill_null(max(counts)).cast(dtype), max(counts)),
            value=per_node(n_nodes, node, tests["value"], None) if raw and "value" in tests.columns else None,
            start=start.cast(narrow_key_dtype(size)),
            span=per_node(n_nodes, node, span.cast(dtype), 0),
            child=Lookup(keys, children, size=size, default=n_children, uses=n_rows),
            raw_features=raw,
            shares=shares,
        )

    def route(self, shard: Shard) -> Shard:
        columns = shard.read(["node", *map(code_name, self.features)])
        node, row = columns["node"], places(shard.height)
        codes = [columns[code_name(feature)].cast(self.code_dtype) for feature in self.features]
        code = codes[0]
        if len(codes) > 1:
            first_row = gather(self.feature_place * shard.height, node)
            code = gather(pl.concat(codes, rechunk=True), first_row + row)
        cut, start, span = (gather(by_node, node) for by_node in (self.cut, self.start, self.span))
        child = self.child[start + code.zip_with(code < span, span)]
        child = one_more_where(child, code > cut).cast(pl.UInt32)
        if self.value is not None:
            beyond = self._beyond_value(shard, self.value, node, row.filter(code == cut))
            child = child.scatter(beyond, child[beyond] + 1)
        if self.shares is not None and (code == 0).any():
            return shard.with_rows(self._divided(shard, self.shares, child, code == 0))
        return shard.with_columns({"node": child})

    def _beyond_value(self, shard: Shard, value: pl.Series, node: pl.Series, unsure: pl.Series) -> pl.Series:
        """Of the rows that share a code with their node's cut, those whose raw value lies beyond it."""
        place, beyond = self.feature_place[node[unsure]], [unsure.clear()]
        for index in place.unique():
            if (feature := self.features[index]) in self.raw_features:
                rows = unsure.filter(place == index)
                raw = to_ordinals(shard.read([raw_name(feature)])[raw_name(feature)][rows], value.dtype)
                beyond.append(rows.filter(raw > value[node[rows]]))
        return pl.concat(beyond, rechunk=True)

    def _divided(
        self, shard: Shard, shares: pl.DataFrame, child: pl.Series, is_missing: pl.Series
    ) -> Columns:
        columns = shard.read()
        is_divided = is_missing & columns["node"].is_in(shares["node"].implode())
        copies = pl.DataFrame(keep_rows(columns, is_divided)).join(shares, on="node")
        copies = copies.with_columns(node="child", w=pl.col("w") * pl.col("share")).drop("child", "share")
        return join_rows([keep_rows(columns | {"node": child}, ~is_divided), copies.to_dict()])
