"""The training rows during subtree raising: sending those of many tests through other subtrees at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.engine.routing import divide
from pltree.engine.rows import NodeRows, Rows
from pltree.learners.c45.routes import Recoding, SkeletonRoutes
from pltree.learners.c45.skeleton import BRANCH_COUNTS, Skeleton
from pltree.learners.c45.splitter import SLACK
from pltree.model.routing.walk import Walk
from pltree.runtime.distributed import Distributed
from pltree.runtime.kernels import Columns, frame_of, join_rows, keep_rows, positions, repeated
from pltree.runtime.keys import sum_by_keys
from pltree.runtime.matrix import Matrix
from pltree.runtime.runs import Runs, batches
from pltree.runtime.store import Store

FRAGMENTS = pl.Schema(
    {
        "row": pl.UInt32,  # A *fragment* is a row of a shard, or a fraction of one. This is the row.
        "y": pl.UInt16,  # Its class.
        "w": pl.Float64,  # Its weight. Absent if all rows weigh 1 and none is divided.
        "test": pl.UInt32,  # The test that it is at.
        "place": pl.UInt32,  # While it is being sent down: its row in the matrix of codes.
        "branch": pl.UInt32,  # While it is being sent down: the branch that it takes next.
        "is_missing": pl.Boolean,  # While it is being sent down: whether it is to be divided instead.
    }
)

_weight = pl.col("weight")


@dataclass(frozen=True)
class _ShardState:
    """One shard's fragments, by how far each has come."""

    shard: Shard
    codes: Store  # The codes of the tested features, for all of the shard's rows.
    settled: Store  # Each fragment, at the last test that it reaches in the tree as it stands.
    matrix: Store | None = None  # The codes of the fragments being sent down, feature after feature.
    moving: Store | None = None  # The fragments that are still on their way down.
    arrived: tuple[Store, ...] = ()  # The fragments that have reached a leaf.

    def to_store(self, fragments: Columns) -> Store:
        return Store.of(fragments, self.codes.scratch)

    def __sizeof__(self) -> int:
        """Dask asks this in order to decide what to spill."""
        stores = self.codes, self.settled, self.matrix, self.moving, *self.arrived
        return sum(store.__sizeof__() for store in stores if store is not None)


