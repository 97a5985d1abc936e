"""What the lists of one depth share: which cuts are admissible, and how the plan would describe them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.dataset.ordinals import floats_of_ordinals
from pltree.engine.accelerations.sorted_lists.categories import count_categories
from pltree.engine.accelerations.sorted_lists.class_gains import ClassGains, EntropyGains
from pltree.engine.accelerations.sorted_lists.gains import Cuts, Gains, PoissonGains, VarianceGains
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes, n_sweeps
from pltree.engine.accelerations.sorted_lists.two_classes import TwoClassGains
from pltree.engine.admissible import CutRule, has_enough_rows, is_gap_wide_enough, keeps_order
from pltree.engine.objectives.classes import Classes, Entropy
from pltree.engine.objectives.poisson import Poisson
from pltree.engine.plan import CUTS_BY_FEATURE
from pltree.engine.rows import Rows
from pltree.engine.scale import Scale
from pltree.engine.search import category_candidates
from pltree.engine.splitter import Splitter
from pltree.runtime.kernels import Columns, frame_of, join_rows, joined, positions, repeated, successors
from pltree.runtime.runs import Runs
from pltree.runtime.threads import in_threads

_FALSE = pl.Series([False])


@dataclass(frozen=True)
class Depth:
    splitter: Splitter
    encoding: Encoding
    open_nodes: OpenNodes
    scale: Scale
    for_plan: pl.DataFrame
    of_all_nodes: Gains | None = None  # Where a depth is searched a few nodes at a time.

    @cached_property
    def rule(self) -> CutRule:
        return self.splitter.cut_rule or CutRule()

    @cached_property
    def gains(self) -> Gains:
        if self.of_all_nodes is not None:
            return self.of_all_nodes.at(self.open_nodes)
        kind = _gains_for(self.scale, self.rule)
        return kind(self.open_nodes, self.scale, self.for_plan, self.rule.skips_missing)

    @cached_property
    def tolerance(self) -> pl.Series:
        return self.gains.by_run("tolerance", 1)

    @property
    def labels(self) -> pl.Series | None:
        """The class of each row, if categories are to be counted by class."""
        return None if self.splitter.objective.is_numeric else self.open_nodes.rows.columns["y"]

    def is_nominal(self, block: Block) -> bool:
        return bool(self.splitter.is_nominal[block.features[0]])

    def lists(self, nominal: bool) -> list[tuple[int, int]]:
        """The feature of each list of one kind, and whether it has the missing values last."""
        return [
            (feature, missing_last)
            for feature, codes in enumerate(self.encoding.features)
            if (codes.kind == "category") == nominal
            for missing_last in range(n_sweeps(codes, skips_missing=self.rule.skips_missing))
        ]

    def by_category(
        self, blocks: list[Block], rows: Rows, threads: int, nodes: pl.DataFrame
    ) -> Iterator[pl.DataFrame]:
        """The candidates of nominal features, from counts that the lists give."""
        sums = self.scale.row_sums(self.open_nodes.rows) if blocks else {}
        sums.pop("q", None)  # Only the bounds of bins need the squares.
        count = partial(
            count_categories, open_nodes=self.open_nodes, sums=sums, scale=self.scale, encoding=self.encoding
        )
        waiting: list[pl.DataFrame] = []
        for index, counts in enumerate(in_threads(count, blocks, threads), start=1):
            waiting.append(counts)
            if index == len(blocks) or 4 * sum(map(len, waiting)) > rows.dataset.budget.counts:
                counts, waiting = frame_of(join_rows([each.to_dict() for each in waiting])), []
                yield from category_candidates(counts, nodes, self.splitter, threads)

    def best_cuts_of_features(self, block: Block) -> pl.DataFrame:
        cuts = self.gains.sweep(block)
        best = cuts.best_of_each_run(self.is_admissible(block, cuts))
        described = self.described(block, best | {"node": best["run"] % self.open_nodes.count})
        if self.rule.with_range:
            runs, run = cuts.runs, best["run"]
            first = runs.starts + runs.count_true(block.ranks == 0) if block.has_missing else runs.starts
            for name, at in ("lowest", first[run]), ("highest", runs.ends[run] - 1):
                described[name] = self.open_nodes.values(described["feature"], block.entries[at])
        return pl.DataFrame(described | {name: best[name] for name in CUTS_BY_FEATURE})

    @cached_property
    def has_least_rows(self) -> bool:
        return self.for_plan["least_rows"].max() != 1

    def is_admissible(self, block: Block, cuts: Cuts) -> pl.Series:
        """As in `plan.score_cuts`."""
        n_lists, ranks, gains = block.n_lists, block.ranks, self.gains
        left_n, right_n = gains.rows_on_each_side(n_lists)
        is_admissible = joined([ranks.slice(1) != ranks.slice(0, len(ranks) - 1), _FALSE]) & (right_n > 0)
        if block.has_missing:
            is_admissible &= ranks > 0
        if self.has_least_rows:
            is_admissible &= has_enough_rows(left_n, right_n, gains.by_position("least_rows", n_lists))
        if self.rule.least_share is not None:
            is_admissible &= self.gains.has_least_share(block, cuts, self.rule)
        gaps = self.splitter.gap_by_feature
        if gaps is not None and (gap := gaps[block.features]).null_count() < n_lists:
            by_list = Runs.of_one_size(n_lists, self.open_nodes.n_rows)
            values = floats_of_ordinals(self.open_nodes.values(by_list.spread(block.features), block.entries))
            is_admissible &= is_gap_wide_enough(values, successors(values), by_list.spread(gap))
        if self.rule.directions is not None and (self.rule.directions[block.features] != 0).any():
            is_admissible &= self._keeps_order(block, cuts)
        return is_admissible

    def _keeps_order(self, block: Block, cuts: Cuts) -> pl.Series:
        assert self.rule.directions is not None
        runs, (w, s) = cuts.runs, self._row_sums
        left, right = zip(runs.split_sums(w[block.entries]), runs.split_sums(s[block.entries]), strict=True)
        feature = block.features[block.list_of(positions(runs.count), self.open_nodes.count)]
        direction = runs.spread(self.rule.directions[feature])
        return keeps_order(direction, left, right, cuts.gain) | (successors(block.ranks) == 0)

    @cached_property
    def _row_sums(self) -> tuple[pl.Series, pl.Series]:
        rows = self.open_nodes.rows
        sums = self.scale.row_sums(rows)
        w = sums["w"] if "w" in sums else repeated(1, rows.runs.n_rows, pl.Int64)
        return w, sums["s"] if "s" in sums else w * rows.columns["y"]

    def described(self, block: Block, cuts: Columns) -> Columns:
        """The candidates, as the plan would give them, of the cuts after some positions."""
        open_nodes, at, run = self.open_nodes, cuts["at"], cuts["run"]
        which = block.list_of(run, open_nodes.count)
        feature = block.features[which]
        described = {"node": open_nodes.nodes[cuts["node"]], "feature": feature, "gain": cuts["gain"]}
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


def _gains_for(scale: Scale, rule: CutRule) -> type[Gains]:
    objective = scale.objective
    if isinstance(objective, Entropy) and objective.n_classes == 2 and rule.by_feature:
        return TwoClassGains
    if isinstance(objective, Poisson):
        return PoissonGains
    if objective.is_variance:
        return VarianceGains
    assert isinstance(objective, Classes), "A new numeric objective needs a subclass of Gains."
    return EntropyGains if isinstance(objective, Entropy) else ClassGains
