"""The training rows during subtree raising: sending those of many nodes through other subtrees at once.

A *part* is a row, or a fraction of one, with its `row` in the shard, `y`, perhaps `w`, and a test as `node`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.algorithms.c45.gain_ratio import SLACK
from pltree.dataset.binning import code_dtype
from pltree.dataset.load import Training
from pltree.dataset.ordinals import to_ordinals
from pltree.engine.tally import Lookup, key_dtype, per_node, places
from pltree.runtime.distributed import Distributed
from pltree.runtime.shards import Columns, Shard, code_name, join_rows, keep_rows, raw_name

_weight = pl.col("weight")


@dataclass(frozen=True)
class Paths:
    """Where a code leads. The columns are by test, and the number after the last test stands for none."""

    features: list[int]
    code_dtype: pl.DataType  # Holds the codes of all those features.
    feature_place: pl.Series
    first_code: pl.Series  # The last code of branch 0.
    last_branch: pl.Series
    start: pl.Series  # A test's children are `child[start + branch]`, with the branch clipped at `span`.
    span: pl.Series
    child: Lookup
    heir: pl.Series  # The test that now stands in the place of each: itself, a raised one, or none.

    @classmethod
    def of(cls, tests: pl.DataFrame, first_code: pl.Series, dtype: pl.DataType, n_rows: int) -> "Paths":
        count, used, below = tests.height, tests["feature"].unique().sort(), tests.slice(1)
        widest = below.group_by("parent").agg(pl.max("branch") + 1)
        span = per_node(count - 1, widest["parent"], widest["branch"], 0)
        size = int(span.cast(pl.Int64).sum()) + count
        start = (span.cast(key_dtype(size)) + 1).cum_sum() - span - 1
        keys = start[below["parent"]] + below["branch"]
        child = Lookup(keys, places(count).slice(1), size=size, default=count, uses=n_rows * count)
        place = used.search_sorted(tests["feature"])
        last_branch, heir = tests["branches"] - 1, places(count + 1)
        return cls(used.to_list(), dtype, place, first_code, last_branch, start, span, child, heir)

    @property
    def nowhere(self) -> int:
        return len(self.start)

    def branch_of(self, test: pl.Series, code: pl.Series) -> pl.Series:
        first, last = self.first_code[test], self.last_branch[test]
        beyond = code.zip_with(code > first, first) - first
        return beyond.zip_with(beyond < last, last)

    def next_test(self, test: pl.Series, branch: pl.Series) -> pl.Series:
        span = self.span[test]
        return self.heir[self.child[self.start[test] + branch.zip_with(branch < span, span)].cast(pl.UInt32)]


@dataclass(frozen=True)
class _Held:
    """A shard's rows, with their parts at the last tests they reach, and those being tried elsewhere."""

    table: Shard
    parts: Shard
    codes: Shard | None = None  # Of the rows that are tried, feature after feature. A part has its `place`.
    moving: Shard | None = None  # Each with the `branch` that it takes next, and whether it `is_missing`.
    arrived: tuple[Shard, ...] = ()

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        shards = self.table, self.parts, self.codes, self.moving, *self.arrived
        return sum(shard.__sizeof__() for shard in shards if shard is not None)


