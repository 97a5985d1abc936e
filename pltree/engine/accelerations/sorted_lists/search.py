"""The candidates of one depth, from sorted lists. They stand in for `plan.count` and `plan.candidates`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.accelerations.cuts import NO_CUT, Cuts, is_gap_wide_enough
from pltree.engine.accelerations.ordered_categories import OrderedCategories
from pltree.engine.accelerations.sorted_lists import lists
from pltree.engine.accelerations.sorted_lists.categories import count_categories, order_categories
from pltree.engine.accelerations.sorted_lists.gains import ClassGains, Gains, VarianceGains
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes, Partition
from pltree.engine.fixed_point import Scale
from pltree.engine.plan import CUTS_BY_FEATURE
from pltree.engine.rows import Rows
from pltree.engine.search import Search, collect
from pltree.engine.splitter import CutRule, Splitter
from pltree.runtime.kernels import (
    Columns,
    frame_of,
    join_rows,
    joined,
    larger,
    positions,
    repeated,
    scattered,
    take_rows,
    tiled,
    true_positions,
)
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads

_FALSE = pl.Series([False])


class SortedLists(Search):
    def __init__(self, splitter: Splitter) -> None:
        super().__init__(splitter)
        self._blocks: list[Block] = []
        self._n_rows = 0  # At the depth that the blocks were made for.
        self._branch = pl.Series(dtype=pl.UInt32)

    def follow(self, parent: pl.Series, branch: pl.Series) -> None:
        self._branch = branch

    def make_room(self) -> None:
        self._blocks = []

    def candidates(
        self, rows: Rows, nodes: pl.DataFrame, scale: Scale, for_plan: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        [here] = rows.collect(lambda all_rows: all_rows)
        open_nodes = OpenNodes(here, true_positions(nodes["is_open"]))
        depth = _Depth(self.splitter, rows.dataset.encoding, open_nodes, scale, for_plan)
        n_values = open_nodes.n_rows * len(self.splitter.is_nominal)
        threads = rows.dataset.budget.threads if n_values > lists.BLOCK_VALUES // 2 else 1
        self._arrange(depth, threads)
        nominal = [block for block in self._blocks if self.splitter.is_nominal[block.features[0]]]
        ordered = [block for block in self._blocks if not self.splitter.is_nominal[block.features[0]]]

        by_plan = [] if depth.orders_categories else list(depth.by_category(nominal, rows, threads))
        yield from by_plan
        if depth.rule.by_feature:
            yield from in_threads(depth.best_cuts_of_features, ordered, threads)
        elif ordered or depth.orders_categories:
            yield from depth.best_of_nodes(
                ordered, nominal if depth.orders_categories else [], by_plan, threads
            )

    def _arrange(self, depth: "_Depth", threads: int) -> None:
        """Bring the lists to this depth. The nominal features' blocks come first."""
        open_nodes, is_nominal, old = depth.open_nodes, self.splitter.is_nominal, self._blocks
        if old:
            partition = Partition(open_nodes, self._branch, self._n_rows)
            # Each block is let go as soon as its successor has been made.
            new = list(in_threads(lambda i: partition.apply(_taken(old, i)), range(len(old)), threads))
        else:
            labels = None if depth.orders_categories else open_nodes.rows.columns["y"]
            sort = partial(lists.sort_block, encoding=depth.encoding, open_nodes=open_nodes, labels=labels)
            planned = (lists.plan_blocks(depth.lists(kind), open_nodes.n_rows) for kind in (True, False))
            new = list(in_threads(sort, [block for kind in planned for block in kind], threads))
        kinds = ([block for block in new if is_nominal[block.features[0]] == kind] for kind in (True, False))
        self._blocks = [block for kind in kinds for block in lists.joined_blocks(kind)]
        self._n_rows = open_nodes.rows.runs.n_rows