@dataclass(frozen=True)
class RoutedRows:
    """The training rows and their places in the tree. Rows that are sent down move only on `settle`."""

    state: Distributed[_ShardState]
    routes: SkeletonRoutes
    divides: bool  # Whether a tested feature has missing values.
    test_batches: list[slice]  # The tests whose branches are counted together, so that the counts fit.

    @classmethod
    def of(cls, dataset: Dataset, tree: Skeleton) -> "RoutedRows":
        """Put all the rows that have any weight at the root."""
        routes = SkeletonRoutes.of(tree, dataset)
        divides = any(dataset.encoding.features[feature].has_missing for feature in routes.features)
        state = dataset.shards.map(partial(_start_at_root, routes.recoding, divides))
        assert dataset.encoding.classes is not None
        # A branch has a count for each of its classes, but it cannot have more classes than rows.
        per_branch = min(len(dataset.encoding.classes), dataset.n_rows // tree.n_nodes + 1)
        sizes = routes.n_branches.cast(pl.Int64) * per_branch
        return cls(state, routes, divides, batches(sizes, dataset.budget.counts))

    def with_standing(self, standing: pl.Series) -> "RoutedRows":
        return replace(self, routes=replace(self.routes, standing=standing))

    def sent_whole(self, entry: pl.Series) -> "RoutedRows":
        """`send_down` with nothing counted, where no row is divided."""
        send = partial(_send_all_the_way, self.routes, self.routes.to_last_test(), entry)
        return replace(self, state=self.state.map(send))

    def send_down(self, entry: pl.Series, *, count_inner: bool = False) -> tuple["RoutedRows", pl.DataFrame]:
        """Send the fragments at each test down from its `entry`, if it has one.

        This also returns the BRANCH_COUNTS of the leaves. Where rows are divided, those of the other branches
        do not follow from them, and `count_inner` adds them.
        """
        routes = self.routes
        if not self.divides:
            rows = self.sent_whole(entry)
            return rows, rows._counted(_count_arrived)
        # The shares at a test depend on all shards, so each step down takes a pass.
        rows, found = replace(self, state=self.state.map(partial(_start_sending, routes, entry))), []
        while True:
            counts, shares = _divide_counts(rows._counted(_count_moving), routes)
            is_leaf = routes.next_test(counts["test"], counts["branch"]) == routes.nowhere
            found.append(counts if count_inner else counts.filter(is_leaf))
            rows = replace(rows, state=rows.state.map(partial(_send_one_step, routes, shares)))
            if is_leaf.all():
                return rows, pl.concat(found)

    def _counted(self, count: Callable[[slice, _ShardState], pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(self.state.reduce(partial(count, tests), _add_up) for tests in self.test_batches)

    def settle(self, is_left: pl.Series, is_reached: pl.Series) -> "RoutedRows":
        """Drop the fragments at tests marked `is_left`, and keep those sent to tests marked `is_reached`."""
        return replace(self, state=self.state.map(partial(_settle, is_left, is_reached)))

    def arrivals(self, dataset: Dataset, leaves: pl.DataFrame) -> Rows:
        """Return the fragments that were sent down, with a node for each `test` and `branch` in `leaves`."""
        is_weighted = self.divides or dataset.is_weighted
        return Rows.made(dataset, self.state, partial(_at_leaves, leaves), len(leaves), weighted=is_weighted)


def _start_at_root(recoding: Recoding, divides: bool, shard: Shard) -> _ShardState:
    fragments = {"row": positions(shard.height), "test": repeated(0, shard.height, pl.UInt32)}
    fragments["y"] = shard.targets()
    if divides or "w" in shard.store:
        fragments["w"] = shard.weights()
        fragments = keep_rows(fragments, fragments["w"] > 0)
    return _ShardState(shard, recoding.apply(shard), Store.of(fragments, shard.store.scratch))


def _at_leaves(leaves: pl.DataFrame, state: _ShardState) -> NodeRows:
    arrived = pl.concat(
        pl.DataFrame(each.read(["row", "y", "w", "test", "branch"])) for each in state.arrived
    )
    rows = arrived.join(leaves.with_row_index("node"), on=["test", "branch"]).sort("node", "row").rechunk()
    runs = Runs.of_ids(rows["node"], len(leaves))
    return NodeRows(state.shard, rows.drop("node", "test", "branch").to_dict(), runs)


def _fragments_at_entries(
    routes: SkeletonRoutes, entry: pl.Series, rejoin: bool, state: _ShardState
) -> tuple[Columns, Matrix]:
    """Move the fragments to their entries. `rejoin` adds up the fragments of one row at one entry."""
    fragments = state.settled.read()
    fragments["test"] = entry[fragments["test"]]
    fragments = keep_rows(fragments, fragments["test"] != routes.nowhere)
    if rejoin:
        whole = pl.DataFrame(fragments).group_by("test", "row", maintain_order=True)
        fragments = whole.agg(pl.first("y"), pl.sum("w")).to_dict()
    row = fragments["row"]
    return fragments | {"place": positions(len(row))}, routes.matrix(state.codes, row)


def _send_all_the_way(
    routes: SkeletonRoutes, walk: Walk, entry: pl.Series, state: _ShardState
) -> _ShardState:
    fragments, codes = _fragments_at_entries(routes, entry, False, state)
    fragments["test"] = walk.descend(codes, fragments["place"], fragments["test"])
    fragments["branch"] = routes.branch_taken(codes, fragments.pop("place"), fragments["test"])["branch"]
    return _ShardState(state.shard, state.codes, state.settled, arrived=(state.to_store(fragments),))


def _start_sending(routes: SkeletonRoutes, entry: pl.Series, state: _ShardState) -> _ShardState:
    fragments, codes = _fragments_at_entries(routes, entry, True, state)
    matrix = state.to_store({"stacked": codes.stacked})
    moving = state.to_store(_with_branches(routes, fragments, codes))
    return _ShardState(state.shard, state.codes, state.settled, matrix, moving)


def _with_branches(routes: SkeletonRoutes, fragments: Columns, codes: Matrix) -> Columns:
    return fragments | routes.branch_taken(codes, fragments["place"], fragments["test"])


def _send_one_step(routes: SkeletonRoutes, shares: pl.DataFrame, state: _ShardState) -> _ShardState:
    assert state.moving is not None and state.matrix is not None
    fragments, stacked = state.moving.read(), state.matrix["stacked"]
    if (is_missing := fragments.pop("is_missing")).any():
        fragments = divide(fragments, is_missing, shares, routes.nowhere)
    child = routes.next_test(fragments["test"], fragments["branch"])
    ends, codes = child == routes.nowhere, Matrix(stacked, len(stacked) // (len(routes.features) + 1))
    moving = _with_branches(routes, keep_rows(fragments | {"test": child}, ~ends), codes)
    arrived = (*state.arrived, state.to_store(keep_rows(fragments, ends)))
    return replace(state, moving=state.to_store(moving), arrived=arrived)


def _count(fragments: Store, tests: slice, *more: str) -> pl.DataFrame:
    columns = fragments.read(["test", "branch", "y", "w", *more])
    columns = keep_rows(columns, (columns["test"] >= tests.start) & (columns["test"] < tests.stop))
    n = repeated(1, len(columns["y"]), pl.Int64)
    weight, label = columns.pop("w") if "w" in columns else n.cast(pl.Float64), columns.pop("y")
    keys = {name: columns[name] for name in (*more, "test", "branch")}
    return _add_up([frame_of(keys | {"label": label.cast(pl.UInt32), "n": n, "weight": weight})])


def _count_arrived(tests: slice, state: _ShardState) -> pl.DataFrame:
    return _count(state.arrived[0], tests)


def _count_moving(tests: slice, state: _ShardState) -> pl.DataFrame:
    assert state.moving is not None
    return _count(state.moving, tests, "is_missing")


def _add_up(counts: list[pl.DataFrame]) -> pl.DataFrame:
    return sum_by_keys(pl.concat(counts, rechunk=True), "n", "weight")


def _divide_counts(counts: pl.DataFrame, routes: SkeletonRoutes) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Share the counts of missing values out among the branches. Return the counts and the shares."""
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
    n_branches = pl.lit(routes.n_branches).gather(pl.col("test"))
    equally = (
        missing.select(pl.col("test").unique())
        .join(by_weight, on="test", how="anti")
        .with_columns(branch=pl.int_ranges(n_branches, dtype=pl.UInt32), share=1.0 / n_branches)
        .explode("branch")
    )
    listed = pl.concat([by_weight, equally]).filter(pl.col("share") > SLACK).sort("test", "branch")
    shares = listed.collect(engine="in-memory")
    copies = missing.join(shares.lazy(), on="test").with_columns(_weight * pl.col("share"))
    whole = pl.concat([known, copies.select(BRANCH_COUNTS.names())]).group_by("test", "branch", "label").sum()
    return whole.collect(engine="in-memory"), shares


def _settle(is_left: pl.Series, is_reached: pl.Series, state: _ShardState) -> _ShardState:
    settled = state.settled.read()
    pieces = [keep_rows(settled, ~is_left[settled["test"]])]
    for arrived in state.arrived:
        sent = arrived.read(settled)
        pieces.append(keep_rows(sent, is_reached[sent["test"]]))
    return _ShardState(state.shard, state.codes, state.to_store(join_rows(pieces)))