@dataclass(frozen=True)
class Flow:
    """The rows, and where they are in the tree. Trying some elsewhere changes nothing until it is kept."""

    held: Distributed[_Held]
    paths: Paths
    divides: bool  # Whether a tested feature has missing values.

    @classmethod
    def of(cls, training: Training, tests: pl.DataFrame) -> "Flow":
        """All rows at the root. Raw values are coded afresh, by the tree's thresholds."""
        columns = training.encoding.columns
        first_code = pl.repeat(1, tests.height, dtype=pl.UInt32, eager=True)
        thresholds = {}
        for own in tests.with_row_index("test").drop_nulls("code").partition_by("feature"):
            codes = columns[feature := own["feature"][0]]
            if codes.grain == "raw":
                edges = thresholds[feature] = own["value"].unique().sort()
            else:
                edges = to_ordinals(codes.values, own["value"].dtype)
            first_code.scatter(own["test"], edges.search_sorted(own["value"]) + 1)
        counts = (
            len(thresholds[feature]) + 1 if feature in thresholds else columns[feature].count
            for feature in tests["feature"].unique()
        )
        paths = Paths.of(tests, first_code, code_dtype(max(counts)), training.n_rows)
        divides = any(columns[feature].has_missing for feature in paths.features)
        return cls(training.rows.map(partial(_hold, thresholds)), paths, divides)

    def with_heirs(self, heir: pl.Series) -> "Flow":
        return replace(self, paths=replace(self.paths, heir=heir))

    def tried(self, entry: pl.Series, *, count_inner: bool = False) -> tuple["Flow", pl.DataFrame]:
        """Send the parts at each test down from its `entry`, if it has one, and count them at the leaves.

        The counts are test, branch, label, n and weight. `count_inner` adds the other branches.
        """
        paths = self.paths
        if not self.divides and not count_inner:
            held = self.held.map(partial(_send_all_the_way, paths, entry))
            return replace(self, held=held), _add_up(held.collect(_count_arrived))
        # The shares at a test depend on all shards, so each level takes a pass.
        held, levels = self.held.map(partial(_set_out, paths, entry, self.divides)), []
        while True:
            counts, shares = _divide_counts(_add_up(held.collect(_count_moving), "is_missing"), paths)
            is_leaf = paths.next_test(counts["test"], counts["branch"]) == paths.nowhere
            levels.append(counts if count_inner else counts.filter(is_leaf))
            held = held.map(partial(_send_a_level, paths, shares))
            if is_leaf.all():
                return replace(self, held=held), pl.concat(levels)

    def keeping(self, is_left: pl.Series, is_reached: pl.Series) -> "Flow":
        """Drop the parts at the tests that are left, for the tried ones at the tests that are reached."""
        return replace(self, held=self.held.map(partial(_keep, is_left, is_reached)))


def _hold(thresholds: Mapping[int, pl.Series], shard: Shard) -> _Held:
    for feature, edges in thresholds.items():
        values = to_ordinals(shard.read([raw_name(feature)])[raw_name(feature)], edges.dtype)
        code = (edges.search_sorted(values) + 1) * values.is_not_null().cast(pl.UInt32)
        shard = shard.with_columns({code_name(feature): code.cast(code_dtype(len(edges) + 1))})
    return _Held(shard, shard.with_rows(shard.read(["node", "y", "w"]) | {"row": places(shard.height)}))


def _entering(paths: Paths, entry: pl.Series, rejoin: bool, held: _Held) -> tuple[Columns, pl.Series]:
    parts = held.parts.read()
    parts["node"] = entry[parts["node"]]
    parts = keep_rows(parts, parts["node"] != paths.nowhere)
    if rejoin:
        whole = pl.DataFrame(parts).group_by("node", "row", maintain_order=True)
        parts = whole.agg(pl.first("y"), pl.sum("w")).to_dict()
    table = held.table.read(map(code_name, paths.features))
    codes = [table[code_name(feature)][parts["row"]] for feature in paths.features]
    parts["place"] = places(len(parts["row"]))
    return parts, pl.concat([column.cast(paths.code_dtype) for column in codes], rechunk=True)


def _codes_tested(paths: Paths, parts: Columns, codes: pl.Series) -> pl.Series:
    height = len(codes) // len(paths.features)
    return codes[paths.feature_place[parts["node"]] * height + parts["place"]].cast(pl.UInt32)


def _send_all_the_way(paths: Paths, entry: pl.Series, held: _Held) -> _Held:
    parts, codes = _entering(paths, entry, False, held)
    moving = {"node": parts["node"], "place": parts.pop("place")}
    arrived = []
    while True:
        branch = paths.branch_of(moving["node"], _codes_tested(paths, moving, codes))
        child = paths.next_test(moving["node"], branch)
        ends = child == paths.nowhere
        arrived.append(keep_rows(moving | {"branch": branch}, ends))
        if ends.all():
            break
        moving = keep_rows(moving | {"node": child}, ~ends)
    ended = {name: pl.concat([piece[name] for piece in arrived], rechunk=True) for name in arrived[0]}
    place = ended.pop("place")
    ended |= {name: column[place] for name, column in parts.items() if name != "node"}
    return _Held(held.table, held.parts, arrived=(held.table.with_rows(ended),))