def _best_of_lists(by_run: pl.Series, n_nodes: int) -> pl.Series:
    """Each node's greatest value in any list. The lists are folded in half until one is left."""
    while (n_lists := len(by_run) // n_nodes) > 1:
        half = -(-n_lists // 2) * n_nodes
        by_run = larger(by_run.slice(0, half), by_run.slice(len(by_run) - half))
    return by_run


def _taken(blocks: list[Block], index: int) -> Block:
    block, blocks[index] = blocks[index], None  # type: ignore[call-overload]
    return block


@dataclass(frozen=True)
class _Contenders:
    """The cuts of a block that tie with its best at their node."""

    block: Block
    best: pl.Series  # By open node.
    cuts: Columns  # The position `at`, the `run`, the open `node` and the `gain` of each.
    categories: OrderedCategories | None


@dataclass(frozen=True)
class _Depth:
    splitter: Splitter
    encoding: Encoding
    open_nodes: OpenNodes
    scale: Scale
    for_plan: pl.DataFrame

    @cached_property
    def rule(self) -> CutRule:
        return self.splitter.cut_rule or CutRule()

    @cached_property
    def orders_categories(self) -> bool:
        return self.rule.cuts_categories and self.splitter.objective.is_variance

    @cached_property
    def gains(self) -> Gains:
        kind = VarianceGains if self.splitter.objective.is_variance else ClassGains
        return kind(self.open_nodes, self.scale, self.for_plan, self.rule.skips_missing)

    def lists(self, nominal: bool) -> list[tuple[int, int]]:
        """The feature of each list of one kind, and whether it has the missing values last."""
        return [
            (feature, is_last)
            for feature, codes in enumerate(self.encoding.features)
            if (codes.kind == "category") == nominal
            for is_last in range(1 + (codes.has_missing and not nominal and not self.rule.skips_missing))
        ]

    def by_category(self, blocks: list[Block], rows: Rows, threads: int) -> Iterator[pl.DataFrame]:
        """The plan's own candidates, from counts that the lists give."""
        sums = self.scale.row_sums(self.open_nodes.rows) if blocks else {}
        count = partial(
            count_categories, open_nodes=self.open_nodes, sums=sums, scale=self.scale, encoding=self.encoding
        )
        waiting: list[pl.DataFrame] = []
        for index, counts in enumerate(in_threads(count, blocks, threads), start=1):
            waiting.append(counts)
            if index == len(blocks) or 4 * sum(map(len, waiting)) > rows.dataset.budget.counts:
                plans = self.splitter.category_plans(pl.concat(waiting, rechunk=True), self.for_plan.lazy())
                waiting = []
                yield from in_threads(collect, plans, threads)

    def best_of_nodes(
        self, ordered: list[Block], nominal: list[Block], known: list[pl.DataFrame], threads: int
    ) -> Iterator[pl.DataFrame]:
        """The first cuts that tie with the best of their node, which may be a `known` candidate."""
        open_nodes, tolerance = self.open_nodes, self.gains.by_run("tolerance", 1)
        found = list(in_threads(self._contenders, nominal + ordered, threads))
        best = repeated(NO_CUT, open_nodes.count, pl.Float64)
        for each in found:
            best = larger(best, each.best)
        for candidates in known:
            tops = candidates.group_by("node").agg(pl.max("gain"))
            best = larger(
                best, scattered(self.for_plan.height, tops["node"], tops["gain"], NO_CUT)[open_nodes.nodes]
            )

        for kind in found[len(nominal) :], found[: len(nominal)]:
            floor, chosen = best - tolerance, []
            for each in kind:
                cuts = take_rows(each.cuts, true_positions(each.cuts["gain"] >= floor[each.cuts["node"]]))
                if len(cuts["at"]):
                    cuts = take_rows(cuts, Runs.of_equal(cuts["run"]).starts)
                    chosen.append(self._describe(each.block, cuts, each.categories))
                    floor.scatter(cuts["node"], float("inf"))  # Later features lose a tie.
            if chosen:
                yield frame_of(join_rows(chosen))

    def best_cuts_of_features(self, block: Block) -> pl.DataFrame:
        cuts = self.gains.sweep(block)
        best = cuts.best_of_each_run(self._is_admissible(block, cuts))
        described = self._describe(block, best | {"node": best["run"] % self.open_nodes.count}, None)
        return pl.DataFrame(described | {name: best[name] for name in CUTS_BY_FEATURE})

    def _contenders(self, block: Block) -> _Contenders:
        n_lists, n_nodes, categories = block.n_lists, self.open_nodes.count, None
        if self.splitter.is_nominal[block.features[0]]:
            assert isinstance(self.gains, VarianceGains)
            least_rows = self.gains.by_run("least_rows", n_lists) if self._has_least_rows else None
            categories = order_categories(block, self.gains, least_rows, self.encoding)
            runs, gain = categories.runs, categories.gain
        else:
            runs, swept = self.open_nodes.runs(n_lists), self.gains.sweep(block)
            gain = swept.gain.set(~self._is_admissible(block, swept), NO_CUT)
        best = _best_of_lists(runs.max(gain), n_nodes)
        floor = (best - self.gains.by_run("tolerance", 1)).set(best == NO_CUT, 0.0)
        at = true_positions(gain >= runs.spread(tiled(floor, n_lists)))
        run = runs.ids[at]
        cuts = {"at": at, "run": run, "node": tiled(positions(n_nodes), n_lists)[run], "gain": gain[at]}
        return _Contenders(block, best, cuts, categories)

    @cached_property
    def _has_least_rows(self) -> bool:
        return self.for_plan["least_rows"].max() != 1

    def _is_admissible(self, block: Block, cuts: Cuts) -> pl.Series:
        """As in `plan.score_cuts`."""
        n_lists, ranks, gains = block.n_lists, block.ranks, self.gains
        left_n, right_n = gains.rows_on_each_side(n_lists)
        is_admissible = joined([ranks.slice(1) != ranks.slice(0, len(ranks) - 1), _FALSE]) & (right_n > 0)
        if block.has_missing:
            is_admissible &= ranks > 0
        if self._has_least_rows:
            least_rows = gains.by_position("least_rows", n_lists)
            is_admissible &= (left_n >= least_rows) & (right_n >= least_rows)
        if self.rule.least_share is not None:
            is_admissible &= cuts.has_least_share(self.rule)
        if self._gaps is not None and (gap := self._gaps[block.features]).null_count() < n_lists:
            by_list = Runs.of_one_size(n_lists, self.open_nodes.n_rows)
            ordinals = self.open_nodes.values(by_list.spread(block.features), block.entries)
            is_admissible &= is_gap_wide_enough(ordinals, by_list.spread(gap))
        return is_admissible

    @cached_property
    def _gaps(self) -> pl.Series | None:
        return self.rule.gap_by_feature(len(self.encoding.features))

    def _describe(self, block: Block, cuts: Columns, categories: OrderedCategories | None) -> Columns:
        """The candidates, as the plan would give them, of the cuts after some positions."""
        open_nodes, at, run = self.open_nodes, cuts["at"], cuts["run"]
        which = run // open_nodes.count if block.n_lists > 1 else run * 0
        feature = block.features[which]
        described = {"node": open_nodes.nodes[cuts["node"]], "feature": feature, "gain": cuts["gain"]}
        if categories is not None:
            return described | categories.described(at)
        side = block.missing_last[which]
        is_missing = repeated(False, len(at), pl.Boolean)
        if block.has_missing and not self.rule.skips_missing:
            runs = open_nodes.runs(block.n_lists)
            is_missing = block.ranks[runs.starts[run] + side * (runs.sizes[run] - 1)] == 0
        return described | {
            "value": open_nodes.values(feature, block.entries[at]),
            "next_value": open_nodes.values(feature, block.entries[at + 1]),
            "missing_branch": side.set(~is_missing, None),
        }
