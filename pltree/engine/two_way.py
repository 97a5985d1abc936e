"""CART's kind of split: the best cut of an ordered feature, or the best subset of a nominal one.

Cuts between bins are scored first. Only the bins whose bound reaches a node's best are then opened.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import call

import polars as pl

from pltree.engine import lanes, refine
from pltree.engine.criteria import Criterion
from pltree.engine.level import Level
from pltree.engine.scorers import choose_scorer
from pltree.engine.splits import Splits
from pltree.engine.sweep import Scorer, left, right, sweep, with_closer_bound, within
from pltree.engine.tally import per_node
from pltree.runtime.threads import in_threads

TIE = 1e-10  # Gains are shares of the node's weighted impurity, and are equal when this close.
_BOUND_SLACK = 3 * TIE
_CHUNK_CELLS = 120_000  # Swept at once: small enough for the cache, large enough to repay a plan.
_VALUES_PER_CLASS = 4_000_000  # Counting this many takes as long as planning a class's closer bound.

_node, _gain, _grain = pl.col("node"), pl.col("gain"), pl.col("grain")


def is_admissible(least_rows: int, *, ordered: bool) -> pl.Expr:
    both_sides = (left("n") >= least_rows) & (right("n") >= least_rows)
    # Missing values alone on the left would only mirror their being alone on the right.
    return both_sides & (pl.col("code") > 0) if ordered else both_sides


def best_two_way_splits(
    criterion: Criterion | None, least_rows: int, least_decrease: float, level: Level
) -> Splits:
    encoding = level.encoding
    search = _Search(level, criterion, least_rows)
    least_decrease = least_decrease / encoding.target_scale / encoding.target_scale
    decrease = level.of_node("impurity") * (level.of_node("weight") / encoding.weight)
    winners = (
        pl.concat(search.contenders(), how="diagonal")
        .lazy()
        .filter(_gain >= _gain.max().over("node") - TIE)
        .sort("node", "feature", "order", "value", "then")
        .filter(_node.ne_missing(_node.shift()))
    )
    if least_decrease > 0:
        winners = winners.filter((_gain + TIE) * decrease >= least_decrease)
    gain = pl.when(_gain > TIE).then(_gain * decrease).otherwise(0.0)
    chosen = winners.with_columns(gain=gain, branches=pl.lit(2, pl.UInt32)).collect(engine="in-memory")

    is_nominal = encoding.nominal[chosen["feature"]]
    missing = chosen.filter(~is_nominal & (chosen["variant"] != lanes.NONE_MISSING))
    levels = pl.DataFrame(
        {"node": missing["node"], "code": missing["node"] * 0, "branch": 1 - missing["variant"]}
    )
    if is_nominal.any():
        levels = pl.concat([levels, search.sides_of_levels(chosen.filter(is_nominal))])
    return Splits(chosen.drop("order", "then", "variant"), levels)


@dataclass(frozen=True)
class _Search:
    level: Level
    criterion: Criterion | None
    least_rows: int

    def contenders(self) -> Iterator[pl.DataFrame]:
        """Every cut that may be its node's best, or tie with it."""
        level = self.level
        settled, coarse = refine.part_by_grain(level, level.cells.filter(~self._is_nominal))
        jobs = [partial(self._nominal_cuts, arrange) for arrange in self._nominal_chunks()]
        jobs += [partial(self._settled_cuts, chunk) for chunk in lane_chunks(settled)]
        known = list(in_threads(call, jobs, level.budget.threads))
        yield self._no_cuts()
        yield from known
        if coarse.height:
            nothing = pl.Series([-1.0]).new_from_index(0, level.nodes.height + 1)
            yield from self._narrow(coarse, _raised(nothing, known))

    def _narrow(self, cells: pl.DataFrame, best: pl.Series) -> Iterator[pl.DataFrame]:
        """Score the cuts between cells, and again with those cells opened that may hold a better one."""
        level = self.level
        n_rows, n_classes = int(level.nodes["n_rows"].sum()), level.encoding.n_classes
        repays_plan = n_rows * len(level.encoding.columns) > n_classes * _VALUES_PER_CLASS
        scorer = self._scorer(bounded=repays_plan and cells.height * n_classes < n_rows * 4)
        scored = list(
            in_threads(partial(self._hopeful_cuts, scorer, best), lane_chunks(cells), level.budget.threads)
        )
        best, cuts = _raised(best, scored), pl.concat(scored, rechunk=True)
        to_beat = best[cuts["node"]]
        yield cuts.filter(cuts["is_settled"] & (cuts["gain"] >= to_beat - TIE)).select(
            self._ordered_columns(cells)
        )
        hopeful = cuts.filter(cuts["may_open"] & (cuts["bound"] >= to_beat - _BOUND_SLACK))
        if hopeful.is_empty():
            return
        to_open = (
            hopeful.lazy()
            .pipe(with_closer_bound, scorer)
            .filter(pl.col("bound") >= pl.lit(best).gather(_node) - _BOUND_SLACK)
            .select("feature", "node", "code", "grain", n=within("n"))
            .unique()
            .sort("feature", "node", "code")
            .collect(engine="in-memory")
        )
        del scored, cuts, hopeful, to_beat
        for batch in refine.batches(level, to_open):
            yield from self._narrow(refine.open_cells(level, cells, batch), best)

    def _ordered_sweep(self, cells: pl.DataFrame, scorer: Scorer, *, bounds: bool) -> pl.LazyFrame:
        position = pl.col("code")
        if "value" in cells.columns:
            position = pl.struct("code", "value").rle_id()
        arranged = lanes.ordered_lanes(cells.lazy(), position, any_missing=cells["code"].min() == 0)
        following = {
            f"next_{name}": pl.col(name).shift(-1) for name in ("code", "value") if name in cells.columns
        }
        admitted = pl.when(is_admissible(self.least_rows, ordered=True)).then(_gain)
        return sweep(arranged, scorer, bounds=bounds).with_columns(gain=admitted, **following)

    def _settled_cuts(self, cells: pl.DataFrame) -> pl.DataFrame:
        cuts = self._ordered_sweep(cells, self._scorer(), bounds=False)
        return cuts.filter(_near_best()).select(self._ordered_columns(cells)).collect(engine="in-memory")

    def _hopeful_cuts(self, scorer: Scorer, best: pl.Series, cells: pl.DataFrame) -> pl.DataFrame:
        to_beat = pl.max_horizontal(pl.lit(best).gather(_node), _gain.max().over("node"))
        return (
            self._ordered_sweep(cells, scorer, bounds=True)
            .with_columns(
                is_settled=(_grain == refine.VALUE) & (_grain.shift(-1) == refine.VALUE),
                may_open=(_grain > refine.VALUE)
                & (left("n") >= self.least_rows)
                & (right("n") + within("n") >= self.least_rows),
            )
            .filter(pl.col("bound") >= to_beat - _BOUND_SLACK)
            .collect(engine="in-memory")
        )

    def _ordered_columns(self, cells: pl.DataFrame) -> list[str | pl.Expr]:
        values = ["value", "next_value"] if "value" in cells.columns else []
        ties = [pl.col("code").alias("order"), pl.col("variant").cast(pl.Int64).alias("then")]
        return ["node", "feature", "gain", "variant", "code", "next_code", *values, *ties]

    def _nominal_chunks(self) -> list[Callable[[], pl.LazyFrame]]:
        cells, weight = self._nominal_cells, self._scorer().weight
        if self.level.encoding.n_classes <= 2 or cells.is_empty():
            regression = self.criterion is None
            return [
                partial(lanes.nominal_lanes, chunk.lazy(), weight, regression=regression)
                for chunk in lane_chunks(cells)
            ]
        chunks: list[Callable[[], pl.LazyFrame]] = []
        for start, length in refine.runs_within(self._variants["length"], _CHUNK_CELLS):
            variants = self._variants.slice(start, length)
            own = cells[variants["start"][0] : variants["start"][-1] + variants["length"][-1]]
            chunks.append(partial(lanes.variant_lanes, own.lazy(), variants.lazy(), weight))
        return chunks

    def _nominal_cuts(self, arrange: Callable[[], pl.LazyFrame]) -> pl.DataFrame:
        return (
            sweep(arrange(), self._scorer())
            .filter(is_admissible(self.least_rows, ordered=False))
            .filter(_near_best())
            .select("node", "feature", "gain", "variant", order="variant", then=left("n"))
            .collect(engine="in-memory")
        )

    def sides_of_levels(self, winners: pl.DataFrame) -> pl.DataFrame:
        """Arrange the winning lanes again, to see which levels came before the cut."""
        n_nodes, weight = self.level.nodes.height, self._scorer().weight

        def winning(name: str) -> pl.Expr:
            return pl.lit(per_node(n_nodes, winners["node"], winners[name], None)).gather(_node)

        cells = self._nominal_cells.lazy().filter(pl.col("feature") == winning("feature"))
        if self.level.encoding.n_classes <= 2:
            arranged = lanes.nominal_lanes(cells, weight, regression=self.criterion is None)
        else:
            variants = self._variants.lazy().filter(feature=winning("feature"), variant=winning("variant"))
            arranged = lanes.variant_lanes(cells, variants, weight)
        is_beyond = pl.col("n").cum_sum().over("lane") > winning("then")
        return (
            arranged.select("node", "code", "level", branch=is_beyond.cast(pl.UInt32))
            .filter(pl.col("level").ne_missing(pl.col("level").shift()))
            .drop("level")
            .collect(engine="in-memory")
        )

    @cached_property
    def _is_nominal(self) -> pl.Series:
        return self.level.encoding.nominal.cast(pl.UInt8)[self.level.cells["feature"]] > 0

    @cached_property
    def _nominal_cells(self) -> pl.DataFrame:
        return self.level.cells.filter(self._is_nominal)

    @cached_property
    def _variants(self) -> pl.DataFrame:
        return lanes.nominal_variants(self._nominal_cells.lazy()).collect(engine="in-memory")

    def _scorer(self, *, bounded: bool = False) -> Scorer:
        encoding = self.level.encoding
        return choose_scorer(
            self.criterion,
            encoding.n_classes,
            weighted=encoding.weighted,
            n_rows=encoding.n_rows,
            bounded=bounded,
        )

    def _no_cuts(self) -> pl.DataFrame:
        codes = dict.fromkeys(("node", "feature", "variant", "code", "next_code", "order"), pl.UInt32())
        values = dict.fromkeys(("value", "next_value"), self.level.encoding.ordinal_dtype)
        return pl.DataFrame(schema=codes | values | {"gain": pl.Float64(), "then": pl.Int64()})


def _near_best() -> pl.Expr:
    return _gain >= _gain.max().over("node") - TIE


def _raised(best: pl.Series, cuts: list[pl.DataFrame]) -> pl.Series:
    """Each node's best gain, now that these cuts are known too."""
    if not cuts:
        return best
    tops = pl.concat([each.select("node", "gain") for each in cuts]).group_by("node").max().drop_nulls()
    top = per_node(len(best) - 1, tops["node"], tops["gain"], -1.0)
    return top.zip_with(top > best, best)


def lane_chunks(cells: pl.DataFrame) -> list[pl.DataFrame]:
    """Slices of about _CHUNK_CELLS that keep each node's cells for a feature together."""
    if cells.height <= _CHUNK_CELLS:
        return [cells] if cells.height else []
    node, feature = cells["node"], cells["feature"]
    starts = ((node != node.shift()) | (feature != feature.shift())).fill_null(True).arg_true()
    run = starts // _CHUNK_CELLS
    edges = starts.filter(run.ne_missing(run.shift())).to_list()
    return [cells[start:end] for start, end in zip(edges, [*edges[1:], cells.height], strict=True)]