def _set_out(paths: Paths, entry: pl.Series, rejoin: bool, held: _Held) -> _Held:
    parts, codes = _entering(paths, entry, rejoin, held)
    kept = Shard(len(codes), {}, held.table.scratch).with_columns({"codes": codes})
    return _Held(held.table, held.parts, kept, held.table.with_rows(_looked_up(paths, parts, codes)))


def _looked_up(paths: Paths, parts: Columns, codes: pl.Series) -> Columns:
    code = _codes_tested(paths, parts, codes)
    return parts | {"branch": paths.branch_of(parts["node"], code), "is_missing": code == 0}


def _send_a_level(paths: Paths, shares: pl.DataFrame, held: _Held) -> _Held:
    assert held.moving is not None and held.codes is not None
    parts = held.moving.read()
    is_missing = parts.pop("is_missing")
    if is_missing.any():
        copies = pl.DataFrame(keep_rows(parts, is_missing)).drop("branch")
        copies = copies.join(shares, left_on="node", right_on="test", maintain_order="left_right")
        copies = copies.with_columns(pl.col("w") * pl.col("share"))
        parts = join_rows([keep_rows(parts, ~is_missing), copies.to_dict()])
    child = paths.next_test(parts["node"], parts["branch"])
    ends = child == paths.nowhere
    moving = _looked_up(paths, keep_rows(parts | {"node": child}, ~ends), held.codes.read()["codes"])
    arrived = (*held.arrived, held.table.with_rows(keep_rows(parts, ends)))
    return replace(held, moving=held.table.with_rows(moving), arrived=arrived)


def _count(parts: Shard, *more: str) -> pl.DataFrame:
    columns = parts.read(["node", "branch", "y", "w", *more])
    weight = pl.sum("w") if "w" in columns else pl.len().cast(pl.Float64)
    groups = pl.LazyFrame(columns).group_by(
        *more, test="node", branch="branch", label=pl.col("y").cast(pl.UInt32)
    )
    return groups.agg(n=pl.len().cast(pl.Int64), weight=weight).collect(engine="in-memory")


def _count_arrived(held: _Held) -> pl.DataFrame:
    return _count(held.arrived[0])


def _count_moving(held: _Held) -> pl.DataFrame:
    assert held.moving is not None
    return _count(held.moving, "is_missing")


def _add_up(counts: Iterator[pl.DataFrame], *more: str) -> pl.DataFrame:
    total = next(counts)
    for each in counts:
        total = pl.concat([total, each]).group_by(*more, "test", "branch", "label").sum()
    return total


def _divide_counts(counts: pl.DataFrame, paths: Paths) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The counts with the missing values shared out, and those shares."""
    is_missing = counts.drop_in_place("is_missing")
    if not is_missing.any():
        return counts, counts.clear()
    known, missing = counts.filter(~is_missing).lazy(), counts.filter(is_missing).lazy().drop("branch")
    known_weight = _weight.sum().over("test")
    by_weight = (
        known.join(missing, on="test", how="semi")
        .group_by("test", "branch")
        .agg(_weight.sum())
        .filter(known_weight >= SLACK)
        .select("test", "branch", share=_weight / known_weight)
    )
    ways = pl.lit(paths.last_branch).gather(pl.col("test")) + 1
    equally = (
        missing.select(pl.col("test").unique())
        .join(by_weight, on="test", how="anti")
        .with_columns(branch=pl.int_ranges(ways, dtype=pl.UInt32), share=1.0 / ways)
        .explode("branch")
    )
    shares = pl.concat([by_weight, equally]).filter(pl.col("share") > SLACK).collect(engine="in-memory")
    copies = missing.join(shares.lazy(), on="test").with_columns(_weight * pl.col("share"))
    whole = pl.concat([known, copies.select(counts.columns)]).group_by("test", "branch", "label").sum()
    return whole.collect(engine="in-memory"), shares


def _keep(is_left: pl.Series, is_reached: pl.Series, held: _Held) -> _Held:
    parts = held.parts.read()
    pieces = [keep_rows(parts, ~is_left[parts["node"]])]
    for arrived in held.arrived:
        tried = arrived.read(parts)
        pieces.append(keep_rows(tried, is_reached[tried["node"]]))
    return _Held(held.table, held.table.with_rows(join_rows(pieces)))
