"""C4.5's kind of split: a branch for each level or one cut, with the missing values divided among them.

Only the levels present at a node get a branch here. The empty leaves are added after pruning.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import polars as pl

from pltree.algorithms.c45 import gain_ratio
from pltree.algorithms.c45.gain_ratio import SLACK, Scales
from pltree.algorithms.c45.thresholds import Gaps
from pltree.dataset.encoding import Encoding
from pltree.dataset.ordinals import to_floats
from pltree.engine import refine
from pltree.engine.criteria import ENTROPY
from pltree.engine.level import Level
from pltree.engine.scorers import choose_scorer
from pltree.engine.splits import LEVELS, TEST_COLUMNS, Splits
from pltree.engine.tally import per_node
from pltree.engine.ticks import NODE_TICKS
from pltree.engine.two_way import lane_chunks
from pltree.runtime.threads import in_threads

_SCORES = ("split_information", "left_weight", "right_weight")

_node, _feature, _code = pl.col("node"), pl.col("feature"), pl.col("code")


def best_ratio_splits(least_weight: float, gaps: Gaps, level: Level) -> Splits:
    encoding = level.encoding
    scales = _scales(level, least_weight)
    levels = [len(codes.values) if codes.feature.nominal else None for codes in encoding.columns]
    tests = (
        pl.concat(_Search(level, scales, gaps).candidates(), how="diagonal")
        .lazy()
        .with_columns(gain_ratio=gain_ratio.gain_ratio(scales.node_weight))
        .filter(gain_ratio.is_eligible(gain_ratio.many_valued(levels, encoding.weight)))
        .pipe(gain_ratio.winners)
        .with_columns(gain="gain_ratio")
        .collect(engine="in-memory")
    )
    branch_of_code = _branches_of_levels(level, tests.filter(tests["code"].is_null()))
    sizes = branch_of_code["node"].rle().struct.unnest()
    branches = per_node(level.nodes.height, sizes["value"], sizes["len"], 2)[tests["node"]]
    shares = _shares(level, scales, tests, branch_of_code)
    return Splits(tests.with_columns(branches=branches).select(TEST_COLUMNS), branch_of_code, shares)


def no_tests(encoding: Encoding) -> pl.DataFrame:
    values = dict.fromkeys(("value", "next_value"), encoding.ordinal_dtype)
    return pl.DataFrame(schema=dict.fromkeys(TEST_COLUMNS, pl.UInt32()) | values | {"gain": pl.Float64()})


def _scales(level: Level, least_weight: float) -> Scales:
    encoding = level.encoding
    scorer = choose_scorer(ENTROPY, encoding.n_classes, weighted=encoding.weighted, n_rows=encoding.n_rows)
    ruler = level.counter.rulers.frame["weight"]
    unit = pl.lit(ruler / NODE_TICKS).gather(_node) if encoding.weighted else pl.lit(1.0)
    return Scales(scorer, unit, level.of_node("weight"), least_weight, encoding.n_classes)


@dataclass(frozen=True)
class _Search:
    level: Level
    scales: Scales
    gaps: Gaps

    def candidates(self) -> Iterator[pl.DataFrame]:
        level = self.level
        yield no_tests(level.encoding).with_columns(**dict.fromkeys(_SCORES, pl.col("gain")))
        kinds = ["nominal" if codes.feature.nominal else codes.grain for codes in level.encoding.columns]
        jobs = [(self._of_levels, cells) for cells in lane_chunks(self._known(kinds, "nominal"))]
        jobs += [(self._of_codes, cells) for cells in lane_chunks(self._known(kinds, "exact"))]
        yield from in_threads(lambda job: job[0](job[1]), jobs, level.budget.threads)
        if (raw := self._known(kinds, "raw")).height:
            yield self._of_values(raw)

    def _known(self, kinds: list[str], kind: str) -> pl.DataFrame:
        cells = self.level.cells
        if kind not in kinds:
            return cells.clear()
        is_wanted = pl.Series([each == kind for each in kinds], dtype=pl.UInt8)[cells["feature"]] > 0
        return cells.filter(is_wanted & (cells["code"] > 0))

    def _of_levels(self, cells: pl.DataFrame) -> pl.DataFrame:
        return gain_ratio.level_candidates(cells.lazy(), self.scales).collect(engine="in-memory")

    def _of_codes(self, cells: pl.DataFrame) -> pl.DataFrame:
        value, next_value = (
            self.level.encoding.ordinal_of(_feature, pl.col(c)) for c in ("code", "next_code")
        )
        may_cut = self._are_apart(cells, value, next_value)
        return (
            gain_ratio.admissible_cuts(
                cells.lazy().with_columns(position=_code), self.scales, ["code"], may_cut
            )
            .pipe(gain_ratio.contenders)
            .pipe(gain_ratio.cut_candidates, self.scales)
            .collect(engine="in-memory")
        )

    def _of_values(self, cells: pl.DataFrame) -> pl.DataFrame:
        """The correction needs the number of cuts, so every code is opened into its values."""
        level = self.level
        cells = refine.with_grain(level, cells)
        codes = cells.group_by("feature", "node", "code", "grain").agg(pl.sum("n"))
        batches = list(refine.batches(level, codes.sort("feature", "node", "code")))
        found: list[pl.DataFrame] = []
        for batch, following in zip_longest(batches, batches[1:]):
            is_own = pl.lit(True)
            if following is not None:  # Batches overlap by a code, whose cuts must be counted only once.
                is_own = pl.any_horizontal(pl.col(c) != following[c][0] for c in ("feature", "node", "code"))
            pieces = lane_chunks(refine.open_cells(level, cells, batch))
            found += in_threads(partial(self._value_contenders, is_own), pieces, level.budget.threads)
        best = gain_ratio.pooled(pl.concat(found).lazy())
        return gain_ratio.cut_candidates(best, self.scales).collect(engine="in-memory")

    def _value_contenders(self, is_own: pl.Expr, cells: pl.DataFrame) -> pl.DataFrame:
        value, next_value = pl.col("value"), pl.col("next_value")  # Null in the codes of other batches.
        may_cut = is_own & value.is_not_null() & next_value.is_not_null()
        may_cut &= self._are_apart(cells, value, next_value)
        is_new = _code.ne_missing(_code.shift()) | value.ne_missing(value.shift())
        placed = cells.lazy().with_columns(position=is_new.cum_sum())
        cuts = gain_ratio.admissible_cuts(placed, self.scales, ["code", "value"], may_cut)
        return gain_ratio.contenders(cuts).collect(engine="in-memory")

    def _are_apart(self, cells: pl.DataFrame, value: pl.Expr, next_value: pl.Expr) -> pl.Expr:
        if not self.gaps or not cells["feature"].is_in(list(self.gaps)).any():
            return pl.lit(True)
        gaps = [self.gaps.get(feature) for feature in range(len(self.level.encoding.columns))]
        gap = pl.lit(pl.Series(gaps, dtype=pl.Float64)).gather(_feature)
        below, above = (to_floats(pl.when(gap.is_not_null()).then(side)) for side in (value, next_value))
        return gap.is_null() | (below + gap < above)


def _cells_tested(level: Level, tests: pl.DataFrame) -> pl.DataFrame:
    cells = level.cells
    tested = per_node(level.nodes.height, tests["node"], tests["feature"], len(level.encoding.columns))
    return cells.filter(cells["feature"] == tested[cells["node"]])


def _branches_of_levels(level: Level, tests: pl.DataFrame) -> pl.DataFrame:
    if tests.is_empty():
        return LEVELS.to_frame()
    return (
        _cells_tested(level, tests)
        .lazy()
        .filter(_code > 0, _node.ne_missing(_node.shift()) | _code.ne_missing(_code.shift()))
        .select("node", "code", branch=pl.int_range(pl.len(), dtype=pl.UInt32).over("node"))
        .sort("node", "code")
        .collect(engine="in-memory")
    )


def _shares(level: Level, scales: Scales, tests: pl.DataFrame, levels: pl.DataFrame) -> pl.DataFrame | None:
    """Each branch's share of the known weight, at the nodes that test a feature with missing values."""
    has_missing = pl.Series([codes.has_missing for codes in level.encoding.columns])
    tests = tests.filter(has_missing[tests["feature"]])
    if tests.is_empty():
        return None
    weight = pl.col("weight")
    nominal = (
        _cells_tested(level, tests)
        .lazy()
        .join(levels.lazy(), on=["node", "code"])
        .group_by("node", "branch")
        .agg(weight=pl.sum(scales.scorer.weight).cast(pl.Float64))
    )
    cuts = tests.lazy().drop_nulls("code")
    sides = [
        cuts.select("node", branch=pl.lit(branch, pl.UInt32), weight=name)
        for branch, name in enumerate(("left_weight", "right_weight"))
    ]
    return (
        pl.concat([nominal, *sides])
        .select("node", "branch", share=weight / weight.sum().over("node"))
        .filter(pl.col("share") > SLACK)
        .collect(engine="in-memory")
    )
